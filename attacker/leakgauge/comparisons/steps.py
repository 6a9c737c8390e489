"""The changes from one audit to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from leakgauge.audits.judge.groups import POOLED
from leakgauge.audits.judge.outcomes import Outcomes
from leakgauge.audits.write.page.numbers import rate
from leakgauge.common.names import shortened
from leakgauge.comparisons.group_names import NumberedGroups, groups_by_whole_name
from leakgauge.comparisons.stored import Share, StoredAudit
from leakgauge.evaluation import changes
from leakgauge.evaluation.accuracy import ACCURACY, R_SQUARED, Mean
from leakgauge.evaluation.conformal import Identified, supported_aim
from leakgauge.evaluation.intervals import TAIL, Measured
from leakgauge_models.common import Array, LeakgaugeError

IDENTIFIED, AUC = "members identified", "AUC"
_UNKNOWN = Measured(reason="it was not recorded")
WITHIN_CHANCE, TOO_FEW = "within chance", "too few records to tell"
# Ten points of a share make a severity high. A test that cannot rule that out has shown little.
_LARGE_CHANGE = 0.1


class Change(NamedTuple):
    measure: str
    by: str | None  # "class", "column" or a regressor's "label", for a group's
    group: str | None
    before: Measured
    after: Measured
    change: Measured
    aim: float | None = None  # of a share identified
    at_other_aim: tuple[str, ...] = ()  # the audits whose own pages give it at another one
    short_name: str | None = None  # of the group, for display

    @property
    def direction(self) -> str | None:
        """One of "rose", "fell", WITHIN_CHANCE and TOO_FEW; or None where it was not tested."""
        low, high = self.change.low, self.change.high
        if low is None or high is None:
            return None
        if low > 0:
            return "rose"
        if high < 0:
            return "fell"
        return TOO_FEW if max(-low, high) > _LARGE_CHANGE else WITHIN_CHANCE

    def document(self) -> dict[str, Any]:
        named = ((key, value) for key, value in self._asdict().items() if key != "short_name")
        dumped = {k: v.model_dump() if isinstance(v, Measured) else v for k, v in named}
        return dumped | {"at_other_aim": [*self.at_other_aim], "direction": self.direction}


@dataclass(frozen=True)
class Step:
    """Two audits, with the 5% chance of a false change in leakage split among `steps` such steps.

    As in an audit, it is split again in three: the share identified, the AUC, and the groups.
    """

    before: StoredAudit
    after: StoredAudit
    steps: int = 1

    def __post_init__(self) -> None:
        for what, remedy in (
            ("task", "of one task"),
            ("unit", "that both had --person, or neither"),
        ):
            first, second = (getattr(each.figures, what) for each in self._both)
            if first != second:
                raise LeakgaugeError(
                    f"{self.before.name} is of {first}, and {self.after.name} of {second}. "
                    f"Compare audits {remedy}."
                )

    @property
    def _both(self) -> tuple[StoredAudit, StoredAudit]:
        return self.before, self.after

    @cached_property
    def _outcomes(self) -> list[tuple[Outcomes, Array]]:
        """Each audit's outcomes with its units' names, of the kind that pairs most. Or none."""
        first, second = (each.outcomes for each in self._both)
        if first is None or second is None:
            return []
        kind = max((0, 1), key=lambda n: np.isin(first.names[n], second.names[n]).sum())
        return [(first, first.names[kind]), (second, second.names[kind])]

    @cached_property
    def _groups(self) -> tuple[NumberedGroups, NumberedGroups]:
        return groups_by_whole_name(*self._both), groups_by_whole_name(self.after, self.before)

    @cached_property
    def paired(self) -> int:
        """How many units both have, as a member in both or in neither."""
        names = [each for _, each in self._outcomes]
        return int(np.isin(names[0], names[1]).sum()) if names else 0

    @property
    def has_same_records(self) -> bool:
        sizes = [each.figures.members + each.figures.non_members for each in self._both]
        return self.paired == max(sizes)

    def is_small(self, name: str) -> bool:
        """Whether an audit has pooled the class with others."""
        return any(name not in groups.get("class", {}) for groups in self._groups)

    @cached_property
    def accuracy(self) -> list[Change]:
        """Overall, and then by class."""
        return _with_short_names(self._accuracy())

    def _accuracy(self) -> list[Change]:
        found = [outcomes.accuracies(names) for outcomes, names in self._outcomes]
        if found and all(overall for overall, _ in found):
            old, new = found
            made = [_of_means(name, None, old[0][name], new[0][name], TAIL) for name in old[0]]
            shared = [name for name in old[1] if name in new[1] and not self.is_small(name)]
            return made + [
                _of_means(ACCURACY, name, old[1][name], new[1][name], TAIL / len(shared))
                for name in shared
            ]
        first, second = map(_recorded_accuracy, self._both)
        return [
            Change(measure, name and "class", name, each, other, changes.difference(each, other))
            for (measure, name), each in first.items()
            if (other := second.get((measure, name)))
        ]

    @cached_property
    def leakage(self) -> list[Change]:
        """The share identified, the AUC, and then each group's share."""
        tail, groups = TAIL / 3 / self.steps, [*self._shared_groups()]
        shares = [self._group(*each, tail / len(groups)) for each in groups]
        if self.before.figures.task == "regression":
            shares = [c._replace(by="label") if c.by == "class" else c for c in shares]
        return _with_short_names([self._overall(tail), self._auc(tail), *shares])

    @property
    def rises(self) -> list[Change]:
        return [each for each in self.leakage if each.direction == "rose"]

    def _overall(self, tail: float) -> Change:
        if not self._outcomes:
            return self._of_recorded(None, None, self.before.share, self.after.share)
        sides = [(each.scores, each.member, names) for each, names in self._outcomes]
        recorded = [each.figures.finding for each in self._both]
        return self._of_scores(None, None, sides, recorded, tail)

    def _auc(self, tail: float) -> Change:
        old, new = (Measured(**each.figures.auc.model_dump()) for each in self._both)
        if any(each.figures.share_scored < 1 for each in self._both):
            return Change(AUC, None, None, old, new, Measured(reason="not every record was scored"))
        if not self._outcomes:
            return Change(AUC, None, None, old, new, changes.difference(old, new))
        first, second = (
            changes.auc_as_mean(o.widest_scores, o.member, n) for o, n in self._outcomes
        )
        return _of_means(AUC, None, first, second, tail)._replace(before=old, after=new)

    def _shared_groups(self) -> Iterator[tuple[str, str]]:
        old, new = self._groups
        later = _judged(new)
        for by, name in (each for each in _judged(old) if each in later):
            # A pool holds other groups wherever the rest differ.
            if name != POOLED or old[by].keys() == new[by].keys():
                yield by, name

    @property
    def unmatched_groups(self) -> int:
        """How many groups were judged in an audit, and have no match in the other."""
        old, new = map(_judged, self._groups)
        return len({*old, *new} - {*self._shared_groups()})

    @property
    def worst_groups(self) -> list[Change | None]:
        """The change of each audit's own worst group, if it has one that was compared."""
        compared = dict(zip(self._shared_groups(), self.leakage[2:], strict=True))
        found = []
        for audit, groups in zip(self._both, self._groups, strict=True):
            worst = audit.figures.worst_group
            own = (
                change
                for (by, name), change in compared.items()
                if worst and (worst.by, worst.name) == (by, groups[by][name].group.name)
            )
            found.append(next(own, None))
        return found

    def _group(self, by: str, name: str, tail: float) -> Change:
        recorded = [groups[by][name].group.own_threshold for groups in self._groups]
        if not self._outcomes:
            return self._of_recorded(by, name, *recorded)
        sides = []
        for (own, names), groups in zip(self._outcomes, self._groups, strict=True):
            rows = own.groups[kind := [*groups].index(by)] == groups[by][name].number
            sides.append((own.group_scores[kind, rows], own.member[rows], names[rows]))
        return self._of_scores(by, name, sides, recorded, tail)

    def _of_scores(
        self,
        by: str | None,
        name: str | None,
        sides: list[tuple[Array, Array, Array]],
        recorded: Sequence[Share | None],
        tail: float,
    ) -> Change:
        """From each audit's scores, membership and names, at the lowest aim that both can hold."""
        aims = [
            supported_aim(audit.figures.aim or 0, int((~member).sum()))
            for audit, (_, member, _) in zip(self._both, sides, strict=True)
        ]
        aim = max(aims)
        shares = [(Identified(scores, member, aim), names) for scores, member, names in sides]
        shown, moved = [], []
        for number, audit in enumerate(self._both):
            own, stated = shares[number][0], recorded[number]
            if aims[number] != aim:
                moved.append(audit.name)
            if stated and aims[number] == aim and stated.tpr.value == own.share:
                shown.append(stated.tpr)
                continue
            # As on the audit's own page, this allows for the runs and groups that it looked at.
            looks = len(audit.figures.runs) * (_group_tests(self._groups[number]) if by else 1)
            shown.append(replace(own, tail=TAIL / looks).tpr)
        change = changes.of_shares(shares[0], shares[1], tail)
        return Change(IDENTIFIED, by, name, shown[0], shown[1], change, aim, tuple(moved))

    def _of_recorded(
        self, by: str | None, name: str | None, old: Share | None, new: Share | None
    ) -> Change:
        """From report.json, whose intervals already allow for each audit's runs and groups."""
        before, after = (each.tpr if each else _UNKNOWN for each in (old, new))
        if reason := self._why_not_comparable(old, new):
            return Change(IDENTIFIED, by, name, before, after, Measured(reason=reason))
        change = changes.difference(before, after)
        return Change(IDENTIFIED, by, name, before, after, change, old.aim if old else None)

    def _why_not_comparable(self, old: Share | None, new: Share | None) -> str | None:
        early = [each.name for each in self._both if each.has_attackers_threshold]
        if len(early) == 1 or (early and not (old and new)):
            return (
                f"{early[0]} was made by an earlier release, which set its threshold on the "
                "reference models and not on the known non-members"
            )
        if old and new and old.aim and new.aim and old.aim != new.aim:
            rates = f"{rate(old.aim)} and {rate(new.aim)}"
            return f"the audits held different false-positive rates, {rates}"
        return None


