"""The owner's decision threshold, and how many decisions a new model changes at it."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import softmax

from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge_models.common import Array, LeakgaugeError, label_text, some_of
from leakgauge_models.tasks import ModelSpec

# Outputs are stored as float32, and a forest's 80 votes of 100 must still reach 0.8.
_ROUNDING = 1e-6
_CLEAR_SHIFT = 2.0  # standard errors, as in McNemar's test
_NO_DECISION = -1


@dataclass(frozen=True)
class CutOff:
    """A threshold on one class's probability, on the highest one, or on a predicted number."""

    value: float
    class_name: str | None = None
    is_class_assumed: bool = False  # the owner named none, and the second of two was taken
    is_percentage: bool = False

    @classmethod
    def parse(cls, written: float | str | None) -> Self | None:
        """Reads 0.8, 80% or CLASS=0.8."""
        if written is None:
            return None
        name, equals, number = (part.strip() for part in str(written).rpartition("="))
        is_percentage = number.endswith("%")
        try:
            value = float(f"{number[:-1].strip()}e-2" if is_percentage else number)
        except ValueError:
            value = math.nan
        if not math.isfinite(value) or (equals and not name):
            raise LeakgaugeError(
                f"--cut-off is {written!r}. Give a number such as 0.8, or CLASS=0.8 to say whose "
                "probability it is for."
            )
        return cls(value, name or None, is_percentage=is_percentage)

    def for_model(self, spec: ModelSpec) -> Self:
        """Settles which class it is for, or refuses a cut-off that means nothing for the model."""
        if spec.task.predicts_numbers:
            if self.class_name is not None or self.is_percentage:
                raise LeakgaugeError(
                    "For a regressor, --cut-off is a plain number in the unit of its predictions."
                )
            return self
        if not 0 < self.value < 1:
            raise LeakgaugeError(
                f"--cut-off is {self.value:g}. Give a probability above 0 and below 1, such as 0.8."
            )
        if self.class_name is None and len(spec.classes) == 2:
            return replace(self, class_name=spec.classes[1], is_class_assumed=True)
        if self.class_name is None:
            return self
        return replace(self, class_name=_class_named(self.class_name, spec.classes))

    def decisions(self, outcomes: AuditOutcomes, rows: Array) -> Array:
        """Gives each row's decision: a number for what was decided, or -1 below the cut-off."""
        assert outcomes.outputs is not None
        outputs = outcomes.outputs[rows]
        if not outcomes.classes:
            return np.where(outputs[:, 0] >= np.float32(self.value), 0, _NO_DECISION)
        # Two models may have their classes in different orders.
        classes = sorted(outcomes.classes)
        probabilities = softmax(outputs.astype(float), axis=1)[:, np.argsort(outcomes.classes)]
        if self.class_name is not None:
            probabilities = probabilities[:, [classes.index(self.class_name)]]
        reaches = probabilities.max(axis=1) >= self.value * (1 - _ROUNDING)
        return np.where(reaches, probabilities.argmax(axis=1), _NO_DECISION)


def _class_named(name: str, classes: tuple[str, ...]) -> str:
    """Finds a class by its name. Letter case counts only where two classes differ in it alone."""
    if name in classes:
        return name
    alike = [each for each in classes if each.casefold() == label_text(name).casefold()]
    if len(alike) != 1:
        raise LeakgaugeError(
            f"--cut-off names the class {name!r}, and the model's classes are {some_of(classes)}."
        )
    return alike[0]


@dataclass(frozen=True)
class ChangedDecisions:
    """How the non-members' decisions at a cut-off differ between two models. These are counts."""

    cut_off: CutOff
    records: int
    before: int  # at or above the cut-off
    after: int
    rose_above: int
    fell_below: int
    changed_class: int  # above it in both, for a cut-off on the highest probability

    @classmethod
    def between(cls, old: AuditOutcomes, new: AuditOutcomes, cut_off: CutOff) -> Self | None:
        """Compares two audits of the same records. It is None unless both have the scores."""
        if any(side.outputs is None or side.are_margins for side in (old, new)):
            return None
        if cut_off.class_name is not None and cut_off.class_name not in new.classes:
            return None
        rows = ~np.isnan(old.errors) & ~np.isnan(new.errors)
        first, second = cut_off.decisions(old, rows), cut_off.decisions(new, rows)
        was_above, is_above = first != _NO_DECISION, second != _NO_DECISION
        return cls(
            cut_off=cut_off,
            records=int(rows.sum()),
            before=int(was_above.sum()),
            after=int(is_above.sum()),
            rose_above=int((~was_above & is_above).sum()),
            fell_below=int((was_above & ~is_above).sum()),
            changed_class=int((was_above & is_above & (first != second)).sum()),
        )

    @property
    def changed(self) -> int:
        return self.rose_above + self.fell_below + self.changed_class

    @property
    def shares(self) -> tuple[float, float]:
        """The share at or above the cut-off, before and after."""
        return self.before / self.records, self.after / self.records

    @property
    def has_shifted(self) -> bool:
        """Whether clearly more decisions changed in one direction than in the other."""
        crossed = self.rose_above + self.fell_below
        return abs(self.rose_above - self.fell_below) > _CLEAR_SHIFT * math.sqrt(crossed)

    def document(self) -> dict[str, Any]:
        before, after = self.shares
        return {
            "value": self.cut_off.value,
            "class": self.cut_off.class_name,
            "records": self.records,
            "changed": self.changed,
            "rose_above": self.rose_above,
            "fell_below": self.fell_below,
            "changed_class": self.changed_class,
            "share_before": before,
            "share_after": after,
        }
