"""Fills the templates of a page."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from leakgauge.reports import coverage
from leakgauge.reports.blocks import Block, Folded
from leakgauge.reports.brief import Brief
from leakgauge.reports.plots import Plot
from leakgauge.reports.table_layout import lay_out
from leakgauge.reports.tables import Table

# Hebrew, Arabic and the other scripts that are written from right to left.
_RTL = r"[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_QUOTED_RTL_NAME = rf"(?<=“)(?=[^“”]*?{_RTL})[^“”]*+(?=”)"
_RTL_WORDS = rf"{_RTL}(?:[\d\s_.\-…\u200c\u200d]*+{_RTL})*"
_RTL_NAME = re.compile(f"({_QUOTED_RTL_NAME}|{_RTL_WORDS})")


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
    jinja.filters["text"] = _isolated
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


def _isolated(text: str) -> Markup:
    """Escapes text, and sets each right-to-left name in it apart.

    Otherwise a browser moves a figure that follows such a name to the other side of it.
    """
    pieces = [escape(piece) for piece in _RTL_NAME.split(text)]
    pieces[1::2] = [Markup("<bdi>{}</bdi>").format(name) for name in pieces[1::2]]
    return Markup().join(pieces)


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
