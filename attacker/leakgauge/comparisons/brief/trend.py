"""Whether leakage rose, in the few words that open the page and the terminal's text."""

import math

from leakgauge.comparisons.comparison import Comparison
from leakgauge.comparisons.figure_change import FELL, FigureChange
from leakgauge.comparisons.series import AuditSeries


def verdict(series: AuditSeries) -> str:
    """Says whether leakage rose. Good news carries a high severity with it, or it would mislead."""
    if rise := main_rise(series.last_step):
        if rise in series.last_step.recitation:
            return "Leakage rose: the model repeats more data"
        return "Leakage rose" if rise.group is None else "Leakage rose in a group"
    if series.rises:
        return "Leakage rose in an earlier release"
    if series.obstacle:
        return "Cannot tell whether leakage rose"
    is_high = series.latest.figures.severity == "high"
    if has_fallen(series.last_step):
        return "Leakage fell, but is still high" if is_high else "Leakage fell"
    return "No rise found, but leakage is high" if is_high else "No rise in leakage found"


def opening(series: AuditSeries) -> str:
    """Gives the verdict as the terminal's first line."""
    if series.leakage_rose is False and not has_fallen(series.last_step):
        return f"{verdict(series)}. {unseen_rise(series.last_step)}"
    return f"{verdict(series)}."


def main_rise(step: Comparison) -> FigureChange | None:
    """The rise that matters most to a person: in recitation, overall, in a group, or in the AUC."""
    in_groups = sorted(step.group_shares, key=lambda change: change.size, reverse=True)
    by_weight = [*reversed(step.recitation), step.share, *in_groups, step.auc]
    return next((change for change in by_weight if change in step.rises), None)


def has_fallen(step: Comparison) -> bool:
    """Whether a main figure fell. A fall in one group, or in the AUC alone, is too little."""
    return any(change.direction == FELL for change in [step.share, *step.recitation])


def unseen_rise(step: Comparison) -> str:
    """Says how large a rise the figures leave possible. It is empty if they leave none."""
    overall = _largest_possible([step.share, *step.recitation])
    in_a_group = _largest_possible(step.group_shares)
    if overall and in_a_group > overall:
        return f"A rise of up to {_points(overall)} ({in_a_group} in a group) could be unseen."
    if overall:
        return f"A rise of up to {_points(overall)} could be unseen."
    if in_a_group:
        return f"In a group, a rise of up to {_points(in_a_group)} could be unseen."
    return ""


def _largest_possible(changes: list[FigureChange]) -> int:
    """The highest end of the changes' ranges, rounded up to whole percentage points."""
    highest = max((change.change.high or 0 for change in changes), default=0)
    return max(0, math.ceil(100 * highest))


def _points(points: int) -> str:
    return "1 percentage point" if points == 1 else f"{points} percentage points"
