"""No command deletes or replaces a file that it did not write."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from leakgauge_models.common.errors import LeakgaugeError
from leakgauge_models.common.storage import require_folder


def require_absent(paths: Iterable[Path], writer: str) -> None:
    """Refuses if one of `paths` exists. `writer` is the command that would write it."""
    for path in paths:
        require_folder(path.parent)
        if path.exists() or path.is_symlink():
            raise LeakgaugeError(
                f"{path} is not from {writer}, and would be replaced. "
                "Move it, or choose another --out."
            )


def contains(path: Path, mark: bytes, within: int | None = None) -> bool:
    """Whether the file exists and has `mark`, in its first `within` bytes if that is given."""
    with suppress(OSError), path.open("rb") as file:
        return mark in file.read(within or 2**28)
    return False


def remove_files(paths: Iterable[Path], root: Path) -> None:
    """Removes these files, and the folders below `root` that they leave empty."""
    for path in [*paths]:
        path.unlink(missing_ok=True)
        for folder in path.parents:
            if folder == root or not folder.is_relative_to(root) or folder.is_symlink():
                break
            with suppress(OSError):
                folder.rmdir()


def database_files(path: Path) -> list[Path]:
    """An SQLite file, and those that SQLite or a query log keeps beside it."""
    return [path.with_name(path.name + end) for end in ("", "-wal", "-shm", ".key", ".lock")]
