"""Leakage by class, or by a column."""

from collections import Counter
from itertools import pairwise

import networkx
import numpy as np

from leakgauge.audits.verdict import Verdict
from leakgauge.evaluation.intervals import Measured, auc_with_interval, proportion
from leakgauge_models.common import Array, Settings

SMALLEST_GROUP, _MAX_GROUPS, _MAX_NUMBERS = 20, 100, 12
_POOLED, _MISSING = "(all smaller groups)", "(missing)"


class Group(Settings):
    name: str
    members: int
    identified: int
    share_identified: Measured
    non_members: int
    wrongly_flagged: int
    auc: Measured


def group_tables(
    classes: Array, column: Array | None, member: Array, verdict: Verdict
) -> dict[str, list[Group]]:
    """Breaks leakage down by class and by `column`, each [N], with no line about a few people."""
    names = {"class": pool_small(_names(classes), member)}
    if column is not None:
        names["column"] = pool_against(pool_small(_names(column), member), names["class"], member)
    # The totals are published anyway, but a table would add a line about them.
    if _too_few(member):
        return {by: [] for by in names}
    return {
        by: [_group(name, each == name, member, verdict) for name in _in_order(each)]
        for by, each in names.items()
    }


def pool_small(names: Array, member: Array) -> Array:
    """Each record's group [N], with the smallest pooled until none has too few of either side."""
    groups, index, counts = np.unique(names, return_inverse=True, return_counts=True)
    largest = np.argsort(-counts, kind="stable")[:_MAX_GROUPS]
    kept = [number for number in largest if not _too_few(member[index == number])]
    while kept and _too_few(member[~np.isin(index, kept)]):
        kept.pop()
    return np.where(np.isin(index, kept), groups[index], _POOLED)


def pool_against(names: Array, others: Array, member: Array) -> Array:
    """Pools further, until no sum of groups differs from a sum of `others` by a few records."""
    while few := _nearly_matched(names[member], others[member]) or _nearly_matched(
        names[~member], others[~member]
    ):
        names = np.where(np.isin(names, few), _POOLED, names)
    return names


def _nearly_matched(names: Array, others: Array) -> list[str]:
    """Two groups to pool, if there is such a difference."""
    # Groups of both kinds are nodes, joined by the records that they share. The records in which
    # two sums differ are a cut of that graph.
    graph = networkx.Graph()
    pairs = Counter(zip(names.tolist(), others.tolist(), strict=True))
    graph.add_weighted_edges_from(((0, a), (1, b), count) for (a, b), count in pairs.items())
    for nodes in networkx.connected_components(graph):
        size, sides = networkx.stoer_wagner(graph.subgraph(nodes))
        smallest = [
            min(own, key=lambda node: (node[1] != _POOLED, graph.degree(node, "weight"), node))[1]
            for side in sides
            if (own := [node for node in side if node[0] == 0])
        ]
        if size < SMALLEST_GROUP and len(smallest) == len(sides):
            return smallest
    return []


def _too_few(member: Array) -> bool:
    return any(0 < side.sum() < SMALLEST_GROUP for side in (member, ~member))


def _in_order(names: Array) -> list[str]:
    return sorted(set(names.tolist()), key=lambda name: (name == _POOLED, name))


def _group(name: str, mask: Array, member: Array, verdict: Verdict) -> Group:
    flagged, scores = verdict.flagged, verdict.widest.scores
    inside, outside, scored = mask & member, mask & ~member, mask & ~np.isnan(scores)
    found, members = int(flagged[inside].sum()), int(inside.sum())
    auc = auc_with_interval(scores[scored], member[scored])
    if _too_few(member[scored]):
        auc = Measured(reason="too few of the group's records were scored")
    return Group(
        name=name,
        members=members,
        identified=found,
        share_identified=proportion(found, members, "the group has no member"),
        non_members=outside.sum(),
        wrongly_flagged=flagged[outside].sum(),
        auc=auc,
    )


def _names(values: Array) -> Array:
    """Names each value's group. Many distinct numbers become quarters, without their extremes."""
    if not isinstance(values[0], float):
        return np.array([_MISSING if text is None else text[:80] for text in values])
    numbers = values.astype(float)
    present = numbers[~np.isnan(numbers)]
    if len(np.unique(present)) <= _MAX_NUMBERS:
        names = np.array([f"{number:.10g}" for number in numbers])
    else:
        edges = np.unique([float(f"{q:.4g}") for q in np.quantile(present, [0.25, 0.5, 0.75])])
        spans = [f"up to {edges[0]:g}", *(f"over {a:g}, up to {b:g}" for a, b in pairwise(edges))]
        spans = [f"{n}: {span}" for n, span in enumerate([*spans, f"over {edges[-1]:g}"], start=1)]
        names = np.array(spans)[np.searchsorted(edges, numbers)]
    return np.where(np.isnan(numbers), _MISSING, names)