def _with_short_names(found: list[Change]) -> list[Change]:
    made = []
    for change in found:
        others = [each.group for each in found if each.group and each.by == change.by]
        made.append(change._replace(short_name=change.group and shortened(change.group, others)))
    return made


def _group_tests(groups: NumberedGroups) -> int:
    """How many an audit allows for. The groups inside its pools count as one more."""
    has_pool = any(POOLED in names for names in groups.values())
    return len(_judged(groups)) + (1 if has_pool else 0)


def _judged(groups: NumberedGroups) -> list[tuple[str, str]]:
    return [
        (by, name)
        for by, named in groups.items()
        for name, each in named.items()
        if each.group.own_threshold
    ]


def _of_means(measure: str, name: str | None, old: Mean, new: Mean, tail: float) -> Change:
    correlation = changes.correlation_of_means(old, new)
    change = changes.difference(old.measured(tail), new.measured(tail), correlation)
    return Change(measure, name and "class", name, old.measured(), new.measured(), change)


def _recorded_accuracy(audit: StoredAudit) -> dict[tuple[str, str | None], Measured]:
    figures = audit.figures
    main = R_SQUARED if figures.task == "regression" else ACCURACY
    overall = figures.accuracy.overall or {
        main: Measured(value=figures.checks.accuracy.non_members)
    }
    found: dict[tuple[str, str | None], Measured] = {(n, None): m for n, m in overall.items()}
    return found | {(ACCURACY, name): each for name, each in figures.accuracy.classes.items()}
