"""The officer's summary of a comparison: whether leakage rose, and how the latest model stands."""

from leakgauge.common.names import shortened_for_summary
from leakgauge.comparisons.brief import caveats, figures, groups, steps, trend
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.reports.brief import FURTHER_CAUTIONS, Brief, Gate, Tone
from leakgauge.reports.coverage import Coverage, Extent, edpb_coverage

_TERMS = (
    "A model leaks if an attacker who holds a person's record can tell from its answers that the "
    "record trained it. Severity runs from “not detected” through low and moderate to high. No "
    "grade shows that a model is private."
)
_TERM_OF_GATE = "A release gate is an automatic check that can stop a release."


def brief_of(series: AuditSeries) -> Brief:
    """Summarises the audits. It speaks of the last two, and of any rise before them."""
    found = caveats.gravest_first(series)
    terms = f"{_TERMS} {_TERM_OF_GATE}" if series.has_gate else _TERMS
    brief = Brief(
        heading="Privacy audits compared",
        subject=shortened_for_summary(series.latest.model_name or series.latest.name),
        verdict=trend.verdict(series),
        tone=_tone(series),
        gate=_gate(series),
        how_bad=figures.how_bad(series),
        caution=found[0] if found else "",
        who=groups.most_at_risk(series),
        first_step=steps.first_step(series),
        facts=_facts(series),
        not_tested=_not_tested(series),
        coverage=_coverage(series.latest),
        terms=terms,
        identity=_identity(series),
    )
    return _filled(brief, series, found[1:])


def _filled(brief: Brief, series: AuditSeries, cautions: list[str]) -> Brief:
    """Adds the paragraphs. Where cautions fill the sheet, the last figures and steps give way."""
    details, further_steps = figures.details(series), steps.further_steps(series)
    drafts = {
        FURTHER_CAUTIONS: cautions,
        "The figures": details,
        "Further steps": further_steps,
    }
    while True:
        filled = brief.with_sections(drafts)
        if filled.room_on_sheet >= 0 or not (details or further_steps):
            return filled
        max(details, further_steps, key=len).pop()


def _tone(series: AuditSeries) -> Tone:
    """Follows the graver of the change and of how the latest model stands."""
    latest = series.latest
    severity = latest.figures.severity
    if series.last_step.rises or severity == "high" or latest.breaks_its_guarantee:
        return "grave"
    if series.rises or severity == "moderate" or latest.is_graver_than(series.audits[0]):
        return "concerning"
    if series.obstacle or latest.weaknesses or severity not in ("low", "not detected"):
        return "unknown"
    return "mild"


def _gate(series: AuditSeries) -> Gate | None:
    if not series.has_gate:
        return None
    if series.rises:
        return Gate("failed", "It allows no rise in leakage.")
    if series.obstacle:
        return Gate("not judged", "This is not a pass.")
    return Gate("passed", "It checks only for a rise, not for how much leaks.")


def _facts(series: AuditSeries) -> dict[str, str]:
    facts = series.latest.figures.about.facts()
    facts["Latest audit"] = _name_and_date(series.latest)
    facts["Audit before it"] = _name_and_date(series.last_step.before)
    return facts


def _name_and_date(audit: StoredAudit) -> str:
    name = shortened_for_summary(audit.name)
    return name if audit.date is None else f"{name}, made on {audit.date}"


def _not_tested(series: AuditSeries) -> str:
    text = (
        "Only the audits' own attacks were tried, and a stronger one may find more. Groups that "
        "are too small to name were not compared."
    )
    if len(series.audits) > 2:
        text += " Each audit was compared only with the one before it, so small rises can add up."
    return text


def _coverage(audit: StoredAudit) -> list[Coverage]:
    """Gives an audit's own table. One by an earlier release has none, so it is worked out."""
    figures = audit.figures
    if figures.brief is not None:
        return figures.brief.coverage
    is_unsettled = figures.severity in (None, "inconclusive") or figures.confounded
    is_partial = audit.weaknesses or figures.share_scored < 1 or figures.recipe_audit
    extent: Extent = "partly tested" if is_unsettled or is_partial or figures.doubts else "tested"
    return edpb_coverage(extent, extent if audit.recitation else "not tested")


def _identity(series: AuditSeries) -> dict[str, str]:
    audits = {"latest audit": series.latest, "audit before it": series.last_step.before}
    return {
        f"{label}, {which}": value
        for which, audit in audits.items()
        for label, value in _hashes_of_model(audit).items()
    }


def _hashes_of_model(audit: StoredAudit) -> dict[str, str]:
    if (own := audit.figures.brief) is not None:
        return {label: value for label, value in own.identity.items() if "Records" not in label}
    if audit.model_hash is not None:
        return {"Model's SHA-256": audit.model_hash}
    if audit.model_fingerprint is not None:
        return {"Model's fingerprint": audit.model_fingerprint}
    return {}
