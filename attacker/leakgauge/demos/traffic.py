"""What an honest client looks like: distinct records, in small requests, at an uneven pace."""

import time
from pathlib import Path

from leakgauge.common.entry_points import entry_point
from leakgauge.targets import BudgetedTarget, Target
from leakgauge.targets.errors import BLOCKED, Blocked
from leakgauge.targets.remote.transports import connected, load_for
from leakgauge_models.common import LeakgaugeError, progress_bar, rng_for
from leakgauge_models.data import Dataset, TableOptions

_MEAN_ROWS = 4


@entry_point
def traffic(
    target: str | Target,
    *,
    data: Path | str = "fashion-mnist:auxiliary",
    label: str | None = None,
    input: str | None = None,
    encoding: str | None = None,
    queries: int | None = None,
    per_second: float = 10,
    seed: int = 0,
    progress: bool = False,
) -> int:
    """Sends ordinary queries, each record at most once, and returns how many were answered.

    Args:
        target: An address or a target, as for `attack`.
        data: The records to send.
        label: A table's column of labels.
        input: Its column of free text, where that is the model's whole input.
        encoding: That of a text file with no byte-order mark, such as windows-1252.
        queries: How many to send. By default every record.
        per_second: The mean pace, in queries.
        seed: Decides the order and the pauses.
        progress: Show progress on standard error.
    """
    if not per_second > 0:
        raise LeakgaugeError("--per-second must be above 0.")
    table = TableOptions().changed(label=label, input=input, encoding=encoding)
    with connected(target) as opened:
        records = load_for(opened, data, table)
        return _send(opened, records, queries, per_second, seed, progress)


def _send(
    opened: Target, records: Dataset, queries: int | None, rate: float, seed: int, progress: bool
) -> int:
    random = rng_for(seed, "traffic")
    if queries is not None and not 1 <= queries <= len(records):
        raise LeakgaugeError(
            f"--queries must be from 1 to the {len(records):,} records of --data: "
            "repeats would be near-duplicates, not ordinary traffic."
        )
    rows = random.permutation(len(records))[:queries]
    with progress_bar("Sending", len(rows), progress) as advance:
        budgeted, due = BudgetedTarget(opened, None, opened.describe(records)), time.monotonic()
        records = records.shaped_for(budgeted.description.spec, "The target")
        endpoint = "score" if "score" in budgeted.description.endpoints else "label"
        while budgeted.queries < len(rows) and budgeted.remaining:
            time.sleep(max(0, due - time.monotonic()))
            part = rows[budgeted.queries :][: random.geometric(1 / _MEAN_ROWS)]
            budgeted.ask(endpoint, records.inputs(part))
            advance(len(part))
            due += random.exponential(len(part) / rate)
    if budgeted.failure is not None:
        raise budgeted.failure
    if budgeted.cap_name == "block":
        said = BLOCKED.format(budgeted.description.client)
        raise Blocked(f"{said} It had been answered {budgeted.queries:,} queries.")
    return budgeted.queries
