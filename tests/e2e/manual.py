"""Reads the code blocks of the manual's pages, and runs them as a reader would.

A `text` block quotes the output of the `sh` or `python` block before it, with `[...]` for what it
leaves out. A comment on the line above a block marks it as one of these:

    <!-- keeps running -->          a server; it is stopped at the end of the page
    <!-- exits with 3 -->           any other block must exit with 0
    <!-- copied from PATH -->       not run here, but must be in that file word for word
    <!-- not run: download -->
    <!-- not run: long -->
    <!-- not run: needs your own files or server -->
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from e2e.processes import started
from helpers import BIN, ROOT

KEEPS_RUNNING = "keeps running"
EXITS_WITH = "exits with "
COPIED_FROM = "copied from "
NOT_RUN = ("not run: download", "not run: long", "not run: needs your own files or server")

_BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
_NUMBER = re.compile(r"[-+]?\d+(?:[.,:]\d+)*")
_PATIENCE_SECONDS = 600


@dataclass
class Block:
    language: str
    text: str
    mark: str
    place: str  # such as README.md:12
    quoted_output: str = ""

    @property
    def is_code(self):
        return self.language in ("sh", "python")

    @property
    def is_run(self):
        return self.is_code and self.mark not in NOT_RUN and not self.mark.startswith(COPIED_FROM)

    @property
    def exit_code(self):
        if self.mark.startswith(EXITS_WITH):
            return int(self.mark.removeprefix(EXITS_WITH))
        return 0

    def commands(self):
        """Splits a shell block into its commands, each a list of words."""
        commands, unfinished = [], ""
        for line in self.text.replace("\\\n", " ").splitlines(keepends=True):
            unfinished += line
            with suppress(ValueError):  # a quoted word goes on in the next line
                commands.append(shlex.split(unfinished, comments=True))
                unfinished = ""
        assert not unfinished, f"{self.place} has a quote that is never closed"
        return commands


def blocks_of(page):
    source = page.read_text()
    blocks = []
    for match in _BLOCK.finditer(source):
        mark, language, text = match.groups(default="")
        line = source.count("\n", 0, match.start()) + 1
        if language == "text" and not mark and blocks:
            blocks[-1].quoted_output = text
        blocks.append(Block(language, text, mark, f"{page.name}:{line}"))
    return blocks


def first_misquote(quote, output):
    """Gives the first part of the quote that is not in the output, or None if all are, in order.

    Only the wording is compared, since figures differ between processors.
    """
    remaining = _wording(output)
    for part in quote.split("[...]"):
        wording = _wording(part)
        if wording not in remaining:
            return part
        remaining = remaining[remaining.index(wording) + len(wording) :]
    return None


def _wording(text):
    """Drops what depends on the figures: the numbers, the padding and the width of table rules."""
    text = _NUMBER.sub("#", text)
    text = re.sub("─+", "─", text)
    return " ".join(text.split())


def follow(page, folder):
    """Runs a page's blocks in order, in a folder that is laid out as a fresh, installed clone."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / ".venv").symlink_to(sys.prefix)
    with ExitStack() as servers:
        for block in blocks_of(page):
            if block.mark == KEEPS_RUNNING:
                servers.enter_context(_serving(block, folder))
            elif block.is_run:
                _run(block, folder)


def _run(block, folder):
    with _start(block, folder) as (process, log):
        process.wait(_PATIENCE_SECONDS)
    output = log.read_text()
    assert process.returncode == block.exit_code, f"{block.place} printed:\n{output}"
    misquote = first_misquote(block.quoted_output, output)
    assert misquote is None, f"{block.place} quotes:\n{misquote}\nbut printed:\n{output}"


@contextmanager
def _serving(block, folder):
    """Starts a server, and waits until it has printed what the page quotes."""
    assert block.quoted_output, f"{block.place} must quote what the server prints once it is ready"
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with _start(block, folder) as (process, log):
        while first_misquote(block.quoted_output, log.read_text()) is not None:
            is_starting = process.poll() is None and time.monotonic() < deadline
            assert is_starting, f"{block.place} printed:\n{log.read_text()}"
            time.sleep(0.2)
        try:
            yield
        finally:
            assert process.poll() is None, f"{block.place} ended early:\n{log.read_text()}"
            os.killpg(process.pid, signal.SIGTERM)
            process.wait(_PATIENCE_SECONDS)


@contextmanager
def _start(block, folder):
    """Yields the block's process, and the file that gets all its output."""
    if block.language == "python":
        arguments = [sys.executable, "-c", block.text]
    else:
        # With a trap, the shell outlives its server, so the port is free once the shell has ended.
        arguments = ["bash", "-ec", f"trap : TERM\n{block.text}"]
    environment = os.environ | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PYTHONUNBUFFERED": "1",  # keeps standard output and errors in a terminal's order
        "no_proxy": "127.0.0.1",
    }
    log = folder / f"{block.place}.log"
    with log.open("w") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        with started(*arguments, cwd=folder, env=environment, **streams) as process:
            yield process, log
