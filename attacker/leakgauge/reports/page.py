"""One self-contained HTML page, with the same figures as JSON beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from leakgauge.reports.plots import Plot
from leakgauge.reports.tables import Table
from leakgauge_models.storage import FORMAT, write_json, write_text


@dataclass(frozen=True)
class Listing:
    title: str
    items: list[str]
    folded: bool = False


@dataclass(frozen=True)
class Summary:
    """A first page: paragraphs under short headings."""

    sections: dict[str, list[str]]


Block = Table | Plot | Listing | Summary


@dataclass(frozen=True)
class Report:
    """`figures` is what report.json holds, and `text` what the command prints."""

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
) -> Report:
    release = version("leakgauge")
    document = {"format": FORMAT, "leakgauge": release, "headline": [*headline], **figures}
    templates = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    kinds = [(type(block).__name__, block) for block in blocks]
    page = templates.get_template("page.html.jinja").render(
        title=title, headline=headline, blocks=kinds, release=release
    )
    write_json(out / "report.json", document)
    write_text(out / "index.html", page)
    return Report(out / "index.html", document, text)
