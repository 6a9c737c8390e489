from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

from leakgauge.evaluation.conformal import Identified, bound_without_leakage, p_values
from leakgauge.evaluation.gains import auc_gain
from leakgauge.evaluation.metrics import auc


def test_p_values_against_99_non_members():
    scores, member = np.r_[200, 98, np.nan, np.arange(99)], np.arange(102) < 3
    assert p_values(scores, member)[:3] == pytest.approx([0.01, 0.02, 1])
    assert Identified(scores, member, 0.01).flagged.tolist() == [True] + [False] * 101


@given(
    st.lists(st.tuples(st.sampled_from([np.nan, 0, 1, 2, 3, 1e34]), st.booleans()), max_size=60),
    st.sampled_from([0.01, 0.1, 0.25, 0.5]),
)
def test_the_false_positive_rate_is_at_most_the_aim_whatever_the_scores(units, aim):
    scores, member = map(np.array, zip(*units, (1.0, True), (2.0, False), strict=True))
    made = Identified(scores, member, aim)
    assert made.false <= aim * made.non_members and not made.flagged[np.isnan(scores)].any()
    assert 0 <= made.tpr.low <= made.tpr.value <= made.tpr.high <= 1
    filled = np.nan_to_num(scores, nan=-np.inf)
    for unit, found in enumerate(p_values(scores, member)):
        others = filled[~member & (np.arange(len(member)) != unit)]
        assert found == pytest.approx((1 + (others >= filled[unit]).sum()) / (1 + len(others)))


def test_too_few_non_members_hold_the_rate_that_they_can():
    made = Identified(np.arange(60.0), np.arange(60) >= 49, 0.01)
    assert (made.aim, made.found, made.false) == (0.02, 11, 0)


def test_the_chance_of_finding_as_many_is_that_over_all_orders():
    members = [np.isin(np.arange(12), chosen) for chosen in combinations(range(12), 5)]
    made = [Identified(np.arange(12.0), member, 0.25) for member in members]
    found = np.array([each.found for each in made])
    for each in made[::40]:
        assert each.p_value == pytest.approx((found >= each.found).mean())


@pytest.mark.parametrize(("members", "others"), [(800, 200), (100, 3000), (60, 99)])
def test_the_interval_covers_the_true_share(members, others):
    random, member = np.random.default_rng(0), np.arange(members + others) < members
    truth, covered = norm.sf(norm.isf(0.01) - 1.5), []
    for _ in range(200):
        share = Identified(random.normal(size=len(member)) + 1.5 * member, member, 0.01).tpr
        covered.append(share.low <= truth <= share.high)
    assert np.mean(covered) >= 0.95


def test_with_endless_non_members_the_interval_is_clopper_and_pearsons():
    scores = np.r_[np.full(30, 2.0), np.full(70, -1.0), np.linspace(0, 1, 50_000)]
    share = Identified(scores, np.arange(len(scores)) < 100, 0.01).tpr
    assert (share.low, share.high) == pytest.approx((0.2124, 0.3998), abs=1e-4)


def test_the_bound_to_expect_is_that_of_typical_scores_and_falls_towards_the_aim():
    random, member = np.random.default_rng(0), np.arange(1500) < 1000
    drawn = [Identified(random.random(1500), member, 0.01).at_most() for _ in range(100)]
    assert bound_without_leakage(1000, 500, 0.01) == pytest.approx(np.median(drawn), rel=0.15)
    assert 0.01 < bound_without_leakage(10**5, 10**5, 0.01) < 0.0112


def test_the_interval_of_a_gain_in_auc_is_the_bootstraps():
    random, member = np.random.default_rng(0), np.arange(400) < 250
    control = random.normal(size=400) + 0.5 * member
    scores = control + random.normal(size=400) + member
    samples = (random.integers(400, size=400) for _ in range(300))
    gains = [auc(scores[n], member[n]) - auc(control[n], member[n]) for n in samples]
    made = auc_gain(scores, control, member, 0.025)
    assert made.high - made.value == pytest.approx(1.96 * np.std(gains), rel=0.12)
