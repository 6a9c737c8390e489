"""The one-run bound on ε, against its paper's worked figures and a mechanism of known ε."""

import numpy as np
import pytest
from scipy.special import expit

from leakgauge.evaluation.one_run import best_guesses, lower_bound


@pytest.mark.parametrize(
    ("canaries", "guesses", "right", "delta", "bound"),
    [
        (1000, 1000, 1000, 0, 5.8091),
        (100, 100, 75, 0, 0.7022),
        (100, 100, 75, 1e-4, 0.6995),
        (1000, 100, 75, 1e-4, 0.6730),
        (100, 100, 50, 0, 0),
        (100, 10, 0, 1e-5, 0),
    ],
)
def test_the_papers_figures(canaries, guesses, right, delta, bound):
    assert lower_bound(canaries, guesses, right, delta) == pytest.approx(bound, abs=1e-4)


def test_the_best_of_several_guesses_seldom_passes_the_epsilon_of_randomised_response():
    random, bounds = np.random.default_rng(0), []
    for _ in range(100):
        included = random.random(400) < 0.5
        said = included == (random.random(400) < expit(1))
        bounds.append(best_guesses(said + random.random(400) / 2, included, 0).bound)
    assert np.mean(np.array(bounds) > 1) <= 0.05 and np.median(bounds) > 0.7
