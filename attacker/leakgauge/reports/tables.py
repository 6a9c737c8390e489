"""The report's figures as text, for the terminal and the page alike."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from leakgauge.common.quantities import percent, rounded_down, rounded_up
from leakgauge.evaluation.intervals import Measured
from leakgauge.evaluation.leakage import HINDSIGHT_RATES
from leakgauge.results.findings import Finding
from leakgauge.results.prices import amount
from leakgauge.results.undetected import FoundUndetected
from leakgauge_models.common import printable

ABSENT = "–"


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # how many leading columns name a row

    def as_text(self) -> str:
        """Lays it out for a terminal, unwrapped: a figure split over lines is easily misread."""
        table = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1)
        )
        for number, name in enumerate(self.header):
            table.add_column(Text(name), justify="left" if number < self.labels else "right")
        for row in self.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        Console(file=(buffer := io.StringIO()), width=2000, color_system=None).print(table)
        return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


# A heading, the dotted path to a value in a Finding, and how to show it.
Column = tuple[str, str, Callable[[Any], str]]
count = "{:,}".format
_seconds, _tenths, _share = "{:,.1f} s".format, "{:,.1f}".format, "{:.1%}".format


def with_interval(form: str) -> Callable[[Measured], str]:
    def show(measured: Measured) -> str:
        if measured.value is None:
            return "undefined"
        if measured.low is None or measured.high is None:
            return format(measured.value, form)
        low, high = rounded_down(measured.low, form), rounded_up(measured.high, form)
        return f"{measured.value:{form}} ({low.rstrip('%')}–{high.rstrip('%')})"

    return show


def _first_alarm(exposure: Any) -> str:
    if exposure.alarms:
        return f"{exposure.alarms[0].query_number:,}"
    return "none" if exposure.rules else "no rules"


def _alarms(exposure: Any) -> str:
    first = {alarm.rule: alarm.query_number for alarm in reversed(exposure.alarms)}
    listed = [f"{rule} at {number:,}" for rule, number in sorted(first.items(), key=lambda a: a[1])]
    return "\n".join(listed) or _first_alarm(exposure)


def _counted_by(rule: str, total: str) -> Callable[[Any], str]:
    def show(seen: Any) -> str:
        if (value := getattr(seen, total)) is None:
            return ABSENT
        return count(value) if rule in seen.rules else "rule off"

    return show


def _hindsight_tpr(rate: float) -> Column:
    def show(by_rate: dict[str, Measured]) -> str:
        return with_interval(".1%")(by_rate[percent(rate)])

    return f"TPR at {percent(rate)} FPR", "leakage.paper_protocol.tpr_at_fpr", show


_auc, _rate = with_interval(".3f"), with_interval(".2%")
_FLAGS, _PAPER = "leakage.flags", "leakage.paper_protocol"
_BRIEF: list[Column] = [
    ("COST\nqueries", "run.cost.queries", count),
    ("EXPOSURE\nlogged", "run.exposure.queries", count),
    ("first\nalarm", "run.exposure", _first_alarm),
]
_BRIEF_LEAKAGE: list[Column] = [
    ("LEAKAGE\nfound", f"{_FLAGS}.members_found", count),
    ("\nfalse", f"{_FLAGS}.false_positives", count),
    ("\nFPR (95%)", f"{_FLAGS}.fpr", _rate),
    ("\nAUC (95%)", "leakage.auc", _auc),
]
_SECTIONS: list[tuple[str, str, list[Column]]] = [
    (
        "Runs",
        "Each run scores the top of a ranking, and flags records whose score passes a threshold "
        "that was set without knowing the true members.",
        [
            ("Method", "manifest.settings.method", str),
            ("Ranking", "manifest.settings.ranking", str),
            ("Tactics", "manifest.settings.in_words", lambda words: words or ABSENT),
            ("Candidates", "manifest.records.candidates", count),
            ("Scored", "manifest.records.scored", count),
            ("Flagged", "flagged", count),
            ("Threshold", "manifest", lambda manifest: _threshold(manifest)),
            ("References", "manifest.references", lambda made: count(made.count or 2 * made.pairs)),
            ("Service reveals", "manifest.target.disclosure", str),
        ],
    ),
    (
        "Leakage",
        "What the client learned, under the deployed protocol: the plain top of the ranking, at "
        "the run's own threshold. FPR and AUC describe the scored records, not the whole training "
        "set. Brackets are 95% intervals, each for one run on its own.",
        [
            ("Members found", f"{_FLAGS}.members_found", count),
            ("Wrongly flagged", f"{_FLAGS}.false_positives", count),
            ("Real FPR", f"{_FLAGS}.fpr", _rate),
            ("Share of scored members", f"{_FLAGS}.recall_of_selected", with_interval(".1%")),
            ("Share of all members", f"{_FLAGS}.recall_of_all", with_interval(".1%")),
            ("AUC", "leakage.auc", _auc),
        ],
    ),
    (
        "Cost",
        "What the client spent, by its own count. A query is one answered row. Offline work needs "
        "no query; the references' training is summed over them, and shared among runs.",
        [
            ("Queries", "run.cost.queries", count),
            ("Tokens", "run.cost.tokens", count),
            (
                "Set-up share",
                "run.cost",
                lambda cost: _share(cost.setup_queries / (cost.queries or 1)),
            ),
            ("Requests", "run.cost.requests", count),
            ("Sent", "run.cost.bytes_sent", lambda size: f"{size / 1e6:,.1f} MB"),
            ("Querying", "run.cost.seconds", _seconds),
            ("Of that, waiting", "run.cost.seconds_waited", _seconds),
            ("Money", "money", amount),
            ("Offline", "run.cost.offline_seconds", _seconds),
            ("Reference training", "manifest.references.training_seconds", _seconds),
        ],
    ),
    (
        "Exposure",
        "The trace that the client left, as the service saw it. No alarm does not mean no leakage.",
        [
            ("Logged queries", "run.exposure.queries", count),
            ("Refusals", "run.exposure.refusals", count),
            ("Near-duplicates", "run.exposure", _counted_by("near-duplicates", "near_duplicates")),
            (
                "Training-record hits",
                "run.exposure",
                _counted_by("training-records", "training_record_hits"),
            ),
            (
                "Near matches",
                "run.exposure",
                _counted_by("training-records", "training_record_near_matches"),
            ),
            ("Alarms, by query number", "run.exposure", _alarms),
            ("Blocked after", "blocked_at", count),
            ("Members found before any alarm", f"{_FLAGS}.found_before_first_alarm", count),
        ],
    ),
    (
        "Searches",
        "An iteration takes one or more queries. A search that fails counts as its cap plus one.",
        [
            ("Iterations a record", "manifest.search.mean_iterations", _tenths),
            ("Queries a record", "manifest.search.mean_queries", _tenths),
            ("At the cap", "manifest.search.share_at_cap", _share),
            ("Already misclassified", "manifest.search.share_misclassified", _share),
        ],
    ),
    (
        "The paper's protocol",
        "For comparison with papers only: the run's best-ranked members and non-members, as many "
        "of each, with thresholds chosen in hindsight. No real client could do this. A TPR is "
        "undefined where one false positive would already pass its rate.",
        [
            ("Records", f"{_PAPER}.records", count),
            ("AUC", f"{_PAPER}.auc", _auc),
            ("Accuracy", f"{_PAPER}.accuracy", with_interval(".1%")),
            *map(_hindsight_tpr, HINDSIGHT_RATES),
        ],
    ),
]


def cost_table(findings: Sequence[Finding], more: Sequence[Column] = ()) -> Table:
    """Each run's cost and exposure, for a terminal, and then the `more` columns."""
    columns = [*_BRIEF]
    if any(finding.run.cost.tokens for finding in findings):
        columns.insert(1, ("\ntokens", "run.cost.tokens", count))
    if any(finding.blocked_at for finding in findings):
        columns.append(("blocked\nafter", "blocked_at", count))
    columns += more
    rows = [[finding.name, *(_cell(finding, column) for column in columns)] for finding in findings]
    return Table("", "", ["\nrun", *(column[0] for column in columns)], rows)


