"""Fills the templates of a page."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined

from leakgauge.reports import coverage
from leakgauge.reports.blocks import Block, Folded
from leakgauge.reports.brief import Brief
from leakgauge.reports.page_text import as_html
from leakgauge.reports.plots import Plot
from leakgauge.reports.table_layout import lay_out
from leakgauge.reports.tables import Table


def render_page(
    title: str, brief: Brief | None, headline: Sequence[str], blocks: Sequence[Block], release: str
) -> str:
    """Gives the HTML of the officer's summary, if there is one, and then of the engineer's part."""
    jinja = Environment(
        loader=PackageLoader("leakgauge.reports"), autoescape=True, undefined=StrictUndefined
    )
    jinja.filters["kind"] = lambda block: type(block).__name__
    jinja.filters["in_rows"] = _in_rows
    jinja.filters["laid_out"] = lay_out
    jinja.filters["text"] = as_html
    return jinja.get_template("page.html.jinja").render(
        title=title,
        brief=brief,
        coverage_title=coverage.TITLE,
        coverage_caption=coverage.CAPTION,
        headline=headline,
        blocks=blocks,
        table_widths=sorted({lay_out(table).width for table in _tables(blocks)}),
        release=release,
    )


def _tables(blocks: Sequence[Block]) -> Iterator[Table]:
    for block in blocks:
        if isinstance(block, Folded):
            yield from _tables(block.blocks)
        elif isinstance(block, Table):
            yield block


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
