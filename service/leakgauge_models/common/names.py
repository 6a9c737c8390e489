"""Matches names of columns and categories, whatever their letter case and spacing."""

import unicodedata
from collections.abc import Iterable, Sequence


def plain(name: str) -> str:
    """What is left of a name once letter case, spacing and Unicode form are set aside."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def loose(column: str) -> str:
    """A column's plain name, with underscores as spaces: LightGBM swaps one for the other."""
    return plain(column.replace("_", " "))


def places_among(columns: Sequence[str], names: Iterable[str]) -> list[int]:
    """Where each of `names` is among `columns`, or -1."""
    place = {loose(name): number for number, name in enumerate(columns)}
    place |= {name: number for number, name in enumerate(columns)}
    return [place.get(name, place.get(loose(name), -1)) for name in names]


def respelling(known: Iterable[str]) -> dict[str, str]:
    """Maps each plain name to the one known name that it can mean."""
    meanings: dict[str, list[str]] = {}
    for name in known:
        meanings.setdefault(plain(name), []).append(name)
    return {key: names[0] for key, names in meanings.items() if len(names) == 1}
