"""ROC AUC, the Brier score and log loss, against scikit-learn and a bootstrap."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from leakgauge_models.tasks import Classification
from leakgauge_models.tasks.class_outputs import log_of

measure = Classification.score_qualities


def votes(classes, records=600, trees=10, seed=0):
    """Labels, and the shares of a few trees' votes: many tie, and some are 0 for the label."""
    random = np.random.default_rng(seed)
    shares = np.arange(1.0, classes + 1) ** 2
    labels = random.choice(classes, records, p=shares / shares.sum())
    logits = 1.5 * np.eye(classes)[labels] + 1.5 * random.normal(size=(records, classes))
    return labels, random.multinomial(trees, softmax(logits, axis=1)) / trees


@pytest.mark.parametrize("classes", [2, 3, 6])
@pytest.mark.parametrize("stored_as", [np.float64, np.float32])
def test_the_measures_are_scikit_learns(classes, stored_as):
    labels, probabilities = votes(classes)
    found = measure(log_of(probabilities.astype(stored_as)).astype(stored_as), labels)
    scores = probabilities[:, 1] if classes == 2 else probabilities
    at_label = probabilities[np.arange(len(labels)), labels]
    assert (at_label == 0).any()
    assert {name: quality.value for name, quality in found.items()} == pytest.approx(
        {
            "ROC AUC": metrics.roc_auc_score(labels, scores, multi_class="ovr"),
            "Brier score": metrics.brier_score_loss(labels, scores),
            "log loss": -np.log(np.maximum(at_label, 1e-4)).mean(),
        }
    )


def test_log_loss_is_scikit_learns_above_its_floor_and_logits_need_no_scale():
    labels, probabilities = votes(3)
    probabilities = (probabilities + 0.01) / 1.03
    found = measure(np.log(probabilities) + 900, labels)
    assert found["log loss"].value == pytest.approx(metrics.log_loss(labels, probabilities))


def test_only_the_classes_that_are_present_count_in_roc_auc():
    labels, probabilities = votes(4)
    labels[labels == 1] = 3
    each = [metrics.roc_auc_score(labels == n, probabilities[:, n]) for n in (0, 2, 3)]
    assert measure(log_of(probabilities), labels)["ROC AUC"].value == pytest.approx(np.mean(each))
    assert [*measure(log_of(probabilities), 0 * labels)] == ["Brier score", "log loss"]


def test_scores_that_round_to_one_keep_their_order():
    logits = np.column_stack([np.zeros(4), [50, 60, 70, 80]])
    assert measure(logits, np.array([0, 0, 1, 1]))["ROC AUC"].value == 1


@pytest.mark.parametrize("classes", [2, 3])
def test_the_parts_give_a_bootstraps_error_of_a_paired_difference(classes):
    labels, probabilities = votes(classes)
    random = np.random.default_rng(1)
    first = log_of(probabilities + 0.02)
    second = 0.7 * first + 0.4 * random.normal(size=first.shape)
    resampled = []
    for _ in range(500):
        rows = random.integers(len(labels), size=len(labels))
        old, new = (measure(logits[rows], labels[rows]) for logits in (first, second))
        resampled.append([new[name].value - old[name].value for name in old])
    old, new = measure(first, labels), measure(second, labels)
    stated = [np.linalg.norm(new[name].parts - old[name].parts) for name in old]
    assert stated == pytest.approx(np.std(resampled, axis=0), rel=0.1)
