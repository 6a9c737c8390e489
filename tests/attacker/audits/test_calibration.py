"""The quick form of `make bench BENCH=calibration`."""

import numpy as np
import pytest
from scipy.stats import binom

from leakgauge.audits.judge.bounds import upper_bound
from leakgauge.audits.judge.groups import group_tables, true_groups
from leakgauge.audits.judge.unnamed_groups import leaking_unnamed_groups
from simulations import AIM, DESIGNS, coverage, false_detections, simulated_verdict


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_few_audits_with_no_leakage_detect_any(design):
    assert false_detections(design, 60) <= binom.isf(0.05, 60, 0.05)


@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_the_interval_covers_the_true_rate(design):
    assert coverage(design, 60, true_rate=0.2) >= 0.93 * 60


def test_the_records_that_are_asked_for_tighten_the_bound_as_promised():
    def bounds(members, others):
        made = (
            simulated_verdict(np.random.default_rng(n), (members, others, 0.5, 1), 0)
            for n in range(9)
        )
        return sorted((upper_bound(verdict) for verdict, _ in made), key=lambda bound: bound.share)

    before = bounds(400, 200)[4]
    more = before.tightened_by
    after = bounds(400 + more.members, 200 + more.non_members)[4]
    assert AIM < after.share < before.share
    assert after.share == pytest.approx(more.bound, rel=0.25)


def test_groups_too_small_to_name_add_few_false_detections():
    audits, detected = 100, 0
    for seed in range(audits):
        random = np.random.default_rng(seed)
        verdict, labels = simulated_verdict(random, (500, 500, 0.5, 1), 0)
        labels[::3] = random.integers(12, size=len(labels[::3])).astype(str)
        tables = group_tables(labels, None, verdict)
        assert tables["class"][-1].is_pooled
        unnamed = leaking_unnamed_groups(true_groups(labels, None, verdict.units), tables, verdict)
        detected += bool(verdict.leaks or unnamed or any(each.leaks for each in tables["class"]))
    assert detected <= binom.isf(0.05, audits, 0.05)
