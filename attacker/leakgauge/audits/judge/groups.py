"""Leakage by class, or by a column, with each group judged against its own non-members."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import networkx
import numpy as np

from leakgauge.audits.judge.verdict import Evidence, Verdict
from leakgauge.audits.read.persons import Units
from leakgauge.audits.read.records import MAX_NUMBER_GROUPS
from leakgauge.evaluation.intervals import Measured, auc_with_interval, proportion
from leakgauge.evaluation.metrics import why_undefined
from leakgauge.references.designs import rarest_of_each
from leakgauge_models.common import Array

SMALLEST_GROUP = 20  # no published figure is about fewer members, or fewer non-members
POOLED = "(all smaller groups)"
MISSING = "(missing)"
_MAX_GROUPS = 100


@dataclass(frozen=True)
class Group:
    """A line in a table of groups: one class, one value of a column, or the pool of small ones."""

    by: str  # "class" or "column"
    name: str
    mask: Array  # [units]
    member: Array  # [units in the group]
    auc: Measured
    # Each run's, against the group's own non-members. Empty where it cannot be judged so.
    evidence: list[Evidence]

    @cached_property
    def best(self) -> Evidence | None:
        """The run that identifies most of it, from among those that beat chance if any does."""
        return max(self.evidence, key=lambda found: (found.beats_chance, found.share), default=None)

    @property
    def share(self) -> float:
        """The share of its members that its best run identified."""
        return self.best.share if self.best else 0

    @property
    def leaks(self) -> bool:
        return self.best is not None and self.best.beats_chance

    @property
    def is_pooled(self) -> bool:
        return self.name == POOLED

    @cached_property
    def at_most(self) -> float:
        """An upper bound on the share of its members that any of the runs identifies."""
        return max((found.attack.tpr.high or 1.0 for found in self.evidence), default=1.0)

    def flags(self, finding_flags: Array) -> Array:
        """Whom it flags among its own units. One with no threshold of its own has the finding's."""
        return self.best.attack.flagged if self.best else np.asarray(finding_flags[self.mask])

    def document(self, finding_flags: Array) -> dict[str, Any]:
        """Its figures at its own threshold, and at the finding's flags [units]."""
        counts = self._counts(self.flags(finding_flags))
        members = int(self.member.sum())
        if self.best is None:
            share = proportion(counts["identified"], members, "the group has no member")
            own_threshold = None
        else:
            share = self.best.attack.tpr
            own_threshold = self.best.document() | {"beats_chance": self.leaks}
        return {
            "name": self.name,
            "members": members,
            "non_members": len(self.member) - members,
            **counts,
            "share_identified": share.model_dump(),
            "upper_bound": self.at_most if self.evidence else None,
            "auc": self.auc.model_dump(),
            "own_threshold": own_threshold,
            "at_finding_threshold": self._counts(finding_flags[self.mask]),
        }

    def _counts(self, flags: Array) -> dict[str, int]:
        return {
            "identified": int(flags[self.member].sum()),
            "wrongly_flagged": int(flags[~self.member].sum()),
        }


def true_groups(labels: Array, column: Array | None, units: Units) -> dict[str, Array]:
    """Each unit's group by label and by `column`, which are [N], before any is pooled.

    A person is in the rarest group that any of her records is in.
    """
    groups = {"class": rarest_of_each(units.of_record, group_names(labels))}
    if column is not None:
        groups["column"] = rarest_of_each(units.of_record, group_names(column))
    return groups


def group_tables(labels: Array, column: Array | None, verdict: Verdict) -> dict[str, list[Group]]:
    """Breaks leakage down by label and by `column`, each [N], with no line about a few people."""
    member = verdict.units.member
    unpooled = true_groups(labels, column, verdict.units)
    names = {by: pool_small(unpooled[by], member) for by in unpooled}
    if column is not None:
        names["column"] = pool_against(names["column"], names["class"], member)
    # The totals are published anyway, but a table would add a line about them.
    if _too_few(member):
        return {by: [] for by in names}
    masks = {by: {name: names[by] == name for name in _in_order(names[by])} for by in names}
    tests = sum(_can_judge(mask, member) for table in masks.values() for mask in table.values())
    if any(POOLED in table for table in masks.values()):
        tests += 1  # which the groups inside the pools share
    return {
        by: [_group(by, name, mask, verdict, tests) for name, mask in table.items()]
        for by, table in masks.items()
    }


