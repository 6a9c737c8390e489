"""The trace that a client or a run left, added up from the log."""

from dataclasses import dataclass
from pathlib import Path

from leakgauge_service.log.query_log import reading

MAX_ALARMS = 100
_IN_SCOPE = """
    client = :client AND (:run = '' OR run = :run) AND endpoint IN ('score', 'label', 'gradient')
"""
_ANSWERED = "CASE outcome WHEN 'ok' THEN rows ELSE 0 END"
_TOTALS = f"""
    SELECT TOTAL({_ANSWERED}), COUNT(*), TOTAL(outcome != 'ok'),
           TOTAL(near_duplicates), TOTAL(training_record_hits), MIN(id)
    FROM requests WHERE {_IN_SCOPE}
"""
_ALARMS = f"""
    SELECT rule, through - rows + row AS number
    FROM (SELECT id, rows, SUM({_ANSWERED}) OVER (ORDER BY id) AS through
          FROM requests WHERE {_IN_SCOPE})
    JOIN alarms ON request = id ORDER BY number, rule LIMIT {MAX_ALARMS}
"""
_EARLIER = f"SELECT TOTAL({_ANSWERED}) FROM requests WHERE client = ? AND id < ?"


@dataclass(frozen=True)
class Exposure:
    queries: int
    requests: int
    refusals: int
    near_duplicates: int
    training_record_hits: int
    earlier_queries: int
    alarms: list[tuple[str, int]]  # rule and query number


def exposure_of(log: Path, client: str, run: str) -> Exposure:
    scope = {"client": client, "run": run}
    with reading(log) as database:
        *totals, first = database.execute(_TOTALS, scope).fetchone()
        (earlier,) = database.execute(_EARLIER, (client, first)).fetchone()
        alarms = database.execute(_ALARMS, scope).fetchall()
    queries, requests, refusals, near_duplicates, hits = map(int, totals)
    return Exposure(queries, requests, refusals, near_duplicates, hits, int(earlier), alarms)
