"""One self-contained HTML page, with the same figures as JSON beside it."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from leakgauge.reports.blocks import Block
from leakgauge.reports.brief import Brief
from leakgauge.reports.markdown import as_markdown, is_our_summary
from leakgauge.reports.rendering import render_page
from leakgauge.reports.report import FIGURES_FILE, PAGE_FILE, SUMMARY_FILE, Report
from leakgauge_models.common import printable
from leakgauge_models.common.ownership import contains, require_absent
from leakgauge_models.common.storage import FORMAT, TextFile, exclusive_lock, write_together

# What wrote a report, by a key that only its report.json has. `leakgauge report` has none.
_WRITERS = {
    "provenance": "an audit",
    "study": "a study",
    "options": "`leakgauge harden`",
    "audits": "`leakgauge compare`",
}


def write_report(
    out: Path,
    title: str,
    headline: Sequence[str],
    blocks: Sequence[Block],
    figures: Mapping[str, Any],
    text: str,
    *,
    brief: Brief | None = None,
    summary: str | None = None,
    beside: Sequence[TextFile] = (),
) -> Report:
    """Writes the page, report.json and the files `beside` them: all, or none if one fails.

    The page opens with the `brief`, which is also written as summary.md. The engineer's part
    follows, with the paragraphs of `headline` in a box, and then the `blocks`. report.json has that
    headline, unless `figures` has its own.

    Those three files are for sharing, so they must name no record and no small group.
    A report with no shorter form has its `text` as its summary.
    """
    require_replaceable(out, next((key for key in _WRITERS if key in figures), None))
    release = version("leakgauge")
    document = {"format": FORMAT, "leakgauge": release, "headline": list(headline), **figures}
    if brief is not None:
        document["brief"] = asdict(brief)
    html = render_page(title, brief, headline, blocks, release)
    as_json = json.dumps(document, indent=2, allow_nan=False) + "\n"
    shareable = [
        TextFile(out / PAGE_FILE, printable(html), shareable=True),
        TextFile(out / FIGURES_FILE, as_json, shareable=True),
    ]
    if brief is not None:
        shareable.append(TextFile(out / SUMMARY_FILE, as_markdown(brief), shareable=True))
    write_together([*beside, *shareable])
    return Report(out / PAGE_FILE, document, printable(text), printable(summary or text))


def sole_writer(out: Path) -> AbstractContextManager[None]:
    """Holds the folder's lock, which a running audit or any other command holds too."""
    busy = f"Another command is writing {out}. Wait for it, or choose another --out."
    return exclusive_lock(out / ".lock", busy)


def require_replaceable(out: Path, kind: str | None) -> None:
    """Refuses unless any report in `out` is ours, and of this kind: a key of _WRITERS, or None."""
    page = out / PAGE_FILE
    figures = out / FIGURES_FILE
    is_ours = contains(figures, b'\n  "leakgauge": "', 64)
    kinds_found = (key for key in _WRITERS if contains(figures, f'\n  "{key}": '.encode()))
    foreign = []
    if not is_ours or next(kinds_found, None) != kind:
        foreign.append(figures)
    if not contains(page, b"Made by leakgauge"):
        foreign.append(page)
    if kind != "study" and not is_our_summary(out / SUMMARY_FILE):
        foreign.append(out / SUMMARY_FILE)
    require_absent(foreign, "`leakgauge report`" if kind is None else _WRITERS[kind])
