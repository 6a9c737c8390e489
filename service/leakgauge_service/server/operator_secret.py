"""Hands the secret that a service has made to its user's other programs, while it runs."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leakgauge_models.common.token_files import keep_token, remove_token
from leakgauge_proto import calls

logger = logging.getLogger(__name__)
# Prometheus cannot name a file in its user's home, so deploy/prometheus/local-operator.yml
# names this link.
PROMETHEUS_LINK = Path("/tmp/leakgauge-metrics.token")
PROMETHEUS_PORT = 9464


@contextmanager
def secret_kept(address: str, secret: str | None) -> Iterator[Path | None]:
    """Keeps the secret for this address in a private file, and yields that file.

    `secret` is None where the configuration has one, which the service does not copy anywhere.
    """
    _, port = calls.split_address(address)
    remove_token(port)  # which a killed service may have left
    if secret is None:
        yield None
        return
    file = keep_token(port, secret)
    if file is None:
        logger.warning(
            "The operator's secret for %s cannot be written, so nobody can see matches or alarms "
            "there. Set XDG_STATE_HOME to a folder of your own.",
            address,
        )
    try:
        yield file
    finally:
        remove_token(port)


@contextmanager
def linked_for_prometheus(address: str, file: Path | None) -> Iterator[None]:
    """Links to the secret's file, if the metrics are on the port that Prometheus scrapes."""
    if file is None or calls.split_address(address)[1] != PROMETHEUS_PORT:
        yield
        return
    try:
        PROMETHEUS_LINK.unlink(missing_ok=True)
        PROMETHEUS_LINK.symlink_to(file)
    except OSError as error:
        logger.warning(
            "Cannot make %s: %s. Give Prometheus %s as its credentials_file.",
            PROMETHEUS_LINK,
            error.strerror,
            file,
        )
    try:
        yield
    finally:
        with suppress(OSError):
            PROMETHEUS_LINK.unlink()
