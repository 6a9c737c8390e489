"""The small table at the top of the engineer's part: leakage and quality, before and after."""

from collections.abc import Iterator

from leakgauge.audits.judge.severity import RULE
from leakgauge.audits.write.page.numbers import rate, up
from leakgauge.comparisons import wording
from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.evaluation.intervals import Measured
from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.costs import Cost
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.wording import canaries, decisions
from leakgauge.remedies.wording.limits import limit_size
from leakgauge.reports.tables import ABSENT, Table, with_interval
from leakgauge_models.tasks.traits import ACCURACY, BALANCED, BRIER, LOG_LOSS, R_SQUARED, ROC_AUC

Row = list[str]  # its name, what it means, before, after, and its limit

_MEANINGS = {
    ACCURACY: "Share of right answers",
    BALANCED: "The same, with each class counting equally",
    ROC_AUC: "How well its scores rank the records; 1 is perfect",
    BRIER: "Error of its probabilities; lower is better",
    LOG_LOSS: "The same, but harder on confident mistakes",
    R_SQUARED: "Share of the label's variance that it explains",
}
_CAPTION = (
    "Members are the records that the model was trained on, and non-members are like records that "
    "it never saw. The model's quality is measured on the non-members. Brackets hold a 95% range. "
    f"Severity follows a fixed rule. {RULE}"
)


def table(result: HardenResult, comparison: Comparison) -> Table:
    rows = [
        *leakage_rows(result, comparison),
        *canaries.glance_rows(result),
        *(_cost_row(cost) for cost in result.costs),
        *_cut_off_rows(result),
    ]
    header = ["", "What it means", "Before", "After", "Limit on the loss"]
    return Table("Before and after", _CAPTION, header, rows, labels=2, fault="missed")


def leakage_rows(result: BeforeAndAfter, comparison: Comparison) -> Iterator[Row]:
    yield ["Severity", "How much the audit found", *(s or ABSENT for s in result.severities), ""]
    share = comparison.share
    meaning = "Share that an attacker picks out"
    if share.aim:
        meaning += f"; guessing gives {rate(share.aim)}"
    with_range = with_interval(".1%")
    yield ["Members identified", meaning, with_range(share.before), with_range(share.after), ""]
    if worst := result.worst_groups:
        cells = map(_worst_group_cell, comparison.audits, (worst[0].before, worst[1].after))
        meaning = f"The same, in the most exposed {wording.group_noun(comparison.after)}"
        yield ["In the worst group", meaning, *cells, ""]


def _worst_group_cell(audit: StoredAudit, share: Measured) -> str:
    if audit.figures.unnamed_group_is_worst:
        return "higher, in a small group"  # a named group's figure would pass for the worst
    if audit.figures.worst_group is None and audit.bound_in_a_group is not None:
        # No group stands out from chance, so any of them may be the worst.
        return f"{share.value:.1%} (up to {up(audit.bound_in_a_group)})"
    return with_interval(".1%")(share)


def _cost_row(cost: Cost) -> Row:
    figures = [ABSENT, ABSENT]
    if cost.change is not None:
        sides = (cost.change.before, cost.change.after)
        figures = [wording.figure(cost.measure, side.value, cost.change.rounding) for side in sides]
    name = wording.capitalised(wording.measure_name(cost.measure).removeprefix("the "))
    return [name, _MEANINGS.get(cost.measure, ""), *figures, _against_limit(cost)]


def _against_limit(cost: Cost) -> str:
    if cost.drop is None:
        return "not measured"
    if cost.limit is None:
        return "no limit"
    return f"{limit_size(cost.measure, cost.limit)}, {'kept' if cost.is_kept else 'missed'}"


def _cut_off_rows(result: HardenResult) -> Iterator[Row]:
    if result.are_decisions_private:
        return
    for changed in filter(None, (result.decisions, result.decisions_of_other_class)):
        value, class_name = changed.cut_off.value, changed.cut_off.class_name
        whose = "At" if class_name is None else f"“{result.class_name(class_name)}” at"
        yield [
            f"{whose} or above {value:g}",
            f"Share of records, by {decisions.scored(result, changed.cut_off)}",
            *(f"{share:.1%}" for share in changed.shares),
            "no limit",
        ]
