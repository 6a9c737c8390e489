"""Accuracies and paired changes, against scikit-learn, a published example and simulation."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from leakgauge.evaluation import changes
from leakgauge.evaluation.accuracy import accuracies, by_class
from leakgauge.evaluation.intervals import Measured, delong_variance
from simulations import rate_of_changes

UNITS = np.arange(300)


def test_measures_are_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.choice(3, 300, p=[0.7, 0.25, 0.05])
    said = np.where(random.random(300) < 0.7, labels, 0)
    found = accuracies(1.0 * (said != labels), labels, UNITS, True)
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
    (fit,) = accuracies((numbers - said) ** 2, numbers, UNITS, False).values()
    assert fit.value == pytest.approx(metrics.r2_score(numbers, said))


@pytest.mark.parametrize("has_classes", [True, False])
def test_the_parts_give_the_spread_that_new_samples_show(has_classes):
    random, found = np.random.default_rng(0), []
    for _ in range(300):
        # Each person has three records, which are alike.
        labels = 1.0 * (random.random(100) < 0.2) if has_classes else random.normal(size=100)
        errors = (
            1.0 * (random.random(100) < 0.1 + labels / 3) if has_classes else random.random(100)
        )
        given = (np.repeat(each, 3) for each in (errors, labels, UNITS[:100]))
        found.append([*accuracies(*given, has_classes).values()][-1])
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
