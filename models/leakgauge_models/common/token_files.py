"""Where a service keeps the operator's secret, so that its user's other commands find it.

Each port has a file of its own, and a secret is offered only to the port that it was kept for.
"""

import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TextIO
from urllib.parse import urlsplit

from leakgauge_models.common.errors import LeakgaugeError
from leakgauge_models.common.storage import write_text, writing
from leakgauge_proto import calls


def keep_token(port: int, token: str) -> Path | None:
    """Writes the secret of the service on this port. Gives the file, or None if it cannot."""
    for file in _files_for(port):
        with suppress(LeakgaugeError), writing(file):
            if _is_private(file.parent):
                write_text(file, token)
                return file
    return None


def remove_token(port: int) -> None:
    for file in _files_for(port):
        with suppress(OSError):
            file.unlink()


def find_token(address: str) -> str | None:
    """The secret of this user's service at HOST:PORT, if that is on this machine."""
    try:
        host, port = calls.split_address(address)
    except ValueError:
        return None
    if not calls.is_loopback_host(host):
        return None
    for file in _files_for(port):
        with suppress(OSError, ValueError):
            if _is_private(file.parent):
                return file.read_text().strip()
    return None


def page_link(url: str, output: TextIO) -> str:
    """Returns the live page's address, to print to `output`. On a terminal the link signs in.

    A file or a pipe may be kept or shared, so it gets no secret. The secret goes after the #, which
    a browser never sends. It is only ever one that the service made, since no other is kept.
    """
    secret = find_token(urlsplit(url).netloc) if output.isatty() else None
    return f"{url}#secret={secret}" if secret else url


def _files_for(port: int) -> Iterator[Path]:
    """The file in the user's home, and then one for a user whose home cannot be written."""
    if os.name != "posix":
        return  # the service does not run there
    # Several machines may share one home.
    name = f"{socket.gethostname()}-{port}.token"
    with suppress(RuntimeError):  # where the user has no home at all
        state = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        yield Path(state, "leakgauge", name).absolute()
    yield Path(tempfile.gettempdir(), f"leakgauge-{os.getuid()}", name)


def _is_private(folder: Path) -> bool:
    """Whether the folder is this user's, and nobody else can put a file in it."""
    status = folder.lstat()
    is_shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.getuid() and not is_shared
