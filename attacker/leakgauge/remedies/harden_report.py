"""What `leakgauge.harden` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from leakgauge.audits.write.risk_frame import read_risks
from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.folder import AFTER, BEFORE, SCRIPT_FILE
from leakgauge.reports.report import DRY_RUN, NOT_JUDGED, PAGE_FILE, Report


@dataclass(frozen=True, kw_only=True)
class HardenReport(Report):
    """The report of `harden`, with its main figures as fields. `figures` has all the others.

    Attributes:
        severity: The severity of the new model's audit. If no model was written, it is that of the
            model as it is. A dry run has "not audited".
        severity_before: The severity of the model as it was given.
        passed: Whether a model was written that met every limit, in an audit that could judge it.
            With no gate on leakage, a model can pass and still leak badly, so read `severity` too.
        gate_failures: Why it did not pass. It is empty if it did.
        model: The new model's file or folder, or None if none was written.
        script: The path of retrain.py, which trains it again, or None if no model was written.
        settings: The training settings in which the new model differs. It is None if none was
            written, or if settings alone do not give it, as when it was distilled or calibrated.
        identified: How many members the new model's audit identified, as in an `AuditReport`. If no
            model was written, it is `identified_before`.
        identified_before: How many the first audit identified.
        canaries_identified: The share identified of the most exposed kind of canary, under the new
            training. Canaries are records that are made to be exposed. None if none were tested.
        canaries_identified_before: The same under the model's own training.
        members: How many members were tested.
        accuracy_drop: The most that the new model lost on the non-members, in accuracy, balanced
            accuracy or R². It is negative for a gain, and None if it was not measured.
        drops: By how much each measure got worse on the non-members, by its name, such as
            "ROC AUC". A gain is negative. A measure that could not be taken is left out, and with
            no new model it is None.
        decisions: How the decisions at `cut_off` changed, or None. Unlike `figures["cut_off"]`, it
            is there for a class of few people too, so it may not be fit to share.
        doubts: What may have hidden leakage in the audit that `severity` is from.
        weaknesses: Why that audit may have been too weak to see a leak.
    """

    severity: str
    severity_before: str
    passed: bool
    gate_failures: list[str]
    model: Path | None
    script: Path | None
    settings: dict[str, Any] | None
    identified: int | None
    identified_before: int | None
    canaries_identified: float | None
    canaries_identified_before: float | None
    members: int | None
    accuracy_drop: float | None
    drops: dict[str, float] | None
    decisions: dict[str, Any] | None
    doubts: list[str]
    weaknesses: list[str]

    @property
    def risks(self) -> pd.DataFrame:
        """Reads risk.csv of the audit that `severity` is from. It names the members."""
        latest_audit = BEFORE if self.model is None else AFTER
        return read_risks(self, self.page.with_name(latest_audit))

    @classmethod
    def of(cls, written: Report, result: BeforeAndAfter, drops: dict[str, float]) -> Self:
        """Gives the fields that every kind of model has. The others are None."""
        latest = result.after or result.before
        model = None if result.model_file is None else written.page.with_name(result.model_file)
        return cls(
            page=written.page,
            figures=written.figures,
            text=written.text,
            summary=written.summary,
            severity=latest.figures.severity or "inconclusive",
            severity_before=result.before.figures.severity or "inconclusive",
            passed=not result.failures,
            gate_failures=result.failures,
            model=model,
            script=None if model is None else model.with_name(SCRIPT_FILE),
            settings=written.figures["settings"],
            identified=latest.identified,
            identified_before=result.before.identified,
            canaries_identified=None,
            canaries_identified_before=None,
            members=latest.figures.members,
            accuracy_drop=None,
            drops=drops or None,
            decisions=None,
            doubts=list(latest.figures.doubts),
            weaknesses=list(latest.weaknesses),
        )

    @classmethod
    def of_dry_run(cls, out: Path, forecast: str) -> Self:
        """Makes the result of a dry run, in which no field can be read as a success."""
        nothing_audited = "This was a dry run, so nothing was audited."
        return cls(
            page=out / PAGE_FILE,
            figures={},
            text=forecast,
            summary=forecast,
            severity="not audited",
            severity_before="not audited",
            passed=False,
            gate_failures=[NOT_JUDGED + DRY_RUN],
            model=None,
            script=None,
            settings=None,
            identified=None,
            identified_before=None,
            canaries_identified=None,
            canaries_identified_before=None,
            members=None,
            accuracy_drop=None,
            drops=None,
            decisions=None,
            doubts=[nothing_audited],
            weaknesses=[nothing_audited],
        )
