"""A calibration curve is the best of its form, also where the records are awkward."""

import numpy as np
import pytest
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from leakgauge_models.tasks.calibration import Curve


def drawn(logits, random):
    return (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def names(count):
    return [f"c{number}" for number in range(count)]


@pytest.mark.parametrize(("floor", "tilt"), [(0, 0), (0.003, 0), (0.003, 0.5)])
def test_for_two_classes_it_is_a_logistic_regression_on_the_log_odds(floor, tilt):
    random = np.random.default_rng(0)
    logits = random.normal(size=(20_000, 2))
    labels = drawn(2 * logits + [1.5, 0], random)
    logs = np.log(softmax(logits, axis=1) + floor)
    weights = (np.bincount(labels) / len(labels))[labels] ** -tilt
    oracle = LogisticRegression(C=1e9, tol=1e-8).fit(np.diff(logs), labels, weights)

    curve = Curve.fit(logits, labels, names(2), floor, tilt)

    found = softmax(curve.apply(logits, names(2)), axis=1)
    assert found == pytest.approx(oracle.predict_proba(np.diff(logs)), abs=0.001)


def test_among_hundreds_of_classes_no_small_change_would_fit_better():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(3000, 300))
    labels = drawn(0.6 * logits + random.normal(size=300), random)
    curve = Curve.fit(logits, labels, names(300), 0)
    offsets = curve.offsets_of(names(300))

    def penalised_loss(slope, offsets):
        fitted = log_softmax(slope * logits + offsets, axis=1)[np.arange(3000), labels]
        return -fitted.sum() + ((slope - 1) ** 2 + offsets @ offsets) / 4

    best = penalised_loss(curve.slope, offsets)
    assert curve.slope == pytest.approx(0.6, abs=0.03)
    by_size = np.bincount(labels, minlength=300).argsort()
    for step in (-0.005, 0.005):
        assert penalised_loss(curve.slope + step, offsets) > best
        for column in by_size[[0, 100, -1]]:
            assert penalised_loss(curve.slope, offsets + step * np.eye(300)[column]) > best


def test_a_class_with_no_record_becomes_unlikely_and_not_impossible():
    random = np.random.default_rng(0)
    logits = random.normal(size=(500, 3))
    curve = Curve.fit(logits, drawn(logits[:, :2], random), names(3), 0.003, tilt=0.5)
    shares = softmax(curve.apply(logits, names(3)), axis=1).mean(axis=0)
    assert 0.0005 < shares[2] < 0.02
    assert curve.slope == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("gap", [0.1, 2, 106])
@pytest.mark.parametrize("floor", [0, 0.003])
def test_scores_that_separate_the_classes_keep_their_order_and_a_modest_slope(gap, floor):
    labels = np.arange(400) % 2
    logits = gap * np.eye(2)[labels]
    curve = Curve.fit(logits, labels, names(2), floor)
    assert 1 <= curve.slope <= 20
    assert curve.offsets_of(names(2)) == pytest.approx([0, 0], abs=0.01)


def test_scores_that_point_the_wrong_way_are_flattened_and_not_reversed():
    labels = np.arange(400) % 2
    assert Curve.fit(-np.eye(2)[labels], labels, names(2), 0).slope == 0.05


def test_steepening_keeps_a_tilted_curves_decisions_and_takes_back_most_of_its_bias():
    random = np.random.default_rng(0)
    logits = np.column_stack([np.zeros(20_000), random.normal(-1.95, 0.85, 20_000)])
    labels = drawn(logits, random)
    tilted = Curve.fit(logits, labels, names(2), 0, tilt=0.3)
    steeper = tilted.steepened(logits, labels, names(2))
    before, after = (softmax(c.apply(logits, names(2)), axis=1)[:, 1] for c in (tilted, steeper))
    assert ((before > 0.5) == (after > 0.5)).mean() > 0.999
    assert before.mean() - labels.mean() > 0.06 and abs(after.mean() - labels.mean()) < 0.02
    plain = Curve.fit(logits, labels, names(2), 0)
    assert plain.steepened(logits, labels, names(2)) == plain
