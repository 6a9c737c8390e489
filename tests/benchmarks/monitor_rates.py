"""How often the near-duplicate rule flags searches, and ordinary records.

python tests/benchmarks/monitor_rates.py TARGET HELD_OUT_DATA
"""

import sys
from collections.abc import Generator
from pathlib import Path

import numpy as np

from leakgauge.searches.hop_skip_jump import HopSkipJump
from leakgauge.searches.lock_step import LockStep
from leakgauge.searches.outcomes import Ending, Outcome
from leakgauge.searches.pgd import PGD
from leakgauge.searches.simba import SimBA
from leakgauge.targets import BudgetedTarget, ModelTarget
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.networks.network import Network
from leakgauge_service.config import MonitorConfig
from leakgauge_service.log.query_log import Entry
from leakgauge_service.monitor import Monitor

QUERIES = 10


def near_duplicates(monitor, client, inputs):
    return monitor.observe(Entry("score", 0.0, client), inputs)["near-duplicates"]


def flagged_searches(search, model, monitor, records, auxiliary):
    """Of the searches that last QUERIES queries: how many there are, and how many are flagged."""
    owners, flags = {}, {}

    class Watched(ModelTarget):
        def request(self, endpoint, inputs, labels, traffic):
            seen = near_duplicates(monitor, type(search).__name__, inputs)
            for row, flagged in zip(inputs, seen, strict=True):
                if waiting := owners.get(row.tobytes()):
                    flags[waiting.pop(0)].append(flagged)
            return super().request(endpoint, inputs, labels, traffic)

    class FirstQueries(type(search)):
        def walk(self, record) -> Generator:
            walk, seen, sent = super().walk(record), None, 0
            flags[record.id] = []
            while sent < QUERIES:
                try:
                    probes = walk.send(seen)
                except StopIteration as end:
                    return end.value
                for probe in probes[: QUERIES - sent]:
                    owners.setdefault(probe.astype(np.float32).tobytes(), []).append(record.id)
                sent += len(probes)
                seen = yield probes
            return Outcome(0, Ending.CAPPED)

        @property
        def widest_block(self):
            # These first queries are single rows, so that all records run together.
            return 1

    LockStep(FirstQueries(), BudgetedTarget(Watched(model)), records, auxiliary, 0).run(
        lambda _: None
    )
    lasting = [any(each) for each in flags.values() if len(each) == QUERIES]
    return len(lasting), sum(lasting)


def measure(model, training_set, held_out, searched=2000):
    monitor = Monitor(MonitorConfig(), model.spec, training_set)
    _, distinct = np.unique(held_out.x.reshape(len(held_out), -1), axis=0, return_index=True)
    ordinary = held_out.take(rng_for(0, "ordinary").permutation(distinct)[:10_000])
    flagged = sum(near_duplicates(monitor, "ordinary", part).sum() for part in ordinary.batches())
    rates = {"ordinary": (len(ordinary), int(flagged))}
    records = ordinary.take(slice(searched))
    for search in (SimBA(), HopSkipJump(), PGD()):
        rates[type(search).__name__] = flagged_searches(
            search, model, monitor, records, training_set
        )
    return monitor.near_distance, rates


if __name__ == "__main__":
    target = Path(sys.argv[1])
    network, members = Network.load(target / "model.safetensors"), load_data(target / "members.npz")
    distance, measured = measure(network, members, load_data(sys.argv[2]))
    print(f"near_distance {distance:.3f}")
    for name, (total, hits) in measured.items():
        print(f"{name:12} {hits:6,} of {total:6,} flagged: {hits / total:.2%}")
