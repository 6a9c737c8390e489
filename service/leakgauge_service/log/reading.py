"""What is read from the log: a client's or a run's exposure, and the entries as text."""

import json
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from leakgauge_models.common.escaping import print_csv
from leakgauge_service.log.query_log import COLUMNS, read_entries, reading

MAX_ALARMS = 100
_IN_SCOPE = """
    client = :client AND (:run = '' OR run = :run) AND endpoint IN ('score', 'label', 'gradient')
"""
_ANSWERED = "CASE outcome WHEN 'ok' THEN rows ELSE 0 END"
_TOTALS = f"""
    SELECT TOTAL({_ANSWERED}), COUNT(*), TOTAL(outcome != 'ok'),
           TOTAL(near_duplicates), TOTAL(training_record_hits),
           TOTAL(training_record_near_matches), TOTAL(tokens), MIN(id)
    FROM requests WHERE {_IN_SCOPE}
"""
_NUMBERED = f"""
    (SELECT id, {_ANSWERED} AS rows, block, SUM({_ANSWERED}) OVER (ORDER BY id) AS through
     FROM requests WHERE {_IN_SCOPE})
"""
_EVENTS = {
    "alarms": f"""SELECT rule, through - rows + MIN(row, rows + 1)
                  FROM {_NUMBERED} JOIN alarms ON request = id""",
    "blocks": f"SELECT block, through FROM {_NUMBERED} WHERE block != ''",
}
_EARLIER = f"SELECT TOTAL({_ANSWERED}) FROM requests WHERE client = ? AND id < ?"


def exposure_of(log: Path, client: str, run: str) -> dict[str, Any]:
    """The fields of an ExposureResponse, but for the monitor's rules."""
    scope = {"client": client, "run": run}
    with reading(log) as database:
        *totals, first = database.execute(_TOTALS, scope).fetchone()
        (earlier,) = database.execute(_EARLIER, (client, first)).fetchone()
        events = {
            name: [
                {"rule": rule, "query_number": at}
                for rule, at in database.execute(f"{query} ORDER BY 2, 1 LIMIT {MAX_ALARMS}", scope)
            ]
            for name, query in _EVENTS.items()
        }
    names = ["queries", "requests", "refusals", "near_duplicates", "training_record_hits"]
    names += ["training_record_near_matches", "tokens", "earlier_queries"]
    return dict(zip(names, map(int, [*totals, earlier]), strict=True)) | events


_TABLE_ROW = "{:29}  {:16}  {:12}  {:8}  {:>6}  {:15}  {:>15}  {:>20}  {:16}  {:>28}  {:16}  {:>6}"


def print_log(path: Path, form: str, file: TextIO) -> None:
    entries = read_entries(path)
    # Reading one entry first lets a bad file fail before a header is printed.
    first = next(entries, None)
    whole = chain([first] if first else [], entries)
    if form == "jsonl":
        file.writelines(json.dumps(entry) + "\n" for entry in whole)
    elif form == "csv":
        print_csv(file, COLUMNS, (list(entry.values()) for entry in whole))
    else:
        for row in chain([COLUMNS], (list(entry.values()) for entry in whole)):
            print(_TABLE_ROW.format(*row).rstrip(), file=file)