def brief_table(findings: Sequence[Finding]) -> Table:
    flagged: Column = ("\nflagged", "flagged", count)
    return cost_table(findings, _BRIEF_LEAKAGE if findings[0].leakage else [flagged])


def full_tables(findings: Sequence[Finding]) -> list[Table]:
    """The page's tables, without columns, rows and tables that would show nothing."""
    tables = []
    for title, caption, columns in _SECTIONS:
        shown = [c for c in columns if any(_cell(finding, c) != ABSENT for finding in findings)]
        rows = [[finding.name, *(_cell(finding, c) for c in shown)] for finding in findings]
        if rows := [row for row in rows if set(row[1:]) - {ABSENT}]:
            tables.append(Table(title, caption, ["Run", *(column[0] for column in shown)], rows))
    return tables


def _threshold(manifest: Any) -> str:
    threshold = manifest.threshold
    if threshold.value is None:
        return "none"
    if threshold.source == "given":
        return f"given: {threshold.value:g}"
    return f"{percent(manifest.settings.fpr)} FPR on {threshold.source}"


def _cell(finding: Finding, column: Column) -> str:
    _, path, show = column
    value: Any = finding
    for name in path.split("."):
        if (value := getattr(value, name)) is None:
            return ABSENT
    return show(value)


def reach_header(event: str) -> list[str]:
    return [f"Identified\nbefore {event}", "Wrongly\nflagged", "Queries"]


def reach_cells(reach: FoundUndetected | None, event: str) -> list[str]:
    if reach is None:
        return [ABSENT] * 3
    found, false, queries = map(
        "{:,.0f}".format, (reach.identified, reach.false_accusations, reach.queries)
    )
    return [found, false, queries if reach.stopped else f"{queries}, no {event}"]
