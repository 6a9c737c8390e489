"""Proof that the audit is of the owner's model, on the records as their owner would read them.

A sample is put to the model directly, as pandas reads the files, and then to the service. A text
model is called through its own library, one text at a time.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from leakgauge.audits.check.training_size import training_size_remarks
from leakgauge.audits.read.records import Records, balanced_sample
from leakgauge.targets import BudgetedTarget, Target
from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, joined, rng_for, some_of
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.column_types import NUMBER, ColumnType
from leakgauge_models.runtimes import ModelAdapter, Remark
from leakgauge_models.tasks import Disclosure, Model, Task

# The most members that a sample has, and the most non-members.
_MAX_A_SIDE = 500
_MAX_A_SIDE_IF_HEAVY = 100
_MAX_A_SIDE_IF_SLOW = 20
_MAX_COLUMNS_TRIED = 50
_LEVEL = 0.01
_SAME = 1e-4
# Between processes, threads and batches may round a half-precision model apart.
_SAME_WHEN_SERVED = 0.02


@dataclass(frozen=True)
class DirectAnswers:
    """What the model answered on a sample when it was called with no service between."""

    sample: Dataset
    task: Task
    replies: Array  # [rows, width]: what the service must answer
    explained: dict[str, str]  # a column that the model gets otherwise than from pandas, and why
    remarks: list[Remark]  # the model's own

    def require_served(self, target: Target) -> None:
        """Refuses unless `target`, which has no policy or limit, gives these answers."""
        budgeted = BudgetedTarget(target)
        has_scores = "score" in budgeted.description.endpoints
        (reply,) = budgeted.ask("score" if has_scores else "label", self.sample.inputs())
        if budgeted.failure is not None:
            raise budgeted.failure
        served = reply if has_scores else np.eye(self.task.width)[reply]
        count = (self.task.differences(served, self.replies) > _SAME_WHEN_SERVED).sum()
        if count:
            raise LeakgaugeError(
                f"On {count:,} of {len(served):,} records, the model answers otherwise when it is "
                "served than when it is called directly. It is loaded once for each: check that "
                "every load gives the same trained model. A function that only builds a torch "
                "module needs its trained weights, as --weights."
            )


def call_directly(model: Model, records: Records, schema: TableSchema) -> DirectAnswers:
    """Calls the model on a sample, and refuses a reading that differs unexplained from pandas'."""
    rows = balanced_sample(records.member, _sample_size(model))
    rows = rows[np.argsort(~records.member[rows], kind="stable")]  # members first
    sample = records.candidates.take(rows).shaped_for(model.spec, "The model")
    outputs = joined([model.predict(batch) for batch in sample.batches(256)])
    task = model.spec.task.scaled_to(model.spec.task.labels(sample, "the model's"))
    if not isinstance(model, ModelAdapter):
        return DirectAnswers(sample, task, _replies(task, outputs), explained={}, remarks=[])

    member = records.member[rows]
    explained: dict[str, str] = {}
    if records.as_pandas and records.file_rows is not None:
        for read_file, are_members in zip(records.as_pandas, (True, False), strict=True):
            part = member == are_members
            frame = read_file().iloc[records.file_rows[rows[part]]].reset_index(drop=True)
            readings = _Readings(model, task, frame, sample.take(part), outputs[part], schema)
            explained |= readings.explain(are_members)
    members = sample.take(member).inputs()
    model.runtime.require_read_rightly(members)
    remarks = model.remarks(members)
    remarks += training_size_remarks(model.runtime, records)
    return DirectAnswers(sample, task, _replies(task, outputs), explained, remarks)


def _sample_size(model: Model) -> int:
    """How many members to call the model on, and how many non-members."""
    if model.spec.task.is_slow:
        return _MAX_A_SIDE_IF_SLOW
    if isinstance(model, ModelAdapter) and model.runtime.is_heavy:
        return _MAX_A_SIDE_IF_HEAVY
    return _MAX_A_SIDE


