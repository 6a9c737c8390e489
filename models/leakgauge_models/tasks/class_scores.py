"""How good a classifier's scores are: their ranking, and their worth as probabilities.

Logarithms of probabilities are [records, classes], and labels [records].
"""

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.tasks.traits import BRIER, LOG_LOSS, ROC_AUC, Quality

# A forest can say 0, and one such record would otherwise make the log loss infinite.
LOG_LOSS_FLOOR = 1e-4
# Log-odds this close count as a tie. Equal probabilities differ by less after a float32.
_TIE = 2e-6


def score_qualities(logits: Array, labels: Array) -> dict[str, Quality]:
    """Gives ROC AUC, the Brier score and log loss. Records of one class have no ROC AUC."""
    shifted = logits.astype(np.float64) - logits.max(axis=1, keepdims=True)
    logs = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    qualities = {}
    if labels.min() != labels.max():
        qualities[ROC_AUC] = _roc_auc(logs, labels)
    qualities[BRIER] = _brier_score(logs, labels)
    qualities[LOG_LOSS] = _log_loss(logs, labels)
    return qualities


def _roc_auc(logs: Array, labels: Array) -> Quality:
    """The mean, over the classes that are present, of each one's AUC against the rest."""
    odds = _log_odds(logs)
    # With two classes, each has the same AUC against the other.
    classes = [1] if logs.shape[1] == 2 else np.unique(labels).tolist()
    total, parts = 0.0, np.zeros(len(labels))
    for label in classes:
        auc, of_class = _auc_with_parts(odds[:, label], labels == label)
        total += auc
        parts += of_class
    return Quality(total / len(classes), parts / len(classes), is_share=True)


def _log_odds(logs: Array) -> Array:
    """ln p − ln(1 − p), which ranks records as p does, and still does where p rounds to 1."""
    top = np.arange(len(logs)), logs.argmax(axis=1)
    others = logs.copy()
    others[top] = -np.inf
    complements = np.log1p(-np.exp(others))
    complements[top] = np.logaddexp.reduce(others, axis=1)
    return np.asarray(logs - complements)


def _auc_with_parts(scores: Array, positive: Array) -> tuple[float, Array]:
    """Gives the AUC and DeLong's parts, from each record's share of the other side that it beats.

    A tie counts as half.
    """
    order = np.argsort(scores)
    level = np.empty(len(scores), int)  # records that tie have the same one
    level[order] = np.r_[0, np.cumsum(np.diff(scores[order]) > _TIE)]
    positives = np.bincount(level, positive)
    negatives = np.bincount(level, ~positive)
    negatives_below = (negatives.cumsum() - negatives / 2) / negatives.sum()
    positives_above = 1 - (positives.cumsum() - positives / 2) / positives.sum()
    auc = float(positives @ negatives_below / positives.sum())
    of_positives = (negatives_below[level] - auc) / positives.sum()
    of_negatives = (positives_above[level] - auc) / negatives.sum()
    return min(auc, 1.0), np.where(positive, of_positives, of_negatives)


def _brier_score(logs: Array, labels: Array) -> Quality:
    """The squared error of the probabilities: of one of two classes, or summed over more."""
    residuals = np.exp(logs)
    residuals[np.arange(len(labels)), labels] -= 1
    losses = (residuals**2).sum(axis=1)
    return _mean(losses / 2 if logs.shape[1] == 2 else losses)


def _log_loss(logs: Array, labels: Array) -> Quality:
    at_label = logs[np.arange(len(labels)), labels]
    return _mean(-np.maximum(at_label, np.log(LOG_LOSS_FLOOR)))


def _mean(losses: Array) -> Quality:
    return Quality(float(losses.mean()), (losses - losses.mean()) / len(losses), is_share=False)
