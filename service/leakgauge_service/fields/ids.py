"""The ids that callers send beside their rows, for an upstream to echo.

An upstream might look a record up by its id, and so answer for a row that the monitor never saw.
It is therefore sent a random stand-in, and the caller's id is put back in the reply.
"""

import re
import secrets
import uuid
from typing import Any

_ID_KEY = re.compile(r"([\w-]{1,32}[_-])?(?i:ids?|uuids?)|\w{0,32}[a-z](Ids?|IDs?)", re.ASCII)
_LONGEST_ID = 256
_SMALLEST_STAND_IN = 2**30  # and all are below 2**31, for a server with 32-bit integers
_STAND_IN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|(?<![\d.])\d{10}(?!\d)")


def is_id_key(key: object) -> bool:
    """Whether a key is one such as id, request_id or traceId."""
    return isinstance(key, str) and bool(_ID_KEY.fullmatch(key))


def is_id(value: Any) -> bool:
    return type(value) in (str, int) and len(str(value)) <= _LONGEST_ID


class StandIns:
    """One request's ids, and what the upstream is sent in their place."""

    def __init__(self) -> None:
        self._stand_ins: dict[str | int, str | int] = {}
        self._ids: dict[str, str | int] = {}  # by the stand-in, as text
        self._keys: dict[str, set[str]] = {}  # under which each stand-in was sent

    def of(self, key: str, value: Any) -> str | int | None:
        """Returns the stand-in for an id, which is of the same type. None if it is no id."""
        if not is_id(value):
            return None
        while value not in self._stand_ins:
            drawn: str | int = str(uuid.uuid4())
            if isinstance(value, int):
                drawn = _SMALLEST_STAND_IN + secrets.randbelow(_SMALLEST_STAND_IN)
            if str(drawn) not in self._ids:
                self._stand_ins[value] = drawn
                self._ids[str(drawn)] = value
        stand_in = self._stand_ins[value]
        self._keys.setdefault(str(stand_in), set()).add(key)
        return stand_in

    def keys_of(self, value: Any) -> set[str]:
        """Returns the keys under which a value was sent, if it is a stand-in."""
        return self._keys.get(str(value), set())

    def put_back(self, node: Any) -> Any:
        """Returns a document with the caller's ids in place of their stand-ins."""
        if not self._ids:
            return node
        if isinstance(node, dict):
            return {self._in_text(key): self.put_back(value) for key, value in node.items()}
        if isinstance(node, list):
            return [self.put_back(item) for item in node]
        if isinstance(node, str):
            return self._in_text(node)
        if type(node) in (int, float) and node % 1 == 0:
            return self._ids.get(str(int(node)), node)
        return node

    def _in_text(self, text: str) -> str:
        return _STAND_IN.sub(lambda found: str(self._ids.get(found[0], found[0])), text)
