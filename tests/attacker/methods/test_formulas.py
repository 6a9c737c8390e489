"""Each formula against a known number or an independent calculation."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

from leakgauge import rankings
from leakgauge.evaluation import metrics
from leakgauge.methods import gaussians
from leakgauge.methods.attack_r import quantile_among
from leakgauge.methods.rmia import OfflineRmia, share_dominated
from leakgauge.methods.sequence_classifier import SequenceClassifier
from leakgauge.rankings import ranked
from leakgauge.references.reference import Reference
from leakgauge.thresholds.base import Threshold, from_non_members
from leakgauge_models.common import rng_for
from leakgauge_models.inputs.base import MAX_VIEWS
from leakgauge_models.tasks import ModelSpec, classification
from leakgauge_models.training import Recipe

FLOOR, FIRST = 1e-45, np.array([0])
TRAINED = np.array([[True], [False], [False], [True]])


def test_confidence_does_not_saturate_with_float32_scores():
    logits = np.array([[40.0, 0, 0]])
    served = softmax(logits, axis=1).astype(np.float32)
    assert served[0, 0] == 1
    assert classification.confidence(served, FIRST, FLOOR) == pytest.approx(40 - math.log(2))
    assert classification.confidence_from_logits(logits, FIRST) == pytest.approx(40 - math.log(2))
    assert classification.confidence(np.array([[1.0, 0]]), FIRST, 0.005) == pytest.approx(
        math.log(200)
    )


def test_losses_and_entropies():
    half = np.array([[0.5, 0.5]])
    assert classification.entropy(half, FLOOR) == pytest.approx(math.log(2))
    assert classification.modified_entropy(half, FIRST, FLOOR) == pytest.approx(math.log(2))
    shares = rng_for(0).dirichlet(np.ones(4), 50)
    own, others, labels = shares[:, 0], shares[:, 1:], np.zeros(50, int)
    modified = -(1 - own) * np.log(own) - (others * np.log(1 - others)).sum(axis=1)
    loss = classification.loss_from_confidence(classification.confidence(shares, labels, FLOOR))
    np.testing.assert_allclose(loss, -np.log(own))
    np.testing.assert_allclose(classification.entropy(shares, FLOOR), stats.entropy(shares, axis=1))
    np.testing.assert_allclose(classification.modified_entropy(shares, labels, FLOOR), modified)


def test_lira_widens_the_side_that_has_few_references():
    signals, trained = np.array([[4.0], [5], [6], [5], [-1], [1]]), np.arange(6)[:, None] < 4
    ratio = gaussians.likelihood_ratio(
        np.array([3.0]), signals, trained, gaussians.Pooled(2 / 3, 2)
    )
    inside, outside = stats.norm(5, (2 / 3 * 15 / 16) ** 0.5), stats.norm(0, (2 * 9 / 8) ** 0.5)
    assert ratio == pytest.approx(inside.logpdf(3) - outside.logpdf(3))


def test_rankings():
    manifest = SimpleNamespace(auxiliary_fingerprint=None)
    references = SimpleNamespace(
        losses=np.array([[0.5], [2], [4], [1.5]]),
        trained=TRAINED,
        recipe=Recipe(arch="mlp", epochs=5),
        folder=SimpleNamespace(manifest=manifest),
    )
    assert rankings.loss_gap(references) == 2
    assert (rankings.in_loss(references), rankings.out_loss(references)) == (1, 3)
    assert rankings.mean_loss(references) == 2

    def reference(trained):
        losses = np.arange(5.0)[:, None][:, trained]
        bare = SimpleNamespace(trained=trained, _stored=lambda _: losses)
        return SimpleNamespace(loss_spreads=Reference.loss_spreads.func(bare))

    references.models = [reference(trained) for trained in TRAINED]
    assert rankings.loss_trace_spread(references) == 2


def test_ties_do_not_fall_in_file_order():
    tied = SimpleNamespace(losses=np.ones((2, 1000)))
    assert ranked("loss", tied, 1000, 0)[0][:500].mean() == pytest.approx(500, abs=40)


@pytest.mark.parametrize("compare", [gaussians.likelihood_ratio, gaussians.standard_score])
def test_lira_reaches_the_gaussian_optimum(compare):
    random, count = rng_for(0), 40_000
    first = random.random((100, count)) < 0.5
    trained = np.stack([first, ~first], axis=1).reshape(200, count)
    member, own = random.random(count) < 0.5, random.normal(0, 5, count)
    references = own + 2 * trained + random.normal(size=trained.shape)
    observed = own + 2 * member + random.normal(size=count)
    scores = compare(observed, references, trained, gaussians.pool(references, trained))
    assert metrics.auc(scores, member) == pytest.approx(0.9214, abs=0.006)
    assert metrics.tpr_at(scores, member, 0.001) == pytest.approx(0.1378, abs=0.04)


def test_lira_shrinks_each_variance():
    references, pooled = np.array([[4.0], [0], [2], [8]]), gaussians.Pooled(1, 3)
    inside, outside = stats.norm(6, math.sqrt(16 / 9)), stats.norm(1, math.sqrt(26 / 9))
    ratio = gaussians.likelihood_ratio(np.array([5.0]), references, TRAINED, pooled)
    assert ratio == pytest.approx(inside.logpdf(5) - outside.logpdf(5))


@pytest.mark.parametrize("references", [[[3, 5, 1], [0, 1, 0]], [[9, 9, 9], [-9, -9, -9]]])
def test_one_pair_gives_finite_distinct_scores(references):
    references, trained = np.array(references, float), np.array([[True] * 3, [False] * 3])
    pooled = gaussians.pool(references, trained)
    scores = gaussians.likelihood_ratio(np.array([2.0, 1, -4]), references, trained, pooled)
    assert np.isfinite(scores).all() and len(set(scores)) == 3


def test_rmia():
    population = np.array([0.5, 1, 2, 4])
    assert [share_dominated(np.array([3]), population, g) for g in (1, 2)] == [0.75, 0.5]
    prior = OfflineRmia().prior(np.array([[1], [0.2], [0.6], [1]]), TRAINED)
    assert prior == pytest.approx((1.3 * 0.4 + 0.7) / 2)


def test_attack_r():
    outside = np.tile([[3.0], [1], [2]], 2)
    assert quantile_among(np.array([1.5, 0.5]), outside).tolist() == [0.375, 0.125]
    tied = np.tile([[1.0], [1], [3]], 2)
    assert quantile_among(np.array([1.0, 2]), tied).tolist() == [0.375, 0.5625]


@pytest.mark.parametrize(("shuffled", "low", "high"), [(False, 0.9, 1), (True, 0.42, 0.58)])
def test_the_sequence_classifier_learns_membership_and_nothing_else(shuffled, low, high):
    random = rng_for(0)
    member = random.random(2000) < 0.5
    sequences = np.exp(random.normal(size=(2000, 6, 5)) - member[:, None, None]).astype("f4")
    member = random.permutation(member) if shuffled else member
    classifier = SequenceClassifier.fitted(sequences[:1000], member[:1000], random)
    assert low < metrics.auc(classifier.scores(sequences[1000:]), member[1000:]) <= high


def test_views_are_distinct_and_the_first_extra_one_is_the_mirror():
    image = rng_for(0).random((1, 3, 5, 5))
    view = ModelSpec(shape=image.shape[1:], classes=()).kind.view
    assert len({view(image, number).tobytes() for number in range(MAX_VIEWS)}) == MAX_VIEWS
    np.testing.assert_array_equal(view(image, 1), image[..., ::-1])


@given(st.lists(st.integers(0, 9), min_size=11, max_size=40), st.sampled_from([0.1, 0.25, 0.5]))
def test_a_threshold_keeps_its_rate_for_an_exchangeable_record_despite_ties(values, fpr):
    scores = np.array(values, float)
    flagged = [
        from_non_members(np.delete(scores, left_out), fpr, "references", "").flags(scores)[left_out]
        for left_out in range(len(scores))
    ]
    assert np.mean(flagged) <= fpr


def test_a_threshold_needs_enough_scores_and_a_given_one_includes_itself():
    assert "takes 999 scores" in from_non_members(np.zeros(998), 0.001, "references", "").reason
    assert from_non_members(np.arange(999.0), 0.001, "references", "").value == 998
    assert Threshold(source="given", value=2).flags(np.arange(4)).tolist() == [0, 0, 1, 1]
