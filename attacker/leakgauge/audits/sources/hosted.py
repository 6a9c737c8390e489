"""A model that the audit serves itself."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from leakgauge.audits.checks.direct_calls import DirectAnswers, call_directly
from leakgauge.audits.checks.model_options import require_best_options
from leakgauge.audits.records import Records
from leakgauge.audits.sources import Connect, ModelSource, orders_differ
from leakgauge.common.service_process import check_config, serving
from leakgauge.targets import Description, ModelTarget, Target
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge_models.common import LeakgaugeError, some_of, write_json
from leakgauge_models.common.settings import read_document
from leakgauge_models.data import TableOptions, TableSchema, beside
from leakgauge_models.inputs import cells
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, Runtime, caller_process
from leakgauge_models.runtimes.formats import open_runtime, runtime_of
from leakgauge_models.runtimes.functions import CallableRuntime
from leakgauge_models.tasks import Model
from leakgauge_models.training import CloneTrainer, Recipe, RecipeTrainer, Trainer
from leakgauge_models.training.target_manifest import RECIPE_FILE, model_file

_SERVICE_TABLES = ("disclosure", "limits", "monitor")


class HostedModel(ModelSource):
    """A model that the audit serves: a file, a function, a TARGET folder or an object."""

    is_live = False

    def __init__(
        self, model: Any, options: ModelOptions, config: Path | None, table: TableOptions
    ) -> None:
        self._options, self.policy, self._table = options, _service_tables(config), table
        self._source = str(model) if isinstance(model, Path | str) else None
        self.name = Path(self._source).name if self._source else type(model).__name__
        self._given = model
        self._runtime: Runtime | None = None
        self._model: Model
        if self._source and Path(self._source).is_dir():
            from leakgauge_models.networks.network import Network

            self._model = Network.load(model_file(Path(self._source)))
            self.schema = TableSchema.described(self._model.spec)
        else:
            self._runtime = (open_runtime if self._source else runtime_of)(model, options)
            self.schema = self._runtime.schema

    def prepare(self, records: Records) -> Description:
        if records.other_order and not self._ignores_order(records):
            raise orders_differ(records)
        if self._runtime is not None:
            self._model = own = ModelAdapter(self._runtime, self._options, records.candidates)
            require_best_options(own, self._options, records)
        return ModelTarget(self._model).describe()

    @contextmanager
    def connect(self, client: str) -> Iterator[Target]:
        """Opens it in process, where an error can say more than a service would tell."""
        yield ModelTarget(self._model)

    def own_trainer(self, scratch: Path) -> Trainer | None:
        if self._runtime is None:
            return RecipeTrainer(Recipe.read(Path(self._source or "") / RECIPE_FILE))
        if not self._runtime.can_clone:
            return None
        if self._source is None:
            return CloneTrainer.of_object(self._given, scratch, self._settled_options)
        return CloneTrainer.of(self._source, self._settled_options)

    def call_directly(self, records: Records) -> DirectAnswers | None:
        return call_directly(self._model, records, self.schema)

    @contextmanager
    def served(
        self, records: Records, folder: Path, direct: DirectAnswers | None
    ) -> Iterator[Connect]:
        records.candidates.take(records.member).save(members := folder / "members.npz")
        # A policy or a limit would change its answers, so a plain one is checked in its place.
        is_plain = not any(self.policy.get(name) for name in ("disclosure", "limits"))
        if direct is not None and not is_plain:
            plain = {"members": str(members.resolve())}
            with TemporaryDirectory() as scratch, self._serving(Path(scratch), plain) as connect:
                _check(connect, direct)
        with self._serving(folder, {"members": members.name, **self.policy}) as connect:
            if direct is not None and is_plain:
                _check(connect, direct)
            yield connect

    @contextmanager
    def _serving(self, folder: Path, tables: Mapping[str, Any]) -> Iterator[Connect]:
        # The columns are known from the members, so other files need no id.
        table, model = self._table.model_dump(exclude={"id"}), self._settled_options.model_dump()
        config = {"log": "queries.sqlite", "table": table, "model": model, **tables}
        write_json(file := folder / "service.json", config)
        source, messages = self._source or caller_process.SOURCE, folder / "service.log"
        caller: AbstractContextManager[dict[str, str]] = nullcontext({})
        if self._source is None and self._runtime is not None:
            caller = caller_process.answering_service(self._runtime)
        with (
            caller as names,
            serving(source, messages, "--config", file, environment=names) as service,
        ):
            yield lambda client: RemoteTarget(service.address, client=client)

    @property
    def _settled_options(self) -> ModelOptions:
        """The options with what `prepare` found, so that the service need not find it again."""
        if not isinstance(self._model, ModelAdapter):
            return self._options
        return self._options.changed(classes=self._model.spec.classes, outputs=self._model.kind)

    def _ignores_order(self, records: Records) -> bool:
        """Whether the model is a function that takes a DataFrame's columns by name."""
        if not isinstance(self._runtime, CallableRuntime):
            return False
        sample = records.candidates.take(slice(100))
        frame = cells.to_frame(sample.x, sample.column_types)
        try:
            other = self._runtime.predict_frame(frame[[*(records.other_order or ())]])
            return np.array_equal(other, self._runtime.predict_frame(frame))
        except Exception:
            return False


def _check(connect: Connect, direct: DirectAnswers) -> None:
    with connect("checks") as target:
        direct.require_served(target)


def _service_tables(config: Path | None) -> Mapping[str, Any]:
    if config is None:
        return {}
    tables = read_document(config)
    if others := [name for name in tables if name not in _SERVICE_TABLES]:
        raise LeakgaugeError(
            f"An audit's --config may set {', '.join(_SERVICE_TABLES)}, not {some_of(others)}."
        )
    check_config(config)
    if ordinary := tables.get("monitor", {}).get("ordinary_data"):
        tables["monitor"]["ordinary_data"] = beside(config.parent, ordinary)
    return tables
