"""Fills the templates of a page."""

from collections.abc import Sequence
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from leakgauge.reports import coverage
from leakgauge.reports.blocks import Block
from leakgauge.reports.brief import Brief
from leakgauge.reports.plots import Plot


def render_page(
    title: str, brief: Brief | None, headline: Sequence[str], blocks: Sequence[Block], release: str
) -> str:
    """Gives the HTML of the officer's summary, if there is one, and then of the engineer's part."""
    jinja = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    jinja.filters["kind"] = lambda block: type(block).__name__
    jinja.filters["in_rows"] = _in_rows
    return jinja.get_template("page.html.jinja").render(
        title=title,
        brief=brief,
        coverage_title=coverage.TITLE,
        coverage_caption=coverage.CAPTION,
        headline=headline,
        blocks=blocks,
        release=release,
    )


def _in_rows(blocks: Sequence[Block]) -> list[list[Block]]:
    """Puts compact plots that follow one another in one row, and any other block in its own."""
    rows = []
    for are_compact, group in groupby(blocks, key=_is_compact_plot):
        if are_compact:
            rows.append(list(group))
        else:
            rows += [[block] for block in group]
    return rows


def _is_compact_plot(block: Block) -> bool:
    return isinstance(block, Plot) and block.is_compact
