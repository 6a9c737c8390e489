import numpy as np
import pytest
from sklearn.metrics import roc_curve

from leakgauge.remedies.trial_leakage import _share, _share_by_shift


@pytest.mark.parametrize("levels", [1, 2, 3, 10, 10**6])
def test_the_share_identified_is_on_the_roc_curve_however_many_scores_tie(levels):
    member = np.arange(4000) < 2000
    scores = np.floor(levels * np.random.default_rng(0).random(4000) ** np.where(member, 0.2, 1))
    expected = np.interp(0.01, *roc_curve(member, scores)[:2])
    assert _share(scores, member, 0.01) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("shift", [0, 0.8, -2])
def test_the_share_by_shift_is_what_an_attacker_who_knows_each_records_mean_finds(shift):
    random = np.random.default_rng(0)
    half = random.random((2, 20_000)) < 0.5
    is_in = np.concatenate([half, ~half])
    moved = 3 * (random.normal(size=is_in.shape) + shift * is_in)
    scores = -moved if shift < 0 else moved
    expected = np.interp(0.01, *roc_curve(is_in.ravel(), scores.ravel())[:2])
    signals = moved + random.normal(0, 10, 20_000)
    assert _share_by_shift(signals, is_in, 0.01) == pytest.approx(expected, rel=0.1)
