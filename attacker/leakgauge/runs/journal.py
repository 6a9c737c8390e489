"""A run that the same command goes on with, however it was interrupted."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from leakgauge.runs.folder import JOURNAL_FILE, Run, require_free
from leakgauge.runs.plan import Plan
from leakgauge.runs.runner import execute
from leakgauge.targets import journalled
from leakgauge.targets.base import Target, new_tag
from leakgauge_models.common import LeakgaugeError, digest, say
from leakgauge_models.common.storage import FORMAT, exclusive_lock, replacing, require_known_format


class _Start(NamedTuple):
    """How the run began. Each of the first three decides which requests it makes."""

    answers: str
    command: str
    batch_rows: int
    tag: str
    quota: int | None


_DIFFERENCES = (
    "queried another model or disclosure policy. Serve that one again",
    "had other settings, data or references. Run its command again",
    "met other limits at the service. Restore them",
)


def execute_resumably(
    plan: Plan, target: Target, out: Path, overwrite: bool, progress: bool
) -> Run:
    path, said = out / JOURNAL_FILE, plan.description
    start = _Start(said.answers, _command(plan), said.batch_rows, new_tag(), said.quota_remaining)
    with exclusive_lock(out / ".lock", f"Another attack is writing {out}. Choose another --out."):
        if (earlier := _interrupted(path, start, overwrite)) is not None:
            say(f"Going on with the interrupted run in {out}.", progress)
            start, plan.description = earlier, replace(said, quota_remaining=earlier.quota)
        else:
            plan.require_affordable()
            require_free(out, overwrite)
            _create(path, start)
        with _opened(path) as journal:
            replayed = journalled.JournalledTarget(target, journal, said.spec.kind)
            run = execute(plan, replayed, out, progress, tag=start.tag)
        _remove(path)
    return run


def _command(plan: Plan) -> str:
    context = plan.context
    data = context.candidates, context.auxiliary, plan.non_members
    references = context.references, plan.ranking_references
    return digest(
        plan.settings.changed(options=plan.method.options()).model_dump(),
        plan.description.client,
        [each and each.fingerprint for each in data],
        [each and [each.folder.manifest.made_from, len(each.models)] for each in references],
        len(plan.bought.earlier),
    )


def _interrupted(path: Path, start: _Start, overwrite: bool) -> _Start | None:
    """None where there is nothing to go on with."""
    if not path.exists():
        return None
    with _opened(path) as journal:
        earlier = _Start(*journal.execute("SELECT * FROM start").fetchone())
        paid = journal.execute("SELECT 1 FROM requests WHERE reply NOT NULL LIMIT 1").fetchone()
    for before, now, difference in zip(earlier, start, _DIFFERENCES, strict=False):
        if before != now and paid and not overwrite:
            raise LeakgaugeError(
                f"The interrupted run in {path.parent} {difference} to go on with it, "
                "or start afresh with --overwrite."
            )
    return earlier if earlier[:3] == start[:3] else None


def _create(path: Path, start: _Start) -> None:
    _remove(path)
    with _explained(path), replacing(path) as scratch, closing(sqlite3.connect(scratch)) as journal:
        journal.executescript(
            f"PRAGMA synchronous = OFF; PRAGMA user_version = {FORMAT}; {journalled.SCHEMA};"
            f"CREATE TABLE start ({', '.join(_Start._fields)})"
        )
        journal.execute("INSERT INTO start VALUES (?, ?, ?, ?, ?)", start)
        journal.commit()


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    with _explained(path), closing(sqlite3.connect(path, isolation_level=None)) as journal:
        require_known_format(journal.execute("PRAGMA user_version").fetchone()[0] or FORMAT, path)
        journal.execute("SELECT 1 FROM start")  # another program's database is left as it is
        # A commit then survives a killed process, without waiting for the disk.
        journal.executescript("PRAGMA synchronous = NORMAL; PRAGMA journal_mode = WAL")
        yield journal


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise LeakgaugeError(
            f"Cannot use {path}: {error}. If the disk is not full, delete it to start afresh."
        ) from None


def _remove(path: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).unlink(missing_ok=True)
