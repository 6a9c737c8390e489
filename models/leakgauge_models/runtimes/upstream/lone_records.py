"""The reply to a record that was sent bare, and not in a list.

Many endpoints then answer with no list either. The lists are added so that the reply can be read
like any other, and are taken off again for the caller.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from leakgauge_models.runtimes.upstream.json_paths import ROWS, JsonPath, build, read, replaced
from leakgauge_models.runtimes.upstream.relays import Relay


def as_batch(reply: Any, outputs: Iterable[JsonPath], relay: Relay) -> Any:
    """Gives each of these outputs a list of one row. The first must be the scores."""
    places = list(dict.fromkeys(path[: path.index(ROWS)] for path in outputs))
    try:
        read(reply, places[0])
    except LookupError:
        relay.was_bare = True
        relay.lists_added = places[:1]
        return build({places[0]: [reply]})
    for place in places:
        with suppress(LookupError):
            value = read(reply, place)
            if not (isinstance(value, list) and len(value) == 1):
                reply = replaced(reply, place, [value])
                relay.lists_added.append(place)
    return reply


def as_answered(reply: Any, relay: Relay) -> Any:
    """Undoes `as_batch`, on a reply that may since have lost some fields."""
    for place in relay.lists_added:
        with suppress(LookupError):
            (row,) = read(reply, place)
            reply = row if relay.was_bare else replaced(reply, place, row)
    return reply
