"""Picks fields out of parsed JSON by their paths, and puts them together again.

A path that does not name an item of a list goes through all of its items.
"""

from collections.abc import Collection, Iterator
from typing import Any

from leakgauge_models.runtimes.upstream.json_paths import ROWS, JsonPath

ABSENT: Any = object()  # a field that a document lacks, since None is JSON's null
WHOLE: JsonPath = ()  # the path of the document itself
_EMPTY = "(empty)"
_VALUES_A_TEXT = 3
_CHARACTERS_A_VALUE = 16


def settled(path: JsonPath, node: Any) -> JsonPath:
    """Spells a user's path as fields are known here, going by a reply.

    It has no steps into the rows, and a number in it is a text unless it names an item of a list.
    """
    steps: list[str | int] = []
    for step in path:
        while isinstance(node, list) and isinstance(step, str):
            node = node[0] if node else None
        if isinstance(node, list) and step is not ROWS:
            steps.append(step)
            node = node[step] if step < len(node) else None  # type: ignore[index, operator]
        elif step is not ROWS:
            steps.append(str(step))
            node = node.get(str(step)) if isinstance(node, dict) else None
        elif isinstance(node, list):
            node = node[0] if node else None
    return tuple(steps)


def is_within(path: JsonPath, outer: JsonPath) -> bool:
    return path[: len(outer)] == outer


def picked(node: Any, paths: Collection[JsonPath]) -> Any:
    """Returns the document with only these fields, or ABSENT if it has none of them."""
    if WHOLE in paths:
        return node
    if not paths:
        return ABSENT
    if isinstance(node, dict):
        fields = {key: picked(value, _below(paths, key)) for key, value in node.items()}
        return {key: value for key, value in fields.items() if value is not ABSENT} or ABSENT
    if isinstance(node, list):
        return _picked_items(node, paths)
    return ABSENT


def _picked_items(node: list[Any], paths: Collection[JsonPath]) -> Any:
    """An item that lacks the fields is left empty, so that the others keep their places."""
    in_each = [path for path in paths if not isinstance(path[0], int)]
    items = [picked(item, in_each + _below(paths, place)) for place, item in enumerate(node)]
    if all(item is ABSENT for item in items):
        return ABSENT
    return [
        ({} if isinstance(whole, dict) else None) if item is ABSENT else item
        for item, whole in zip(items, node, strict=True)
    ]


def _below(paths: Collection[JsonPath], step: str | int) -> list[JsonPath]:
    return [path[1:] for path in paths if path[0] == step]


def overlaid(node: Any, other: Any) -> Any:
    """Adds the fields of `other` to a document. Where both have a value, the document's stays."""
    if node is None or node is ABSENT:
        return node if other is ABSENT else other
    if isinstance(node, dict) and isinstance(other, dict):
        return node | {key: overlaid(node.get(key, ABSENT), value) for key, value in other.items()}
    if isinstance(node, list) and isinstance(other, list):
        shared = [overlaid(mine, theirs) for mine, theirs in zip(node, other, strict=False)]
        return shared + node[len(shared) :] + other[len(shared) :]
    return node


def size_of(node: Any) -> int:
    """Counts a document's values as `limits.max_values` does, where a named score counts as 4."""
    return sum(
        _VALUES_A_TEXT + len(atom) // _CHARACTERS_A_VALUE if isinstance(atom, str) else 1
        for atom in atoms(node)
    )


def atoms(node: Any, path: JsonPath = WHOLE) -> Iterator[Any]:
    """Yields every key and every plain value in order, but for the keys that lead along `path`."""
    if isinstance(node, dict):
        for key, value in node.items():
            if key in path:
                yield from atoms(value, path[path.index(key) + 1 :])
            else:
                yield key
                yield from atoms(value)
    elif isinstance(node, list):
        for item in node:
            if isinstance(item, dict | list) and not item:
                yield _EMPTY  # since the place of the next item could mean something
            yield from atoms(item, path)
    elif node is not ABSENT:
        yield node
