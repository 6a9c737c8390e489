"""The service as a separate process. The client never imports it: they meet over the wire."""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.storage import touch_private, writing
from leakgauge_models.common.token_files import find_token
from leakgauge_proto.channels import bearer

_COMMAND = [sys.executable, "-P", "-m", "leakgauge_service"]
_STOP_SECONDS = 40


@dataclass(frozen=True)
class Service:
    """A service that this process has started."""

    address: str
    metrics_url: str
    process: subprocess.Popen[str]

    @property
    def headers(self) -> dict[str, str]:
        """What admits a client to a private service: the secret that it keeps for its user."""
        return dict(bearer(find_token(self.address)))


@contextmanager
def _child(
    arguments: list[object], messages: Path, environment: Mapping[str, str] = {}
) -> Iterator[subprocess.Popen[str]]:
    """Runs leakgauge-service for the block, in a session that Ctrl-C does not reach."""
    with writing(messages):
        touch_private(messages)
        errors = messages.open("w")
    with (
        errors,
        subprocess.Popen(
            [*_COMMAND, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            env={**os.environ, **environment},
            start_new_session=True,
        ) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(_STOP_SECONDS)
            finally:
                process.kill()


@contextmanager
def training(target: Path, messages: Path, *arguments: object) -> Iterator[None]:
    """Trains a target while the block runs, and waits for it at the end."""
    with _child(["train", "--out", target, *arguments], messages) as process:
        yield
        process.communicate()
        if process.returncode:
            raise _failure(messages)


@contextmanager
def serving(
    target: Path | str, messages: Path, *arguments: object, environment: Mapping[str, str] = {}
) -> Iterator[Service]:
    """Serves a model on free loopback ports for the block, or until this process is killed."""
    ports = ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"]
    with _child(
        ["serve", target, "--stop-with-stdin", *ports, *arguments], messages, environment
    ) as process:
        assert process.stdout is not None
        # Its first two lines end with its address, and with that of its metrics.
        first = process.stdout.readline().split()
        second = process.stdout.readline().split()
        if not first or not second:
            process.wait()
            raise _failure(messages)
        yield Service(address=first[-1], metrics_url=second[-1], process=process)


def check_config(file: Path) -> None:
    """Has the service check a configuration, and raises its complaint if it has one."""
    checked = subprocess.run([*_COMMAND, "check", file], capture_output=True, text=True)
    if checked.returncode:
        raise LeakgaugeError(checked.stderr.strip().removeprefix("Error: "))


def _failure(messages: Path) -> LeakgaugeError:
    """The error that ended a service, from the file of its messages."""
    lines = messages.read_text(errors="replace").strip().splitlines() or [""]
    # A model's own output may follow the error.
    last = next((line for line in reversed(lines) if line.startswith("Error: ")), lines[-1])
    last = last.removeprefix("Error: ")
    return LeakgaugeError(f"leakgauge-service failed: {last or 'it was killed.'}")