@dataclass(frozen=True)
class _Readings:
    """The sample of one file, as pandas reads it and as leakgauge does."""

    model: ModelAdapter
    task: Task
    frame: pd.DataFrame
    sample: Dataset
    outputs: Array  # of our reading
    schema: TableSchema

    def explain(self, are_members: bool) -> dict[str, str]:
        """Says why each column that matters is read otherwise than by pandas, or refuses."""
        theirs = self._answers(self.frame)
        if theirs is not None and not self._differs(theirs).any():
            return {}
        ours = cells.to_frame(self.sample.x, self.model.column_types or ())
        changed = [name for name in ours.columns if not ours[name].equals(self.frame[name])]
        mended = self._answers(self.frame.assign(**{name: ours[name] for name in changed}))
        if mended is None or self._differs(mended).any():
            raise LeakgaugeError(
                "The model answers otherwise when it is called on the table as pandas reads it, "
                "and no column explains that. Give it as module:function, with its own reading."
            )
        # Those that matter: the answers change when this one alone is left as pandas has it.
        culprits = [name for name in changed[:_MAX_COLUMNS_TRIED] if self._matters(ours, name)]
        if not culprits:
            culprits = changed
        if theirs is not None and are_members:
            self._require_ours_fits(theirs, culprits)
        return {name: self._reason(name, ours[name]) for name in culprits}

    def _answers(self, frame: pd.DataFrame) -> Array | None:
        try:
            return self.model.logits_of_frame(frame)
        except ModelFailed:
            return None

    def _differs(self, outputs: Array) -> Array:
        """A mask [rows] of the outputs that differ from those of our reading."""
        ours = _replies(self.task, self.outputs)
        return self.task.differences(_replies(self.task, outputs), ours) > _SAME

    def _matters(self, ours: pd.DataFrame, name: str) -> bool:
        answers = self._answers(ours.assign(**{name: self.frame[name]}))
        return answers is None or bool(self._differs(answers).any())

    def _require_ours_fits(self, theirs: Array, columns: list[str]) -> None:
        """Refuses unless the members fit our reading better, or the model remembers it."""
        labels = self.task.labels(self.sample, "the model's")
        our_losses = self.task.exact_loss(self.outputs, labels)
        their_losses = self.task.exact_loss(theirs, labels)
        gains = (their_losses - our_losses)[self._differs(theirs)]
        if _are_clearly_positive(gains):
            return
        if all(map(self._is_remembered, columns)) and not _are_clearly_positive(-gains):
            return
        marks = {
            cell
            for name in columns
            for cell in self.sample.x[self.frame[name].isna(), list(self.frame).index(name)]
            if isinstance(cell, str)
        }
        remedy = "Save the table as Parquet, as the model was given it."
        if marks:
            remedy = (
                f"pandas reads {some_of(sorted(marks))} as missing. If training did too, give "
                f"--missing {min(marks)}; if not, name the column with --text."
            )
        raise LeakgaugeError(
            f"On {len(gains):,} of {len(labels):,} members, the model answers otherwise when "
            f"pandas reads the columns {some_of(columns)} than when leakgauge does. {remedy}"
        )

    def _is_remembered(self, name: str) -> bool:
        """Whether the model itself records how training read this column."""
        schema = self.schema
        known = (self.model.column_types or {})[name]
        if schema.unnamed_categories and known is not None and known.categories is not None:
            return True
        return name in schema.text or name in schema.categories or name in schema.types

    def _reason(self, name: str, our_column: "pd.Series[Any]") -> str:
        ours = ColumnType.of(our_column)
        theirs = ColumnType.of(self.frame[name])
        if ours.categories is not None and theirs.categories is None:
            change = "as a pandas category"
        elif ours.kind != theirs.kind or (ours.kind == NUMBER and ours.dtype != theirs.dtype):
            change = f"as {ours.dtype}, and not {theirs.dtype}"
        else:
            change = "with other spellings, categories or missing cells than pandas gives it"
        why = "the model was trained so" if self._is_remembered(name) else "that suits the members"
        return f"{change}, since {why}"


def _are_clearly_positive(gains: Array) -> bool:
    return bool(gains.any() and wilcoxon(gains, alternative="greater").pvalue < _LEVEL)


def _replies(task: Task, outputs: Array) -> Array:
    return task.disclose(outputs, Disclosure(), rng_for(0))
