"""A study's two folders: that of its report and runs, and that of its models and replies."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from leakgauge.reports.page import require_replaceable, sole_writer
from leakgauge_models.common import exclusive_lock
from leakgauge_models.common.ownership import keep_private

RUNS = "runs"
WORK = "work"
_HEX = "[0-9a-f]"
# Each folder that a study makes is named by a hash, which tells it from one of the user's.
_RUN_FILES = f"{RUNS}/*-seed*-{_HEX * 12}/*"
_WORK_FILES = (
    f"targets/{_HEX * 24}/*",
    f"references/{_HEX * 24}/**/*",
    f"services/{_HEX * 12}/*",
    "replies.sqlite",
)


@contextmanager
def holding_folders(out: Path, work: Path) -> Iterator[None]:
    """Locks both folders for the block, and makes private what earlier studies left in them."""
    require_replaceable(out, "study")
    with ExitStack() as stack:
        busy = f"Another study is using {work}. Wait for it, or choose another --work."
        stack.enter_context(exclusive_lock(work / ".lock", busy))
        if work != out.resolve():
            stack.enter_context(sole_writer(out))
        keep_private(out.glob(_RUN_FILES), out)
        # One that --work names may be the user's own.
        root = work.parent if work == out.resolve() / WORK else work
        keep_private((file for pattern in _WORK_FILES for file in work.glob(pattern)), root)
        yield
