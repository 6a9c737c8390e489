"""surface/ holds what each release added. Lines are added to it, and never changed or removed."""

from pathlib import Path

from released import interface

RELEASED = {
    line
    for file in Path(__file__).with_name("surface").glob("*.txt")
    for line in file.read_text().splitlines()
}


def test_nothing_released_is_removed_or_changed():
    assert sorted(RELEASED - interface.lines()) == []


def test_whatever_is_added_is_pinned_too():
    assert sorted(interface.lines() - RELEASED) == []
