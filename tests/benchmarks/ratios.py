"""Sides that take turns, so that a change in the machine's load falls on all of them."""

import time
from statistics import median


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def take_turns(sides, repeats):
    """Each side is a function that gives a speed. Gives each side's speeds, by name."""
    speeds = {name: [] for name in sides}
    for _ in range(repeats):
        for name, side in sides.items():
            speeds[name].append(side())
    return speeds


def fastest(speeds, names):
    return max(names, key=lambda name: median(speeds[name]))


def show(work, unit, speeds, peer, goal=None):
    """The median of each turn's ratio, with the least and the greatest."""
    ours, theirs = speeds["leakgauge"], speeds[peer]
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    spread = f"{median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
    verdict = "" if goal is None else f", {'meets' if median(ratios) >= goal else 'MISSES'} {goal}×"
    figures = f"{median(ours):,.1f} {unit}; {peer} {median(theirs):,.1f}"
    print(f"{work}: {figures}. {spread}{verdict}", flush=True)
