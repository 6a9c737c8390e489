"""Places in a JSON document, such as result.scores or predictions[*].probabilities."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from leakgauge_models.common import LeakgaugeError

JsonPath = tuple[str | int | None, ...]
ROWS = None  # the step into each item of the list that has an item for each row
_MAX_DEPTH = 8
_MAX_CHARACTERS = 200


def parse_path(text: str) -> JsonPath:
    """Reads keys and indices between dots or brackets. A lone dot is the whole document."""
    if len(text) > _MAX_CHARACTERS:
        raise LeakgaugeError(f"A path into JSON may have {_MAX_CHARACTERS} characters.")
    steps = re.findall(r"\[\]|[^.\[\]]+", text.strip().removeprefix("$"))
    return tuple(map(_parse_step, steps))


def _parse_step(text: str) -> str | int | None:
    if text in ("*", "[]"):
        return ROWS
    return int(text) if text.isdecimal() else text


def path_text(path: JsonPath) -> str:
    return ".".join("*" if step is ROWS else str(step) for step in path).removesuffix(".*")


def locate(node: Any, path: JsonPath) -> JsonPath:
    """Completes a path with the step into the rows, which a user may omit. Raises LookupError.

    In {"results": [{"score": 0.9}]}, the path results.score becomes results[*].score.
    """
    steps: list[Any] = []
    for step in path:
        while isinstance(node, list) and isinstance(step, str):
            node = node[0]
            steps.append(ROWS)
        if isinstance(node, dict) and step is not ROWS:
            step = str(step)
        elif not isinstance(node, list):
            raise LookupError
        steps.append(step)
        node = node[0 if step is ROWS else steps[-1]]
    if ROWS not in steps and isinstance(node, list):
        steps.append(ROWS)
    return tuple(steps)


def read(node: Any, path: JsonPath) -> Any:
    """Returns what is at a path: a list, if that leads through the rows. Raises LookupError."""
    for place, step in enumerate(path):
        if not isinstance(node, dict if isinstance(step, str) else list):
            raise LookupError
        if step is ROWS:
            rest = path[place + 1 :]
            return [read(row, rest) for row in node] if rest else node
        node = node[step]  # type: ignore[index]
    return node


def row_paths(node: Any, rows: int, path: JsonPath = ()) -> Iterator[JsonPath]:
    """Yields the path of each field that has a value for every row."""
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
    """Builds a document with these values alone. A path through the rows takes a list."""
    document = None
    for path, value in fields.items():
        document = _put(document, path, value)
    return document


def replaced(document: Any, path: JsonPath, value: Any) -> Any:
    """Returns a copy of a document with `value` at `path`, whose missing steps are made."""
    return _put(document, path, value)


def _put(node: Any, path: JsonPath, value: Any) -> Any:
    """Returns `node`, which is None if it is yet to be made, with `value` at `path`."""
    if not path:
        return value
    step, rest = path[0], path[1:]
    if isinstance(step, str):
        fields = node or {}
        return fields | {step: _put(fields.get(step), rest, value)}
    if step is ROWS:
        rows = node or [None] * len(value)
        return [_put(row, rest, item) for row, item in zip(rows, value, strict=True)]
    items = list(node or [])
    items += [None] * (step + 1 - len(items))
    items[step] = _put(items[step], rest, value)
    return items
