"""An audit's test of the monitor and the block, by attackers who try to get past them."""

from typing import NamedTuple

import numpy as np

from leakgauge.audits.read.records import Records
from leakgauge.runs.tactics import Tactics
from leakgauge_models.common import Array

MIN_NON_MEMBERS, MAX_PROBED = 200, 500
_MIN_ORDINARY, _MAX_ORDINARY = 120, 2000
ATTACKERS = {
    "careful-plain": Tactics(),
    "careful-light-disguise": Tactics(disguise="noise=0.05"),
    "careful-heavy-disguise": Tactics(disguise="noise=0.3"),
    "careful-cover": Tactics(cover_ratio=99),
}


def repeats_for(noise: float, has_classes: bool) -> int:
    """Enough to bring noise on logits down to about 0.5. A regressor's is in unknown units."""
    return int(np.clip(np.ceil(4 * noise**2), 4, 64)) if has_classes else 16


class NonMembers(NamedTuple):
    """The non-members' rows, split so that no record both calibrates and judges the monitor."""

    calibrating: Array
    judging: Array

    @classmethod
    def split(cls, records: Records, calibrates: bool) -> "NonMembers":
        rows = np.flatnonzero(~records.member)
        if not calibrates or len(rows) < MIN_NON_MEMBERS:
            return cls(rows[:0], rows)
        units = records.units.of_record[rows]
        count = np.clip(len(rows) // 3, _MIN_ORDINARY, _MAX_ORDINARY)
        chosen = units < np.sort(units)[count]  # whole persons, who are in a random order
        return cls(rows[chosen], rows[~chosen])
