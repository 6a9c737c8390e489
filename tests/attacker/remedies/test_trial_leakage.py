import numpy as np
import pytest
from sklearn.metrics import roc_curve

from leakgauge.remedies.trial_leakage import _share


@pytest.mark.parametrize("levels", [1, 2, 3, 10, 10**6])
def test_the_share_identified_is_on_the_roc_curve_however_many_scores_tie(levels):
    member = np.arange(4000) < 2000
    scores = np.floor(levels * np.random.default_rng(0).random(4000) ** np.where(member, 0.2, 1))
    expected = np.interp(0.01, *roc_curve(member, scores)[:2])
    assert _share(scores, member, 0.01) == pytest.approx(expected, abs=0.002)
