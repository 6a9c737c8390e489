"""Who else on the machine could read what a command wrote."""

import os
from contextlib import contextmanager

# All that the docs tell users to share.
SHAREABLE = ("index.html", "report.json", "summary.md", "options.csv")


@contextmanager
def umask(mask):
    """Child processes inherit it."""
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


def mode(path):
    return path.lstat().st_mode & 0o777


def open_to_others(folder):
    """The files and folders below `folder` that are neither private nor for sharing."""
    paths = (path for path in folder.rglob("*") if path.name not in SHAREABLE)
    return sorted(str(path.relative_to(folder)) for path in paths if mode(path) & 0o077)
