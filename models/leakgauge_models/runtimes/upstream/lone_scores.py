"""Notices when a server that gave one score a row begins to give labels in its place.

A label of 1 and a probability of 1 look alike. So the server is asked again about a row whose score
had a fraction when the service started.
"""

import time

import numpy as np

from leakgauge_models.common import Array, ModelFailed
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.upstream.relays import relaying

_CERTAIN = 100  # only a probability of exactly 0 or 1 is read as a larger logit
_RECHECK_SECONDS = 1.0


class LoneScoreCheck:
    def __init__(self, model: ModelAdapter, scores_are_hidden: bool) -> None:
        """Where a policy hides scores, it goes by the clock, or a reply's time would show one."""
        self._model = model
        self._goes_by_clock = scores_are_hidden
        self._passed_at = -np.inf
        example = model.one_pass_of_examples()
        self._witness = example[~self._are_whole(model.predict(example))][:1]

    def require_scores(self, logits: Array) -> None:
        """Raises ModelFailed if these logits [rows, 2] were read from labels."""
        if self._goes_by_clock:
            is_due = time.monotonic() - self._passed_at > _RECHECK_SECONDS
        else:
            is_due = bool(self._are_whole(logits).all())
        if not is_due or not len(self._witness):
            return
        with relaying(None):  # the witness is a training record, and no row of the caller's
            witnessed = self._model.predict(self._witness)
        if self._are_whole(witnessed).all():
            raise ModelFailed(
                "The server gave labels where it gave scores before.",
                "the upstream gave labels where it gave scores before",
            )
        self._passed_at = time.monotonic()

    def _are_whole(self, logits: Array) -> Array:
        """Whether the server gave a whole number for each row."""
        gaps = logits[:, 1] - logits[:, 0]
        if self._model.kind == "logits":
            return np.asarray(gaps % 1 == 0)
        return np.asarray(abs(gaps) > _CERTAIN)
