"""Names the fields that a proxy leaves out, once each, and never gives their values.

A name is the upstream's or a caller's text, and may itself be data, as the keys of a map are. So
names are few, short and escaped.
"""

import json
import logging
import re
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from leakgauge_models.runtimes.upstream.json_paths import JsonPath, path_text
from leakgauge_service.fields.documents import WHOLE, is_within

logger = logging.getLogger(__name__)

MAX_NAMES = 64  # at start, and as many again while serving
_MAX_KEYS = 12  # an object with more is taken for a map, and is named as a whole
_MAX_DEPTH = 6
_LONGEST_KEY = 40
_PLAIN_KEY = re.compile(r"[^\W\d][\w-]*")
_WRITABLE_KEY = re.compile(r"[^.\[\]*$\s]([^.\[\]]*[^.\[\]\s])?")


def other_fields(document: Any, known: Collection[JsonPath]) -> Iterator[JsonPath]:
    """Yields the path of each field of a document that is not within one of the known fields."""
    return _fields_at([document], WHOLE, known)


def _fields_at(nodes: list[Any], path: JsonPath, known: Collection[JsonPath]) -> Iterator[JsonPath]:
    """`nodes` are the values that the document has at this path: one, or one in each row."""
    if path in known:
        return
    steps_to_known = [inner[len(path)] for inner in known if is_within(inner, path)]
    by_place = any(isinstance(step, int) for step in steps_to_known)
    children: dict[str | int, list[Any]] = {}
    for step, child in _children(nodes, by_place):
        children.setdefault(step, []).append(child)
    is_map = len(children) > _MAX_KEYS or not all(map(_is_plain, children))
    if path and not steps_to_known and (not children or is_map or len(path) >= _MAX_DEPTH):
        yield path
        return
    for step, values in children.items():
        yield from _fields_at(values, (*path, step), known)


def _children(nodes: list[Any], by_place: bool) -> Iterator[tuple[str | int, Any]]:
    """Yields the keys of objects, through any lists, or else the items of the innermost lists."""
    for node in nodes:
        if isinstance(node, dict):
            yield from node.items()
        elif isinstance(node, list) and by_place:
            yield from enumerate(node)
        elif isinstance(node, list) and node and not isinstance(node[0], int | float):
            yield from _children(node, by_place)


def _is_plain(step: str | int) -> bool:
    return isinstance(step, str) and len(step) <= _LONGEST_KEY and bool(_PLAIN_KEY.fullmatch(step))


def name_of(path: JsonPath) -> str:
    """Writes a path for a terminal, with any odd key quoted, escaped and cut short."""
    steps = []
    for step in map(str, path):
        if step.isdecimal() or _is_plain(step):
            steps.append(step[:_LONGEST_KEY])
        elif len(step) > _LONGEST_KEY:
            steps.append(f"{json.dumps(step[:_LONGEST_KEY])}…")
        else:
            steps.append(json.dumps(step))
    return ".".join(steps)


def withheld_note(paths: Sequence[JsonPath]) -> str:
    names = ", ".join(map(name_of, paths[:MAX_NAMES]))
    more = ", and more" if len(paths) > MAX_NAMES else ""
    return f"the proxy withholds these fields of the upstream's replies: {names}{more}"


def can_be_listed(path: JsonPath) -> bool:
    """Whether `pass_fields` can name a field, and printing that name whole is safe."""
    return all(
        len(step) <= _LONGEST_KEY and step.isprintable() and _WRITABLE_KEY.fullmatch(step)
        for step in map(str, path)
    )


def setting_for(listed: Iterable[str], more: Iterable[JsonPath]) -> str:
    """Writes the line of TOML that passes the fields which are listed already, and these too."""
    paths = dict.fromkeys([*listed, *map(path_text, more)])
    return f"pass_fields = {json.dumps(list(paths), ensure_ascii=False)}"


class NamedOnce:
    """Remembers which fields the operator has been told of, up to a bound."""

    def __init__(self, what: str, named: Iterable[JsonPath] = ()) -> None:
        self._what = what
        self._named = set(named)
        self._left = MAX_NAMES
        self._lock = threading.Lock()

    def new_among(self, paths: Iterable[JsonPath]) -> list[JsonPath]:
        """Returns those that are yet to be named, and counts them as named."""
        new: list[JsonPath] = []
        if self._left < 0:
            return new
        for path in paths:
            with self._lock:
                if any(path[:end] in self._named for end in range(1, len(path) + 1)):
                    continue
                self._left -= 1
                if self._left == -1:
                    logger.warning("There are more %s, which will not be named.", self._what)
                if self._left < 0:
                    break
                self._named.add(path)
            new.append(path)
        return new
