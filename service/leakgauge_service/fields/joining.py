"""Makes one reply of the replies to a request's batches, with each row's fields at its place."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple

from leakgauge_models.runtimes.upstream.json_paths import JsonPath
from leakgauge_service.fields.documents import ABSENT, WHOLE, atoms
from leakgauge_service.fields.samples import Batch


class Part(NamedTuple):
    """What the reply to one batch has at some path."""

    rows: int
    node: Any


class ReplyForm:
    """What test predictions show of the fields of a reply, beyond their names."""

    def __init__(
        self,
        tests: Sequence[Batch],
        repeated: Sequence[tuple[Batch, Batch]],
        outputs: Collection[JsonPath],
    ) -> None:
        """`repeated` has pairs of replies to the same request."""
        # Lists whose items are different outputs, as in [SCORES, LABELS].
        self._tuples = {
            path[:end] for path in outputs for end, step in enumerate(path) if isinstance(step, int)
        }
        found: dict[JsonPath, list[Part]] = {}
        for test in tests:
            for path, node in self._outer_fields(test.document):
                found.setdefault(path, []).append(Part(test.rows, node))

        self.other_lists = set[JsonPath]()  # those that do not have an item for each row
        self.counts = set[JsonPath]()  # fields that give the number of rows
        self.positions = set[JsonPath]()  # fields that give each row's place in its batch
        self._constants: dict[JsonPath, Any] = {}
        for path, parts in found.items():
            if all(part.node == parts[0].node for part in parts):
                self._constants[path] = parts[0].node
            if any(isinstance(node, list) and len(node) != rows for rows, node in parts):
                self.other_lists.add(path)
            elif all(type(node) is int and node == rows for rows, node in parts):
                self.counts.add(path)
            elif max(part.rows for part in parts) > 1:
                self.positions |= set.intersection(*(_positions_in(path, part) for part in parts))

        self._fresh = set[JsonPath]()  # fields that are new in each reply, as its id is
        for first, second in repeated:
            again = dict(self._outer_fields(second.document))
            fields = self._outer_fields(first.document)
            self._fresh.update(path for path, node in fields if node != again.get(path))

    def _outer_fields(self, node: Any, path: JsonPath = WHOLE) -> Iterator[tuple[JsonPath, Any]]:
        """Yields the fields that are inside no list of rows."""
        if isinstance(node, dict):
            for key, value in node.items():
                yield from self._outer_fields(value, (*path, key))
        elif isinstance(node, list) and path in self._tuples:
            for place, item in enumerate(node):
                yield from self._outer_fields(item, (*path, place))
        else:
            yield path, node

    def rows_in(self, document: Any, path: JsonPath, rows: int) -> list[Any] | None:
        """Returns the list of rows that a path leads to or through, if there is one."""
        for outer, node in self._outer_fields(document):
            if outer == path[: len(outer)] and self._has_rows(outer, Part(rows, node)):
                return list(node)
        return None

    def _has_rows(self, path: JsonPath, part: Part) -> bool:
        is_long_enough = isinstance(part.node, list) and len(part.node) == part.rows
        return is_long_enough and path not in self.other_lists

    def joined(
        self, parts: Sequence[Part], on_lost: Callable[[JsonPath], None], path: JsonPath = WHOLE
    ) -> Any:
        """Joins replies. A field that cannot be joined rightly is null, and `on_lost` is told."""
        present = [part for part in parts if part.node is not ABSENT and part.node is not None]
        nodes = [part.node for part in present]
        if len(parts) == 1:
            return parts[0].node
        if not present:
            return ABSENT if all(part.node is ABSENT for part in parts) else None

        def joined_at(step: str | int) -> Any:
            inner = [Part(rows, _child(node, step)) for rows, node in parts]
            return self.joined(inner, on_lost, (*path, step))

        if path in self._tuples and all(isinstance(node, list) for node in nodes):
            return [joined_at(place) for place in range(max(map(len, nodes)))]
        if all(self._has_rows(path, part) for part in present):
            return self._joined_rows(parts, path)
        if all(isinstance(part.node, dict) and not _is_keyed_by_row(part) for part in present):
            keys = dict.fromkeys(key for node in nodes for key in node)
            return {key: joined_at(key) for key in keys}
        if path in self.counts:
            return sum(part.rows for part in parts)

        # A number that not all batches agree on could be a total, or a row's place in its batch.
        has_numbers = any(type(atom) in (int, float) for atom in atoms(nodes))
        are_equal = all(node == nodes[0] for node in nodes)
        if are_equal and len(present) == len(parts) and not self._may_name_rows(path, nodes[0]):
            return nodes[0]
        if not has_numbers and all(isinstance(node, list) for node in nodes):
            return [item for node in nodes for item in node]
        if isinstance(nodes[0], str) and are_equal:
            return nodes[0]
        if path in self._fresh and not isinstance(nodes[0], list | dict):
            return nodes[0]
        on_lost(path)
        return None

    def _may_name_rows(self, path: JsonPath, node: Any) -> bool:
        """Whether a value could hold places of rows, which batches may agree on by chance."""
        if isinstance(node, list):
            return node != self._constants.get(path) and any(type(a) is int for a in atoms(node))
        if isinstance(node, dict):
            return any(value != self._constants.get((*path, key)) for key, value in node.items())
        return False

    def _joined_rows(self, parts: Sequence[Part], path: JsonPath) -> list[Any]:
        rows: list[Any] = []
        for count, node in parts:
            rows += node if isinstance(node, list) else [None] * count
        if path in self.positions:
            return list(range(len(rows)))
        for key in [inner[-1] for inner in self.positions if inner[:-1] == path]:
            rows = [
                row | {key: place} if isinstance(row, dict) and key in row else row
                for place, row in enumerate(rows)
            ]
        return rows


def _child(node: Any, step: str | int) -> Any:
    if isinstance(node, dict):
        return node.get(step, ABSENT)
    if isinstance(node, list) and isinstance(step, int) and step < len(node):
        return node[step]
    return ABSENT


def _is_keyed_by_row(part: Part) -> bool:
    """Whether an object's keys could all be places in its batch."""
    places = {str(place) for place in range(part.rows)}
    return bool(part.node) and part.node.keys() <= places


def _positions_in(path: JsonPath, part: Part) -> set[JsonPath]:
    """Finds the fields of a list of rows, or that list itself, which count 0, 1, 2 and so on."""
    if not isinstance(part.node, list):
        return set()
    columns = {path: part.node}
    if all(isinstance(row, dict) for row in part.node):
        columns = {(*path, key): [row.get(key) for row in part.node] for key in part.node[0]}
    return {
        inner
        for inner, column in columns.items()
        if column == list(range(part.rows)) and type(column[0]) is int
    }
