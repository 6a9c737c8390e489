"""What harden gains and costs on the demo's target: the `mlp`, on half of Fashion-MNIST."""

import json
import resource
import time
from functools import partial

from benchmarks.ratios import timed
from helpers import command
from leakgauge_models.data import load_data
from leakgauge_models.data.membership import members_among, read_membership

GOAL = 0.04  # the share of members identified
MAX_DROP = "1.5%"


def images(folder, options):
    for seed in range(options.seed, options.seed + options.repeats):
        here = folder / f"images-{time.monotonic_ns()}"
        given = *_target(options.images, seed, here), "--seed", seed, "--out"
        audit = _times("audit", *given, here / "audit")
        harden = _times("harden", "--max-accuracy-drop", MAX_DROP, *given, here / "safe")
        made = json.loads((here / "safe/report.json").read_text())
        print(f"Seed {seed}: {made['chosen']}, after {len(made['missed_limit'])} missed")
        for line in _lines(made):
            print(f"  {line}")
        for clock, seconds in harden.items():
            print(f"  {clock}: {seconds:.0f} s, or {seconds / audit[clock]:.1f} audits", flush=True)


def _target(source, seed, folder):
    """Trains the target, and gives it and its records as arguments."""
    target, others = folder / "target", folder / "others.npz"
    recipe = "--arch", "mlp", "--seed", seed
    command("leakgauge-service", "train", "--data", source, *recipe, "--out", target)
    data, truth = load_data(source), target / "membership.csv"
    data.take(~members_among(data.ids, read_membership(truth), truth)).save(others)
    return target, "--members", target / "members.npz", "--non-members", others


def _times(*arguments):
    """Runs leakgauge, and gives its seconds on both clocks."""
    before = _cpu_seconds()
    seconds, _ = timed(partial(command, "leakgauge", *arguments))
    return {"Time": seconds, "CPU time": _cpu_seconds() - before}


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _lines(made):
    overall = made["comparison"]["leakage"][0]
    before, after = overall["before"]["value"], overall["after"]["value"]
    verdict = "meets" if after <= GOAL else "MISSES"
    yield f"Identified: {before:.1%} to {after:.1%}, which {verdict} {GOAL:.0%}"
    if worst := made["worst_group"]:
        shares = [worst[side][side]["value"] for side in ("before", "after")]
        yield "Worst class: {:.1%} to {:.1%}".format(*shares)
    canaries = made.get("canaries") or {}
    if canaries.get("before") and canaries.get("after"):
        for kind, share in canaries["before"]["kinds"].items():
            later = canaries["after"]["kinds"][kind]
            yield f"Canaries, {kind}: {share['value']:.1%} to {later['value']:.1%}"
    for name, measure in made["measures"].items():
        yield f"{name}: {measure['before']:.4f} to {measure['after']:.4f}"
