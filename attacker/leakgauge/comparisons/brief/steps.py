"""What an officer can do about a comparison's result."""

from leakgauge.comparisons.series import AuditSeries
from leakgauge.reports import first_steps


def first_step(series: AuditSeries) -> str:
    """Gives a step that takes no engineer."""
    severity = series.latest.figures.severity
    if series.last_step.rises:
        return "Hold the release, and ask the model's owner what changed in it."
    if severity == "high" and series.last_step.before.figures.severity == "high":
        return "Do not sign off. Limit who may use this model, and any earlier one."
    if severity == "high" or series.latest.breaks_its_guarantee:
        return first_steps.HOLD
    if series.rises:
        return "Ask the model's owner why leakage rose then, and whether that was put right."
    if series.obstacle or series.latest.weaknesses or severity in (None, "inconclusive"):
        return "Do not sign off on this result alone. Ask for sounder audits."
    if severity == "not detected":
        return first_steps.READ_ON
    return "Decide whether this leak is acceptable, given what it reveals about a person."


def further_steps(series: AuditSeries) -> list[str]:
    """Lists what to ask of others, with the most urgent first."""
    latest = series.latest
    steps = []
    if series.last_step.rises:
        steps.append("If the model is already in service, limit who may use it.")
    if series.last_step.rises or latest.figures.severity in ("high", "moderate"):
        steps.append("Ask for the model to be retrained so that it leaks less, and audited again.")
    if series.obstacle or latest.weaknesses:
        steps.append("Have an engineer mend the audits. The engineer's part says how.")
    steps.append("Read the latest audit's own page, which says more of who is exposed.")
    return steps
