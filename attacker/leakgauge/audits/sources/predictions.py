"""Saved outputs under audit, of a model that cannot leave its platform."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.audits.read.loading import open_table
from leakgauge.audits.read.records import Records
from leakgauge.audits.sources.base import ModelSource
from leakgauge.targets import Description, Exposure, ModelTarget, Target
from leakgauge.targets.errors import NotObserved
from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, digest, label_text, some_of
from leakgauge_models.data import Dataset, TableOptions, TableSchema
from leakgauge_models.data.columns import ColumnRequest, typed_columns
from leakgauge_models.data.dataset import BY_ID
from leakgauge_models.data.headers import NoHeader
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.data.tables import ids_in
from leakgauge_models.inputs import ColumnType
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.tasks import Disclosure, Gradients, ModelSpec, OutputKind, task_named

_LONE_COLUMN = "prediction"


class _SavedModel:
    """A model that is asked by a record's id."""

    endpoints = ("score",)

    def __init__(self, ids: Array, raw: Array, classes: tuple[str, ...], kind: OutputKind | None):
        self.spec = ModelSpec(shape=(1,), classes=classes, columns=BY_ID)
        task = self.spec.task
        self._outputs = task.outputs(raw, task.output_kind(raw, kind))
        self._rows = {name: row for row, name in enumerate(ids.tolist())}
        self.fingerprint = digest(self._outputs, classes)

    def predict(self, inputs: Array) -> Array:
        return self._outputs[[self._rows[name] for name in inputs[:, 0]]]

    def gradients(self, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        raise ModelFailed("Saved predictions have no gradient.")


class _Unwatched(ModelTarget):
    def exposure(self, run: str) -> Exposure:
        raise NotObserved("the predictions were read from a file, and no query was sent")


class SavedPredictions(ModelSource):
    """A table with the id column and one for each class, or one named prediction."""

    is_live = needs_inputs = False

    def __init__(self, source: Any, options: ModelOptions, table: TableOptions) -> None:
        self._options = options
        self._table = table
        self._id = table.id or "id"
        by_id = TableOptions(label=self._id, encoding=table.encoding)
        try:
            sheet = open_table(source, "predictions", by_id)
        except NoHeader:
            raise LeakgaugeError(
                f"{source} has no header with the ids' column ({self._id!r}). Name it with --id. "
                "If the file has no header at all, add one."
            ) from None
        if not isinstance(sheet, Sheet):
            raise LeakgaugeError(
                f"No table at {source}. Give --predictions a CSV file or the like."
            )
        self._sheet = sheet
        self.schema = TableSchema(classes=options.classes or tuple(sheet.columns))
        self.name = Path(source).name if isinstance(source, Path | str) else "saved predictions"

    def prepare(self, records: Records) -> Description:
        data, sheet = records.candidates, self._sheet
        if (data.ids != records.own_ids).any():
            raise LeakgaugeError(
                "--predictions are matched by id, so each record needs an id that the other file "
                "does not have. Name their column with --id."
            )
        ids = ids_in(sheet, sheet.require(self._id, "the records' ids"))
        row_of = {name: row for row, name in enumerate(ids)}
        if lacking := [name for name in data.ids.tolist() if name not in row_of]:
            raise LeakgaugeError(f"{sheet.source} has no row for the ids {some_of(lacking)}.")
        rows = np.array([row_of[name] for name in data.ids.tolist()])
        raw, classes, kind = self._outputs(data, rows)
        try:
            model = _SavedModel(data.ids, raw, classes, kind)
        except ModelFailed as error:
            message = f"{sheet.source}: {error}"
            if classes:
                message += " If the records lack some classes, list them all with --classes."
            raise LeakgaugeError(message) from None
        self._target = _Unwatched(model, Disclosure(label_only=kind == "labels"))
        return self._target.describe()

    @contextmanager
    def connect(self, client: str) -> Iterator[Target]:
        yield self._target

    def _outputs(
        self, data: Dataset, rows: Array
    ) -> tuple[Array, tuple[str, ...], OutputKind | None]:
        """Gives the records' raw outputs, their classes in order, and their kind if known."""
        sheet, options = self._sheet, self._options
        classes = options.classes or data.classes
        if options.task is not None and task_named(options.task).predicts_numbers:
            classes = ()
        by_value = {label_text(name): name for name in sheet.columns}
        columns = {name: sheet.find(name) or by_value.get(label_text(name)) for name in classes}
        found = {name: column for name, column in columns.items() if column}
        if found and (len(found) == len(classes) or len(classes) == 2):
            # A lone output is the second class's.
            ordered = (*(name for name in classes if name not in found), *found)
            return self._numbers(list(found.values()), rows), ordered, options.outputs
        lone = sheet.find(_LONE_COLUMN)
        if found or lone is None:
            contents = f"It has {some_of(sheet.columns, 8)}"
            if found:
                contents += f", and lacks {some_of(name for name in classes if name not in found)}"
            raise LeakgaugeError(
                f"{sheet.source} needs a column for each class, named as the class, or one named "
                f"{_LONE_COLUMN!r}. {contents}."
            )
        if not classes or (data.has_measured_labels and options.task is None):
            return self._numbers([lone], rows), (), None
        labels = np.array([label_text(sheet.columns[lone][row]) for row in rows], object)
        if not set(labels) <= set(classes):
            raise LeakgaugeError(
                f"In {sheet.source}, the column {lone!r} does not hold the classes "
                f"{some_of(classes)}. Name a column of probabilities as its class, or give --task "
                "regression."
            )
        return labels[:, None], classes, "labels"

    def _numbers(self, names: list[str], rows: Array) -> Array:
        asked = [ColumnRequest(n, ColumnType(dtype="float64"), False, frozenset()) for n in names]
        columns = typed_columns(self._sheet, asked, self._table)[0]
        values = np.column_stack(columns).astype(np.float64)[rows]
        gaps = np.argwhere(np.isnan(values))
        if len(gaps):
            place, column = gaps[0]
            raise self._sheet.fault(names[column], rows[place], "the output is missing.")
        return values
