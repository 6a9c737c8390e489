"""surface/ holds what each release added. Lines are added to it, and never changed or removed."""

import re
from pathlib import Path

from released import interface

RELEASED = {
    line
    for file in Path(__file__).with_name("surface").glob("*.txt")
    for line in file.read_text().splitlines()
}


def is_relaxed(old, lines):
    """Whether the line now asks less of a caller: fewer arguments, or one with a default."""
    what, requires, needed = old.partition(" requires ")
    if requires:
        now = (
            new.removeprefix(what + requires) for new in lines if new.startswith(what + requires)
        )
        return any({*each.split(", ")} <= {*needed.split(", "), "nothing"} for each in now)
    return old in {re.sub(r"=.*\)", ")", new) for new in lines if new.startswith("python")}


def test_nothing_released_is_removed_or_changed():
    lines = interface.lines()
    assert sorted(old for old in RELEASED - lines if not is_relaxed(old, lines)) == []


def test_whatever_is_added_is_pinned_too():
    assert sorted(interface.lines() - RELEASED) == []
