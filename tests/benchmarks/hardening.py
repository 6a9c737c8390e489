"""What DP-SGD gains and costs, and how often compare is wrong."""

import json
import time

import leakgauge
from helpers import command
from leakgauge_models.data import load_data
from leakgauge_models.data.membership import members_among, read_membership
from simulations import rate_of_any_change, rate_of_changes, steps_with_a_rare_class


def _figures(folder):
    return json.loads((folder / "report.json").read_text())


def dp_sgd(folder, options):
    data = load_data(options.images)
    for seed in range(options.repeats):
        here = folder / f"private-{time.monotonic_ns()}"
        recipe = "--arch", "mlp", "--epsilon", 8, "--seed", seed
        command("leakgauge-service", "train", "--data", options.images, *recipe, "--out", here)
        truth = here / "membership.csv"
        data.take(~members_among(data.ids, read_membership(truth), truth)).save(here / "others.npz")
        files = "--members", here / "members.npz", "--non-members", here / "others.npz"
        command("leakgauge", "audit", here, *files, "--seed", seed, "--out", here / "audit")
        made = _figures(here / "audit")
        # The best run's share, whether or not it beat chance.
        share = leakgauge.compare([here / "audit"] * 2, out=here / "same").figures["steps"][0][
            "leakage"
        ][0]
        print(
            f"Seed {seed}: accuracy {made['accuracy']['overall']['accuracy']['value']:.1%}, "
            f"identified {share['after']['value']:.2%}, "
            f"canaries' bound {made['guarantee']['lower_bound']:.2f}",
            flush=True,
        )


def comparisons(folder, options):
    for size, alike in ((size, alike) for size in (200, 2000) for alike in (0, 0.9)):
        false = rate_of_changes(500, size, 0, alike, True)
        found = [rate_of_changes(100, size, 0.3, alike, paired) for paired in (True, False)]
        print(
            f"{size:,} a side, correlation {alike}: false changes {false:.1%}; a rise is found "
            f"{found[0]:.0%} of the time paired, and {found[1]:.0%} unpaired",
            flush=True,
        )
    for alike, levels in (0, None), (0.9, None), (0.5, 1):
        false = rate_of_any_change(500, 500, alike, (1.7, 1.7), levels=levels)
        steps = steps_with_a_rare_class(100, 500, alike, (1.7, 6), levels)
        found = sum(step.leakage[-1].direction == "rose" for step in steps)
        print(
            f"With a rare class, correlation {alike}, {'tied' if levels else 'distinct'} scores: "
            f"any false change {false:.1%}; its rise is found {found}% of the time",
            flush=True,
        )
