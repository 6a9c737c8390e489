"""An audit's records: one set of candidates, and the truth about them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from leakgauge.audits.read.persons import Units, identities, numbered
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.data.record_rows import LeftOut

MIN_RECORDS = 10
MAX_NUMBER_GROUPS = 12  # a column of --by with more distinct numbers is put in quarters
# More non-members than this in classes of their own would be labels spelt another way.
_MAX_LEFT_OUT = 0.1
_MANY_COPIES = 0.1
STAND_IN_COLUMN = "(no input)"  # of a table that has only ids and labels


@dataclass(frozen=True)
class Records:
    """An audit's candidates and their truth, shuffled so that order shows no membership."""

    candidates: Dataset
    member: Array  # [N]
    own_ids: Array  # [N], as in the owner's files, where the two may share one
    by: Array | None  # [N]: each record's cell in the column of --by
    file_rows: Array | None = None  # [N]: each record's row in its own file
    # For two tables: the members and the non-members as pandas reads them, with the same columns.
    as_pandas: tuple[Callable[[], pd.DataFrame], ...] = ()
    other_order: tuple[str, ...] | None = None  # the non-members' columns, if in another order
    left_out: int = 0  # non-members of classes that the model does not have
    copies: int = 0  # rows that were left out as repeats
    own_persons: Array | None = None  # [N], as in the owner's files
    persons_in_both: int = 0  # they count as members, and their other rows are left out
    rows_of_those: int = 0
    # The rows that are no records, in the members' file and in the non-members'.
    other_rows: tuple[LeftOut, LeftOut] = (LeftOut(), LeftOut())
    split_notes: tuple[str, ...] = ()  # on the rows of --data that are on neither side
    validation_rows_left_out: int = 0
    validation_rows_as_non_members: int = 0
    # In an audit of the recipe, all that the stand-in trains on, with any copies. Its members are
    # then the stand-in's, and the owner's model has trained on every record.
    stand_in_training: Dataset | None = None

    @cached_property
    def units(self) -> Units:
        return Units.of(self.candidates.persons, self.member)

    @property
    def deployed_member(self) -> Array:
        """Marks the records [N] that the owner's own model trained on."""
        if self.stand_in_training is None:
            return self.member
        return np.ones_like(self.member)

    @property
    def has_inputs(self) -> bool:
        """False for tables of ids and labels alone, which saved predictions allow."""
        return STAND_IN_COLUMN not in (self.candidates.columns or ())

    def by_person(self, names: Array, seed: int) -> "Records":
        """Gives each record [N] its person. One with rows in both files is a member."""
        candidates = replace(self.candidates, persons=numbered(names, seed))
        persons = identities(names)
        is_mixed = ~self.member & np.isin(persons, persons[self.member])
        in_both = len(np.unique(persons[is_mixed]))
        kept = replace(self, candidates=candidates, own_persons=names).take(~is_mixed)
        for role, side in (("members", kept.member), ("non-members", ~kept.member)):
            count = len(np.unique(persons[~is_mixed][side]))
            if count < MIN_RECORDS:
                besides = f", besides {in_both:,} who are on both sides" if in_both else ""
                raise LeakgaugeError(
                    f"The {role} are {count} persons{besides}. An audit needs {MIN_RECORDS}. "
                    "Give non-members of whom no record was in training."
                )
        return replace(kept, persons_in_both=in_both, rows_of_those=int(is_mixed.sum()))

    def without_unknown_classes(self) -> "Records | None":
        """Drops the few non-members whose class has no member. None if there is no such few."""
        data = self.candidates
        kept = np.isin(data.y, data.y[self.member])
        dropped, non_members = int((~kept).sum()), int((~self.member).sum())
        most_dropped = min(_MAX_LEFT_OUT * non_members, non_members - MIN_RECORDS)
        if dropped == 0 or dropped > most_dropped:
            return None
        classes = tuple(data.classes[number] for number in np.unique(data.y[kept]))
        fewer = self.take(kept)
        relabelled = fewer.candidates.labelled_as(classes, "the members'")
        return replace(fewer, candidates=relabelled, left_out=dropped)

    def without_copies(self) -> "Records":
        """Keeps each record once, in a file that repeats its rows as an oversampled one does."""
        # Copies are not independent, so they would narrow every interval. Rows that are equal by
        # chance are as common between the files as within them, and stay.
        _, content = np.unique(content_hashes(self.candidates), return_inverse=True)
        member_counts = np.bincount(content[self.member], minlength=content.max() + 1)
        other_counts = np.bincount(content[~self.member], minlength=content.max() + 1)
        equal_between = member_counts @ other_counts / (member_counts.sum() * other_counts.sum())
        kept = np.ones(len(content), bool)
        for side, counts in ((self.member, member_counts), (~self.member, other_counts)):
            if _repeats_its_rows(counts, equal_between):
                rows = np.flatnonzero(side)
                _, first_places = np.unique(content[rows], return_index=True)
                kept[np.delete(rows, first_places)] = False
        if kept.all():
            return self
        return replace(self.take(kept), copies=int((~kept).sum()))

    def take(self, kept: Array) -> "Records":
        return replace(
            self,
            candidates=self.candidates.take(kept),
            member=self.member[kept],
            own_ids=self.own_ids[kept],
            by=None if self.by is None else self.by[kept],
            file_rows=None if self.file_rows is None else self.file_rows[kept],
            own_persons=None if self.own_persons is None else self.own_persons[kept],
        )


def _repeats_its_rows(counts: Array, equal_between: float) -> bool:
    """Whether a file has far more equal rows than chance explains.

    `counts` is how often it has each distinct row. `equal_between` is the chance that a member
    and a non-member are equal.
    """
    size, distinct = counts.sum(), np.count_nonzero(counts)
    equal_within = counts @ (counts - 1) / (size * (size - 1))
    has_many_copies = size - distinct >= max(MIN_RECORDS, _MANY_COPIES * size)
    return bool(has_many_copies and distinct >= MIN_RECORDS and equal_within > 3 * equal_between)


def count_shared(records: Records) -> int:
    """Counts the non-members that have the very inputs and label of some member."""
    hashes = content_hashes(records.candidates)
    return int(np.isin(hashes[~records.member], hashes[records.member]).sum())


def content_hashes(data: Dataset) -> Array:
    """Hashes each record's inputs and label, [N]."""
    pairs = zip(data.kind.fingerprints(data.x), data.y.tolist(), strict=True)
    return np.array([hash((row.tobytes(), label)) for row, label in pairs])


def balanced_sample(member: Array, max_of_each: int) -> Array:
    """Gives the rows of the first members and non-members, which are a random sample."""
    members, non_members = np.flatnonzero(member), np.flatnonzero(~member)
    return np.sort(np.r_[members[:max_of_each], non_members[:max_of_each]])
