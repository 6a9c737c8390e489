"""Leakage by class, or by a column."""

from itertools import pairwise

import numpy as np

from leakgauge.audits.verdict import Verdict
from leakgauge.evaluation.intervals import Measured, auc_with_interval, proportion
from leakgauge_models.arrays import Array
from leakgauge_models.settings import Settings

SMALLEST_GROUP, _MOST_GROUPS, _MOST_NUMBERS = 20, 100, 12
_POOLED, _MISSING = "(all smaller groups)", "(missing)"


class Group(Settings):
    name: str
    members: int
    identified: int
    share_identified: Measured
    non_members: int
    wrongly_flagged: int
    auc: Measured


def by_group(values: Array, member: Array, verdict: Verdict) -> list[Group]:
    """Small groups are pooled, since a line about three people is a line about each of them."""
    names, index, counts = np.unique(_names(values), return_inverse=True, return_counts=True)
    largest = np.argsort(-counts, kind="stable")[:_MOST_GROUPS]
    kept = np.sort(largest[counts[largest] >= SMALLEST_GROUP])
    masks = {str(names[number]): index == number for number in kept}
    if (rest := ~np.isin(index, kept)).any():
        masks[_POOLED] = rest
    return [_group(name, mask, member, verdict) for name, mask in masks.items()]


def _group(name: str, mask: Array, member: Array, verdict: Verdict) -> Group:
    flagged, scores = verdict.shown.flagged, verdict.widest.scores
    inside, outside, scored = mask & member, mask & ~member, mask & ~np.isnan(scores)
    found, members = int(flagged[inside].sum()), int(inside.sum())
    return Group(
        name=name,
        members=members,
        identified=found,
        share_identified=proportion(found, members, "the group has no member"),
        non_members=outside.sum(),
        wrongly_flagged=flagged[outside].sum(),
        auc=auc_with_interval(scores[scored], member[scored]),
    )


def _names(values: Array) -> Array:
    """Many distinct numbers are cut into quarters, named without their extremes."""
    if not isinstance(values[0], float):
        return np.array([_MISSING if text is None else text[:80] for text in values])
    numbers = values.astype(float)
    present = numbers[~np.isnan(numbers)]
    if len(np.unique(present)) <= _MOST_NUMBERS:
        names = np.array([f"{number:.10g}" for number in numbers])
    else:
        edges = np.unique([float(f"{q:.4g}") for q in np.quantile(present, [0.25, 0.5, 0.75])])
        spans = [f"up to {edges[0]:g}", *(f"over {a:g}, up to {b:g}" for a, b in pairwise(edges))]
        spans = [f"{n}: {span}" for n, span in enumerate([*spans, f"over {edges[-1]:g}"], start=1)]
        names = np.array(spans)[np.searchsorted(edges, numbers)]
    return np.where(np.isnan(numbers), _MISSING, names)
