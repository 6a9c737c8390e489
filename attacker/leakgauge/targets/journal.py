"""The SQLite file in which unfinished work keeps its replies, to go on after a crash."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from leakgauge.targets.base import (
    Description,
    Target,
    new_tag,
)
from leakgauge.targets.recheck import Recheck
from leakgauge.targets.replay import JournalledTarget
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.ownership import database_files, keep_private, remove_files
from leakgauge_models.common.storage import FORMAT, database, has_table, replacing
from leakgauge_models.inputs import InputKind

_SCHEMA = f"""
PRAGMA synchronous = OFF; PRAGMA user_version = {FORMAT};
CREATE TABLE start (answers, command, batch_rows, tag, quota);
CREATE TABLE requests (
    number INTEGER PRIMARY KEY, digest BLOB NOT NULL, traffic TEXT NOT NULL,
    reply BLOB, seconds REAL
)
"""
_DIFFERENCES = (
    "queried another model or disclosure policy. Serve that one again",
    "had other settings, data or references. Run its command again",
    "met other limits at the service. Restore them",
)
_REMEDY = "If the disk is not full, delete it to start afresh"


class JournalHeader(NamedTuple):
    """How a journal's work began. Each of the first three decides which requests it makes."""

    answers: str
    command: str
    batch_rows: int
    tag: str
    quota: int | None

    @classmethod
    def of(cls, description: Description, command: str, tag: str | None = None) -> "JournalHeader":
        return cls(
            description.answers,
            command,
            description.batch_rows,
            tag or new_tag(),
            description.quota_remaining,
        )


@dataclass(frozen=True)
class Journal:
    """The SQLite file of one piece of work, while that is unfinished."""

    path: Path

    def interrupted(self, start: JournalHeader, overwrite: bool = True) -> JournalHeader | None:
        """How the work began, if it is this work. Other work's replies need `overwrite`."""
        if not self.path.exists():
            return None
        with self._opened() as journal:
            earlier = JournalHeader(*journal.execute("SELECT * FROM start").fetchone())
            paid = journal.execute("SELECT 1 FROM requests WHERE reply NOT NULL LIMIT 1").fetchone()
        for before, now, difference in zip(earlier, start, _DIFFERENCES, strict=False):
            if before != now and paid and not overwrite:
                raise LeakgaugeError(
                    f"The interrupted run in {self.path.parent} {difference} to go on with it, "
                    "or start afresh with --overwrite."
                )
        return earlier if earlier[:3] == start[:3] else None

    @property
    def command(self) -> str | None:
        """The hash of the command that began the work, if any did."""
        if not self.path.exists():
            return None
        with self._opened() as journal:
            return str(journal.execute("SELECT command FROM start").fetchone()[0])

    @property
    def plan(self) -> str | None:
        """The plan that was stored with the work, if there is one."""
        with self._opened() as journal:
            if not has_table(journal, "plan"):
                return None
            row = journal.execute("SELECT json FROM plan").fetchone()
        return None if row is None else str(row[0])

    def create(self, start: JournalHeader, plan: str | None = None) -> None:
        """Begins a new journal. Work that is made of several runs stores their `plan` too."""
        self.remove()
        with replacing(self.path) as scratch, database(scratch, _REMEDY) as journal:
            journal.executescript(_SCHEMA)
            journal.execute("INSERT INTO start VALUES (?, ?, ?, ?, ?)", start)
            if plan is not None:
                _store_plan(journal, plan)

    def add_plan(self, command: str, plan: str) -> None:
        """Stores a plan in a journal that has none, with the hash of the command that made it."""
        with self._opened() as journal:
            journal.execute("BEGIN")
            _store_plan(journal, plan)
            journal.execute("UPDATE start SET command = ?", [command])
            journal.execute("COMMIT")

    def remove(self) -> None:
        remove_files(database_files(self.path), self.path.parent)

    @contextmanager
    def wrap(self, target: Target, kind: InputKind, recheck: Recheck) -> Iterator[JournalledTarget]:
        """Puts the journal in front of a target."""
        with self._opened() as journal:
            yield JournalledTarget(target, journal, kind, recheck)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        with database(self.path, _REMEDY) as journal:
            journal.execute("SELECT 1 FROM start")  # another program's database is left as it is
            keep_private(database_files(self.path), self.path.parent)
            journal.execute("PRAGMA journal_mode = WAL")
            yield journal


def _store_plan(journal: sqlite3.Connection, plan: str) -> None:
    journal.execute("CREATE TABLE plan (json)")
    journal.execute("INSERT INTO plan VALUES (?)", [plan])
