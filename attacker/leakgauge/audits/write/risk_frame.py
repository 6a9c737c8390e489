"""An audit's risk.csv as a DataFrame, for the results of `audit` and `harden`."""

import json
from pathlib import Path

import pandas as pd

from leakgauge.audits.folder import RISK_FILE
from leakgauge.reports.report import FIGURES_FILE, Report
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.escaping import from_text
from leakgauge_models.common.settings import read_document

_TEXTS = ("id", "label", "person", "by")
_TRUTHS = ("member", "flagged", "flagged_in_group", "flagged_in_class", "flagged_in_by")
_TYPES = {
    **dict.fromkeys(_TEXTS, "str"),
    **dict.fromkeys(_TRUTHS, "bool"),
    "recited": "boolean",  # which is missing where it was not tested
}


def read_risks(report: Report, audit_folder: Path) -> pd.DataFrame:
    """Reads the risks behind a result, and refuses if its folder now holds another result's."""
    if not report.figures:
        raise LeakgaugeError("This was a dry run, so there are no risks.")
    path = audit_folder / RISK_FILE
    if not path.is_file() or not _is_still_stored(report):
        raise LeakgaugeError(
            f"{path} is gone, or is now that of a later audit. Give each audit its own `out`."
        )
    # Only a blank is missing: NA may be somebody's id, or a country.
    risks = pd.read_csv(path, dtype=_TYPES, keep_default_na=False, na_values=[""])
    for name in risks.columns.intersection(list(_TEXTS)):
        risks[name] = risks[name].map(from_text, na_action="ignore")
    return risks


def _is_still_stored(report: Report) -> bool:
    stored = report.page.with_name(FIGURES_FILE)
    figures: dict[str, object] = json.loads(json.dumps(report.figures))  # with tuples as lists
    return stored.is_file() and read_document(stored) == figures
