"""The officer's summary of a comparison: whether leakage rose, and how the latest model stands."""

from leakgauge.comparisons.brief import caveats, figures, groups, steps, trend
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.reports.brief import Brief, Gate, Tone, shortened
from leakgauge.reports.coverage import Extent, edpb_coverage

_TERMS = (
    "Leakage means that someone who holds a person's record can tell from the model's answers "
    "that it was used in training. An audit plays that attacker. Severity is “not detected”, low, "
    "moderate or high, and none of these shows that a model is private."
)
_TERM_OF_GATE = "A release gate is an automatic check that can stop a release."


def brief_of(series: AuditSeries) -> Brief:
    """Summarises the audits. It speaks of the last two, and of any rise before them."""
    found = caveats.gravest_first(series)
    sections = {
        "The figures": [" ".join(figures.details(series))],
        "Read this with care": [" ".join(found[1:])],
        "What to do next": [" ".join(steps.further_steps(series))],
    }
    return Brief(
        heading="Privacy audits compared",
        subject=shortened(series.latest.model_name or series.latest.name),
        verdict=trend.verdict(series),
        tone=_tone(series),
        gate=_gate(series),
        how_bad=figures.how_bad(series),
        caution=found[0] if found else "",
        who=groups.most_at_risk(series),
        first_step=steps.first_step(series),
        facts=_facts(series),
        sections={heading: text for heading, text in sections.items() if any(text)},
        not_tested=_not_tested(series),
        coverage=edpb_coverage(_of_membership(series.latest), _of_recitation(series.latest)),
        terms=f"{_TERMS} {_TERM_OF_GATE}" if series.has_gate else _TERMS,
        identity=_identity(series),
    )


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
        return Gate("not judged", "That is not a pass.")
    return Gate("passed", "It checks only for a rise, not for how much leaks.")


def _facts(series: AuditSeries) -> dict[str, str]:
    facts = series.latest.figures.about.facts()
    facts["Latest audit"] = _name_and_date(series.latest)
    facts["Audit before it"] = _name_and_date(series.last_step.before)
    return facts


def _name_and_date(audit: StoredAudit) -> str:
    name = shortened(audit.name)
    return name if audit.date is None else f"{name}, made on {audit.date}"


def _not_tested(series: AuditSeries) -> str:
    text = (
        "Only the audits' own attacks were tried, and a stronger one may find more. Groups that "
        "are too small to name were not compared."
    )
    if len(series.audits) > 2:
        text += " Each audit was compared only with the one before it, so small rises can add up."
    return text


def _of_membership(audit: StoredAudit) -> Extent:
    figures = audit.figures
    is_unsettled = figures.leakage_detected is None or figures.severity == "inconclusive"
    if is_unsettled or figures.doubts or audit.weaknesses or figures.recipe_audit:
        return "partly tested"
    return "tested"


def _of_recitation(audit: StoredAudit) -> Extent:
    return "partly tested" if audit.recitation else "not tested"


def _identity(series: AuditSeries) -> dict[str, str]:
    identity = {}
    for which, audit in (("Latest", series.latest), ("Previous", series.last_step.before)):
        if audit.model_hash is not None:
            identity[f"{which} model's SHA-256"] = audit.model_hash
        elif fingerprint := audit.figures.provenance.get("model fingerprint"):
            identity[f"{which} model's fingerprint"] = str(fingerprint)
    return identity
