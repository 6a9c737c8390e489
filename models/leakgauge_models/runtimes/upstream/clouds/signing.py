"""Keeps a cloud's credentials fresh, and keeps them out of messages and logs."""

import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.errors import ModelAway

# At their debug level these write tokens, and at others the words of a sign-in server.
_LIBRARY_LOGGERS = "botocore", "azure", "msal", "google.auth", "google.oauth2"
_KEPT_SECRETS = 32
# The libraries' credentials are not safe to share between threads, and nor are loggers' levels.
_in_a_library = threading.Lock()


class Request(NamedTuple):
    """What a signature may cover."""

    method: str
    url: str
    headers: Mapping[str, str]
    body: bytes


class Signature(NamedTuple):
    headers: Mapping[str, str]  # to add to the request
    secrets: tuple[str, ...]  # that a server's error might repeat


# Signs one request, after renewing credentials that are about to expire.
Signer = Callable[[Request], Signature]


class SignIn:
    """A user's credentials for one endpoint. Making it fails at once if there are none."""

    def __init__(self, find_signer: Callable[[], Signer], title: str, advice: str) -> None:
        self._find_signer = find_signer
        self._title = title
        self._advice = advice
        self.secrets: list[str] = []  # the latest that were sent
        with self._calling_library():
            self._signer: Signer | None = find_signer()

    def headers_for(self, request: Request) -> Mapping[str, str]:
        """Returns the headers that prove who sends this request, at this moment."""
        with self._calling_library():
            if self._signer is None:
                self._signer = self._find_signer()
            signature = self._signer(request)
            known = dict.fromkeys([*signature.secrets, *self.secrets])
            self.secrets = list(known)[:_KEPT_SECRETS]
        return signature.headers

    def forget(self) -> None:
        """Has the next request look for credentials anew, since the user may have renewed them."""
        with _in_a_library:
            self._signer = None

    @contextmanager
    def _calling_library(self) -> Iterator[None]:
        try:
            with _in_a_library, _without_library_logs():
                yield
        except LeakgaugeError:
            raise
        except Exception as error:
            # Only the error's type is shown. Its text may quote a credential or a file of them.
            failure = ModelAway(
                f"Cannot get credentials for {self._title} ({type(error).__name__}). "
                f"{self._advice}",
                "the proxy cannot sign in to the upstream",
            )
            failure.is_refusal = True  # nothing was sent
            raise failure from None


def bearer(token: str) -> Signature:
    return Signature({"authorization": f"Bearer {token}"}, (token,))


@contextmanager
def _without_library_logs() -> Iterator[None]:
    levels = {logger: logger.level for logger in map(logging.getLogger, _LIBRARY_LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)
