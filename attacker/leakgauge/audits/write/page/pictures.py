"""The two pictures of an audit's first page."""

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.token_costs import token_costs
from leakgauge.audits.judge.verdict import JudgedRun
from leakgauge.audits.write.page.token_costs import picture as found_against_tokens
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.reports import plots
from leakgauge_models.common import Array

_LINES = ("main attack", "second attack", "third attack")


def pictures(result: AuditResult) -> list[plots.Plot]:
    return [found_against_tokens(result) or _found_against_queries(result), _roc(result)]


def runs_drawn(result: AuditResult) -> str:
    """Tells an engineer which runs the legend's plain names stand for."""
    if token_costs(result):
        return ""
    names = ", ".join(f"the {line} is {run.finding.name}" for line, run in _lines(result).items())
    return f"In the chart of queries, {names}."


def _lines(result: AuditResult) -> dict[str, JudgedRun]:
    """The finding's run, and the best run of each of the next best methods."""
    verdict = result.verdict
    by_method: dict[str, JudgedRun] = {}
    by_merit = sorted(verdict.runs, key=lambda run: -run.evidence.attack.found)
    for run in [verdict.shown, *by_merit]:
        by_method.setdefault(run.finding.manifest.settings.method, run)
    return dict(zip(_LINES, by_method.values(), strict=False))


def _found_against_queries(result: AuditResult) -> plots.Plot:
    lines = _lines(result)
    progress = {
        name: plots.Progress(
            run.found_at, run.finding.run.cost.queries, first_alarm(run.finding.run)
        )
        for name, run in lines.items()
    }
    caption = "Each line is one method of attack. A member is a record of the training data."
    if result.confounding.confounded:
        caption += " The counts include the difference between members and non-members."
    elif result.best is None:
        caption += " These counts are within chance."
    if any(first_alarm(run.finding.run) for run in lines.values()):
        caption += " An alarm is raised by a monitor that watches the queries."
    plot = plots.Plot("Members found against queries", caption, is_compact=True)
    return plots.found_against_cost(plot, progress)


def _roc(result: AuditResult) -> plots.Plot:
    verdict = result.verdict
    scored_everyone = len(verdict.shown.scored.scores) == len(result.units.member)
    run = verdict.shown if scored_everyone else verdict.widest
    everyone = "the members that were tested" if verdict.is_partial else "all members"
    curves: dict[str, tuple[Array, Array]] = {everyone: run.scored}
    caption = (
        "The higher a line starts above chance, the surer an accusation. Scales are logarithmic."
    )
    worst = result.worst_group
    if worst and worst.best:
        curves["the most exposed group"] = worst.best.attack.filled, worst.member
        caption += (
            f" Of the groups that can be named, the most exposed is {result.title_of(worst)}."
        )
    if verdict.control is not None:
        curves["without the model"] = verdict.control, result.units.member
    plot = plots.Plot("Members found against false accusations", caption, is_compact=True)
    return plots.roc_curves(plot, curves, ("Non-members wrongly accused", "Members identified"))
