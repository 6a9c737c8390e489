"""Causal language modelling. Replies are TokenScores, and the signal is their mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, stacked
from leakgauge_models.inputs.words import written_words
from leakgauge_models.tasks.base import Task
from leakgauge_models.tasks.class_outputs import OutputKind
from leakgauge_models.tasks.disclosure import Disclosure
from leakgauge_models.tasks.protocols import LabelledRecords
from leakgauge_models.tasks.token_scores import UNKNOWN_END, TokenScores, of_prefixes, row_of
from leakgauge_models.tasks.traits import UsualMethods, Words
from leakgauge_proto.tensors import MalformedTensor

_VERY_FAR = 4  # between two mean log-probabilities
_METHODS = ("learned", "lira", "error-zone", "base-ratio", "trained-part", "min-k", "loss")


def disclosed(
    values: Array, ranks: Array, policy: Disclosure, random: np.random.Generator
) -> Array:
    """Log-probabilities after a policy, with NaN for those that it hides."""
    shown = np.minimum(policy.noisy(values, random), 0)
    shown = shown if policy.decimals is None else shown.round(policy.decimals)
    most = 0 if policy.label_only else policy.top_k or np.inf
    return np.where(ranks > most, np.nan, shown)


class LanguageModelling(Task):
    name = "language-model"
    words = Words(
        measure_title="Next-token accuracy",
        group_noun="length in words",
        group_title="quarter of the length in words",
        records="texts",
        full_replies="exact log-probabilities",
        training_flag="--base",
        attacker_reads="the log-probability of each token of their own prompt",
        attacker_reads_of_labels="the top choice at each token of their own prompt",
        withholding_advice=(
            "If callers do not need their prompts' log-probabilities, stop giving them."
        ),
        poor_fit=(
            "The model's top choice is right for no token of its own members. Its tokenizer may "
            "not be that of training."
        ),
        last_misreadings=("tuning on only a part of each text, such as its answer",),
    )
    usual_methods = UsualMethods(with_references=_METHODS, without_references=_METHODS)
    protocol = "completions"
    scores_tokens = True
    signal_rises = True
    needs_labels = False
    counts_tokens = True
    is_slow = True
    takes_canaries = False

    @classmethod
    def require_can_be_stated(cls) -> None:
        raise LeakgaugeError(
            "A language model is a Hugging Face folder or name, the pair (model, tokenizer), or "
            "the URL of a /v1/completions endpoint."
        )

    @classmethod
    def announce(cls, description: Any) -> None:
        description.is_language_model = True

    @classmethod
    def is_announced(cls, description: Any) -> bool:
        return bool(description.is_language_model)

    def labels(self, data: LabelledRecords, owner: str) -> Array:
        """Gives zeros: a text is its own label."""
        return np.zeros(len(data))

    def groups(self, data: LabelledRecords) -> Array:
        return np.array([len(written_words(text)) for text in data.texts or ()], float)

    def require_policy(self, policy: Disclosure) -> None:
        if policy.temperature != 1:
            raise LeakgaugeError(
                "[disclosure] temperature is for classifiers. A language model takes noise, "
                "top_k, decimals and label_only."
            )

    def disclose(self, outputs: Array, policy: Disclosure, random: np.random.Generator) -> Array:
        """Gives each token's log-probability, and of its rank only whether it is first."""
        tokens = TokenScores(replies := outputs.astype(np.float32))
        scored = tokens.scored
        tokens.log_probabilities[scored] = disclosed(
            tokens.log_probabilities[scored], tokens.ranks[scored], policy, random
        )
        tokens.ranks[:] = tokens.ranks.clip(max=2)
        return replies

    def signal(self, replies: Array, labels: Array, policy: Disclosure) -> Array:
        return TokenScores(replies).means

    def loss(self, signals: Array) -> Array:
        return -signals

    def accuracy(self, outputs: Array, labels: Array) -> float:
        tokens = TokenScores(outputs)
        return float(tokens.is_top.sum() / max(1, tokens.scored.sum()))

    def differences(self, first: Array, second: Array) -> Array:
        return np.asarray(np.abs(TokenScores(first).means - TokenScores(second).means) / _VERY_FAR)

    def mean_change(self, before: Array, after: Array, policy: Disclosure) -> float:
        return float(self.differences(before, after).mean())

    def fingerprinted(self, outputs: Array) -> Array | None:
        """Gives none: among so many numbers, some would round otherwise in another process."""
        return None

    def tokens(self, replies: Array) -> Array:
        return TokenScores(replies).counts

    def outputs_of_altered(
        self, outputs: Array, whole: LabelledRecords, altered: LabelledRecords
    ) -> Array | None:
        texts: Sequence[str] = altered.texts or ()
        are_prefixes = all(map(str.startswith, whole.texts or (), texts))
        if not are_prefixes or (TokenScores(outputs).ends == UNKNOWN_END).any():
            return None
        return of_prefixes(outputs, [*map(len, texts)])

    def outputs(self, raw: Array, kind: OutputKind | None) -> Array:
        if not np.isfinite(raw).all():
            raise ModelFailed("The model gave NaN or infinity.", "the model has no finite output")
        return raw

    def encode(self, replies: Array, response: Any) -> None:
        tokens = TokenScores(replies)
        columns = tokens.ends.astype(int), tokens.log_probabilities, tokens.is_top
        for count, cut, *row in zip(tokens.counts, tokens.cut.tolist(), *columns, strict=True):
            ends, values, is_top = (each[:count].tolist() for each in row)
            values[0] = np.nan
            response.tokens.add(ends=ends, log_probabilities=values, is_top=is_top, cut=cut)

    def decode(self, response: Any) -> Array:
        try:
            return stacked(
                [
                    row_of(each.ends, each.log_probabilities, 2 - np.array(each.is_top), each.cut)
                    for each in response.tokens
                ]
            )
        except ValueError:
            raise MalformedTensor("a text's lists of tokens differ in length") from None
