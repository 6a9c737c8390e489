"""Whether the non-members hold more copies of members than chance explains.

Such a copy scores as a member does, and counts as a false accusation. So the copies raise the
threshold, and a leaky model seems to give away fewer members.
"""

import math
from dataclasses import replace

import numpy as np

from leakgauge.audits.read.records import Records, count_shared


def overlap_doubt(records: Records, shared: int, aim: float) -> str | None:
    """A doubt, if the `shared` copies beyond chance would use up the false-positive rate `aim`."""
    non_members = int((~records.member).sum())
    allowed = aim * non_members
    if shared <= allowed or shared <= allowed + non_members * _chance_of_a_copy(records):
        return None
    return (
        f"{shared:,} non-members are exact copies of a member, which is more than chance explains. "
        "The model has seen them, so remove them from the non-members."
    )


def _chance_of_a_copy(records: Records) -> float:
    """An upper bound on the chance that a new record equals some member, as with few columns."""
    members = records.take(np.flatnonzero(records.member))
    is_first_half = np.arange(len(members.member)) % 2 == 0
    found = count_shared(replace(members, member=is_first_half))
    at_most = found + 2 * math.sqrt(found) + 3  # about a Poisson count's upper 95% limit
    # All the members are at most twice as likely to hold a copy as half of them are.
    return 2 * at_most / max(1, int((~is_first_half).sum()))
