"""Proof that the audit is of the owner's model, on her records as she would read them.

A sample is put to the model directly, as pandas reads the files, and then to the service. A text
model is called through its own library, one text at a time.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

from leakgauge.audits.read.records import Records, balanced_sample
from leakgauge.targets import BudgetedTarget, Target
from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, joined, rng_for, some_of
from leakgauge_models.data import Dataset, TableSchema
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.column_types import NUMBER, ColumnType
from leakgauge_models.runtimes import ModelAdapter, Remark
from leakgauge_models.tasks import Disclosure, Model, Task

_OF_EACH, _LEVEL = 500, 0.01
# Between processes, threads and batches may round a half-precision model apart.
_SAME, _SAME_WHEN_SERVED = 1e-4, 0.02


@dataclass(frozen=True)
class DirectAnswers:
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
        if count := (self.task.differences(served, self.replies) > _SAME_WHEN_SERVED).sum():
            raise LeakgaugeError(
                f"On {count:,} of {len(served):,} records, the model answers otherwise when it is "
                "served than when it is called directly. It is loaded once for each: check that "
                "every load gives the same trained model."
            )


def call_directly(model: Model, records: Records, schema: TableSchema) -> DirectAnswers:
    """Calls the model on a sample, and refuses a reading that differs unexplained from pandas'."""
    is_heavy = isinstance(model, ModelAdapter) and model.runtime.is_heavy
    of_each = _OF_EACH // (25 if model.spec.is_language_model else 5 if is_heavy else 1)
    rows = balanced_sample(records.member, of_each)
    rows = rows[np.argsort(~records.member[rows], kind="stable")]
    sample = records.candidates.take(rows).shaped_for(model.spec, "The model")
    ours = joined([model.predict(batch) for batch in sample.batches(256)])
    task = model.spec.task
    task, explained = task.scaled_to(task.labels(sample, "the model's")), dict[str, str]()
    if isinstance(model, ModelAdapter) and records.as_pandas and records.file_rows is not None:
        member = records.member[rows]
        for read, part in zip(records.as_pandas, (member, ~member), strict=True):
            frame = read().iloc[records.file_rows[rows[part]]].reset_index(drop=True)
            readings = _Readings(model, task, frame, sample.take(part), ours[part], schema)
            explained |= readings.explain(are_members=part is member)
    remarks = []
    if isinstance(model, ModelAdapter):
        members = sample.take(records.member[rows]).inputs()
        model.runtime.require_read_rightly(members)
        remarks = model.remarks(members)
    return DirectAnswers(sample, task, _replies(task, ours), explained, remarks)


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
        culprits = [name for name in changed[:50] if self._matters(ours, name)] or changed
        if theirs is not None and are_members:
            self._require_ours_fits(theirs, culprits)
        return {name: self._reason(name, ours[name]) for name in culprits}

    def _answers(self, frame: pd.DataFrame) -> Array | None:
        try:
            return self.model.logits_of_frame(frame)
        except ModelFailed:
            return None

    def _differs(self, outputs: Array) -> Array:
        replies = (_replies(self.task, each) for each in (outputs, self.outputs))
        return self.task.differences(*replies) > _SAME

    def _matters(self, ours: pd.DataFrame, name: str) -> bool:
        answers = self._answers(ours.assign(**{name: self.frame[name]}))
        return answers is None or bool(self._differs(answers).any())

    def _require_ours_fits(self, theirs: Array, columns: list[str]) -> None:
        """Refuses unless the members fit our reading better, or the model remembers it."""
        labels = self.task.labels(self.sample, "the model's")
        own, other = (self.task.exact_loss(each, labels) for each in (self.outputs, theirs))
        gains = (other - own)[self._differs(theirs)]
        ours_better, theirs_better = (
            gains.any() and wilcoxon(gains, alternative=side).pvalue < _LEVEL
            for side in ("greater", "less")
        )
        if ours_better or (all(map(self._is_remembered, columns)) and not theirs_better):
            return
        marks = {
            cell
            for name in columns
            for cell in self.sample.x[self.frame[name].isna(), [*self.frame].index(name)]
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
        known = (self.model.column_types or {})[name]
        listed = self.schema.unnamed_categories and known and known.categories is not None
        return bool(listed) or name in {
            *self.schema.text,
            *self.schema.categories,
            *self.schema.types,
        }

    def _reason(self, name: str, ours: "pd.Series[Any]") -> str:
        own, theirs = ColumnType.of(ours), ColumnType.of(self.frame[name])
        if own.categories is not None and theirs.categories is None:
            change = "as a pandas category"
        elif own.kind != theirs.kind or (own.kind == NUMBER and own.dtype != theirs.dtype):
            change = f"as {own.dtype}, and not {theirs.dtype}"
        else:
            change = "with other spellings, categories or missing cells than pandas gives it"
        why = "the model was trained so" if self._is_remembered(name) else "that suits the members"
        return f"{change}, since {why}"


def _replies(task: Task, outputs: Array) -> Array:
    return task.disclose(outputs, Disclosure(), rng_for(0))
