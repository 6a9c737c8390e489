"""What commands write is closed to other users, and a report is written whole or not at all."""

import errno
import os
import resource
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

import leakgauge
from helpers import ROOT
from leakgauge import LeakgaugeError
from leakgauge.targets import Journal
from leakgauge_models.common.storage import database, exclusive_lock, replacing
from privacy import mode, open_to_others, umask
from released import examples, further_examples
from released.reading import newer_libraries

pytestmark = pytest.mark.usefixtures("in_process")
STORED, FURTHER = ROOT / "tests/released/format-1", ROOT / "tests/released/format-1-further"
REPORTS = {
    "compare": lambda out: leakgauge.compare([FURTHER / "audit", FURTHER / "audit"], out=out),
    "report": lambda out: leakgauge.report([STORED / "run-lira"], out=out),
}


@pytest.fixture(autouse=True)
def usual_umask():
    with umask(0o022):
        yield


def test_a_file_and_its_folders_are_private_from_the_start(tmp_path):
    with replacing(path := tmp_path / "a/b/records.npz") as scratch:
        assert [*map(mode, (scratch, path.parent, path.parent.parent))] == [0o600, 0o700, 0o700]
        assert os.umask(0o022) == 0o022
        # As a library does that has a scratch file of its own.
        scratch.unlink()
        scratch.write_text("records")
    assert mode(path) == 0o600


def test_so_are_a_database_and_its_side_files(tmp_path):
    with database(tmp_path / "replies.sqlite", "") as store:
        store.executescript("PRAGMA journal_mode = WAL; CREATE TABLE replies (reply)")
        assert [mode(file) for file in tmp_path.iterdir()] == [0o600] * 3


@pytest.mark.parametrize(("mask", "shared"), [(0o022, 0o644), (0o027, 0o640), (0o077, 0o600)])
def test_only_the_report_follows_the_umask_and_the_users_folder_keeps_its_mode(
    tmp_path, mask, shared
):
    tmp_path.chmod(0o775)
    with umask(mask):
        REPORTS["report"](tmp_path)
    assert mode(tmp_path / "index.html") == mode(tmp_path / "report.json") == shared
    assert mode(tmp_path) == 0o775 and open_to_others(tmp_path) == []


@pytest.fixture
def earlier(tmp_path, monkeypatch):
    """Goes into a copy of stored examples, with the modes that their release gave them."""

    def enter(stored):
        monkeypatch.chdir(shutil.copytree(stored, tmp_path / "copy"))
        for path in Path().rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)

    return enter


@newer_libraries
@pytest.mark.parametrize(
    ("stored", "name", "again"),
    [
        (FURTHER, "audit", lambda out: leakgauge.audit(**further_examples.AUDIT, out=out)),
        (FURTHER, "harden", lambda out: leakgauge.harden(**further_examples.HARDEN, out=out)),
        (STORED, "study", lambda out: leakgauge.study("study.toml", out=out)),
        (STORED, "refs-like", lambda out: leakgauge.rank(**examples.REFERENCES[out], out=out)),
    ],
    ids=["audit", "harden", "study", "rank"],
)
def test_going_on_in_an_earlier_releases_folder_closes_our_files_alone(
    earlier, stored, name, again
):
    earlier(stored)
    Path(name, "mine").mkdir()
    Path(name, "mine/notes.txt").write_text("mine")
    again(name)
    assert open_to_others(Path(name)) == ["mine", "mine/notes.txt"] and mode(Path(name)) == 0o755


def test_an_earlier_releases_journal_is_closed_once_it_is_opened(earlier):
    earlier(STORED)
    assert Journal(path := Path("cut-lira/journal.sqlite")).command
    assert mode(path) == 0o600


@pytest.mark.parametrize("name", [*REPORTS, "study"])
def test_a_running_audits_folder_is_refused(earlier, name):
    earlier(STORED)
    write = REPORTS.get(name, lambda out: leakgauge.study("study.toml", out=out, work="study/work"))
    with (
        exclusive_lock(Path("running/.lock"), "As an audit holds it."),
        pytest.raises(LeakgaugeError, match="Another command is writing running"),
    ):
        write("running")
    assert not Path("running/report.json").exists()


@contextmanager
def no_room_for_the_page(page):
    """Stops any file from growing as large, which the system reports as it does a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (page.stat().st_size - 1, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@contextmanager
def no_room_for_a_name(name):
    replace = Path.replace

    def move(source, target):
        if target.name == name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(source, target)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "replace", move)
        yield


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.name != ".lock"}


@pytest.mark.parametrize("failure", ["write", "index.html", "report.json"])
@pytest.mark.parametrize("has_earlier", [False, True])
def test_a_full_disk_leaves_no_half_of_a_report(tmp_path, failure, has_earlier):
    def report(run, out):
        return leakgauge.report([STORED / run], truth=STORED / "target/membership.csv", out=out)

    page = report("run-lira", tmp_path / "whole").page
    (out := tmp_path / "out").mkdir()
    if has_earlier:
        report("run-walk", out)
    before = contents(out)
    full = no_room_for_the_page(page) if failure == "write" else no_room_for_a_name(failure)
    with pytest.raises(LeakgaugeError, match="Cannot write"), full:
        report("run-lira", out)
    assert contents(out) == before