def pool_small(names: Array, member: Array) -> Array:
    """Each record's group [N], with the smallest pooled until none has too few of either side."""
    groups, index, counts = np.unique(names, return_inverse=True, return_counts=True)
    largest = np.argsort(-counts, kind="stable")[:_MAX_GROUPS]
    kept = [number for number in largest if not _too_few(member[index == number])]
    while kept and _too_few(member[~np.isin(index, kept)]):
        kept.pop()
    return np.where(np.isin(index, kept), groups[index], POOLED)


def pool_against(names: Array, others: Array, member: Array) -> Array:
    """Pools further, until no sum of groups differs from a sum of `others` by a few records."""
    while True:
        to_pool = _nearly_matched(names[member], others[member])
        if not to_pool:
            to_pool = _nearly_matched(names[~member], others[~member])
        if not to_pool:
            return names
        names = np.where(np.isin(names, to_pool), POOLED, names)


class _Node(NamedTuple):
    is_other: bool  # whether it is a group of the other table, which is not pooled further
    name: str


def _nearly_matched(names: Array, others: Array) -> list[str]:
    """Two groups to pool, if there is such a difference."""
    # Groups of both kinds are nodes, joined by the records that they share. The records in which
    # two sums differ are a cut of that graph.
    graph = networkx.Graph()
    pairs = Counter(zip(names.tolist(), others.tolist(), strict=True))
    graph.add_weighted_edges_from(
        (_Node(False, name), _Node(True, other), count) for (name, other), count in pairs.items()
    )

    def pooled_first_then_smallest(node: _Node) -> tuple[bool, int, str]:
        return node.name != POOLED, graph.degree(node, "weight"), node.name

    for nodes in networkx.connected_components(graph):
        size, sides = networkx.stoer_wagner(graph.subgraph(nodes))
        poolable = [[node for node in side if not node.is_other] for side in sides]
        if size < SMALLEST_GROUP and all(poolable):
            return [min(side, key=pooled_first_then_smallest).name for side in poolable]
    return []


def _too_few(member: Array) -> bool:
    return any(0 < side.sum() < SMALLEST_GROUP for side in (member, ~member))


def _in_order(names: Array) -> list[str]:
    return sorted(set(names.tolist()), key=lambda name: (name == POOLED, name))


def _can_judge(mask: Array, member: Array) -> bool:
    return not mask.all() and why_undefined(member[mask]) is None


def _group(by: str, name: str, mask: Array, verdict: Verdict, tests: int) -> Group:
    """Judges one group, allowing for the number of `tests` of groups that are made."""
    member = verdict.units.member
    scores = verdict.widest.scores
    scored = mask & ~np.isnan(scores)
    auc = auc_with_interval(scores[scored], member[scored])
    if _too_few(member[scored]):
        auc = Measured(reason="too few of the group's records were scored")
    evidence = []
    if _can_judge(mask, member):
        control = None if verdict.control is None else verdict.control[mask]
        aim = verdict.widest.evidence.attack.asked
        looks = tests * len(verdict.runs)
        evidence = [
            Evidence.of(run.finding.name, run.scores[mask], member[mask], control, aim, looks)
            for run in verdict.runs
        ]
    return Group(by, name, mask, member[mask], auc, evidence)


def group_names(values: Array) -> Array:
    """Names each value's group. Many distinct numbers become quarters, without their extremes."""
    if not isinstance(values[0], float):
        return np.array([_name_of_text(text) for text in values], object)
    numbers = values.astype(float)
    present = numbers[~np.isnan(numbers)]
    if len(np.unique(present)) <= MAX_NUMBER_GROUPS:
        names = np.array([_name_of_number(number) for number in numbers])
    else:
        edges = np.unique([float(f"{q:.4g}") for q in np.quantile(present, [0.25, 0.5, 0.75])])
        spans = [f"up to {edges[0]:g}", *(f"over {a:g}, up to {b:g}" for a, b in pairwise(edges))]
        spans = [f"{n}: {span}" for n, span in enumerate([*spans, f"over {edges[-1]:g}"], start=1)]
        names = np.array(spans)[np.searchsorted(edges, numbers)]
    return np.where(np.isnan(numbers), MISSING, names)


def _name_of_text(text: str | None) -> str:
    if text is None:
        return MISSING
    return f'"{text}"' if text in (POOLED, MISSING) else text


def _name_of_number(number: float) -> str:
    """Writes it briefly, unless that would give two numbers one name."""
    brief = f"{number:.10g}"
    return brief if float(brief) == number else repr(float(number)).removesuffix(".0")
