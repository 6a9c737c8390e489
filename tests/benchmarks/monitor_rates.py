"""How often the monitor's rules catch searches and disguised members, and ordinary records.

python tests/benchmarks/monitor_rates.py TARGET ORDINARY_DATA HELD_OUT_DATA [REFS]
"""

import sys
from collections.abc import Generator
from pathlib import Path

import numpy as np

from leakgauge.rankings import ranked
from leakgauge.references import ReferenceFolder, References
from leakgauge.searches.hop_skip_jump import HopSkipJump
from leakgauge.searches.lock_step import LockStep
from leakgauge.searches.outcomes import Ending, SearchOutcome
from leakgauge.searches.pgd import PGD
from leakgauge.searches.simba import SimBA
from leakgauge.targets import BudgetedTarget, ModelTarget
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.inputs import Disguise
from leakgauge_models.networks.network import Network
from leakgauge_service.monitor.sequential import BLOCK
from watching import honest_clients, monitoring, near_duplicates, share_matched

QUERIES, CLIENTS = 10, 20_000
DISGUISES = [
    "pixel=1",
    "brightness=0.9",
    "noise=0.05",
    "noise=0.1",
    "noise=0.2",
    "blur=1",
    "mirror",
]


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
            return SearchOutcome(0, Ending.CAPPED)

        @property
        def widest_block(self):
            # These first queries are single rows, so that all records run together.
            return 1

    LockStep(FirstQueries(), BudgetedTarget(Watched(model)), records, auxiliary, 0).run(
        lambda _: None
    )
    lasting = [any(each) for each in flags.values() if len(each) == QUERIES]
    return len(lasting), sum(lasting)


def near_duplicate_rates(model, monitor, auxiliary, held_out, searched=2000):
    _, distinct = np.unique(held_out.x.reshape(len(held_out), -1), axis=0, return_index=True)
    ordinary = held_out.take(rng_for(0, "ordinary").permutation(distinct)[:10_000])
    flagged = sum(near_duplicates(monitor, "ordinary", part).sum() for part in ordinary.batches())
    rates = {"ordinary": (len(ordinary), int(flagged))}
    records = ordinary.take(slice(searched))
    for search in (SimBA(), HopSkipJump(), PGD()):
        rates[type(search).__name__] = flagged_searches(search, model, monitor, records, auxiliary)
    return rates


def match_rates(records, members, held_out):
    altered = {name: members.disguised(Disguise.parse(name), 0) for name in DISGUISES}
    sets = {"ordinary": held_out, **altered}
    return {name: share_matched(records, data) for name, data in sets.items()}


def members_before_block(design, members, references, disguise):
    """For each of many ranked clients, the members that it is answered on before its block."""
    folder, test = ReferenceFolder(references), design.share_tests("simulated").noisy
    top = ranked("lgr", References.load(folder), len(folder.candidates), 0)[0][: 10 * BLOCK]
    sent = (
        folder.candidates.disguised(Disguise.parse(disguise), 0) if disguise else folder.candidates
    )
    first_rows = design.records.match(sent.inputs(top)).first_rows
    first_rows.pop(len(design.records.hashes), None)
    counts = np.bincount([row // BLOCK for row in {*first_rows.values()}], minlength=10)
    answered, sums = np.zeros((2, CLIENTS))
    for count, ids in zip(counts, sent.ids[top].reshape(-1, BLOCK), strict=True):
        going = sums <= test.limit
        answered[going] += np.isin(ids, members.ids).sum()
        sums[going] = [test.advance(each, count) for each in sums[going]]
    return answered


def main(target, ordinary, held_out, references=None):
    network, members = Network.load(target / "model.safetensors"), load_data(target / "members.npz")
    enforce = {"clients": {"simulated": {"training_records": True}}}
    with monitoring(network.spec, members, ordinary, enforce=enforce) as monitor:
        design = monitor.design
        noisy_test = design.share_tests("simulated").noisy
        print(f"Slack {noisy_test.slack:.2f} and limit {noisy_test.limit:.1f}")
        print(f"near_distance {design.near_distance:.3f}, match_radius {design.records.radius:.3f}")
        for name, (total, hits) in near_duplicate_rates(
            network, monitor, members, held_out
        ).items():
            print(f"{name:16} {hits:6,} of {total:6,} are near-duplicates")
    for name, share in (matched := match_rates(design.records, members, held_out)).items():
        print(f"{name:16} {share:7.2%} match a training record")
    for share in (matched["ordinary"], design.honest_share):
        found = honest_clients(design, share, CLIENTS, rng_for(0))
        said = "{:,} raise an alarm, {:,} are blocked, {:,} either".format(*found)
        print(f"Of {CLIENTS:,} honest clients at {share:.2%}, {said}")
    for disguise in [None, *DISGUISES[:4]] if references else ():
        found = members_before_block(design, members, references, disguise)
        print(
            f"A ranked client, {disguise or 'plain'}: {np.median(found):.0f} members before the "
            f"block, and over 40 in {np.mean(found > 40):.1%} of draws"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(load_data, sys.argv[2:4]), *map(Path, sys.argv[4:]))
