"""Causal language modelling. Replies are TokenScores, and the signal is their mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, ModelFailed, stacked
from leakgauge_models.inputs.conversations import plain_text
from leakgauge_models.inputs.words import written_words
from leakgauge_models.tasks.base import Task
from leakgauge_models.tasks.class_outputs import OutputKind
from leakgauge_models.tasks.disclosure import Disclosure
from leakgauge_models.tasks.protocols import LabelledRecords
from leakgauge_models.tasks.token_scores import (
    UNKNOWN_END,
    TokenScores,
    as_plain_texts,
    prefix_rows,
    row_of,
)
from leakgauge_models.tasks.traits import UsualMethods, Words
from leakgauge_proto.tensors import MalformedTensor

_VERY_FAR = 4  # between two mean log-probabilities
_METHODS = ("learned", "lira", "error-zone", "base-ratio", "trained-part", "min-k", "loss")


def disclosed(
    values: Array, ranks: Array, policy: Disclosure, random: np.random.Generator
) -> Array:
    """Log-probabilities after a policy, with NaN for those that it hides."""
    shown = policy.rounded(np.minimum(policy.noisy(values, random), 0))
    last_rank_shown = 0 if policy.label_only else policy.top_k or np.inf
    return np.where(ranks > last_rank_shown, np.nan, shown)


class LanguageModelling(Task):
    """A causal model predicts each token of a text from those before it."""

    name = "language-model"
    words = Words(
        measure_title="Next-token accuracy",
        group_noun="length in words",
        group_title="quarter of the length in words",
        records="texts",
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
        last_misreadings=(
            "tuning on only a part of each text, such as its answer",
            "a --base other than the model that was tuned",
        ),
    )
    usual_methods = UsualMethods(
        with_references=_METHODS,
        without_references=_METHODS,
        for_conversations=("whole-ratio", "whole-loss"),
        of_replies=("reply-text", "reply-scores"),
    )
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
        texts = map(plain_text, data.texts or ())
        return np.array([len(written_words(text)) for text in texts], float)

    def require_policy(self, policy: Disclosure) -> None:
        if policy.temperature != 1:
            raise LeakgaugeError(
                "[disclosure] temperature is for classifiers. A language model takes noise, "
                "top_k, decimals and label_only."
            )

    def disclose(self, outputs: Array, policy: Disclosure, random: np.random.Generator) -> Array:
        """Gives each token's log-probability, and of its rank only whether it is first."""
        replies = outputs.astype(np.float32)
        tokens = TokenScores(replies)  # a view, so that writing to it changes the replies
        predicted = tokens.predicted  # a policy covers a conversation's prompt too
        tokens.log_probabilities[predicted] = disclosed(
            tokens.log_probabilities[predicted], tokens.ranks[predicted], policy, random
        )
        tokens.signed_ranks[:] = tokens.signed_ranks.clip(-2, 2)
        return replies

    def signal(self, replies: Array, labels: Array, policy: Disclosure) -> Array:
        return TokenScores(replies).means

    def loss(self, signals: Array) -> Array:
        return -signals

    def accuracy(self, outputs: Array, labels: Array) -> float:
        tokens = TokenScores(outputs)
        return float((tokens.is_top & tokens.scored).sum() / max(1, tokens.scored.sum()))

    def differences(self, first: Array, second: Array) -> Array:
        """Compares the means over the scored tokens, or over all if those differ more."""
        on_scored = TokenScores(first).means - TokenScores(second).means
        on_all = (
            TokenScores(as_plain_texts(first)).means - TokenScores(as_plain_texts(second)).means
        )
        return np.asarray(np.maximum(np.abs(on_scored), np.abs(on_all)) / _VERY_FAR)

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
        if TokenScores(outputs).is_conversation.any():
            # A shortened answer still ends its turn, and the stored row has no score for that.
            return outputs if texts == whole.texts else None
        are_prefixes = all(map(str.startswith, whole.texts or (), texts))
        if not are_prefixes or (TokenScores(outputs).ends == UNKNOWN_END).any():
            return None
        return prefix_rows(outputs, list(map(len, texts)))

    def outputs(self, raw: Array, kind: OutputKind | None) -> Array:
        if not np.isfinite(raw).all():
            raise ModelFailed("The model gave NaN or infinity.", "the model has no finite output")
        return raw

    def encode(self, replies: Array, response: Any) -> None:
        tokens = TokenScores(replies)
        ends = tokens.ends.astype(int)
        is_top, is_answer, is_conversation = tokens.is_top, tokens.scored, tokens.is_conversation
        for row, count in enumerate(tokens.counts):
            log_probabilities = tokens.log_probabilities[row, :count].tolist()
            log_probabilities[0] = np.nan  # nothing predicts the first token
            response.tokens.add(
                ends=ends[row, :count].tolist(),
                log_probabilities=log_probabilities,
                is_top=is_top[row, :count].tolist(),
                cut=bool(tokens.cut[row]),
                is_answer=is_answer[row, :count].tolist() if is_conversation[row] else [],
            )

    def decode(self, response: Any) -> Array:
        try:
            rows = []
            for text in response.tokens:
                ranks = 2 - np.array(text.is_top)  # the wire tells only the first from the rest
                answers = list(text.is_answer) or None
                rows.append(row_of(text.ends, text.log_probabilities, ranks, text.cut, answers))
            return stacked(rows)
        except ValueError:
            raise MalformedTensor("a text's lists of tokens differ in length") from None
