"""The two pictures of an audit's first page."""

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import JudgedRun
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.reports import plots

_MAX_RUNS = 3


def pictures(result: AuditResult) -> list[plots.Plot]:
    verdict = result.verdict
    chosen: dict[str, JudgedRun] = {}
    by_merit = sorted(verdict.runs, key=lambda run: -run.evidence.attack.found)
    for run in [verdict.shown, *by_merit]:
        chosen.setdefault(run.finding.manifest.settings.method, run)
    progress = {
        f"run {run.finding.name}": plots.Progress(
            run.found_at, run.finding.run.cost.queries, first_alarm(run.finding.run)
        )
        for run in [*chosen.values()][:_MAX_RUNS]
    }
    chance = " These counts are within chance." * (result.best is None)
    if result.confounding.confounded:
        chance = " The counts include the difference between the files."
    if any(first_alarm(run.finding.run) for run in chosen.values()):
        chance += " An alarm is raised by a monitor that watches the queries."
    cost = plots.Plot(
        "Members found against queries",
        f"Each line is a run: one method of attack, tried on the model.{chance}",
        is_compact=True,
    )
    run = verdict.best if verdict.best and _is_whole(result) else verdict.widest
    curves = {f"all members, run {run.finding.name}": run.scored}
    if (worst := result.worst_group) and worst.best:
        curves[result.title_of(worst)] = worst.best.attack.filled, worst.member
    if verdict.control is not None:
        curves["without the model"] = verdict.control, result.units.member
    roc = plots.Plot(
        "Members found against false accusations",
        "A ROC curve, on log scales. The higher it starts above chance, the surer an accusation.",
        is_compact=True,
    )
    labels = "Non-members wrongly accused", "Members identified"
    return [plots.found_against_queries(cost, progress), plots.roc_curves(roc, curves, labels)]


def _is_whole(result: AuditResult) -> bool:
    """Whether the finding's run scored every unit."""
    return len(result.verdict.shown.scored[0]) == len(result.units.member)
