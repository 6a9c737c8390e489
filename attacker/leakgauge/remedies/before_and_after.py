"""What the two audits of `harden` show, whatever kind of model it trained between them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import FELL, FigureChange
from leakgauge.comparisons.obstacles import Obstacle
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.comparisons.wording import title
from leakgauge.reports.about import About
from leakgauge.reports.report import NOT_JUDGED, Inconclusive, Report

TOLERATED = (1, 10, 100, 1000)  # numbers of members identified, for each of which a quota is given
NO_OPTION = "no option fits the limits and leaks less"


@dataclass(frozen=True, kw_only=True)
class BeforeAndAfter(ABC):
    before: StoredAudit
    after: StoredAudit | None  # of the written model, if an option fitted
    model_file: str | None
    removed_model: bool  # an earlier one, which nothing replaces

    @property
    @abstractmethod
    def setup(self) -> AuditSetup:
        """That of the first audit."""

    @property
    @abstractmethod
    def shortfalls(self) -> list[str]:
        """The failures that were shown, as against what could not be judged."""

    @property
    @abstractmethod
    def is_cut_short(self) -> bool:
        """Whether an attacker with more queries than the audits had might find more."""

    @property
    def canaries_stay_exposed(self) -> bool:
        """Whether the new training exposes canaries far more than the new model does members."""
        return False

    @property
    def failures(self) -> list[str]:
        """Why a pipeline should not take the model."""
        if self.obstacle:
            return [*self.shortfalls, NOT_JUDGED + self.obstacle.reason]
        return self.shortfalls + self._undecided

    def require_conclusive(self, report: Report) -> None:
        """A weak or doubted audit can still show a failure. It only cannot show a success."""
        if self.failures and not self.shortfalls:
            remedy = self.obstacle.remedy if self.obstacle else f"See {report.page}."
            raise Inconclusive(f"The result was {self.failures[0]}. {remedy}", report)

    @property
    def _undecided(self) -> list[str]:
        return [failure for failure in self._gate_failures if failure.startswith(NOT_JUDGED)]

    @property
    def failed_gates(self) -> list[str]:
        return [failure for failure in self._gate_failures if not failure.startswith(NOT_JUDGED)]

    @property
    def _rises(self) -> list[str]:
        rises = self.comparison.rises if self.comparison else []
        return [f"leakage rose: {title(rise)}" for rise in rises]

    @cached_property
    def comparison(self) -> Comparison | None:
        return Comparison(self.before, self.after) if self.after else None

    @property
    def audits(self) -> list[StoredAudit]:
        """The first audit, and the second if a model was written."""
        return [self.before] if self.after is None else [self.before, self.after]

    @property
    def latest(self) -> StoredAudit:
        """The new model's audit, or the first if no model was written."""
        return self.after or self.before

    @property
    def about(self) -> About:
        """The owner's words, with the names of small classes too, which no page may show."""
        return self.setup.options.about

    @property
    def has_leakage_gate(self) -> bool:
        """Whether the new model's audit was given a limit on leakage."""
        return self.after is not None and self.after.document["gate_failures"] is not None

    @property
    def leakage_fell(self) -> bool:
        """Whether any figure of leakage fell by more than chance."""
        changes = self.comparison.leakage if self.comparison else []
        return any(change.direction == FELL for change in changes)

    @property
    def is_partial(self) -> bool:
        """Whether either audit left some records unscored."""
        return any(audit.figures.share_scored < 1 for audit in self.audits)

    @property
    def severities(self) -> tuple[str | None, str | None]:
        """The severity before, and that after if a model was written."""
        return self.before.figures.severity, self.after.figures.severity if self.after else None

    @property
    def weakness_accepted(self) -> bool:
        return self.after is not None and self.after.is_accepted_as_weak

    @property
    def obstacle(self) -> Obstacle | None:
        """Why the new model's audit cannot vouch for it, whether or not a gate was set."""
        if self.after is None:
            return None
        figures = self.after.figures
        mend = "Mend that, and run harden again."
        if figures.doubts:
            remedy = f"{' '.join(figures.doubts)} {mend}"
            return Obstacle("the new model may have been misread in its audit", remedy)
        if figures.leakage_detected is None:
            remedy = f"The top of after/index.html says why. {mend}"
            return Obstacle("the new model's audit is inconclusive", remedy)
        if self.after.weaknesses and not figures.weakness_accepted:
            remedy = f"{' '.join(self.after.weaknesses)} To accept that, give --accept-weak."
            return Obstacle("the new model's audit is weak", remedy)
        return None

    @property
    def _gate_failures(self) -> list[str]:
        """Those of the new model's audit."""
        return [] if self.after is None else list(self.after.document["gate_failures"] or ())

    def quotas(self, audit: StoredAudit) -> dict[int, int | None]:
        """The most queries with which no run identified more than so many, if one ever did."""
        assert audit.outcomes is not None
        found_at = audit.outcomes.found_at
        return {
            members: int(found_at[members]) - 1 if members < len(found_at) else None
            for members in TOLERATED
        }

    @property
    def worst_groups(self) -> tuple[FigureChange, FigureChange] | None:
        """Each audit's worst named group. Where none beat chance, that with the largest share."""
        if self.comparison is None or not self.comparison.group_shares:
            return None
        groups = self.comparison.group_shares
        old, new = self.comparison.worst_groups
        old = old or max(groups, key=lambda change: change.before.value or 0)
        new = new or max(groups, key=lambda change: change.after.value or 0)
        return old, new
