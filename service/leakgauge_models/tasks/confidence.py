"""What a model's output says of one record. Labels are column indexes [rows]."""

import numpy as np

from leakgauge_models.common import Array


def confidence(probabilities: Array, labels: Array, floor: float) -> Array:
    """φ = ln p_y − ln Σ_{j≠y} p_j. Never through 1 − p_y, which is 0 once p_y rounds to 1."""
    own, others = _split(probabilities, labels, 0.0)
    scaled: Array = np.log(np.maximum(own, floor)) - np.log(np.maximum(others.sum(axis=1), floor))
    return scaled


def confidence_from_logits(logits: Array, labels: Array) -> Array:
    own, others = _split(logits, labels, -np.inf)
    scaled: Array = own - np.logaddexp.reduce(others, axis=1)
    return scaled


def loss_from_confidence(scaled: Array) -> Array:
    """ℓ = −ln p_y = softplus(−φ)."""
    loss: Array = np.logaddexp(0.0, -scaled)
    return loss


def top_confidence(probabilities: Array, floor: float) -> Array:
    """φ of the likeliest class. It orders records as max p does, without saturating at 1."""
    return confidence(probabilities, probabilities.argmax(axis=1), floor)


def entropy(probabilities: Array, floor: float) -> Array:
    """−Σ p_j ln p_j."""
    shares, logs, _ = _logarithms(probabilities, floor)
    total: Array = -(shares * logs).sum(axis=1)
    return total


def modified_entropy(probabilities: Array, labels: Array, floor: float) -> Array:
    """−(1 − p_y) ln p_y − Σ_{j≠y} p_j ln(1 − p_j), after Song and Mittal."""
    shares, logs, complement_logs = _logarithms(probabilities, floor)
    is_label = np.arange(shares.shape[1]) == labels[:, None]
    terms = np.where(is_label, np.exp(complement_logs) * logs, shares * complement_logs)
    total: Array = -terms.sum(axis=1)
    return total


def _logarithms(probabilities: Array, floor: float) -> tuple[Array, Array, Array]:
    """p, ln p and ln(1 − p), each [rows, classes], taking the largest p from the others."""
    shares = probabilities.astype(np.float64)
    top = np.arange(len(shares)), shares.argmax(axis=1)
    logs = np.log(np.maximum(shares, floor))
    complement_logs = np.log1p(-np.minimum(shares, 0.75))
    scaled = top_confidence(shares, floor)
    logs[top], complement_logs[top] = -loss_from_confidence(scaled), -loss_from_confidence(-scaled)
    return shares, logs, complement_logs


def _split(outputs: Array, labels: Array, blank: float) -> tuple[Array, Array]:
    others = outputs.astype(np.float64)
    at_label = np.arange(len(others)), labels
    own = others[at_label]
    others[at_label] = blank
    return own, others
