"""What a proxy's request takes to its upstream beside the rows, and the whole replies to it.

A model is called with rows and gives scores, so all else travels beside that call, in a Relay.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from leakgauge_models.common import Array
from leakgauge_models.runtimes.upstream.json_paths import JsonPath

# A proxy that passes fields of each row says so, in a header and among its extensions.
ROW_FIELDS_MARK = "x-leakgauge-passes-row-fields"


@dataclass(frozen=True)
class Answer:
    """One output of a reply, with its rows first."""

    values: Array
    datatype: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    reply: Any = None  # the document or message that it was read from


@dataclass(frozen=True)
class KeptReply:
    """The reply to one batch of a request's rows."""

    rows: int
    document: Any  # as parsed JSON, whatever the protocol
    answers: Mapping[str, Answer]


@dataclass
class Relay:
    """One caller's request. The runtime reads what to send, and adds each reply that it gets."""

    # For a JSON upstream.
    form: str = ""  # in which to write the rows, if not in the usual one
    is_lone_record: bool = False  # whether its one row is sent bare, and not in a list
    ids: dict[JsonPath, Any] = field(default_factory=dict)  # of the whole request
    id_lists: dict[JsonPath, list[Any]] = field(default_factory=dict)  # with an item for each row
    id_cells: dict[str, list[Any]] = field(default_factory=dict)  # inside each row, or else None
    # For the Open Inference Protocol: further outputs to ask for. If empty, none at all is named.
    outputs: Sequence[str] | None = None

    replies: list[KeptReply] = field(default_factory=list)
    lists_added: list[JsonPath] = field(default_factory=list)  # to the reply to a lone record
    was_bare: bool = False  # whether that reply was one row's answer, with nothing around it

    def next_rows(self, count: int) -> slice:
        """Returns the place in the request of the batch that is sent next."""
        answered = sum(reply.rows for reply in self.replies)
        return slice(answered, answered + count)


current_relay: ContextVar[Relay | None] = ContextVar("relay", default=None)


@contextmanager
def relaying(relay: Relay | None) -> Iterator[None]:
    """Has the block's predictions go through this relay, or through none."""
    token = current_relay.set(relay)
    try:
        yield
    finally:
        current_relay.reset(token)
