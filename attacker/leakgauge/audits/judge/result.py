"""An audit's measurements with the judgements on them. The page and report.json are made of it."""

from functools import cached_property

from leakgauge.audits.judge.gate import Decision, decide
from leakgauge.audits.judge.measurements import Measurements
from leakgauge.audits.judge.outcomes import AuditOutcomes, outcomes_of
from leakgauge.audits.judge.severity import severity_of, unnamed_group_is_worst
from leakgauge.audits.judge.weaknesses import weaknesses_of


class AuditResult(Measurements):
    """Adds the judgements. Each is a function of the measurements, in a module of its own."""

    @cached_property
    def severity(self) -> str:
        return severity_of(self)

    @cached_property
    def unnamed_group_is_worst(self) -> bool:
        """Whether a group that the tables pool is far more exposed than all that they show."""
        return unnamed_group_is_worst(self)

    @cached_property
    def weaknesses(self) -> list[str]:
        """Why the audit may have been too weak to see a leak, each with its remedy."""
        return [weakness.text for weakness in weaknesses_of(self)]

    @cached_property
    def decision(self) -> Decision | None:
        """What the release gate decided, or None if no gate was set."""
        return decide(self.setup.options.gate, self)

    @cached_property
    def outcomes(self) -> AuditOutcomes:
        return outcomes_of(self)
