"""What `leakgauge.audit` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from leakgauge.audits.write.risk_frame import read_risks
from leakgauge.reports.report import DRY_RUN, NOT_JUDGED, PAGE_FILE, Report


@dataclass(frozen=True, kw_only=True)
class AuditReport(Report):
    """An audit's report, with its main figures as fields. `figures` has all the others.

    A figure is None where the audit does not know it. In a dry run, all of them are.

    Attributes:
        severity: "high", "moderate", "low", "not detected" or "inconclusive". None of these means
            safe. A dry run has "not audited".
        passed: Whether the release gate passed, or None if no gate was set. It is False for a gate
            that could not be judged, and for any dry run.
        gate_failures: Why the gate did not pass. It is empty if it did, or if none was set.
        leakage_detected: Whether any method beat chance, or the model recites training text. It is
            None where that is not known.
        identified: How many members the best run identified. It is 0 if no run's flags beat
            chance, or None if the audit is also inconclusive. The model can still leak at 0, by its
            AUC or within a group, so go by `severity`.
        members: How many members were tested. With `person`, all the counts are of persons.
        falsely_flagged: How many non-members the best run took for members.
        non_members: How many non-members were tested.
        fpr: The false-positive rate that the threshold was held to.
        upper_bound: Where nobody was identified, the largest share of members that these methods
            might identify, with 95% confidence.
        auc: The chance that a member outscores a non-member. Guessing gives 0.5.
        queries: What the best run cost. With no best run, it is the cost of the run behind `auc`.
        confounded: Whether members can be told from non-members with no access to the model.
            `identified` and `auc` then include what that difference reveals.
        doubts: What may have hidden leakage, such as a model that seems misread.
        weaknesses: Why the audit may have been too weak to see a leak, each with its remedy.
        is_of_recipe: Whether no non-members were given, so that all the figures are those of a
            stand-in that was trained as the model was.
        recitation: For a language model, the figures of recitation as report.json has them. Among
            them, `members` and `non_members` count those whose answers it recites.
    """

    severity: str
    passed: bool | None
    gate_failures: list[str]
    leakage_detected: bool | None
    identified: int | None
    members: int | None
    falsely_flagged: int | None
    non_members: int | None
    fpr: float | None
    upper_bound: float | None
    auc: float | None
    queries: int | None
    confounded: bool | None
    doubts: list[str]
    weaknesses: list[str]
    is_of_recipe: bool | None
    recitation: dict[str, Any] | None = None

    @property
    def risks(self) -> pd.DataFrame:
        """Reads risk.csv: a row for each record, most exposed first. It names the members."""
        return read_risks(self, self.page.parent)

    @classmethod
    def of_dry_run(cls, out: Path, forecast: str) -> Self:
        """Makes the result of a dry run, in which no field can be read as a clean audit."""
        nothing_audited = "This was a dry run, so nothing was audited."
        return cls(
            page=out / PAGE_FILE,
            figures={},
            text=forecast,
            summary=forecast,
            severity="not audited",
            passed=False,
            gate_failures=[NOT_JUDGED + DRY_RUN],
            leakage_detected=None,
            identified=None,
            members=None,
            falsely_flagged=None,
            non_members=None,
            fpr=None,
            upper_bound=None,
            auc=None,
            queries=None,
            confounded=None,
            doubts=[nothing_audited],
            weaknesses=[nothing_audited],
            is_of_recipe=None,
        )

    @classmethod
    def of(cls, written: Report) -> Self:
        """Takes the fields from the figures of report.json, so that the two always agree."""
        figures = written.figures
        finding = figures["finding"]
        failures = figures["gate_failures"]
        bound = figures["upper_bound"]
        has_counts = finding["tpr"]["value"] is not None
        return cls(
            page=written.page,
            figures=figures,
            text=written.text,
            summary=written.summary,
            severity=figures["severity"],
            passed=None if failures is None else not failures,
            gate_failures=list(failures or ()),
            leakage_detected=figures["leakage_detected"],
            identified=finding["identified"] if has_counts else None,
            members=figures["members"],
            falsely_flagged=finding["false_accusations"] if has_counts else None,
            non_members=figures["non_members"],
            fpr=finding["aim"],
            upper_bound=None if bound is None else bound["share"],
            auc=figures["auc"]["value"],
            queries=finding["queries"],
            confounded=figures["confounded"],
            doubts=list(figures["doubts"]),
            weaknesses=list(figures["weaknesses"]),
            is_of_recipe=figures["recipe_audit"] is not None,
            recitation=figures.get("recitation"),
        )
