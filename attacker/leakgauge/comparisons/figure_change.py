"""How one figure changed from one audit to the next."""

from dataclasses import dataclass
from typing import Any

from leakgauge.evaluation.intervals import Measured
from leakgauge.evaluation.rounding import EXACT, Rounding
from leakgauge_models.tasks.traits import LOWER_IS_BETTER

# The measures of leakage. Those of accuracy are named by the task.
IDENTIFIED = "members identified"
AUC = "AUC"
RECITED = "excess of members recited"
ITEMS = "members' personal items given out"

ROSE = "rose"
FELL = "fell"
WITHIN_CHANCE = "within chance"
TOO_FEW = "too few records to tell"
# Ten points of a share make a severity high. A test that cannot rule that out has shown little.
_LARGE_CHANGE = 0.1


@dataclass(frozen=True)
class FigureChange:
    measure: str
    by: str | None  # for a group's figure: "class", "column", or the task's noun for its groups
    group: str | None
    before: Measured
    after: Measured
    change: Measured
    aim: float | None = None  # the false-positive rate of a share identified
    at_other_aim: tuple[str, ...] = ()  # the audits whose own pages give it at another one
    short_name: str | None = None  # of the group, for display
    rounding: Rounding = EXACT  # of what is shared. The fields above are exact

    @property
    def direction(self) -> str | None:
        """One of ROSE, FELL, WITHIN_CHANCE and TOO_FEW, or None where it was not tested."""
        low, high = self.change.low, self.change.high
        if low is None or high is None:
            return None
        if low > 0:
            return ROSE
        if high < 0:
            return FELL
        return TOO_FEW if max(-low, high) > _LARGE_CHANGE else WITHIN_CHANCE

    @property
    def is_loss(self) -> bool:
        """Whether a measure of the model's quality got worse by more than chance."""
        return self.direction == (ROSE if self.measure in LOWER_IS_BETTER else FELL)

    @property
    def size(self) -> float:
        """By how much it rose, also where that was not tested. It is 0 if a figure is unknown."""
        if self.change.value is not None:
            return self.change.value
        if self.before.value is None or self.after.value is None:
            return 0
        return self.after.value - self.before.value

    @property
    def shared(self) -> tuple[Measured, Measured, Measured]:
        """The figure before, that after and the change, as a page or report.json may give them."""
        before, after, change = (
            self.rounding.with_range(self.measure, figure)
            for figure in (self.before, self.after, self.change)
        )
        return before, after, change

    def document(self) -> dict[str, Any]:
        before, after, change = self.shared
        return {
            "measure": self.measure,
            "by": self.by,
            "group": self.group,
            "before": before.model_dump(),
            "after": after.model_dump(),
            "change": change.model_dump(),
            "aim": self.aim,
            "at_other_aim": list(self.at_other_aim),
            "direction": self.direction,
        }
