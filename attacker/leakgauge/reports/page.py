"""One self-contained HTML page, with the same figures as JSON beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from leakgauge.reports.plots import Plot
from leakgauge.reports.tables import Table
from leakgauge_models.common import printable
from leakgauge_models.common.ownership import contains, require_absent
from leakgauge_models.common.storage import FORMAT, write_json, write_text

REPORT_FILES = ("index.html", "report.json")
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
    folded: bool = False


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


@dataclass(frozen=True)
class Report:
    """A written report. `figures` is what report.json holds, and `text` what is printed."""

    page: Path
    figures: dict[str, Any]
    text: str


def write_report(
    out: Path,
    title: str,
    headline: Sequence[str],
    blocks: Sequence[Block],
    figures: Mapping[str, Any],
    text: str,
    layout: Layout | None = None,
) -> Report:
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
    write_json(out / "report.json", document)
    write_text(out / "index.html", printable(page))
    return Report(out / "index.html", document, printable(text))


def require_replaceable(out: Path, kind: str | None) -> None:
    """Refuses unless a report in `out` is ours, and of this kind: a key of _KINDS, or None."""
    page, figures = (out / name for name in REPORT_FILES)
    is_ours = contains(figures, b'\n  "leakgauge": "', 64)
    marked = (key for key in _KINDS if contains(figures, f'\n  "{key}": '.encode()))
    foreign = [] if is_ours and next(marked, None) == kind else [figures]
    foreign += [] if contains(page, b"Made by leakgauge") else [page]
    require_absent(foreign, _KINDS.get(kind or "", "`leakgauge report`"))
