"""Two audits side by side, and how each of their figures changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from leakgauge.audits.judge.groups import POOLED
from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge.audits.write.page.numbers import rate
from leakgauge.common.names import shortened
from leakgauge.comparisons import recitation
from leakgauge.comparisons.figure_change import AUC, IDENTIFIED, ROSE, FigureChange
from leakgauge.comparisons.group_names import NumberedGroups, groups_by_whole_name
from leakgauge.comparisons.stored import Share, StoredAudit
from leakgauge.evaluation import changes
from leakgauge.evaluation.accuracy import Mean
from leakgauge.evaluation.conformal import Identified, NamedShare, supported_aim
from leakgauge.evaluation.intervals import TAIL, Measured
from leakgauge.evaluation.rounding import Rounding
from leakgauge.reports.about import About
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.tasks.traits import ACCURACY, OF_SCORES

_UNKNOWN = Measured(reason="it was not recorded")
# Too few non-members raise a share's false-positive rate, so it shifts whenever their number does.
# A shift of up to this factor is slight beside the interval of a share that rests on so few.
_SLIGHT_SHIFT_OF_AIM = 1.5


class _Group(NamedTuple):
    by: str  # "class" or "column"
    name: str


class _Paired(NamedTuple):
    """An audit's outcomes, with the names by which its units pair with the other audit's."""

    outcomes: AuditOutcomes
    names: Array


class _Scored(NamedTuple):
    """One audit's scores of all its units, or of one group's. Each array is [units]."""

    scores: Array
    member: Array
    names: Array


@dataclass(frozen=True)
class Comparison:
    """An audit and the next one.

    The 5% chance of a false change in leakage is split among all the `comparisons` of a report. As
    in an audit, it is split again in three: the share identified, the AUC, and the groups.
    Recitation adds two parts, for answers and for personal items.
    """

    before: StoredAudit
    after: StoredAudit
    comparisons: int = 1

    def __post_init__(self) -> None:
        old, new = self.before.figures, self.after.figures
        self._require_same(old.task, new.task, "of one task")
        self._require_same(old.unit, new.unit, "that both had --person, or neither")

    def _require_same(self, old: str, new: str, remedy: str) -> None:
        if old != new:
            raise LeakgaugeError(
                f"{self.before.name} is of {old}, and {self.after.name} of {new}. "
                f"Compare audits {remedy}."
            )

    @property
    def audits(self) -> tuple[StoredAudit, StoredAudit]:
        return self.before, self.after

    @cached_property
    def _paired(self) -> tuple[_Paired, _Paired] | None:
        """Pairs units by their contents or their ids, whichever pairs more. It takes outcomes."""
        old, new = self.before.outcomes, self.after.outcomes
        if old is None or new is None:
            return None
        kind = max((0, 1), key=lambda kind: np.isin(old.names[kind], new.names[kind]).sum())
        return _Paired(old, old.names[kind]), _Paired(new, new.names[kind])

    @cached_property
    def _groups(self) -> tuple[NumberedGroups, NumberedGroups]:
        old = groups_by_whole_name(self.before, self.after)
        new = groups_by_whole_name(self.after, self.before)
        return old, new

    @cached_property
    def paired(self) -> int:
        """How many units both have, as a member in both or in neither."""
        if self._paired is None:
            return 0
        old, new = self._paired
        return int(np.isin(old.names, new.names).sum())

    @property
    def has_same_records(self) -> bool:
        sizes = [audit.figures.members + audit.figures.non_members for audit in self.audits]
        return self.paired == max(sizes)

    @property
    def rounding(self) -> Rounding:
        """How the figures of quality are rounded where they are shared."""
        return Rounding(any(audit.has_pooled_class for audit in self.audits))

    @cached_property
    def accuracy(self) -> list[FigureChange]:
        """The changes in the model's quality: overall, and then in each class and their pool."""
        found = self._paired_accuracy() or self._recorded_accuracy()
        found = _with_short_names(found, self.after.figures.about)
        return [replace(change, rounding=self.rounding) for change in found]

    def _paired_accuracy(self) -> list[FigureChange]:
        """Compares each record's error. It is empty unless both audits stored their errors."""
        if self._paired is None:
            return []
        task = self.before.task
        old, new = self._paired
        old_overall, old_classes = _where_both_answered(old, new).qualities(task, old.names)
        new_overall, new_classes = _where_both_answered(new, old).qualities(task, new.names)
        if not (old_overall and new_overall):
            return []
        measures = [measure for measure in old_overall if measure in new_overall]
        is_uneven = old.outcomes.is_partly_answered or new.outcomes.is_partly_answered
        if is_uneven and not self.has_same_records:
            measures = [measure for measure in measures if measure not in OF_SCORES]
        # The measures share one chance of a false change, so that more of them bring no more.
        tail = TAIL / len(measures) if set(measures) & set(OF_SCORES) else TAIL
        overall = [
            _of_means(measure, None, old_overall[measure], new_overall[measure], tail)
            for measure in measures
        ]
        shared = {
            name: (old_classes[name], new_classes[name])
            for name in old_classes
            if name in new_classes and not self._is_small(name)
        }
        # With no class beside it, the pool's accuracy is the overall one.
        if shared and (of_pool := self._accuracy_of_pool(old, new)):
            shared[POOLED] = of_pool
        by_class = [
            _of_means(ACCURACY, name, old_mean, new_mean, TAIL / len(shared))
            for name, (old_mean, new_mean) in shared.items()
        ]
        return overall + by_class

    def _accuracy_of_pool(self, old: _Paired, new: _Paired) -> tuple[Mean, Mean] | None:
        """Takes together the classes that both models have, and that either audit has pooled."""
        classes = set(old.outcomes.classes) & set(new.outcomes.classes)
        pooled = set(filter(self._is_small, classes))
        before = _where_both_answered(old, new).accuracy_of_pool(pooled, old.names)
        after = _where_both_answered(new, old).accuracy_of_pool(pooled, new.names)
        return (before, after) if before and after else None

    def _is_small(self, class_name: str) -> bool:
        """Whether either audit has pooled the class with others."""
        return any(class_name not in groups.get("class", {}) for groups in self._groups)

    def _recorded_accuracy(self) -> list[FigureChange]:
        later = _accuracy_in_report(self.after)
        if (
            self.before.figures.accuracy.classes.keys()
            != self.after.figures.accuracy.classes.keys()
        ):
            later.pop((ACCURACY, POOLED), None)  # it holds other classes
        found = []
        for (measure, class_name), old in _accuracy_in_report(self.before).items():
            if new := later.get((measure, class_name)):
                by = None if class_name is None else "class"
                change = changes.difference(old, new)
                found.append(FigureChange(measure, by, class_name, old, new, change))
        return found

    @property
    def leakage(self) -> list[FigureChange]:
        """The changes in leakage: the share identified, the AUC, recitation, and the groups."""
        return [self.share, self.auc, *self.recitation, *self.group_shares]

    @cached_property
    def recitation(self) -> list[FigureChange]:
        """The changes in the answers recited and the items given out, if both audits tested it."""
        old, new = self.before.recitation, self.after.recitation
        if old is None or new is None:
            return []
        correlation = 0.0
        if self._paired is not None:
            (first, first_names), (second, second_names) = self._paired
            correlation = recitation.correlation(first, second, (first_names, second_names))
        of_answers = recitation.of_answers(old, new, correlation, self._tail)
        of_items = recitation.of_items(old, new, self._tail)
        return [of_answers, of_items] if of_items else [of_answers]

    @property
    def rises(self) -> list[FigureChange]:
        return [change for change in self.leakage if change.direction == ROSE]

    @property
    def is_out_of_order(self) -> bool:
        """Whether the audit that was given second was made on an earlier day."""
        old, new = self.before.date, self.after.date
        return old is not None and new is not None and new < old

    @property
    def is_of_one_model(self) -> bool:
        # One file of code can be given other weights, which only the fingerprint shows.
        old, new = ((audit.model_hash, audit.model_fingerprint) for audit in self.audits)
        return self.after.model_hash is not None and old == new

    @property
    def severity_rose(self) -> bool:
        return self.after.is_graver_than(self.before)

    @property
    def _tail(self) -> float:
        has_recitation = all(audit.recitation for audit in self.audits)
        return TAIL / (5 if has_recitation else 3) / self.comparisons

    @cached_property
    def share(self) -> FigureChange:
        """The change in the share of all members who are identified."""
        if self._paired is None:
            return self._of_recorded(None, self.before.share, self.after.share)
        sides = [_Scored(side.scores, side.member, names) for side, names in self._paired]
        recorded = [audit.figures.finding for audit in self.audits]
        return self._of_scores(None, sides, recorded, self._tail)

    @cached_property
    def auc(self) -> FigureChange:
        old, new = (Measured(**audit.figures.auc.model_dump()) for audit in self.audits)
        if any(audit.figures.share_scored < 1 for audit in self.audits):
            change = Measured(reason="not every record was scored")
        elif self._paired is None:
            change = changes.difference(old, new)
        else:
            old_mean, new_mean = (
                changes.auc_as_mean(side.widest_scores, side.member, names)
                for side, names in self._paired
            )
            change = _of_means(AUC, None, old_mean, new_mean, self._tail).change
        return FigureChange(AUC, None, None, old, new, change)

    @cached_property
    def group_shares(self) -> list[FigureChange]:
        """The change in the share identified of each group that both audits judged."""
        groups, found = self._shared_groups, []
        for group in groups:
            change = self._group_share(group, self._tail / len(groups))
            if group.by == "class":
                change = replace(change, by=self.before.task.words.group_noun)
            found.append(change)
        return _with_short_names(found, self.after.figures.about)

    @cached_property
    def _shared_groups(self) -> list[_Group]:
        old, new = self._groups
        judged_later = _judged(new)
        return [
            group
            for group in _judged(old)
            if group in judged_later
            # A pool holds other groups wherever the rest differ.
            and (group.name != POOLED or old[group.by].keys() == new[group.by].keys())
        ]

    @property
    def unmatched_groups(self) -> int:
        """How many groups were judged in an audit, and have no match in the other."""
        old, new = self._groups
        return len({*_judged(old), *_judged(new)} - set(self._shared_groups))

    @property
    def untested_groups(self) -> list[FigureChange]:
        """The groups that both audits judged, but in ways that cannot be compared."""
        return [change for change in self.group_shares if change.direction is None]

    @property
    def worst_groups(self) -> tuple[FigureChange | None, FigureChange | None]:
        """The change of each audit's own worst group, if it has one that was compared."""
        old, new = self._groups
        return self._worst_group(self.before, old), self._worst_group(self.after, new)

    def _worst_group(self, audit: StoredAudit, groups: NumberedGroups) -> FigureChange | None:
        worst = audit.figures.worst_group
        if worst is None:
            return None
        for (by, name), change in zip(self._shared_groups, self.group_shares, strict=True):
            if by == worst.by and groups[by][name].group.name == worst.name:
                return change
        return None

    def _group_share(self, group: _Group, tail: float) -> FigureChange:
        old, new = (groups[group.by][group.name].group.own_threshold for groups in self._groups)
        if self._paired is None:
            return self._of_recorded(group, old, new)
        sides = []
        for (outcomes, names), groups in zip(self._paired, self._groups, strict=True):
            kind = list(groups).index(group.by)
            rows = outcomes.groups[kind] == groups[group.by][group.name].number
            scores = outcomes.group_scores[kind, rows]
            sides.append(_Scored(scores, outcomes.member[rows], names[rows]))
        return self._of_scores(group, sides, [old, new], tail)

    def _of_scores(
        self,
        group: _Group | None,
        sides: Sequence[_Scored],
        recorded: Sequence[Share | None],
        tail: float,
    ) -> FigureChange:
        """Compares two shares from their scores, at the lowest aim that both audits can hold."""
        aims = [
            supported_aim(audit.figures.aim or 0, int((~side.member).sum()))
            for audit, side in zip(self.audits, sides, strict=True)
        ]
        aim = max(aims)
        shares = [
            NamedShare(Identified(scores, member, aim), names) for scores, member, names in sides
        ]
        shown, at_other_aim = [], []
        for number, audit in enumerate(self.audits):
            identified, stated = shares[number].identified, recorded[number]
            if aims[number] != aim:
                at_other_aim.append(audit.name)
            if stated and aims[number] == aim and stated.tpr.value == identified.share:
                shown.append(stated.tpr)
                continue
            # As on the audit's own page, this allows for the runs and groups that it looked at.
            looks = len(audit.figures.runs)
            if group is not None:
                looks *= _group_tests(self._groups[number])
            shown.append(replace(identified, tail=TAIL / looks).tpr)
        by, name = group or (None, None)
        change = changes.of_shares(shares[0], shares[1], tail)
        before, after = shown
        return FigureChange(IDENTIFIED, by, name, before, after, change, aim, tuple(at_other_aim))

    def _of_recorded(
        self, group: _Group | None, old: Share | None, new: Share | None
    ) -> FigureChange:
        """Compares two shares from report.json, whose intervals allow for its runs and groups."""
        by, name = group or (None, None)
        before = old.tpr if old else _UNKNOWN
        after = new.tpr if new else _UNKNOWN
        if reason := self._why_not_comparable(old, new):
            return FigureChange(IDENTIFIED, by, name, before, after, Measured(reason=reason))
        change = changes.difference(before, after)
        aim = max((share.aim for share in (old, new) if share and share.aim), default=None)
        at_other_aim = tuple(
            audit.name
            for audit, share in zip(self.audits, (old, new), strict=True)
            if share and share.aim and share.aim != aim
        )
        return FigureChange(IDENTIFIED, by, name, before, after, change, aim, at_other_aim)

    def _why_not_comparable(self, old: Share | None, new: Share | None) -> str | None:
        early = [audit.name for audit in self.audits if audit.has_attackers_threshold]
        if len(early) == 1 or (early and not (old and new)):
            return (
                f"{early[0]} was made by an earlier release, which set its threshold on the "
                "reference models and not on the known non-members"
            )
        if old and new and old.aim and new.aim and not self._are_alike(old.aim, new.aim):
            rates = f"{rate(old.aim)} and {rate(new.aim)}"
            return f"the audits held different false-positive rates, {rates}"
        return None

    def _are_alike(self, old_aim: float, new_aim: float) -> bool:
        """Whether two aims are equal, or differ only as the numbers of non-members do, slightly."""
        if self.before.figures.aim != self.after.figures.aim:
            return old_aim == new_aim
        return max(old_aim, new_aim) <= _SLIGHT_SHIFT_OF_AIM * min(old_aim, new_aim)


