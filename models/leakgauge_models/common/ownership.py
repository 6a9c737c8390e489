"""No command deletes or replaces a file that it did not write, or changes its mode."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from leakgauge_models.common.errors import LeakgaugeError
from leakgauge_models.common.storage import make_private, require_folder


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
    for path in list(paths):
        path.unlink(missing_ok=True)
        for folder in path.parents:
            if folder == root or not folder.is_relative_to(root) or folder.is_symlink():
                break
            with suppress(OSError):
                folder.rmdir()


def keep_private(paths: Iterable[Path], root: Path) -> None:
    """Closes these files to other users, with the folders below `root` that hold them.

    Earlier releases wrote them by the umask. `root` may be the user's own, so it keeps its mode.
    """
    files = [path for path in paths if path.is_file()]
    folders = {folder for file in files for folder in file.parents if root in folder.parents}
    for path in (*folders, *files):
        make_private(path)


def database_files(path: Path) -> list[Path]:
    """An SQLite file, and those that SQLite or a query log keeps beside it."""
    return [path.with_name(path.name + end) for end in ("", "-wal", "-shm", ".key", ".lock")]
