"""Who is calling, and what they may do."""

import hashlib
import secrets
import threading
from collections.abc import Mapping
from typing import NamedTuple

from leakgauge_proto import calls
from leakgauge_service.config import OPERATOR, SCOPE_OF, ServiceConfig
from leakgauge_service.refusals import Outcome, Refusal

_RETRY_SECONDS = 0.05
_ALL_SCOPES = frozenset(SCOPE_OF.values())


class Caller(NamedTuple):
    """Who sent a request: the client, the run that it tagged the request with, and its scopes."""

    client: str
    run: str
    scopes: frozenset[str]

    def may_call(self, endpoint: str) -> bool:
        return endpoint not in SCOPE_OF or SCOPE_OF[endpoint] in self.scopes


class Access:
    """Checks keys, and the operator's secret.

    `secret` is made anew for each service. It stands in for a key with the operator scope, and for
    the token of /metrics, where the configuration lacks them.
    """

    def __init__(self, config: ServiceConfig) -> None:
        # Looked up by hash, so that timing says nothing of a key's characters.
        self._keys = {_hash(key.key.get_secret_value()): key for key in config.keys}
        self._max_calls = config.limits.max_calls
        self._lock = threading.Lock()
        self._calls: dict[str, int] = {}
        self._is_private = config.private
        self.secret = secrets.token_urlsafe(32)
        self._operators = {hashed for hashed, key in self._keys.items() if OPERATOR in key.scopes}
        self.has_operator_key = bool(self._operators)
        if not self.has_operator_key:
            self._operators.add(_hash(self.secret))
        token = config.metrics_token.get_secret_value() if config.metrics_token else self.secret
        self._scrapers = {*self._operators, _hash(token)}

    def identify(self, headers: Mapping[str, str]) -> Caller:
        """Finds who sent these headers, or refuses a caller who needs a key and has none."""
        shown = _hash_of_bearer(headers.get(calls.KEY_HEADER, ""))
        client = headers.get(calls.CLIENT_HEADER, "anonymous")
        scopes: frozenset[str]
        key = self._keys.get(shown)
        if key is not None:
            client = key.client
            scopes = key.scopes
        elif shown in self._operators:
            scopes = frozenset({OPERATOR}) if self._keys else _ALL_SCOPES
        elif self._keys or self._is_private:
            raise Refusal(Outcome.UNAUTHENTICATED, "a valid API key is needed")
        else:
            scopes = _ALL_SCOPES - {OPERATOR}
        run = headers.get(calls.RUN_HEADER, "")
        if not calls.is_name(client) or (run and not calls.is_name(run)):
            raise Refusal(Outcome.INVALID, f"a client or run name is {calls.NAME_RULE}")
        return Caller(client, run, scopes)

    def may_scrape(self, authorization: str) -> bool:
        """Whether this header may read the metrics that reveal membership."""
        return _hash_of_bearer(authorization) in self._scrapers

    def enter(self, caller: Caller) -> None:
        """Counts a call as in progress until `leave`, and refuses too many: each holds a thread."""
        with self._lock:
            count = self._calls.get(caller.client, 0)
            if count >= self._max_calls:
                reason = f"a client may have {self._max_calls} calls in progress"
                raise Refusal(Outcome.TOO_MANY_CALLS, reason, _RETRY_SECONDS)
            self._calls[caller.client] = count + 1

    def leave(self, caller: Caller) -> None:
        with self._lock:
            self._calls[caller.client] -= 1
            if not self._calls[caller.client]:
                del self._calls[caller.client]


def _hash(secret: str) -> bytes:
    return hashlib.blake2s(secret.encode()).digest()


def _hash_of_bearer(authorization: str) -> bytes:
    scheme, _, secret = authorization.partition(" ")
    return _hash(secret if scheme.lower() == "bearer" else "")
