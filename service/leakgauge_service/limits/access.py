"""Who is calling, and what they may do."""

import hashlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from leakgauge_proto import calls
from leakgauge_service.config import SCOPE_OF, Key
from leakgauge_service.refusals import Outcome, Refusal

_RETRY_SECONDS = 0.05


@dataclass(frozen=True)
class Caller:
    client: str
    run: str
    scopes: frozenset[str]

    def may_call(self, endpoint: str) -> bool:
        return endpoint not in SCOPE_OF or SCOPE_OF[endpoint] in self.scopes


class Access:
    def __init__(self, keys: Sequence[Key], max_calls: int) -> None:
        # Looked up by hash, so that timing says nothing of a key's characters.
        self._keys = {_hash(key.key.get_secret_value()): key for key in keys}
        self._max_calls, self._lock = max_calls, threading.Lock()
        self._calls: dict[str, int] = {}

    def identify(self, headers: Mapping[str, str]) -> Caller:
        scopes: frozenset[str]
        if self._keys:
            scheme, _, secret = headers.get(calls.KEY_HEADER, "").partition(" ")
            key = self._keys.get(_hash(secret)) if scheme.lower() == "bearer" else None
            if key is None:
                raise Refusal(Outcome.UNAUTHENTICATED, "a valid API key is needed")
            client, scopes = key.client, key.scopes
        else:
            client = headers.get(calls.CLIENT_HEADER, "anonymous")
            scopes = frozenset(SCOPE_OF.values())
        run = headers.get(calls.RUN_HEADER, "")
        if not calls.is_name(client) or (run and not calls.is_name(run)):
            raise Refusal(Outcome.INVALID, f"a client or run name is {calls.NAME_RULE}")
        return Caller(client, run, scopes)

    @contextmanager
    def in_progress(self, caller: Caller) -> Iterator[None]:
        """Counts a call in progress, and refuses too many: each holds a thread."""
        with self._lock:
            if (count := self._calls.get(caller.client, 0)) >= self._max_calls:
                reason = f"a client may have {self._max_calls} calls in progress"
                raise Refusal(Outcome.TOO_MANY_CALLS, reason, _RETRY_SECONDS)
            self._calls[caller.client] = count + 1
        try:
            yield
        finally:
            with self._lock:
                if others := self._calls.pop(caller.client) - 1:
                    self._calls[caller.client] = others


def _hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
