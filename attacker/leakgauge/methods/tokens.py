"""Methods for a language model that train nothing: one query a text, and perhaps the base model."""

from abc import abstractmethod

import numpy as np
from pydantic import Field

from leakgauge.methods.base import AttackContext, Method, Needs, Scored, Scorer
from leakgauge.oracles.base import Oracle
from leakgauge_models.common import Array
from leakgauge_models.tasks import LanguageModelling
from leakgauge_models.tasks.token_scores import HIDDEN, TokenScores, mean_over

# What an audit of a language model runs, where it has what each needs.
USUAL_FOR_TEXTS = ("learned", "lira", "error-zone", "base-ratio", "min-k", "loss")
_FIRST_TEXTS = 16  # asked apart, so that a wrong base is refused before the rest are paid for
_ROUNDING = 1e-4  # how far two runs of one float32 model may differ
_TIE_BREAK = 1e-6


class MinK(Method):
    """Scores the mean of a text's lowest log-probabilities (Shi et al.)."""

    k: float = Field(default=0.2, gt=0, le=1)

    def needs(self) -> Needs:
        return Needs(task=LanguageModelling)

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        return lambda rows: Scored(min_k(TokenScores(oracle.replies(rows)[:, 0]), self.k))


class _AgainstBase(Method):
    def needs(self) -> Needs:
        return Needs(task=LanguageModelling, base=True)

    @abstractmethod
    def formula(self, gains: Array, scored: Array, is_top: Array) -> Array:
        """Scores texts from the target's log-probabilities less the base's, [texts, tokens]."""

    def prepare(self, oracle: Oracle, context: AttackContext) -> Scorer:
        base, texts = context.references.base, context.candidates.x[:, 0]
        assert base is not None, "needs are checked before a method runs"

        def of_part(rows: Array) -> Array:
            replies = oracle.replies(rows)[:, 0]
            answered = texts[rows[: len(replies)]].tolist()
            gains, scored = base.compared(answered, replies, oracle.spec, oracle.disclosure)
            return self.formula(
                gains * (np.abs(gains) > _ROUNDING), scored, TokenScores(replies).is_top
            )

        def score(rows: Array) -> Scored:
            first = of_part(rows[:_FIRST_TEXTS])
            rest = rows[_FIRST_TEXTS:] if len(first) == _FIRST_TEXTS else rows[:0]
            return Scored(np.concatenate([first, of_part(rest)]) if len(rest) else first)

        return score


class BaseRatio(_AgainstBase):
    """Scores the mean gain in log-probability over the base."""

    def formula(self, gains: Array, scored: Array, is_top: Array) -> Array:
        return mean_over(gains, scored, 0)


class ErrorZone(_AgainstBase):
    """Scores the share of gains among changes from the base, where the top choice is wrong."""

    def formula(self, gains: Array, scored: Array, is_top: Array) -> Array:
        errors = scored & ~is_top
        raised, moved = ((each * errors).sum(axis=1) for each in (gains.clip(min=0), np.abs(gains)))
        shares = np.divide(raised, moved, out=np.full(len(moved), 0.5), where=moved > 0)
        # A text that is predicted whole is the most memorised.
        shares[scored.any(axis=1) & ~errors.any(axis=1)] = 2
        return np.asarray(shares + _TIE_BREAK * np.arcsinh(mean_over(gains, scored, 0)))


def min_k(tokens: TokenScores, share: float) -> Array:
    counts = tokens.scored.sum(axis=1)
    kept = np.minimum(counts, np.maximum(1, (counts * share + 1e-9).astype(int)))
    ordered = np.sort(np.where(tokens.scored, tokens.filled, 1), axis=1)
    return mean_over(ordered, np.arange(ordered.shape[1]) < kept[:, None], HIDDEN)
