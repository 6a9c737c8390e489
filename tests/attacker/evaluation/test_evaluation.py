import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from leakgauge import LeakgaugeError
from leakgauge.common.quantities import parse_rate, parse_size
from leakgauge.evaluation import metrics
from leakgauge.evaluation.intervals import auc_with_interval, delong_variance, proportion
from leakgauge.evaluation.metrics import balanced_order, coverage, min_size_in_hindsight
from leakgauge_models.common import rng_for

GROUP = st.lists(st.integers(0, 6).map(float) | st.just(1e34), min_size=2, max_size=15)


def joined(inside, outside):
    return np.array(inside + outside), np.arange(len(inside + outside)) < len(inside)


def test_ties_move_together():
    scores, member = np.array([7, 7, 2, 2]), np.array([1, 0, 0, 1], bool)
    assert (metrics.auc(scores, member), metrics.tpr_at(scores, member, 0)) == (0.5, 0)


@given(GROUP, GROUP, st.sampled_from([0, 0.1, 1 / 3, 0.5]))
def test_metrics_agree_with_counting(inside, outside, rate):
    scores, member = joined(inside, outside)
    wins = (np.sign(np.subtract.outer(inside, outside)) + 1) / 2
    points = [((scores[~member] >= t).mean(), (scores[member] >= t).mean()) for t in scores]
    variance = sum(wins.mean(axis=a).var(ddof=1) / wins.shape[1 - a] for a in (0, 1))
    assert metrics.auc(scores, member) == pytest.approx(wins.mean())
    assert metrics.tpr_at(scores, member, rate) == max([0] + [t for f, t in points if f <= rate])
    best = max((t + 1 - f) / 2 for f, t in points)
    assert metrics.best_accuracy(scores, member) == pytest.approx(best)
    assert delong_variance(scores, member) == pytest.approx(variance)
    interval = auc_with_interval(scores, member)
    assert 0 <= interval.low <= interval.value <= interval.high <= 1


@pytest.mark.parametrize(("hits", "total"), [(0, 50), (7, 1000), (50, 50)])
def test_rates_have_clopper_pearson_intervals(hits, total):
    measured = proportion(hits, total, "")
    assert (measured.low, measured.high) == pytest.approx(
        stats.binomtest(hits, total).proportion_ci()
    )


def test_auc_intervals_cover_the_truth():
    random, member = rng_for(0), np.arange(200) < 100
    intervals = [auc_with_interval(random.normal(2 * member), member) for _ in range(300)]
    assert np.mean([each.low <= 0.9214 <= each.high for each in intervals]) > 0.92


def test_perfect_separation_is_not_certainty_and_one_class_is_undefined():
    perfect = auc_with_interval(*joined([2.0] * 10, [1.0] * 10))
    assert (perfect.value, perfect.high) == (1, 1) and perfect.low < 0.7
    assert "no non-member" in auc_with_interval(np.arange(3), np.ones(3, bool)).reason


def test_the_papers_selection_takes_the_best_of_each_group():
    assert balanced_order(np.array([1, 1, 1, 0, 1, 0], bool)).tolist() == [0, 3, 1, 5]


def test_tapc_is_the_largest_size_that_reaches_the_goal():
    aucs = {10: 0.99, 20: 0.7, 30: 0.8, 40: None}
    assert [coverage(aucs, aucs.get, goal) for goal in (0.8, 0.9, 1)] == [30, 10, 0]


@given(st.lists(st.integers(0, 5), min_size=2, max_size=30), st.integers(1, 5))
def test_mqb_agrees_with_trying_every_size(values, wanted):
    scores = np.array(values, float)
    member = np.arange(len(scores)) % 2 == 0
    reaching = (
        k
        for k in range(2, len(scores) + 1, 2)
        if round(metrics.tpr_at(scores[:k], member[:k], 0.25) * k / 2) >= wanted
    )
    assert min_size_in_hindsight(scores, member, 0.25, wanted) == next(reaching, None)


def test_shares_and_sizes_as_people_type_them():
    assert [parse_rate(rate) for rate in ("0.1%", " .1 %", 0.001, "1e-3")] == [0.001] * 4
    assert [parse_size(size, 5000) for size in ("20%", "1,000", 1000)] == [1000] * 3
    for rate in ("1", "0", "0,1%", "nan", "-1%"):
        with pytest.raises(LeakgaugeError, match="such as 1%"):
            parse_rate(rate)
    for size in ("0.2", "0", "120%", "1,5"):
        with pytest.raises(LeakgaugeError, match="such as 20%"):
            parse_size(size, 100)
