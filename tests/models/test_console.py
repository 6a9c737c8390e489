"""Progress on standard error."""

import io
import threading
import time

import pytest

from leakgauge_models.common import console, progress_bar, say, stage


@pytest.fixture(autouse=True)
def frequent_lines(monkeypatch):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 0.01)


def output_until(text, capsys):
    """What is written until `text` is, while this thread makes no progress."""
    written, deadline = "", time.monotonic() + 30
    while text not in written:
        assert time.monotonic() < deadline, written
        time.sleep(0.01)
        written += capsys.readouterr().err
    return written


def test_a_log_gets_a_line_at_the_start_and_more_during_one_long_step(capsys):
    with progress_bar("Training", 4, True) as advance:
        assert output_until("Training: 0%, 0:00:0", capsys).startswith("Training...\n")
        advance(1)
        advance(1)
        output_until("Training: 50%, ETA 0:00:0", capsys)


def test_inner_work_takes_over_the_lines_and_gives_them_back(capsys):
    with stage("Querying", True):
        with progress_bar("The base model", 0, True):
            assert "The base model..." not in output_until("The base model: 0:00:0", capsys)
        capsys.readouterr()
        output_until("Querying: 0:00:0", capsys)


def test_work_that_is_not_announced_is_named_only_if_it_lasts(capsys):
    with stage("Checking", True, announced=False):
        assert output_until("so far", capsys).startswith("Checking: ")


def test_short_stages_do_not_add_up_to_a_long_silence(capsys, monkeypatch):
    monkeypatch.setattr(console, "SECONDS_BETWEEN_LINES", 0.4)
    say("Starting.")
    for _ in range(10):
        with stage("Running", True, announced=False):
            time.sleep(0.15)
    assert "Running: " in capsys.readouterr().err


def test_nothing_is_shown_when_progress_is_off(capsys):
    with stage("Loading", False), progress_bar("Training", 2, False) as advance:
        advance(1)
        time.sleep(0.05)
    assert capsys.readouterr() == ("", "")


def test_a_failure_ends_the_lines(capsys):
    threads = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt), stage("Loading", True):
        raise KeyboardInterrupt
    assert set(threading.enumerate()) <= threads
    with stage("Training", True):
        assert "Training...\n" in capsys.readouterr().err


def test_a_terminal_gets_a_bar_for_each_piece_of_work(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    terminal = Terminal()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal)
    with stage("Setting up [lira]", True), progress_bar("Rehearsing", 4, True) as advance:
        advance(1)
        say("A message.")
        deadline = time.monotonic() + 30
        while "25%" not in terminal.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    shown = terminal.getvalue()
    assert all(text in shown for text in ("Setting up [lira]", "Rehearsing", "25%", "A message."))
    assert "..." not in shown
