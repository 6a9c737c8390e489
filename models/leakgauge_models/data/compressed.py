"""Text files that may be compressed."""

import io
import lzma
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import BinaryIO

from leakgauge_models.common import LeakgaugeError

MAX_BYTES = 512 * 2**20
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip")
_DAMAGED = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


def opener(path: Path) -> Callable[[], BinaryIO]:
    """A function that opens the file's bytes, unpacked. A file past the limit is refused."""
    too_large = LeakgaugeError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MiB.")
    if path.suffix.lower() not in COMPRESSIONS:
        if path.stat().st_size > MAX_BYTES:
            raise too_large
        return lambda: path.open("rb")
    from pandas.io.common import get_handle  # type: ignore[import-not-found]

    try:
        with get_handle(path, "rb", compression="infer", is_text=False) as opened:
            content = opened.handle.read(MAX_BYTES + 1)
    except _DAMAGED as error:
        raise LeakgaugeError(f"Cannot unpack {path}: {error}") from None
    if len(content) > MAX_BYTES:
        raise too_large
    return partial(io.BytesIO, content)
