"""The monitor without a service around it."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import Entry, open_log
from leakgauge_service.monitor import Design, Monitor
from leakgauge_service.monitor.risks import Risks
from leakgauge_service.monitor.training_records import hashed


@contextmanager
def monitoring(spec, training_set, ordinary=None, risks=None, **tables):
    config = ServiceConfig.checked(tables)
    design = Design(config.monitor, config.enforce, spec, training_set, ordinary, risks)
    with TemporaryDirectory() as folder, open_log(Path(folder, "log")) as log:
        yield Monitor(design, log)


def risks_of(data, values):
    """Risks that are given, and not worked out from references."""
    hashes = hashed(data.kind.coarsened(data.kind.fingerprints(data.inputs())))
    order = np.argsort(hashes)
    return Risks(hashes[order], np.asarray(values, float)[order], float(np.mean(values)))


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


def honest_clients(design, share, clients, random, client="a", queries=100_000):
    """Simulates so many queries of each. Gives how many raise an alarm, are blocked, and either.

    Each match is a first match of a training record that is drawn at random.
    """
    alarms, blocks = np.zeros((2, clients), bool)
    tests, weights = design.share_tests(client), np.array(design.weights[:-1])
    counts = np.zeros((queries // 32, clients), np.float32)
    for number in range(clients):
        size = random.binomial(32 * len(counts), share)
        rows = np.sort(random.choice(32 * len(counts), size, replace=False))
        risks = random.choice(weights, size)
        alarms[number] = tests.alone.advance([0.0, 0.0], rows.tolist(), queries, risks.tolist())[1]
        if design.risk_test:
            # A record is matched for the first time only once.
            firsts = risks[: len(weights)].tolist()
            alarms[number] |= bool(design.risk_test.advance(0.0, range(len(firsts)), firsts)[1])
        counts[:, number] = np.bincount(rows // 32, risks, minlength=len(counts))
    sums, test = np.zeros(clients), tests.noisy
    for count in counts:
        sums = np.maximum(
            0, sums + count + random.laplace(0, 1 / test.epsilon, clients) - test.slack
        )
        blocks |= sums > test.limit
    return alarms.sum(), blocks.sum(), (alarms | blocks).sum()
