"""leakgauge.lookup."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from leakgauge.common.entry_points import entry_point
from leakgauge.lookups import wording
from leakgauge.lookups.matching import AuditIndex
from leakgauge.lookups.result import LookupResult, Match
from leakgauge.lookups.risk_table import read_risk_table
from leakgauge.lookups.stored import reports_at
from leakgauge.reports.report import Report, wrapped
from leakgauge_models.common import LeakgaugeError, label_text
from leakgauge_models.data.decoding import known_encoding


@entry_point
def lookup(
    report: Path | str | Report,
    ids: str | int | Iterable[str | int],
    *,
    encoding: str | None = None,
) -> LookupResult:
    """Says what an audit knows of some records or persons. It writes nothing.

    Args:
        report: An audit's folder, page or report.json, a folder of `harden`, or what either gave.
        ids: One id or several, of records or of persons.
        encoding: The encoding of risk.csv, if a spreadsheet has saved it in one other than UTF-8.
    """
    asked = _as_texts(ids)
    _require_known_encoding(encoding)
    path = report.page if isinstance(report, Report) else Path(report).expanduser()
    matches: list[Match] = []
    caveats: list[str] = []
    blocks = []
    for stored in reports_at(path):
        audit = AuditIndex(stored, read_risk_table(stored, encoding))
        its_caveats = list(wording.caveats(stored.figures))
        # The caveats come first, since a reader may stop at the answer that she came for.
        blocks.append(_block(wording.heading(stored.figures, stored.model), its_caveats))
        for name in asked:
            found = audit.matches(name)
            blocks += _answers(name, found, audit)
            matches += found
        caveats += its_caveats
    known = {match.asked for match in matches}
    return LookupResult(
        matches=matches,
        unknown=[name for name in asked if name not in known],
        caveats=list(dict.fromkeys(caveats)),
        text="\n\n".join([*blocks, wrapped(wording.CLOSING)]),
    )


def _as_texts(ids: str | int | Iterable[str | int]) -> list[str]:
    several = [ids] if isinstance(ids, str | bytes) or not isinstance(ids, Iterable) else ids
    texts = [name if isinstance(name, str) else label_text(name) for name in several]
    if not texts or not all(text.strip() for text in texts):
        raise LeakgaugeError("Give one id or more, and no empty one.")
    return list(dict.fromkeys(texts))


def _require_known_encoding(encoding: str | None) -> None:
    try:
        known_encoding(encoding or "utf-8")
    except ValueError as error:
        raise LeakgaugeError(f"--encoding is {encoding!r}: {error}.") from None


def _answers(asked: str, matches: list[Match], audit: AuditIndex) -> list[str]:
    if not matches:
        return [wrapped(wording.unknown(asked, audit))]
    blocks = [wrapped(wording.ambiguity(asked, matches))] if len(matches) > 1 else []
    for match in matches:
        title, *paragraphs = wording.answer(match, audit)
        blocks.append(_block(title, paragraphs))
    return blocks


def _block(title: str, paragraphs: list[str]) -> str:
    """A title with indented paragraphs, each of whose further lines are indented more."""
    lines = [wrapped(title)]
    for paragraph in paragraphs:
        first, _, rest = wrapped(paragraph).partition("\n")
        lines.append(f"  {first}")
        if rest:
            lines.append(textwrap.indent(rest, "    "))
    return "\n".join(lines)
