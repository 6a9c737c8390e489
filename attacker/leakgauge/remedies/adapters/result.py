"""All that `harden` found of an adapter."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.evaluation.intervals import Measured
from leakgauge.remedies.adapters import held_out
from leakgauge.remedies.adapters.plan import AdapterPlan
from leakgauge.remedies.adapters.search import EpochSearch
from leakgauge.remedies.adapters.trials import Checkpoint, FinalLosses
from leakgauge.remedies.before_and_after import NO_OPTION, BeforeAndAfter
from leakgauge.remedies.limits import HELD_OUT_LOSS, is_past


@dataclass(frozen=True)
class Choice:
    """The checkpoint to write, with its final losses."""

    checkpoint: Checkpoint
    losses: FinalLosses
    missed: "Choice | None" = None  # an earlier choice, whose final loss was too high

    @property
    def rise(self) -> float:
        return self.losses.after.mean - self.losses.before.mean

    def faults(self, plan: AdapterPlan) -> list[str]:
        """Gives a clause for each way in which its final loss is too high."""
        base, before, after = (losses.mean for losses in self.losses)
        if plan.limit is not None and is_past(self.rise, plan.limit):
            return [f"{HELD_OUT_LOSS} rose by more than {plan.limit:g}"]
        if not plan.is_limit_stated and before < base <= after:
            return [f"its {HELD_OUT_LOSS} is no better than the untuned base's, as yours was"]
        return []


@dataclass(frozen=True)
class AdapterResult(BeforeAndAfter):
    plan: AdapterPlan
    search: EpochSearch
    choice: Choice | None

    @property
    def setup(self) -> AuditSetup:
        return self.plan.audit.setup

    @property
    def is_cut_short(self) -> bool:
        return self.is_partial or self.setup.options.budget is not None

    @property
    def shortfalls(self) -> list[str]:
        if self.choice is None:
            return [NO_OPTION]
        found = [*self.choice.faults(self.plan), *self._rises, *self.failed_gates]
        return list(dict.fromkeys(found))

    @cached_property
    def rise(self) -> Measured:
        """That of the held-out loss, from the owner's model to the new one."""
        assert self.choice is not None
        units = self.setup.records.units.of_record[self.plan.final_rows]
        return held_out.rise(self.choice.losses.before, self.choice.losses.after, units)

    @property
    def recitations(self) -> list[dict[str, Any] | None]:
        """Each audit's figures of recitation, or None where it could not test that."""
        figures = (audit.document.get("recitation") for audit in self.audits)
        return [each if each and each["tested"] else None for each in figures]

    def status(self, checkpoint: Checkpoint) -> str:
        """Says in a few words what became of an option."""
        choice = self.choice
        if choice and checkpoint is choice.checkpoint:
            return "chosen"
        if choice and choice.missed and checkpoint is choice.missed.checkpoint:
            return "missed the limit in the end"
        if not self.search.helps(checkpoint):
            return "leaks no less"
        return "fits" if self.search.fits(checkpoint) else "past the limit"
