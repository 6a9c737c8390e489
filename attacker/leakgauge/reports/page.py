"""One self-contained HTML page, with the same figures as JSON beside it."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from leakgauge.reports.plots import Plot
from leakgauge.reports.report import REPORT_FILES as REPORT_FILES
from leakgauge.reports.report import Report as Report
from leakgauge.reports.tables import Table
from leakgauge_models.common import printable
from leakgauge_models.common.ownership import contains, require_absent
from leakgauge_models.common.storage import FORMAT, TextFile, exclusive_lock, write_together

# A key that only this command's report.json has.
_KINDS = {
    "provenance": "an audit",
    "study": "a study",
    "options": "`leakgauge harden`",
    "audits": "`leakgauge compare`",
}


@dataclass(frozen=True)
class Listing:
    title: str
    items: list[str]


@dataclass(frozen=True)
class Code:
    title: str
    caption: str
    text: str


@dataclass(frozen=True)
class Layout:
    """A template that extends page.html.jinja, the package that has it, and its own values."""

    package: str = "leakgauge.reports"
    template: str = "page.html.jinja"
    values: Mapping[str, Any] = field(default_factory=dict)


Block = Table | Plot | Listing | Code


def write_report(
    out: Path,
    title: str,
    headline: Sequence[str],
    blocks: Sequence[Block],
    figures: Mapping[str, Any],
    text: str,
    layout: Layout | None = None,
    beside: Sequence[TextFile] = (),
    summary: str | None = None,
) -> Report:
    """Writes the page, report.json and the files `beside` them: all, or none if one fails.

    The page and report.json are for sharing, so they must name no record and no small group.
    """
    layout = layout or Layout()
    require_replaceable(out, next((key for key in _KINDS if key in figures), None))
    release = version("leakgauge")
    document = {"format": FORMAT, "leakgauge": release, "headline": [*headline], **figures}
    loader = ChoiceLoader([PackageLoader(each, ".") for each in (layout.package, __package__)])
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    kinds = [(type(block).__name__, block) for block in blocks]
    page = templates.get_template(layout.template).render(
        title=title, headline=headline, blocks=kinds, release=release, **layout.values
    )
    as_json = json.dumps(document, indent=2, allow_nan=False) + "\n"
    shareable = [
        TextFile(out / "index.html", printable(page), shareable=True),
        TextFile(out / "report.json", as_json, shareable=True),
    ]
    write_together([*beside, *shareable])
    return Report(out / "index.html", document, printable(text), printable(summary or text))


def sole_writer(out: Path) -> AbstractContextManager[None]:
    """Holds the folder's lock, which a running audit or any other command holds too."""
    busy = f"Another command is writing {out}. Wait for it, or choose another --out."
    return exclusive_lock(out / ".lock", busy)


def require_replaceable(out: Path, kind: str | None) -> None:
    """Refuses unless a report in `out` is ours, and of this kind: a key of _KINDS, or None."""
    page, figures = (out / name for name in REPORT_FILES)
    is_ours = contains(figures, b'\n  "leakgauge": "', 64)
    marked = (key for key in _KINDS if contains(figures, f'\n  "{key}": '.encode()))
    foreign = [] if is_ours and next(marked, None) == kind else [figures]
    foreign += [] if contains(page, b"Made by leakgauge") else [page]
    require_absent(foreign, _KINDS.get(kind or "", "`leakgauge report`"))
