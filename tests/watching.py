"""The monitor without a service around it."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import Entry, open_log
from leakgauge_service.monitor import Design, Monitor


@contextmanager
def monitoring(spec, training_set, ordinary=None, **tables):
    config = ServiceConfig.checked(tables)
    design = Design(config.monitor, config.enforce, spec, training_set, ordinary)
    with TemporaryDirectory() as folder, open_log(Path(folder, "log")) as log:
        yield Monitor(design, log)


def observed(monitor, inputs, client="a", time=0.0, run=""):
    """The request's log entry."""
    monitor.observe(entry := Entry("score", time, client, run), monitor.begin(inputs))
    return entry


def near_duplicates(monitor, client, inputs):
    rows = monitor.observe(Entry("score", 0.0, client), monitor.begin(inputs))["near-duplicates"]
    return np.isin(np.arange(len(inputs)), rows)


def share_matched(records, data):
    """The share of a data set that matches one of the monitor's training records."""
    batches = map(data.kind.fingerprints, data.batches())
    return sum(len(records.match(batch).near) for batch in batches) / len(data)


def honest_clients(design, share, clients, random):
    """Simulates 100,000 queries of each. Gives how many raise an alarm, are blocked, and either."""
    alarms, blocks = np.zeros((2, clients), bool)
    sums, test = np.zeros(clients), design.noisy_test
    counts = np.zeros((100_000 // 32, clients), np.int8)
    for client in range(clients):
        rows = np.unique(random.integers(100_000, size=random.binomial(100_000, share)))
        alarms[client] = design.share_test.advance([0.0, 0.0], rows.tolist(), 100_000)[1]
        counts[:, client] = np.bincount(rows // 32, minlength=len(counts))
    for count in counts:
        sums = np.maximum(
            0, sums + count + random.laplace(0, 1 / test.epsilon, clients) - test.slack
        )
        blocks |= sums > test.limit
    return alarms.sum(), blocks.sum(), (alarms | blocks).sum()
