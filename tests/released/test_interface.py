"""A name that users have been shown keeps working. surface.txt lists those names."""

from released import interface


def test_every_documented_name_still_exists():
    assert sorted(interface.documented() - interface.existing()) == []
