"""Single-label classification. Outputs are logits, replies probabilities, and the signal is φ."""

from collections.abc import Sequence

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.tasks import class_scores
from leakgauge_models.tasks.base import Task
from leakgauge_models.tasks.class_fit import commonest_share, is_like_guessing, require_class_order
from leakgauge_models.tasks.class_outputs import (
    OutputKind,
    log_of,
    output_kind_of,
    to_logits,
    usual_classes,
)
from leakgauge_models.tasks.disclosure import Disclosure
from leakgauge_models.tasks.protocols import LabelledRecords, OutputSpec
from leakgauge_models.tasks.traits import (
    ACCURACY,
    BALANCED,
    BRIER,
    LOG_LOSS,
    ROC_AUC,
    Quality,
    UsualMethods,
    Words,
)


def confidence(probabilities: Array, labels: Array, floor: float) -> Array:
    """φ = ln p_y − ln Σ_{j≠y} p_j. Never through 1 − p_y, which is 0 once p_y rounds to 1."""
    at_label, others = _split(probabilities, labels, 0.0)
    rest = others.sum(axis=1)
    return np.asarray(np.log(np.maximum(at_label, floor)) - np.log(np.maximum(rest, floor)))


def confidence_from_logits(logits: Array, labels: Array) -> Array:
    """φ = u_y − ln Σ_{j≠y} exp u_j, from logits u."""
    at_label, others = _split(logits, labels, -np.inf)
    return np.asarray(at_label - np.logaddexp.reduce(others, axis=1))


def loss_from_confidence(scaled: Array) -> Array:
    """ℓ = −ln p_y = softplus(−φ)."""
    return np.asarray(np.logaddexp(0.0, -scaled))


def top_confidence(probabilities: Array, floor: float) -> Array:
    """φ of the likeliest class. It orders records as max p does, without saturating at 1."""
    return confidence(probabilities, probabilities.argmax(axis=1), floor)


def entropy(probabilities: Array, floor: float) -> Array:
    """−Σ p_j ln p_j."""
    shares, logs, _ = _logarithms(probabilities, floor)
    return np.asarray(-(shares * logs).sum(axis=1))


def modified_entropy(probabilities: Array, labels: Array, floor: float) -> Array:
    """−(1 − p_y) ln p_y − Σ_{j≠y} p_j ln(1 − p_j), after Song and Mittal."""
    shares, logs, complement_logs = _logarithms(probabilities, floor)
    is_label = np.arange(shares.shape[1]) == labels[:, None]
    terms = np.where(is_label, np.exp(complement_logs) * logs, shares * complement_logs)
    return np.asarray(-terms.sum(axis=1))


def _logarithms(probabilities: Array, floor: float) -> tuple[Array, Array, Array]:
    """p, ln p and ln(1 − p), each [rows, classes], taking the largest p from the others."""
    shares = probabilities.astype(np.float64)
    top = np.arange(len(shares)), shares.argmax(axis=1)
    logs = np.log(np.maximum(shares, floor))
    complement_logs = np.log1p(-np.minimum(shares, 0.75))
    scaled = top_confidence(shares, floor)
    logs[top] = -loss_from_confidence(scaled)
    complement_logs[top] = -loss_from_confidence(-scaled)
    return shares, logs, complement_logs


def _split(outputs: Array, labels: Array, blank: float) -> tuple[Array, Array]:
    """Each row's output at its label [rows], and all its outputs with `blank` in that place."""
    others = outputs.astype(np.float64)
    places = np.arange(len(others)), labels
    at_label = others[places]
    others[places] = blank
    return at_label, others


def _are_close_in_logarithm(first: Array, second: Array, relative: float, absolute: float) -> bool:
    first_logs = np.log(np.maximum(first, 1e-30))
    second_logs = np.log(np.maximum(second, 1e-30))
    return bool(np.allclose(first_logs, second_logs, rtol=relative, atol=absolute))


