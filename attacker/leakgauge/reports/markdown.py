"""A page's summary as Markdown, for a pull request, a model card or a notebook."""

import re
from collections.abc import Iterable
from pathlib import Path

from leakgauge.reports.brief import ALSO_FOUND, FURTHER_CAUTIONS, Brief
from leakgauge.reports.coverage import Coverage
from leakgauge_models.common import printable
from leakgauge_models.common.ownership import contains

_MARK = "<!-- Made by leakgauge, which replaces this file. -->"
_NEVER_FOLDED = (ALSO_FOUND, FURTHER_CAUTIONS)
_MARKUP = re.compile(r"[\\`*_\[\]<>&|~$#]")
# GitHub acts on these even when they are escaped: it notifies @names, and links #1 and addresses.
_BEFORE_A_LINK = re.compile(r"@|#(?=\d)|:(?=[/\w])|\bwww(?=\.)", re.IGNORECASE)
_WORD_JOINER = "&#8288;"  # which is invisible


def as_markdown(brief: Brief) -> str:
    """Gives the verdict with all that qualifies it, and folds the further detail away."""
    paragraphs = [
        _MARK,
        f"### {_escaped(brief.heading)}: {_escaped(brief.subject)}",
        f"**{_escaped(brief.verdict)}.** {_escaped(brief.how_bad)}",
    ]
    if brief.gate is not None:
        paragraphs.append(_labelled(f"Release gate: {brief.gate.outcome}", brief.gate.reason))
    if brief.caution:
        paragraphs.append(_labelled("Caution", brief.caution))
    for heading, texts in brief.sections.items():
        if heading in _NEVER_FOLDED:
            paragraphs.append(_labelled(heading, " ".join(texts)))
    answers = {
        "Most at risk": brief.who,
        "First step": brief.first_step,
        "Not tested": brief.not_tested,
        "Attacks named in the EDPB's Opinion 28/2024": _extents(brief.coverage),
    }
    paragraphs.append(_bullets(_labelled(label, text) for label, text in answers.items()))
    paragraphs += _folded_details(brief)
    return "\n\n".join(paragraphs) + "\n"


def _folded_details(brief: Brief) -> list[str]:
    """The rest of the summary, which GitHub and notebooks show on a click."""
    values = {**brief.facts, **brief.identity}
    paragraphs = [
        "<details><summary>Details</summary>",
        _bullets(f"{_escaped(label)}: {_escaped(value)}" for label, value in values.items()),
        *(
            _labelled(heading, " ".join(texts))
            for heading, texts in brief.sections.items()
            if heading not in _NEVER_FOLDED
        ),
        _labelled("Terms", brief.terms) if brief.terms else "",
        "</details>",
    ]
    return [paragraph for paragraph in paragraphs if paragraph]


def _extents(coverage: list[Coverage]) -> str:
    attacks_by_extent: dict[str, list[str]] = {}
    for row in coverage:
        attacks_by_extent.setdefault(row.extent, []).append(row.attack.lower())
    return " ".join(
        f"{extent.capitalize()}: {', '.join(attacks)}."
        for extent, attacks in attacks_by_extent.items()
    )


def _labelled(label: str, text: str) -> str:
    if not label.endswith("?"):
        label += "."
    return f"**{_escaped(label)}** {_escaped(text)}"


def _bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _escaped(text: str) -> str:
    """Makes text show as it is written, on one line. It must not be put at the start of a line."""
    one_line = " ".join(printable(text).split())
    # No text has a line break by now, so one can hold the joiner's place while & is escaped.
    marked = _BEFORE_A_LINK.sub("\\g<0>\n", one_line)
    return _MARKUP.sub(r"\\\g<0>", marked).replace("\n", _WORD_JOINER)


def is_our_summary(path: Path) -> bool:
    """Whether the file is a summary that leakgauge wrote, and so may replace."""
    return contains(path, _MARK.encode(), len(_MARK))
