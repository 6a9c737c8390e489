"""The private EBM's guarantee, worked out again from what interpret really computes and draws."""

import math

import numpy as np
import pytest
from interpret.utils import _preprocessor
from interpret.utils._native import Booster, Native
from scipy.integrate import quad
from scipy.stats import norm

from helpers import records
from leakgauge_models.training.ebm_budget import interpret_budget
from leakgauge_models.training.ebm_fitting import private_ebm
from leakgauge_models.training.privacy import Privacy
from leakgauge_models.training.public_tables import NumberColumn, PublicTable, TextColumn

RATE = 0.5
FORM = PublicTable(
    width=2,
    columns=None,
    numbers=[NumberColumn(place=0, cuts=[-1, 0, 1], if_missing=0)],
    texts=[TextColumn(place=1, categories=["a", "b", "of no other member"])],
)
TASKS = {
    "two classes": FORM.changed(classes=(0, 1)),
    "three classes": FORM.changed(classes=(0, 1, 2)),
    "regression": FORM.changed(range=(100, 101)),
}


def members_for(public, count=400):
    random = np.random.default_rng(0)
    x = np.empty((count, 2), object)
    x[:, 0], x[:, 1] = random.normal(size=count), random.choice(["a", "b"], count)
    if public.range:
        return x, 100.2 + 0.6 * (x[:, 0] < 0).astype(float)
    return x, (x[:, 0] < 0).astype(int)  # so that no member has a third class


def train(x, y, public, privacy):
    settings = {"max_bins": 8, "max_rounds": 20, "learning_rate": RATE}
    return private_ebm(x, y, public, settings | interpret_budget(privacy, public.models, 0.2), 0)


class Watcher:
    """Notes each sum before its noise. It can replay the noisy results of an earlier training."""

    def __init__(self, patch, earlier=None):
        self.deviations, self.bins, self.sums, self.updates, self.histograms = [], [], [], [], []
        draw, read, write = (
            Native.generate_gaussian_random,
            Booster.get_term_update,
            Booster.set_term_update,
        )

        def drawn(native, rng, stddev, count):
            self.deviations.append((stddev, count))
            return draw(native, rng, stddev, count)

        def summed(booster):
            self.sums.append(read(booster).copy())
            return read(booster)

        def written(booster, term, update):
            self.updates.append(earlier.updates[len(self.updates)] if earlier else update.copy())
            write(booster, term, self.updates[-1])

        def binning(original):
            def binned(values, weights, *more):
                levels, codes = np.unique(values, return_inverse=True)
                self.histograms.append((levels, np.bincount(codes, weights), more[0]))
                own = original(values, weights, *more)
                self.bins.append(earlier.bins[len(self.bins)] if earlier else own)
                cuts, noisy_weights = self.bins[-1]
                return cuts.copy(), noisy_weights.copy()

            return binned

        patch.setattr(Native, "generate_gaussian_random", drawn)
        patch.setattr(Booster, "get_term_update", summed)
        patch.setattr(Booster, "set_term_update", written)
        for name in "private_numeric_binning", "private_categorical_binning":
            patch.setattr(_preprocessor, name, binning(getattr(_preprocessor, name)))


def watched(*arguments, earlier=None):
    with pytest.MonkeyPatch.context() as patch:
        watcher = Watcher(patch, earlier)
        train(*arguments)
    return watcher


def delta_of(mu, epsilon):
    """The definition of δ, integrated for two normal distributions that are μ apart."""
    crossing = epsilon / mu + mu / 2

    def excess(point):
        return norm.pdf(point, mu) - math.exp(epsilon + norm.logpdf(point))

    return quad(excess, crossing, crossing + 20, epsabs=0)[0]


@pytest.mark.parametrize("public", TASKS.values(), ids=TASKS)
@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-5), (1, 1e-5), (8, 1e-12), (200, 1e-5)])
def test_all_the_noise_together_gives_the_asked_guarantee(public, epsilon, delta):
    seen = watched(*members_for(public), public, Privacy(epsilon=epsilon, delta=delta))
    # One record moves a histogram by 1, and a step's sums by the rate, as the next test shows.
    of_bins = [deviation for *_, deviation in seen.histograms]
    of_steps = [deviation for deviation, _ in seen.deviations if deviation not in of_bins]
    assert (len(of_bins), len(of_steps)) == (2 * public.models, 2 * 20 * public.models)
    mu = math.hypot(*(1 / np.array(of_bins)), *(RATE / np.array(of_steps)))
    assert delta_of(mu, epsilon) <= delta
    if epsilon < 100:
        assert delta_of(1.01 * mu, epsilon) > delta  # and none of the budget is wasted


@pytest.mark.parametrize("public", TASKS.values(), ids=TASKS)
@pytest.mark.parametrize("cells", [(1e30, "of no other member"), (np.nan, None), (-1e30, "new")])
def test_one_more_member_moves_no_sum_further_than_the_noise_allows_for(public, cells):
    x, y = members_for(public)
    label = 1e9 if public.range else public.classes[-1]
    privacy = Privacy(epsilon=8)
    without = watched(x, y, public, privacy)
    more = np.r_[np.array([cells], object), x], np.r_[label, y]
    with_it = watched(*more, public, privacy, earlier=without)

    assert with_it.deviations == without.deviations
    for (levels, counts, _), (old_levels, old_counts, _) in zip(
        with_it.histograms, without.histograms, strict=True
    ):
        assert levels.tolist() == old_levels.tolist()
        assert np.abs(counts - old_counts).sum() == pytest.approx(1)
    moves = [new - old for new, old in zip(with_it.sums, without.sums, strict=True)]
    for move in moves:
        # Each bin shows the sum of its section, and only one section may move.
        moved = np.flatnonzero(np.abs(move) > 1e-4)
        assert len(moved) == 0 or np.ptp(move[moved[0] : moved[-1] + 1]) < 1e-4
    assert 0.4 * RATE < max(np.abs(move).max() for move in moves) <= RATE + 1e-4


def test_bins_are_coarse_and_each_has_several_records():
    random = np.random.default_rng(0)
    values = np.r_[random.normal(50, 10, 300), 123456.789]
    public = PublicTable.of_inputs(records(np.c_[values, np.ones(301)]), is_named=False)
    (column,) = public.numbers  # the constant one is left out
    assert len(column.cuts) > 10
    assert all(cut % 2 == 0 for cut in (*column.cuts, column.if_missing))
    assert np.bincount(np.searchsorted(column.cuts, values, "right")).min() >= 5
