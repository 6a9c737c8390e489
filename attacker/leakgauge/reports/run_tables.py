"""The tables that put runs side by side: what each cost, how exposed it was, and what it found."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from leakgauge.common.quantities import percent
from leakgauge.evaluation.intervals import Measured
from leakgauge.evaluation.leakage import HINDSIGHT_RATES
from leakgauge.reports.tables import ABSENT, Table, count, with_interval
from leakgauge.results.findings import Finding
from leakgauge.results.prices import amount
from leakgauge.runs.folder import RunManifest
from leakgauge.targets import Exposure


class Column(NamedTuple):
    heading: str
    path: str  # the attributes that lead from a Finding to the value, joined by dots
    show: Callable[[Any], str] = count

    def cell(self, finding: Finding) -> str:
        """Writes the finding's value, or a dash if the path meets None."""
        value: Any = finding
        for name in self.path.split("."):
            value = getattr(value, name)
            if value is None:
                return ABSENT
        return self.show(value)


class _Section(NamedTuple):
    title: str
    caption: str
    columns: list[Column]


_seconds = "{:,.1f} s".format
_tenths = "{:,.1f}".format
_auc = with_interval(".3f")
_rate = with_interval(".2%")
_share = with_interval(".1%")


def _first_alarm(exposure: Exposure) -> str:
    if exposure.alarms:
        return count(exposure.alarms[0].query_number)
    return "none" if exposure.rules else "no rules"


def _alarms(exposure: Exposure) -> str:
    """Lists the first alarm of each rule."""
    first = {alarm.rule: alarm.query_number for alarm in reversed(exposure.alarms)}
    lines = [f"{rule} at {first[rule]:,}" for rule in sorted(first, key=first.__getitem__)]
    return "\n".join(lines) or _first_alarm(exposure)


def _counted(rule: str, counter: str, exposure: Exposure) -> str:
    """Writes one of the service's counters, which means nothing unless its rule was on."""
    value = getattr(exposure, counter)
    if value is None:
        return ABSENT
    return count(value) if rule in exposure.rules else "rule off"


def _counter_column(heading: str, rule: str, counter: str) -> Column:
    return Column(heading, "run.exposure", partial(_counted, rule, counter))


def _threshold(manifest: RunManifest) -> str:
    threshold = manifest.threshold
    if threshold.value is None:
        return "none"
    if threshold.source == "given":
        return f"given: {threshold.value:g}"
    return f"{percent(manifest.settings.fpr)} FPR on {threshold.source}"


def _hindsight_tpr(rate: float) -> Column:
    def show(by_rate: dict[str, Measured]) -> str:
        return _share(by_rate[percent(rate)])

    return Column(f"TPR at {percent(rate)} FPR", "leakage.paper_protocol.tpr_at_fpr", show)