class Classification(Task):
    """A model chooses one of the spec's classes for each record."""

    name = "classification"
    words = Words(
        group_noun="class",
        group_title="class",
        poor_fit=(
            "The model is only {accuracy:.0%} accurate on its own members, and tells their "
            "classes apart no better than guessing. Its inputs may be in the wrong form."
        ),
        last_misreadings=("labels that were recoded or have changed",),
    )
    usual_methods = UsualMethods(
        with_references=("learned", "lira", "rmia", "loss"),
        without_references=("loss", "modified-entropy", "quantile"),
        searches=("imia-pgd", "label-probe", "label-walk"),
        instead_of_searches=("correctness",),
    )
    endpoints = ("score", "label")
    protocol = "inference"
    measures = (ACCURACY, BALANCED, ROC_AUC, BRIER, LOG_LOSS)
    scores_classes = True
    signal_rises = True
    suits_built_in_networks = True

    @classmethod
    def claims(cls, spec: OutputSpec) -> bool:
        return bool(spec.classes)

    def labels(self, data: LabelledRecords, owner: str) -> Array:
        return data.columns_in(self.spec.classes, owner)

    def groups(self, data: LabelledRecords) -> Array:
        return np.asarray(np.array(data.classes, object)[data.y])

    def disclose(self, outputs: Array, policy: Disclosure, random: np.random.Generator) -> Array:
        return policy.probabilities(outputs, random)

    def averaged(self, replies: Array, policy: Disclosure) -> Array:
        """Averages the logits, which the noise was added to, as far as the policy shows them."""
        if policy.label_only and policy.noise:
            # Half a vote for each class, or one that got none would seem infinitely unlikely.
            weights = replies.sum(axis=1) + 0.5
        elif policy.label_only or policy.top_k is not None:
            return super().averaged(replies, policy)
        else:
            weights = np.exp(np.log(np.maximum(replies, policy.floor, dtype=float)).mean(axis=1))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

    def signal(self, replies: Array, labels: Array, policy: Disclosure) -> Array:
        return confidence(replies, labels, policy.floor)

    def loss(self, signals: Array) -> Array:
        return loss_from_confidence(signals)

    def accuracy(self, outputs: Array, labels: Array) -> float:
        return float((outputs.argmax(axis=1) == labels).mean())

    @classmethod
    def errors(cls, outputs: Array, labels: Array) -> Array:
        """Gives 1 for a wrong class, and 0 for the right one."""
        return np.asarray(outputs.argmax(axis=1) != labels, float)

    @classmethod
    def qualities(cls, errors: Array, labels: Array) -> dict[str, Quality]:
        _, class_of, counts = np.unique(labels, return_inverse=True, return_counts=True)
        missed = np.bincount(class_of, errors) / counts  # [classes]
        parts = (errors.mean() - errors) / len(errors)
        balanced_parts = (missed[class_of] - errors) / (counts[class_of] * len(counts))
        return {
            ACCURACY: Quality(float(1 - errors.mean()), parts, is_share=True),
            BALANCED: Quality(float(1 - missed.mean()), balanced_parts, is_share=True),
        }

    @classmethod
    def score_qualities(cls, outputs: Array, labels: Array) -> dict[str, Quality]:
        return class_scores.score_qualities(outputs, labels)

    @classmethod
    def outputs_behind(cls, replies: Array) -> Array:
        return log_of(replies)

    def usual_limits(self, drop: float) -> dict[str, float]:
        """Leaves out log loss, which a few confident mistakes can decide."""
        # The Brier score of two classes counts one of them, which is half of the sum over both.
        brier = drop / 2 if self.width == 2 else drop
        return {ACCURACY: drop, BALANCED: drop, ROC_AUC: drop, BRIER: brier}

    @classmethod
    def repeats_against(cls, noise: float) -> int:
        """Gives enough to bring the noise on logits down to about 0.5."""
        return int(np.clip(np.ceil(4 * noise**2), 4, 64))

    def mean_change(self, before: Array, after: Array, policy: Disclosure) -> float:
        """Compares the logarithms, which show a change in a small probability too."""
        old = np.log(np.maximum(before.astype(float), policy.floor))
        new = np.log(np.maximum(after.astype(float), policy.floor))
        return float((np.abs(old - new) / (1 - np.maximum(old, new))).mean())

    def trivial_accuracy(self, labels: Array) -> float:
        return commonest_share(labels)

    def fits_poorly(self, replies: Array, labels: Array) -> bool:
        return is_like_guessing(replies, labels)

    def require_right_order(self, replies: Array, labels: Array) -> None:
        require_class_order(replies.argmax(axis=1), labels, self.spec.classes)

    def are_same_again(self, first: Array, second: Array) -> bool:
        return _are_close_in_logarithm(first, second, relative=1e-3, absolute=1e-3)

    def are_same_but_for_rounding(self, first: Array, second: Array) -> bool:
        return _are_close_in_logarithm(first, second, relative=0.02, absolute=0.1)

    def exact_loss(self, outputs: Array, labels: Array) -> Array:
        return loss_from_confidence(confidence_from_logits(outputs, labels))

    def likelihood(self, signals: Array) -> Array:
        from scipy.special import expit

        return np.asarray(expit(signals))

    def signal_limit(self, signals: Array, policy: Disclosure) -> float:
        """Gives half a step past the most confident output short of 1."""
        # A forest's votes move in steps. Its 0, floored as a float's, would dwarf all the others.
        sizes = np.abs(signals)
        floored = sizes > -np.log(policy.floor) - 0.1
        if not floored.any():
            return np.inf
        return float(sizes[~floored].max(initial=0) + np.log(2))

    @classmethod
    def classes(
        cls, stated: tuple[str, ...] | None, width: int | None, labels: Sequence[str]
    ) -> tuple[str, ...]:
        classes = stated or usual_classes(width, labels)
        if len(set(classes)) < max(2, len(classes)):
            raise LeakgaugeError("A model has two or more classes, each with a name of its own.")
        return classes

    @classmethod
    def output_kind(cls, raw: Array, declared: OutputKind | None) -> OutputKind | None:
        return output_kind_of(raw, declared)

    def outputs(self, raw: Array, kind: OutputKind | None) -> Array:
        return to_logits(raw, kind or "logits", self.spec.classes)
