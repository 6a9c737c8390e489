"""The replies of a /v1/completions endpoint, checked and read."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from leakgauge_models.common import Array
from leakgauge_models.tasks.completions import Token
from leakgauge_models.tasks.token_scores import HIDDEN, UNKNOWN_END, row_of

_SAME = 1e-6
_FLOOR = -100.0  # vLLM writes -9999 for minus infinity, which would swamp a mean
_NOT_LISTED = 2**20  # the rank of a token that is known only not to be among the likeliest
_DEEPEST_FIELD = 4  # as in choices.0.logprobs.top_logprobs
_Value = Annotated[float, Field(allow_inf_nan=False)]


class Logprobs(BaseModel):
    tokens: list[str] = []
    token_logprobs: list[_Value | None] = []
    top_logprobs: list[dict[str, _Value] | None] | None = None

    def read(self, asked: int) -> tuple[Token, ...]:
        """Returns the tokens, each with at most the alternatives that were asked for."""
        tops = self.top_logprobs or [None] * len(self.tokens)
        columns = zip(self.tokens, self.token_logprobs, tops, strict=True)
        return tuple(_token(text, value, top or {}, asked) for text, value, top in columns)


class Choice(BaseModel):
    text: str
    index: int = 0
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class Usage(BaseModel):
    prompt_tokens: int = Field(ge=0, lt=2**31)
    completion_tokens: int | None = Field(default=None, ge=0, lt=2**31)


class CompletionsReply(BaseModel):
    choices: list[Choice]
    usage: Usage | None = None


def faults_in(error: ValidationError) -> str:
    """Names a reply's bad fields. It names no alternative's key, which is a word of a record."""
    faults = []
    for problem in error.errors()[:5]:
        path = ".".join(map(str, problem["loc"][:_DEEPEST_FIELD]))
        faults.append(f"{path}: {problem['msg']}" if path else problem["msg"])
    return "; ".join(dict.fromkeys(faults))


def _token(text: str, value: float | None, top: dict[str, float], asked: int) -> Token:
    # A server adds the token itself where it is not among those asked for. That says more than
    # the values do, which may be rounded or noisy.
    is_added = len(top) == asked + 1 and text in top
    likeliest = (pair for pair in top.items() if not (is_added and pair[0] == text))
    listed = tuple(sorted(likeliest, key=lambda pair: -pair[1])[:asked])
    if not listed:
        # A token with more than half of the probability must be the likeliest.
        is_likeliest = value is not None and value > -np.log(2)
        return Token(text, value, 1 if is_likeliest else _NOT_LISTED)
    # Parts of a character all read alike, and some servers spell an alternative another way.
    for rank, (name, listed_value) in enumerate(listed, start=1):
        if value is None:
            is_the_token = name == text
        else:
            is_the_token = abs(listed_value - value) <= _SAME and not is_added
        if is_the_token:
            return Token(text, value, rank, listed)
    return Token(text, value, _NOT_LISTED, listed)


def row_for(prompt: str, tokens: tuple[Token, ...], cut: bool) -> Array:
    """Makes a prompt's row of TokenScores. Tokens have ends only if they spell the prompt."""
    texts = [token.text for token in tokens]
    ends: Any = [UNKNOWN_END] * len(texts)
    for first in (0, 1):  # the first may be one that the server added
        if "".join(texts[first:]) == prompt:
            ends = np.cumsum([0] * first + [len(text) for text in texts[first:]])
    values = [_log_probability(token) for token in tokens]
    return row_of(ends, np.maximum(values, _FLOOR), [token.rank for token in tokens], cut)


def _log_probability(token: Token) -> float:
    if token.log_probability is not None:
        return token.log_probability
    return HIDDEN if token.rank > 1 else 0.0
