"""What `leakgauge.compare` returns."""

from dataclasses import dataclass

from leakgauge.reports.report import Report


@dataclass(frozen=True, kw_only=True)
class ComparisonReport(Report):
    """A comparison of audits, with its verdict as fields. `figures` has every change.

    Attributes:
        severity: The severity of the last audit. A model can leak badly without any rise. It is
            None for an audit by a release that gave no severity.
        leakage_rose: Whether leakage rose by more than chance from any audit to the next, overall
            or in a group. It is None where none was seen, but something may have hidden one.
        passed: Whether the release gate passed, or None without `fail_on_rise`. It is False for a
            gate that could not be judged.
        gate_failures: Why the gate did not pass. It is empty if it did, or if none was set.
        rises: A sentence for each figure of leakage that rose by more than chance.
        cautions: What may have hidden a rise, and how the audits differ apart from their models.
    """

    severity: str | None
    leakage_rose: bool | None
    passed: bool | None
    gate_failures: list[str]
    rises: list[str]
    cautions: list[str]