def _where_both_answered(side: _Paired, other: _Paired) -> AuditOutcomes:
    """Leaves out the units that the other audit has, but got no answer for.

    A budget reaches only the top of the ranking, whose records are harder than the rest.
    """
    if not other.outcomes.is_partly_answered:
        return side.outcomes
    return side.outcomes.without_answers(np.isin(side.names, other.names[~other.outcomes.answered]))


def _with_short_names(found: Sequence[FigureChange], about: About) -> list[FigureChange]:
    """Adds the names for display. report.json keeps each class's own value."""

    def plain_name(by: str | None, group: str) -> str:
        return about.class_name(group) if by == "class" else group

    named = []
    for change in found:
        short_name = None
        if change.group is not None:
            groups = [other.group for other in found if other.group and other.by == change.by]
            others = [plain_name(change.by, group) for group in groups]
            short_name = shortened(plain_name(change.by, change.group), others)
        named.append(replace(change, short_name=short_name))
    return named


def _group_tests(groups: NumberedGroups) -> int:
    """How many tests of groups an audit allows for. Those inside its pools count as one more."""
    has_pool = any(POOLED in names for names in groups.values())
    return len(_judged(groups)) + (1 if has_pool else 0)


def _judged(groups: NumberedGroups) -> list[_Group]:
    """The groups that were judged against their own non-members."""
    return [
        _Group(by, name)
        for by, named in groups.items()
        for name, numbered in named.items()
        if numbered.group.own_threshold
    ]


def _of_means(
    measure: str, class_name: str | None, old: Mean, new: Mean, tail: float
) -> FigureChange:
    correlation = changes.correlation_of_means(old, new)
    change = changes.difference(old.measured(tail), new.measured(tail), correlation)
    by = None if class_name is None else "class"
    return FigureChange(measure, by, class_name, old.measured(), new.measured(), change)


def _accuracy_in_report(audit: StoredAudit) -> dict[tuple[str, str | None], Measured]:
    """The measures that report.json has, by their name and their class, which is None overall."""
    figures = audit.figures
    of_sample = Measured(value=figures.checks.accuracy.non_members)
    overall = figures.accuracy.overall or {audit.task.main_quality: of_sample}
    found: dict[tuple[str, str | None], Measured] = {}
    for measure, measured in overall.items():
        # After a budget, an endpoint's scores are those of its hardest records.
        if measure not in OF_SCORES or figures.share_scored == 1:
            found[measure, None] = measured
    for class_name, measured in figures.accuracy.classes.items():
        found[ACCURACY, class_name] = measured
    return found
