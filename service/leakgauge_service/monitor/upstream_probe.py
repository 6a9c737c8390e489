"""Tells one upstream model from the next, by its answers to a few fixed rows."""

from typing import NamedTuple

import numpy as np

from leakgauge_models.common import Array, InputsRefused, digest, rng_for
from leakgauge_models.common.errors import UpstreamError
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.tasks import Disclosure, Model
from leakgauge_service.config import ServiceConfig
from leakgauge_service.monitor.risks import Risks

# Of the mean relative change. Half precision rounds a row by its batch, and stays below this.
_TOLERANCE = 0.005
_TIMES_THE_NOISE = 3  # by which a change must exceed that between two new replies


class _Answers(NamedTuple):
    """What the upstream gave when it was asked twice."""

    outputs: Array
    noise: float  # the change between the two
    fingerprint: Array | None  # where both have the same


class UpstreamProbe:
    """Keeps the upstream's answers to the rows. Any call that asks it may raise ModelFailed."""

    def __init__(self, model: ModelAdapter) -> None:
        self._model = model
        self._rows = _mixed(model.example)
        try:
            self._known = self._ask_twice()
        except (InputsRefused, UpstreamError):
            self._rows = model.example
            self._known = self._ask_twice()

    @property
    def is_telling(self) -> bool:
        """Whether another model would surely show. Labels or noisy scores may hide one."""
        return self._known.fingerprint is not None and self._model.kind != "labels"

    def identity(self, risks: Risks | None) -> str:
        """Names the model alike at each start and on each replica, even if its answers vary."""
        fingerprint = self._known.fingerprint
        if self.is_telling:
            return digest(fingerprint)
        # New risks are then the best sign of a new model.
        values = None if risks is None else risks.values
        return digest(self._model.runtime.fingerprint, fingerprint, values)

    def answers_as_before(self) -> bool:
        return self._change(self._known.outputs, self._model.predict(self._rows)) <= _TOLERANCE

    def finds_another_model(self) -> bool:
        """Whether the answers have moved more than noise explains. If so, it keeps the new ones."""
        now = self._ask_twice()
        change = self._change(self._known.outputs, now.outputs)
        if change <= _TOLERANCE + _TIMES_THE_NOISE * now.noise:
            return False
        self._known = now
        return True

    def _ask_twice(self) -> _Answers:
        first, second = self._model.predict(self._rows), self._model.predict(self._rows)
        fingerprint, again = map(self._model.task.fingerprinted, (first, second))
        if digest(fingerprint) != digest(again):
            fingerprint = None
        return _Answers(first, self._change(first, second), fingerprint)

    def _change(self, before: Array, after: Array) -> float:
        task, policy, random = self._model.task, Disclosure(), rng_for(0, "no noise")
        old, new = (task.disclose(outputs, policy, random) for outputs in (before, after))
        return task.mean_change(old, new, policy)


def probe_for(model: Model, config: ServiceConfig) -> UpstreamProbe | None:
    """Gives a probe for a proxy whose monitor depends on which model answers, or else None."""
    if not (isinstance(model, ModelAdapter) and model.runtime.is_remote):
        return None
    # A language model's answers give no fingerprint, so only risks are a reason to pay for them.
    can_block = config.enforce.is_used("training_records") and not model.task.counts_tokens
    return UpstreamProbe(model) if can_block or config.monitor.risk else None


def _mixed(example: Array) -> Array:
    """Makes rows that take each cell from a random example. A bare text stays as it is.

    The examples are training records, for which all models that memorise may answer alike.
    """
    random = rng_for(0, "probing the upstream")
    return np.take_along_axis(example, random.integers(len(example), size=example.shape), axis=0)
