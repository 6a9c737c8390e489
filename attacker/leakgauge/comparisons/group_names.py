"""The groups of two audits by their whole names, which earlier releases cut short."""

from typing import NamedTuple

from leakgauge.comparisons.stored import StoredAudit, StoredGroup

_CUT_AT = 80  # the characters of a name that earlier releases kept


class NumberedGroup(NamedTuple):
    number: int  # its place in its table, by which the audit's outcomes know it
    group: StoredGroup


# By "class" or "column", and then by name.
NumberedGroups = dict[str, dict[str, NumberedGroup]]


def groups_by_whole_name(audit: StoredAudit, other: StoredAudit) -> NumberedGroups:
    """An audit's groups. A name that was cut is made whole, if only one known name can be meant."""
    found: NumberedGroups = {}
    for by, groups in audit.figures.groups.items():
        may_be_cut = all(len(group.name) <= _CUT_AT for group in groups)
        known = _known_names(audit, by) | _known_names(other, by)
        theirs = {group.name for group in other.figures.groups.get(by, ())}
        found[by] = {}
        for number, group in enumerate(groups):
            name = group.name
            if may_be_cut and len(name) == _CUT_AT:
                name = _made_whole(name, known, theirs)
            found[by][name] = NumberedGroup(number, group)
    return found


def _known_names(audit: StoredAudit, by: str) -> set[str]:
    names = {group.name for group in audit.figures.groups.get(by, ())}
    if by == "class" and audit.outcomes:
        names |= set(audit.outcomes.classes)  # which were never cut, nor pooled
    return names


def _made_whole(cut: str, known: set[str], theirs: set[str]) -> str:
    longer = [name for name in known if name.startswith(cut) and name != cut]
    if cut in theirs:
        # If the other audit has a longer one as well, this group merged the two, and is neither.
        return f"{cut}…" if theirs.intersection(longer) else cut
    return longer[0] if len(longer) == 1 else cut
