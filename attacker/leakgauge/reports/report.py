"""What a command returns once it has written its page, or raises if that settles nothing."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from leakgauge.reports.brief import Brief
from leakgauge.reports.markdown import as_markdown
from leakgauge_models.common import LeakgaugeError

PAGE_FILE = "index.html"
FIGURES_FILE = "report.json"
SUMMARY_FILE = "summary.md"
REPORT_FILES = (PAGE_FILE, FIGURES_FILE, SUMMARY_FILE)
# A gate that could be neither passed nor failed lists its reason as a failure that starts so.
NOT_JUDGED = "not judged: "
DRY_RUN = "this was a dry run, which measures nothing"
_TERMINAL_WIDTH = 96


@dataclass(frozen=True)
class Report:
    """A report that was written to a folder.

    Attributes:
        page: The path of its HTML page.
        figures: What its report.json holds.
        text: The whole page, as plain text.
        summary: The short text that the command prints. It leaves out detail, but no caveat.
    """

    page: Path
    figures: dict[str, Any] = field(repr=False)
    text: str = field(repr=False)
    summary: str = field(repr=False)

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """What a notebook shows: the same as summary.md, or the short text if there is none."""
        forms = {"text/plain": self.summary}
        if "brief" in self.figures:
            brief = TypeAdapter(Brief).validate_python(self.figures["brief"])
            forms["text/markdown"] = as_markdown(brief)
        return forms


class Inconclusive(LeakgaugeError):
    """The report was written, but it cannot answer what was asked. The message says why.

    Attributes:
        report: What the function would have returned. Its `passed` is never True.
    """

    def __init__(self, message: str, report: Report | None = None) -> None:
        super().__init__(message)
        self.report = report


def wrapped(paragraph: str) -> str:
    """Breaks a paragraph into lines for the terminal, but never inside a flag."""
    return textwrap.fill(paragraph, _TERMINAL_WIDTH, break_on_hyphens=False)


def as_summary(statements: Iterable[str]) -> str:
    """Lays out a summary, with each statement starting a line. Empty ones are left out."""
    return "\n".join(wrapped(statement) for statement in statements if statement)
