"""The records that runs flagged. Ids name people, so they stay apart from the page."""

from collections.abc import Sequence
from pathlib import Path

from leakgauge.results.findings import Finding
from leakgauge_models.common.escaping import csv_text
from leakgauge_models.common.ownership import contains, require_absent
from leakgauge_models.common.storage import TextFile

FLAGGED_FILE = "flagged.csv"
_HEADER = ("run", "id")


def flagged_file(findings: Sequence[Finding], out: Path) -> TextFile:
    """The private file with a row for each run and record that it flagged, best ranked first."""
    path = out / FLAGGED_FILE
    header = csv_text(_HEADER, []).encode()
    if not contains(path, header, within=len(header)):
        require_absent([path], "`leakgauge report`")
    rows = [
        (finding.name, record)
        for finding in findings
        if finding.run.flagged is not None
        for record in finding.run.ids[finding.run.flagged].tolist()
    ]
    return TextFile(path, csv_text(_HEADER, rows))
