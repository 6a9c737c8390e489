"""Reads what a JSON request has beside its rows. Ids go on as stand-ins, and the rest does not."""

import logging
import re
from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from leakgauge_models.runtimes.upstream.json_paths import JsonPath
from leakgauge_models.runtimes.upstream.relays import Relay
from leakgauge_service.fields.documents import WHOLE
from leakgauge_service.fields.ids import StandIns, is_id, is_id_key
from leakgauge_service.fields.names import NamedOnce, name_of

logger = logging.getLogger(__name__)

_MAX_IDS = 8  # beside the rows, and as many inside each
_MAX_FIELDS = 256  # that are looked at, in each of those places
_MAX_DEPTH = 4
_HOLDERS = "meta", "metadata", "context", "header"  # objects in which requests keep their ids


class IdReader:
    """Finds the ids that the upstream may echo in the fields which pass."""

    def __init__(
        self, passed: Collection[JsonPath], columns: Collection[str], id_column: str | None
    ) -> None:
        self._passes_all = WHOLE in passed
        self._listed_keys = {step for path in passed for step in path}
        self._columns = set(columns)
        self._id_column = id_column
        self._loose_columns = set(map(_loosely, columns))
        self._dropped = NamedOnce("fields of requests that are not sent on")

    def read(
        self, document: Any, rows_at: JsonPath, rows: Any, count: int, relay: Relay
    ) -> StandIns:
        """Puts stand-ins for a request's ids in the relay.

        `rows_at` is where the document has its `count` rows, and `rows` gives them as objects.
        """
        ids = StandIns()
        dropped = []
        for path, value in islice(_fields_beside(document, rows_at), _MAX_FIELDS):
            key = str(path[-1])
            has_room = len(relay.ids) + len(relay.id_lists) < _MAX_IDS
            is_wanted = has_room and self._is_wanted(key) and _is_place_for_id(path, rows_at)
            if is_wanted and is_id(value):
                relay.ids[path] = ids.of(key, value)
            elif is_wanted and _is_id_for_each_row(value, count):
                relay.id_lists[path] = [ids.of(key, item) for item in value]
            elif value is not None:
                dropped.append(path)

        keys = dict.fromkeys(key for row in rows for key in row if key not in self._columns)
        for key in islice(keys, _MAX_FIELDS):
            if len(relay.id_cells) < _MAX_IDS and self._is_wanted(key):
                relay.id_cells[key] = [ids.of(key, row.get(key)) for row in rows]
            else:
                dropped.append((*rows_at, str(key)))

        for path in self._dropped.new_among(dropped):
            logger.warning(
                "A request had the field %s, which the upstream is not sent.", name_of(path)
            )
        return ids

    def _is_wanted(self, key: Any) -> bool:
        if not (is_id_key(key) or key == self._id_column):
            return False
        # Some servers ignore the case of a key, and would take this one for a column.
        if _loosely(key) in self._loose_columns:
            return False
        return self._passes_all or key in self._listed_keys


def _is_id_for_each_row(value: Any, rows: int) -> bool:
    return isinstance(value, list) and len(value) == rows and all(map(is_id, value))


def _loosely(key: str) -> str:
    return re.sub("[_-]", "", key).casefold()


def _is_place_for_id(path: JsonPath, rows_at: JsonPath) -> bool:
    """Whether an id can be sent there without sending a key of the caller's own choice too."""
    parent = path[:-1]
    if parent and parent[-1] in _HOLDERS:
        parent = parent[:-1]
    return parent == rows_at[: len(parent)]


def _fields_beside(
    node: Any, rows_at: JsonPath, path: JsonPath = WHOLE
) -> Iterator[tuple[JsonPath, Any]]:
    """Yields each field of a request but its rows."""
    if path == rows_at:
        return
    leads_to_rows = path == rows_at[: len(path)]
    if isinstance(node, dict) and (leads_to_rows or len(path) < _MAX_DEPTH):
        for key, value in node.items():
            yield from _fields_beside(value, rows_at, (*path, key))
    elif path:
        yield path, node
