"""The ranges that go with the threshold which an audit really used."""

import numpy as np
import pytest
from scipy.stats import norm

from leakgauge.evaluation.conformal import Identified


@pytest.mark.parametrize(("members", "others"), [(30, 30), (100, 250)])
def test_they_cover_the_thresholds_true_rates(members, others):
    random, trials = np.random.default_rng(0), 600
    member = np.arange(members + others) < members
    share_misses = rate_misses = 0
    for _ in range(trials):
        scores = random.normal(size=len(member)) + 2 * member
        attack = Identified(scores, member, 0.01)
        threshold = np.sort(scores[~member])[-max(1, (others + 1) // 100)]
        assert attack.found == (scores[member] > threshold).sum()
        share = attack.tpr_at_threshold
        share_misses += not share.low <= norm.sf(threshold - 2) <= share.high
        rate_misses += norm.sf(threshold) > attack.highest_fpr
    assert share_misses / trials <= 0.06
    assert 0.01 <= rate_misses / trials <= 0.04


def test_one_outlying_non_member_does_not_bring_a_plain_leaks_range_to_zero():
    member = np.arange(500) < 250
    scores = np.where(member, 1.0, 0.0)
    scores[-1] = 2
    attack = Identified(scores, member, 0.01)
    assert attack.found == 250 and attack.tpr.low == 0
    assert attack.tpr_at_threshold.low == pytest.approx(0.025 ** (1 / 250))