_RUNS = _Section(
    "Runs",
    "Each run scores the top of a ranking, and flags records whose score passes a threshold that "
    "was set without knowing the true members.",
    [
        Column("Method", "manifest.settings.method", str),
        Column("Ranking", "manifest.settings.ranking", str),
        Column("Tactics", "manifest.settings.in_words", lambda words: words or ABSENT),
        Column("Candidates", "manifest.records.candidates"),
        Column("Scored", "manifest.records.scored"),
        Column("Flagged", "flagged"),
        Column("Threshold", "manifest", _threshold),
        Column(
            "References", "manifest.references", lambda refs: count(refs.count or 2 * refs.pairs)
        ),
        Column("Service reveals", "manifest.target.disclosure", str),
    ],
)
_LEAKAGE = _Section(
    "Leakage",
    "What the client learned, as a real one would: from the top of its ranking, at its own "
    "threshold. FPR and AUC describe the scored records, not the whole training set. Brackets are "
    "95% intervals, each for one run on its own.",
    [
        Column("Members found", "flags.members_found"),
        Column("Wrongly flagged", "flags.false_positives"),
        Column("Real FPR", "flags.fpr", _rate),
        Column("Share of scored members", "flags.recall_of_selected", _share),
        Column("Share of all members", "flags.recall_of_all", _share),
        Column("AUC", "leakage.auc", _auc),
    ],
)
_COST = _Section(
    "Cost",
    "What the client spent, by its own count. A query is one answered row. Offline work needs no "
    "query. The references' training time is their total, and runs may share them.",
    [
        Column("Queries", "run.cost.queries"),
        Column("Tokens", "run.cost.tokens"),
        Column(
            "Set-up share",
            "run.cost",
            lambda cost: f"{cost.setup_queries / (cost.queries or 1):.1%}",
        ),
        Column("Requests", "run.cost.requests"),
        Column("Sent", "run.cost.bytes_sent", lambda size: f"{size / 1e6:,.1f} MB"),
        Column("Querying", "run.cost.seconds", _seconds),
        Column("Of that, waiting", "run.cost.seconds_waited", _seconds),
        Column("Money", "money", amount),
        Column("Offline", "run.cost.offline_seconds", _seconds),
        Column("Reference training", "manifest.references.training_seconds", _seconds),
    ],
)
_EXPOSURE = _Section(
    "Exposure",
    "The trace that the client left, as the service saw it. No alarm does not mean no leakage.",
    [
        Column("Logged queries", "run.exposure.queries"),
        Column("Refusals", "run.exposure.refusals"),
        _counter_column("Near-duplicates", "near-duplicates", "near_duplicates"),
        _counter_column("Training-record hits", "training-records", "training_record_hits"),
        _counter_column("Near matches", "training-records", "training_record_near_matches"),
        Column("Alarms, by query number", "run.exposure", _alarms),
        Column("Blocked after", "blocked_at"),
        Column("Members found before any alarm", "flags.found_before_first_alarm"),
    ],
)
_SEARCHES = _Section(
    "Searches",
    "An iteration takes one or more queries. A search that fails counts as its cap plus one.",
    [
        Column("Iterations a record", "manifest.search.mean_iterations", _tenths),
        Column("Queries a record", "manifest.search.mean_queries", _tenths),
        Column("At the cap", "manifest.search.share_at_cap", "{:.1%}".format),
        Column("Already misclassified", "manifest.search.share_misclassified", "{:.1%}".format),
    ],
)
_PAPER = _Section(
    "The paper's protocol",
    "For comparison with papers only: the run's best-ranked members and non-members, as many of "
    "each, with thresholds chosen in hindsight. No real client could do this. TPR is the share of "
    "members flagged. It is undefined where one false positive would already exceed the FPR.",
    [
        Column("Records", "leakage.paper_protocol.records"),
        Column("AUC", "leakage.paper_protocol.auc", _auc),
        Column("Accuracy", "leakage.paper_protocol.accuracy", _share),
        *map(_hindsight_tpr, HINDSIGHT_RATES),
    ],
)


def full_tables(findings: Sequence[Finding]) -> list[Table]:
    """Gives the page's tables, without the columns, rows and tables that would show nothing."""
    tables = []
    for section in (_RUNS, _LEAKAGE, _COST, _EXPOSURE, _SEARCHES, _PAPER):
        columns = [
            column
            for column in section.columns
            if any(column.cell(finding) != ABSENT for finding in findings)
        ]
        rows = [row for row in _rows(findings, columns) if set(row[1:]) - {ABSENT}]
        if rows:
            header = ["Run", *(column.heading for column in columns)]
            tables.append(Table(section.title, section.caption, header, rows))
    return tables


def cost_table(findings: Sequence[Finding], more: Sequence[Column] = ()) -> Table:
    """Gives each run's cost and exposure for a terminal, and then the `more` columns.

    A heading has three lines. The first names the measure, over the first of its columns.
    """
    columns = [Column("COST\nqueries\nsent", "run.cost.queries")]
    if any(finding.run.cost.tokens for finding in findings):
        columns.append(Column("\n\ntokens", "run.cost.tokens"))
    columns.append(Column("EXPOSURE\nqueries\nlogged", "run.exposure.queries"))
    columns.append(Column("\nalarm at\nquery", "run.exposure", _first_alarm))
    if any(finding.blocked_at for finding in findings):
        columns.append(Column("\nblocked\nafter", "blocked_at"))
    columns += more
    header = ["\n\nrun", *(column.heading for column in columns)]
    return Table("", "", header, _rows(findings, columns))


def brief_table(findings: Sequence[Finding]) -> Table:
    """Gives the terminal's one table, with a caption that explains its terms."""
    if findings[0].leakage is None:
        return cost_table(findings, [Column("\nrecords\nflagged", "flagged")])
    leakage = [
        Column("LEAKAGE\nmembers\nfound", "flags.members_found"),
        Column("\nwrongly\nflagged", "flags.false_positives"),
        Column("\nfalse-positive\nrate", "flags.fpr", _rate),
        Column("\n\nAUC", "leakage.auc", _auc),
    ]
    caption = (
        "A member is a record that the model was trained on. The false-positive rate is the share "
        "of the other records tried that were wrongly flagged as members. AUC is the chance that a "
        "member outscores a non-member, among the records tried: 0.5 is guessing. Brackets are "
        "95% ranges."
    )
    return replace(cost_table(findings, leakage), caption=caption)


def _rows(findings: Sequence[Finding], columns: Sequence[Column]) -> list[list[str]]:
    return [[finding.name, *(column.cell(finding) for column in columns)] for finding in findings]
