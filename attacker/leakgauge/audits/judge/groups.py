"""Leakage by class, or by a column, with each group judged against its own non-members."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import networkx
import numpy as np

from leakgauge.audits.judge.verdict import Evidence, Verdict
from leakgauge.audits.read.persons import Units
from leakgauge.evaluation.intervals import Measured, auc_with_interval, proportion
from leakgauge.evaluation.metrics import why_undefined
from leakgauge.references.designs import rarest_of_each
from leakgauge_models.common import Array

SMALLEST_GROUP, _MAX_GROUPS, _MAX_NUMBERS = 20, 100, 12
POOLED, _MISSING = "(all smaller groups)", "(missing)"


@dataclass(frozen=True)
class Group:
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
        return max(self.evidence, key=lambda each: (each.beats_chance, each.share), default=None)

    @property
    def leaks(self) -> bool:
        return self.best is not None and self.best.beats_chance

    @property
    def is_pooled(self) -> bool:
        return self.name == POOLED

    @cached_property
    def at_most(self) -> float:
        """An upper bound on the share of its members that any of the runs identifies."""
        return max((each.attack.tpr.high or 1.0 for each in self.evidence), default=1.0)

    def flags(self, of_finding: Array) -> Array:
        """Whom it flags among its own units. One with no threshold of its own has the finding's."""
        return self.best.attack.flagged if self.best else np.asarray(of_finding[self.mask])

    def document(self, of_finding: Array) -> dict[str, Any]:
        """Its figures at its own threshold, and at the finding's flags [units]."""
        counts, members = self._counts(self.flags(of_finding)), int(self.member.sum())
        share = proportion(counts["identified"], members, "the group has no member")
        return {
            "name": self.name,
            "members": members,
            "non_members": len(self.member) - members,
            **counts,
            "share_identified": (self.best.attack.tpr if self.best else share).model_dump(),
            "auc": self.auc.model_dump(),
            "own_threshold": self.best and self.best.document() | {"beats_chance": self.leaks},
            "at_finding_threshold": self._counts(of_finding[self.mask]),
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
    values = {"class": labels} if column is None else {"class": labels, "column": column}
    return {by: rarest_of_each(units.of_record, group_names(each)) for by, each in values.items()}


def group_tables(labels: Array, column: Array | None, verdict: Verdict) -> dict[str, list[Group]]:
    """Breaks leakage down by label and by `column`, each [N], with no line about a few people."""
    member, true = verdict.units.member, true_groups(labels, column, verdict.units)
    names = {by: pool_small(each, member) for by, each in true.items()}
    if column is not None:
        names["column"] = pool_against(names["column"], names["class"], member)
    # The totals are published anyway, but a table would add a line about them.
    if _too_few(member):
        return {by: [] for by in names}
    masks = {by: {name: each == name for name in _in_order(each)} for by, each in names.items()}
    tests = sum(_can_judge(mask, member) for each in masks.values() for mask in each.values())
    if any(POOLED in each for each in masks.values()):
        tests += 1  # which the groups inside the pools share
    return {
        by: [_group(by, name, mask, verdict, tests) for name, mask in each.items()]
        for by, each in masks.items()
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
    while few := _nearly_matched(names[member], others[member]) or _nearly_matched(
        names[~member], others[~member]
    ):
        names = np.where(np.isin(names, few), POOLED, names)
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
            min(own, key=lambda node: (node[1] != POOLED, graph.degree(node, "weight"), node))[1]
            for side in sides
            if (own := [node for node in side if node[0] == 0])
        ]
        if size < SMALLEST_GROUP and len(smallest) == len(sides):
            return smallest
    return []


def _too_few(member: Array) -> bool:
    return any(0 < side.sum() < SMALLEST_GROUP for side in (member, ~member))


def _in_order(names: Array) -> list[str]:
    return sorted(set(names.tolist()), key=lambda name: (name == POOLED, name))


def _can_judge(mask: Array, member: Array) -> bool:
    return not mask.all() and why_undefined(member[mask]) is None


def _group(by: str, name: str, mask: Array, verdict: Verdict, groups: int) -> Group:
    member, scores = verdict.units.member, verdict.widest.scores
    scored = mask & ~np.isnan(scores)
    auc = auc_with_interval(scores[scored], member[scored])
    if _too_few(member[scored]):
        auc = Measured(reason="too few of the group's records were scored")
    control = None if verdict.control is None else verdict.control[mask]
    given = member[mask], control, verdict.widest.evidence.attack.asked, groups * len(verdict.runs)
    runs = verdict.runs if _can_judge(mask, member) else ()
    evidence = [Evidence.of(run.finding.name, run.scores[mask], *given) for run in runs]
    return Group(by, name, mask, member[mask], auc, evidence)


def group_names(values: Array) -> Array:
    """Names each value's group. Many distinct numbers become quarters, without their extremes."""
    if not isinstance(values[0], float):
        return np.array([_name_of_text(text) for text in values], object)
    numbers = values.astype(float)
    present = numbers[~np.isnan(numbers)]
    if len(np.unique(present)) <= _MAX_NUMBERS:
        names = np.array([_name_of_number(number) for number in numbers])
    else:
        edges = np.unique([float(f"{q:.4g}") for q in np.quantile(present, [0.25, 0.5, 0.75])])
        spans = [f"up to {edges[0]:g}", *(f"over {a:g}, up to {b:g}" for a, b in pairwise(edges))]
        spans = [f"{n}: {span}" for n, span in enumerate([*spans, f"over {edges[-1]:g}"], start=1)]
        names = np.array(spans)[np.searchsorted(edges, numbers)]
    return np.where(np.isnan(numbers), _MISSING, names)


def _name_of_text(text: str | None) -> str:
    if text is None:
        return _MISSING
    return f'"{text}"' if text in (POOLED, _MISSING) else text


def _name_of_number(number: float) -> str:
    """Writes it briefly, unless that would give two numbers one name."""
    brief = f"{number:.10g}"
    return brief if float(brief) == number else repr(float(number)).removesuffix(".0")
