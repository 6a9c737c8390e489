"""The risk that references foretell, on simulated signals whose true chances have a formula."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

from leakgauge_models.risk import rehearse_risk

FPR = 0.05


def references(gaps, pairs, unit=None, seed=0):
    """Signals that are standard normal, and higher by a record's gap where it was trained on."""
    random = np.random.default_rng(seed)
    unit = np.arange(len(gaps)) if unit is None else unit
    halves = (random.random((pairs, unit.max() + 1)) < 0.5)[:, unit]
    trained = np.stack([halves, ~halves], axis=1).reshape(2 * pairs, -1)
    signals = random.normal(size=trained.shape) + trained * gaps
    return signals, trained, np.arange(2 * pairs) // 2


def best_chances(gaps):
    """The chances IN and OUT under the best test: one threshold on the likelihood ratio."""

    def chance_out(threshold):
        return norm.sf(threshold / gaps + gaps / 2)

    threshold = brentq(lambda value: chance_out(value).mean() - FPR, -20, 20)
    return norm.sf(threshold / gaps - gaps / 2), chance_out(threshold)


def test_the_risks_are_near_those_of_the_best_possible_attack():
    gaps = np.repeat([0.1, 1.5, 3, 5], 400)
    risk = rehearse_risk(*references(gaps, pairs=16), FPR)
    if_member, if_not_member = best_chances(gaps)
    for gap in np.unique(gaps):
        alike = gaps == gap
        assert risk.if_member[alike].mean() == pytest.approx(if_member[alike].mean(), abs=0.08)
        assert risk.if_not_member[alike].mean() == pytest.approx(if_not_member[alike][0], abs=0.03)
    assert np.corrcoef(risk.if_member, if_member)[0, 1] > 0.97


def test_a_signal_that_training_lowers_gives_the_same_risks():
    gaps = np.repeat([0.1, 4], 300)
    signs = np.resize([1, -1], len(gaps))  # as with a regressor's residuals
    risk = rehearse_risk(*references(gaps * signs, pairs=8), FPR).if_member
    for sign in (1, -1):
        assert risk[(gaps == 4) & (signs == sign)].mean() > 0.9
        assert risk[(gaps < 4) & (signs == sign)].mean() < 0.2


def test_a_person_is_flagged_by_the_mean_of_her_records():
    unit = np.repeat(np.arange(400), np.resize([1, 8], 400))
    risk = rehearse_risk(*references(np.full(len(unit), 1.5), 8, unit), FPR, unit).if_member
    assert len(risk) == 400
    deviations = 1 / np.sqrt([1, 8])
    threshold = brentq(lambda value: norm.sf(value / deviations).mean() - FPR, 0, 5)
    expected = norm.sf((threshold - 1.5) / deviations)
    assert [risk[::2].mean(), risk[1::2].mean()] == pytest.approx(expected, abs=0.12)


def test_references_that_learn_nothing_give_the_false_positive_rate():
    risk = rehearse_risk(*references(np.zeros(2000), pairs=8), FPR).if_member
    assert risk.mean() == pytest.approx(FPR, abs=0.015)


@pytest.mark.parametrize("spread", [0, 1])
def test_few_records_and_two_rounds_give_chances_that_are_never_0_or_1(spread):
    signals, trained, rounds = references(np.full(20, 9.0), pairs=2)
    risk = rehearse_risk(signals * spread, trained, rounds, 0.01)
    for chances in (risk.if_member, risk.if_not_member):
        assert ((chances > 0) & (chances < 1)).all()


def test_one_round_gives_no_risk():
    assert rehearse_risk(*references(np.ones(100), pairs=1), FPR) is None
