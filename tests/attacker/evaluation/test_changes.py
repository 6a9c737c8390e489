"""Accuracies and paired changes, against scikit-learn, a published example and simulation."""

from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest, rankdata
from sklearn import metrics

from leakgauge.evaluation import changes, swaps
from leakgauge.evaluation.accuracy import accuracies, by_class
from leakgauge.evaluation.conformal import Identified, NamedShare
from leakgauge.evaluation.intervals import Measured, delong_variance
from leakgauge_models.tasks import Classification, Regression
from simulations import rate_of_any_change, rate_of_changes

UNITS = np.arange(300)


def test_measures_are_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.choice(3, 300, p=[0.7, 0.25, 0.05])
    said = np.where(random.random(300) < 0.7, labels, 0)
    found = accuracies(1.0 * (said != labels), labels, UNITS, Classification)
    assert found["balanced accuracy"].value == pytest.approx(
        metrics.balanced_accuracy_score(labels, said)
    )
    exact = binomtest(int((said == labels).sum()), 300).proportion_ci()
    assert (found["accuracy"].measured().low, found["accuracy"].measured().high) == pytest.approx(
        exact
    )
    recalls = [
        each.value for each in by_class(1.0 * (said != labels), labels, UNITS, "abc").values()
    ]
    assert recalls == pytest.approx(metrics.recall_score(labels, said, average=None))
    numbers = said + random.normal(size=300)
    (fit,) = accuracies((numbers - said) ** 2, numbers, UNITS, Regression).values()
    assert fit.value == pytest.approx(metrics.r2_score(numbers, said))


@pytest.mark.parametrize("has_classes", [True, False])
def test_the_parts_give_the_spread_that_new_samples_show(has_classes):
    task = Classification if has_classes else Regression
    random, found = np.random.default_rng(0), []
    for _ in range(300):
        # Each person has three records, which are alike.
        labels = 1.0 * (random.random(100) < 0.2) if has_classes else random.normal(size=100)
        errors = (
            1.0 * (random.random(100) < 0.1 + labels / 3) if has_classes else random.random(100)
        )
        given = (np.repeat(each, 3) for each in (errors, labels, UNITS[:100]))
        found.append([*accuracies(*given, task).values()][-1])
    stated = np.mean([np.linalg.norm(each.parts) for each in found])
    assert stated == pytest.approx(np.std([each.value for each in found]), rel=0.2)


def test_the_difference_is_newcombes():
    # 56/70 less 48/80, from their Wilson intervals: his worked example of 1998.
    after, before = (
        Measured(value=0.8, low=0.6918, high=0.877),
        Measured(value=0.6, low=0.4905, high=0.7004),
    )
    found = changes.difference(before, after)
    assert (found.low, found.high) == pytest.approx((0.0524, 0.3339), abs=2e-4)
    assert changes.difference(Measured(value=0.5), after).low is None


def test_paired_aucs_have_delongs_variance():
    random, member = np.random.default_rng(0), UNITS % 3 == 0
    first = random.normal(size=300) + member
    second = first + random.normal(size=300) / 2
    old, new = (changes.auc_as_mean(each, member, UNITS) for each in (first, second))
    deviations = np.linalg.norm(old.parts), np.linalg.norm(new.parts)
    joint = 2 * changes.correlation_of_means(old, new) * np.prod(deviations)
    variance = np.square(deviations).sum() - joint
    assert variance == pytest.approx(delong_variance(first, member, less=second), rel=0.02)


def test_pairing_finds_a_rise_more_often_and_none_where_there_is_none():
    assert rate_of_changes(30, 1000, rise=0, alike=0.9, paired=True) <= 0.05
    paired, apart = (rate_of_changes(20, 1000, 0.45, 0.98, each) for each in (True, False))
    assert paired >= 0.7 and paired > apart + 0.2


def test_the_permutation_test_is_the_one_that_lists_every_swap():
    member, names = np.arange(10) < 5, np.arange(10)
    first = np.array([9, 6, 4, 2, 1, 8, 7, 5, 3, 0.0])
    second = np.exp([9, 8, 7, 6, 3, 0, 1, 5, 2, 4])
    ranks = np.stack([rankdata(first), rankdata(second)])

    def change(swapped):
        old, new = ranks[swapped, names], ranks[1 - swapped, names]
        return (new[:5] > new[5:].max()).sum() - (old[:5] > old[5:].max()).sum()

    every = [change(np.array(each)) for each in product((0, 1), repeat=10)]
    exact = np.mean(np.array(every) >= every[0])
    old, new = (NamedShare(Identified(each, member, 0.01), names) for each in (first, second))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(swaps, "_ENOUGH_AS_EXTREME", 2000)
        assert swaps.p_value(old, new, 0.01) == pytest.approx(exact, rel=0.1)
        assert swaps.p_value(new, old, 0.01) == pytest.approx(exact, rel=0.1)
    assert every[0] == 3 and 0.01 < exact < 0.2


def test_one_non_member_who_moves_the_threshold_is_no_change():
    member, names = np.arange(128) < 64, np.arange(128)
    second = np.r_[100 + np.arange(64.0), np.arange(64.0)]
    first = np.r_[second[:-1], 146.5]
    old, new = (NamedShare(Identified(each, member, 0.01), names) for each in (first, second))
    change = changes.of_shares(old, new, 0.025)
    # McNemar's test would see 47 members flagged by the second alone, and none by the first.
    assert (old[0].found, new[0].found) == (17, 64) and change.low < 0 < change.high


@pytest.mark.parametrize("levels", [None, 1])
def test_few_comparisons_of_like_models_find_any_change(levels):
    assert rate_of_any_change(60, 150, 0.5, (2.5, 2.5), levels=levels) <= 0.05
