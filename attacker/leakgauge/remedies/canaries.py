"""Canaries: records that are made to be the most exposed, after Aerni, Zhang and Tramèr (2024).

Every trial model trains on all the members, and each canary is in just one of the models. The
other models are its references, and show how it scores when it is left out. So a few models give
many independent members, and several times as many non-members to set a threshold on.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from leakgauge.audits.plan.setup import USUAL_CANARIES, AuditSetup
from leakgauge.oracles.near_points import near_points
from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import Task

CANARY_MODELS = 6  # for each trainer

MISLABELLED = "mislabelled"  # a record with a wrong label
DUPLICATE = "duplicate"  # a near copy of a member, with a wrong label
REPEATED = "repeated"  # two such copies of one member, which are in training or out of it together
KINDS = (MISLABELLED, DUPLICATE, REPEATED)

_RECORDS_OF_ALL_KINDS = 4  # one canary of each kind, of which the last is two records
_MAX_SHARE = 0.04  # of the members, by which canaries may enlarge a model's training set
_MAX_SHARE_OF_MINORITY = 0.5  # of those outside the largest class, which most canaries join
_FEWEST_USEFUL = 4  # of a kind in a model. So many leave 120 scores, enough for a rate of 1%
_COPY_DISTANCE = 0.05  # as a share of the way to a neighbour
_FAR_LABELS = 0.1  # the share of a regressor's labels, at each end, that serve as wrong ones


@dataclass(frozen=True)
class CanaryDesign:
    """Says which rows each trial model trains on, as a `Design` does for references.

    The rows are the members, the canaries of each kind in turn, the second copies of the repeated
    ones, and then the non-members that are left.
    """

    members: int
    of_each_kind: int  # a multiple of CANARY_MODELS

    @property
    def round_size(self) -> int:
        return CANARY_MODELS

    @property
    def count(self) -> int:
        return len(KINDS) * self.of_each_kind

    def rows_of(self, kind: str) -> Array:
        return self.members + KINDS.index(kind) * self.of_each_kind + np.arange(self.of_each_kind)

    def trained(self, index: int, candidates: Dataset, seed: int) -> Array:
        place = np.arange(len(candidates)) - self.members
        is_canary = place < _RECORDS_OF_ALL_KINDS * self.of_each_kind
        return np.asarray((place < 0) | (is_canary & (place % CANARY_MODELS == index)))

    def is_round(self, trained: Array) -> bool:
        return len(trained) == CANARY_MODELS


def canary_design(candidates: Dataset, member: Array, most: int | None) -> CanaryDesign:
    """Takes as many canaries as leave a model much as it was, and no more than `most`."""
    members = int(member.sum())
    minority = members - np.bincount(candidates.y[member]).max()
    room = min(_MAX_SHARE * members, _MAX_SHARE_OF_MINORITY * minority)
    in_a_model = max(_FEWEST_USEFUL, int(room / _RECORDS_OF_ALL_KINDS))
    allowed = (USUAL_CANARIES if most is None else most) // len(KINDS)
    # Each canary is made from a record of its own: a non-member, or a member for two of the kinds.
    available = min(len(member) - members, members // 2) if minority else 0
    in_a_model = min(in_a_model, min(allowed, available) // CANARY_MODELS)
    return CanaryDesign(members, in_a_model * CANARY_MODELS)


def planned_canaries(setup: AuditSetup, most: int | None) -> CanaryDesign:
    """Gives the design for the model of this audit, which may have no canaries at all."""
    if not setup.description.spec.task.takes_canaries:
        most = 0
    return canary_design(setup.records.candidates, setup.records.member, most)


def with_canaries(
    candidates: Dataset, member: Array, design: CanaryDesign, task: Task, random: Generator
) -> Dataset:
    """Makes the canaries, and gives all the rows that the design speaks of."""
    count, members = design.of_each_kind, np.flatnonzero(member)
    unseen, spare = np.split(random.permutation(np.flatnonzero(~member)), [count])
    copied = random.choice(members, 2 * count, replace=False)
    repeated = copied[count:]

    points = near_points(candidates)
    # A copy is not exact, since a step that removes exact duplicates would hide the danger.
    copies = points.inputs(copied, 0, _COPY_DISTANCE)
    second_copies = points.inputs(repeated, 1, _COPY_DISTANCE)
    made = points.alterations.stored(np.concatenate([copies, second_copies]))
    x = np.concatenate([candidates.x[members], candidates.x[unseen], made, candidates.x[spare]])

    wrong = _wrong_labels(candidates, np.r_[unseen, copied], members, task, random)
    y = np.r_[candidates.y[members], wrong, wrong[-count:], candidates.y[spare]]

    persons = None
    if candidates.persons is not None:
        # Each copy counts as another person's, or distillation would keep it in its member's fold.
        new = candidates.persons.max() + 1 + np.arange(len(y) - len(members))
        persons = np.r_[candidates.persons[members], new]
    return replace(candidates, x=x, y=y, ids=np.arange(len(y)).astype(str), persons=persons)


def _wrong_labels(
    candidates: Dataset, rows: Array, members: Array, task: Task, random: Generator
) -> Array:
    """Draws for each row a label of the members: another class, or a number from the far end."""
    if task.scores_classes:
        classes = np.unique(candidates.y[members])
        return np.array([random.choice(classes[classes != own]) for own in candidates.y[rows]])
    numbers = task.labels(candidates, "the model's")
    in_order = members[np.argsort(numbers[members], kind="stable")]
    from_end = random.integers(max(1, int(_FAR_LABELS * len(members))), size=len(rows))
    lowest, highest = in_order[from_end], in_order[-1 - from_end]
    is_low = numbers[rows] < (numbers[lowest] + numbers[highest]) / 2
    return np.asarray(candidates.y[np.where(is_low, highest, lowest)])
