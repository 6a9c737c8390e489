"""Splits the members for an audit of the recipe, which has no non-members of the owner's.

A stand-in for the model is trained on most of them, and the others serve as its non-members.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from leakgauge.audits.read.records import MIN_RECORDS, Records, content_hashes
from leakgauge.references.designs import Folds
from leakgauge_models.common import Array, LeakgaugeError, rng_for
from leakgauge_models.data import Dataset

# With a quarter held out, the usual 16 references make four whole rounds.
STAND_IN_SHARE = 0.75


def with_held_out(records: Records, persons: Array | None, seed: int) -> Records:
    """Marks a part of each class as non-members. `persons` [N] numbers each record's person."""
    data = records.candidates
    groups = _copy_groups(data) if persons is None else persons
    # References are dealt by the audit's own seed, and none may have the stand-in's very split.
    split_seed = int(rng_for(seed, "audit", "held out").integers(2**31))
    member = Folds(STAND_IN_SHARE).trained(0, replace(data, persons=groups), split_seed)
    if not data.has_measured_labels:
        # The stand-in must know every class, so one that is too small to split stays whole.
        lacks_members = ~np.isin(data.y, data.y[member])
        member = member | np.isin(groups, groups[lacks_members])

    held_out = len(np.unique(groups[~member]))
    if held_out < MIN_RECORDS:
        noun = "records" if persons is None else "persons"
        raise LeakgaugeError(
            f"With no non-members, a quarter of the members are held out in their place. That "
            f"is {held_out} different {noun}, and an audit needs {MIN_RECORDS}."
        )
    return replace(records, member=member, stand_in_training=data.take(member))


def _copy_groups(data: Dataset) -> Array:
    """Numbers the records [N], with one number for all the copies of a record.

    A held-out copy of a member would score as a member, and so hide leakage. But rows that are
    equal by chance, as in a table with few values, would also be found among true non-members.
    """
    _, first, content = np.unique(content_hashes(data), return_index=True, return_inverse=True)
    groups = first[content]
    if len(first) == len(data) or data.columns is None or data.kind.is_one_value:
        return groups
    is_by_chance = _has_near_twin(data.take(first))[content]
    return np.where(is_by_chance, np.arange(len(data)), groups)


def _has_near_twin(distinct: Dataset) -> Array:
    """Marks the rows [N] from which another row of the same label differs in just one cell.

    Where rows are common enough to be equal by chance, they are nearly equal far more often.
    """
    random = rng_for(0, "near twins")

    def hashed(column: Array) -> Array:
        codes, values = pd.factorize(column, use_na_sentinel=False)
        return random.integers(2**64, size=len(values), dtype=np.uint64)[codes]

    cells = np.stack([hashed(column) for column in distinct.x.T])
    rows = hashed(distinct.y) + cells.sum(axis=0)
    has_twin = np.zeros(len(distinct), bool)
    for column in cells:
        has_twin |= pd.Series(rows - column).duplicated(keep=False).to_numpy()
    return has_twin
