"""The parts from which the engineer's part of a page is made. A page shows them in order."""

from collections.abc import Sequence
from dataclasses import dataclass

from leakgauge.reports.plots import Plot
from leakgauge.reports.tables import Table


@dataclass(frozen=True)
class Prose:
    """Paragraphs under a heading. With no paragraphs, the heading is left out too."""

    title: str
    paragraphs: Sequence[str]


@dataclass(frozen=True)
class Listing:
    """A list with bullets."""

    title: str
    items: Sequence[str]


@dataclass(frozen=True)
class Steps:
    """A numbered list."""

    title: str
    items: Sequence[str]


@dataclass(frozen=True)
class Code:
    title: str
    caption: str
    text: str


@dataclass(frozen=True)
class Folded:
    """Blocks that few readers need, which are hidden until the title is clicked."""

    title: str
    blocks: Sequence["Block"]


Block = Table | Plot | Prose | Listing | Steps | Code | Folded
