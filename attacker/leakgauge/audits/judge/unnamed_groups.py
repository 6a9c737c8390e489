"""Leakage in the groups that a page pools. They count for severity and gates, and go unnamed."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import comb
from scipy.stats import binom

from leakgauge.audits.judge.groups import Group
from leakgauge.audits.judge.verdict import LEVEL, Evidence, Verdict
from leakgauge_models.common import Array


class UnnamedGroup(NamedTuple):
    """A true class or group that leaks. Its figures are about few people, so no page has them."""

    by: str  # "class" or "column"
    rows: Array  # its units
    flagged: Array  # [rows]
    share: float  # of its members that were identified
    excess: float  # that share, less what guessing would flag


def leaking_unnamed_groups(
    unpooled: Mapping[str, Array], tables: Mapping[str, Sequence[Group]], verdict: Verdict
) -> list[UnnamedGroup]:
    """Judges each of the `unpooled` groups that has no line of its own in `tables`."""
    pooled = [(by, rows) for by in unpooled for rows in _pooled(unpooled[by], tables[by], verdict)]
    named = sum(bool(group.evidence) for table in tables.values() for group in table)
    # Together they have one named group's part of the chance of a false detection.
    looks = len(verdict.runs) * (named + 1) * len(pooled)
    judged = (
        _at_own_threshold(by, rows, verdict, looks) or _at_finding(by, rows, verdict, looks)
        for by, rows in pooled
    )
    return [group for group in judged if group is not None]


def _pooled(names: Array, table: Sequence[Group], verdict: Verdict) -> Iterator[Array]:
    """Gives the units of each group that has no line, and that has some member."""
    has_line = {group.name for group in table if not group.is_pooled}
    for name, rows in pd.Series(names).groupby(names, sort=True).indices.items():
        if name not in has_line and len(rows) < len(names) and verdict.units.member[rows].any():
            yield np.asarray(rows)


def _at_own_threshold(by: str, rows: Array, verdict: Verdict, looks: int) -> UnnamedGroup | None:
    """Judges it as a named group is judged, against its own non-members."""
    member = verdict.units.member[rows]
    if comb(len(member), member.sum()) < looks / LEVEL:
        return None  # not even a perfect separation of so few would beat chance
    control = None if verdict.control is None else verdict.control[rows]
    aim = verdict.widest.evidence.attack.asked
    evidence = (
        Evidence.of(run.finding.name, run.scores[rows], member, control, aim, looks)
        for run in verdict.runs
    )
    beating = [found for found in evidence if found.beats_chance]
    if not beating:
        return None
    best = max(beating, key=lambda found: found.share)
    return UnnamedGroup(by, rows, best.attack.flagged, best.share, best.excess)


def _at_finding(by: str, rows: Array, verdict: Verdict, looks: int) -> UnnamedGroup | None:
    """Judges it by the finding's flags, which need no non-member of its own.

    They must fall on its members clearly more often than on all members, and on none of its
    non-members.
    """
    if verdict.best is None:
        return None
    overall = verdict.best.evidence
    member = verdict.units.member[rows]
    flagged = overall.attack.flagged[rows]
    found = int(flagged[member].sum())
    members = int(member.sum())
    if overall.control is not None:
        found -= int(overall.control.flagged[rows][member].sum())
    if found <= 0 or flagged[~member].any():
        return None
    if binom.sf(found - 1, members, overall.attack.share) >= LEVEL / looks:
        return None
    share = found / members
    return UnnamedGroup(by, rows, flagged, share, share - overall.attack.aim)
