"""leakgauge.compare."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from leakgauge.common.entry_points import entry_point
from leakgauge.comparisons.comparison_report import ComparisonReport
from leakgauge.comparisons.page import gate_verdict, write_page
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.reports.page import sole_writer
from leakgauge.reports.report import REPORT_FILES, Inconclusive, Report
from leakgauge_models.common import LeakgaugeError

MAX_AUDITS = 50


@entry_point
def compare(
    reports: Sequence[Path | str | Report], *, out: Path | str, fail_on_rise: bool = False
) -> ComparisonReport:
    """Compares each audit with the one before it, and writes and returns the report.

    Args:
        reports: Audits, oldest first: their folders, their report.json files, or what `audit` gave.
        out: The folder to write.
        fail_on_rise: Fail the release gate if leakage rose by more than chance, in any group too.
    """
    if isinstance(reports, PathLike | str | Report) or not 2 <= len(reports) <= MAX_AUDITS:
        raise LeakgaugeError(f"Give from 2 to {MAX_AUDITS} audits, oldest first.")
    paths = [_path_of(report) for report in reports]
    audits = [StoredAudit.read(path, name) for path, name in zip(paths, _names(paths), strict=True)]
    series = AuditSeries.of(audits, fail_on_rise)
    with sole_writer(Path(out)):
        report = write_page(series, Path(out))
    if fail_on_rise and series.obstacle:
        raise Inconclusive(gate_verdict(series), report)
    return report


def _path_of(report: Path | str | Report) -> Path:
    return report.page if isinstance(report, Report) else Path(report).expanduser()


def _names(paths: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart, since the page may be shared."""
    resolved = [path.resolve() for path in paths]
    folders = [path.parent if path.name in REPORT_FILES else path for path in resolved]
    for length in (1, 2, 3):
        names = ["/".join(folder.parts[-length:]) for folder in folders]
        if len(set(names)) == len(names):
            return names
    return [f"{folder.parts[-1]} ({number})" for number, folder in enumerate(folders, start=1)]
