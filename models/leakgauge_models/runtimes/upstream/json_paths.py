"""Places in a JSON document, such as result.scores or predictions[*].probabilities."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from leakgauge_models.common import LeakgaugeError

JsonPath = tuple[str | int | None, ...]
ROWS = None  # the step into each item of the list that has an item for each row
_MAX_DEPTH, _MAX_CHARACTERS = 8, 200


def parse_path(text: str) -> JsonPath:
    """Reads keys and indices between dots or brackets. A lone dot is the whole document."""
    if len(text) > _MAX_CHARACTERS:
        raise LeakgaugeError(f"A path into JSON may have {_MAX_CHARACTERS} characters.")
    steps = re.findall(r"\[\]|[^.\[\]]+", text.strip().removeprefix("$"))
    return tuple(ROWS if s in ("*", "[]") else int(s) if s.isdecimal() else s for s in steps)


def path_text(path: JsonPath) -> str:
    return ".".join("*" if step is ROWS else str(step) for step in path).removesuffix(".*")


def locate(node: Any, path: JsonPath) -> JsonPath:
    """The path with its step into the rows made plain. Raises LookupError."""
    steps: list[Any] = []
    for step in path:
        while isinstance(node, list) and isinstance(step, str):
            node, steps = node[0], [*steps, ROWS]
        if isinstance(node, dict) and step is not ROWS:
            step = str(step)
        elif not isinstance(node, list):
            raise LookupError
        steps.append(step)
        node = node[0 if step is ROWS else steps[-1]]
    return (*steps, ROWS) if ROWS not in steps and isinstance(node, list) else tuple(steps)


def read(node: Any, path: JsonPath) -> Any:
    """What is at a path: a list, if that leads through the rows. Raises LookupError."""
    for place, step in enumerate(path):
        if not isinstance(node, dict if isinstance(step, str) else list):
            raise LookupError
        if step is ROWS:
            rest = path[place + 1 :]
            return [read(each, rest) for each in node] if rest else node
        node = node[step]  # type: ignore[index]
    return node


def row_paths(node: Any, rows: int, path: JsonPath = ()) -> Iterator[JsonPath]:
    """The path of each field that has a value for every row."""
    if len(path) > _MAX_DEPTH:
        return
    if isinstance(node, dict):
        for key, value in node.items():
            yield from row_paths(value, rows, (*path, key))
    elif ROWS in path:
        yield path
    elif isinstance(node, list) and len(node) == rows:
        yield from row_paths(node[0], rows, (*path, ROWS))


def build(fields: Mapping[JsonPath, Any]) -> Any:
    """The document with these values, and nothing else. A path through the rows takes a list."""
    document = None
    for path, value in fields.items():
        document = _put(document, path, value)
    return document


def _put(node: Any, path: JsonPath, value: Any) -> Any:
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        return (node or {}) | {step: _put((node or {}).get(step), rest, value)}
    if step is ROWS:
        return [
            _put(*each)
            for each in zip(node or [None] * len(value), [rest] * len(value), value, strict=True)
        ]
    items = [*(node or []), *[None] * (step + 1 - len(node or []))]
    items[step] = _put(items[step], rest, value)
    return items
