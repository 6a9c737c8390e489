"""The interface of a task."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.tasks.class_outputs import OutputKind
from leakgauge_models.tasks.disclosure import Disclosure
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.tensors import decode, encode

if TYPE_CHECKING:
    from leakgauge_models.data import Dataset
    from leakgauge_models.tasks.spec import ModelSpec


class Task(ABC):
    """What a model's outputs mean: how they become a reply, a signal, a loss and an accuracy.

    An instance serves one model's spec. Outputs and replies are [rows, width], and labels [rows].
    Where the width varies by record, it is `width` or more, and zeros fill out a row.
    A signal is one number a record, which is distributed otherwise if the model trained on it.
    """

    name: ClassVar[str]
    endpoints: ClassVar[tuple[str, ...]] = ("score",)
    measure: ClassVar[str] = "accuracy"  # what `accuracy` is called
    group_noun: ClassVar[str] = "label"  # what `groups` gives
    signal_rises: ClassVar[bool] = False  # whether training on a record only raises its signal

    def __init__(self, spec: ModelSpec) -> None:
        self.spec, self.width = spec, len(spec.classes) or 1

    @classmethod
    @abstractmethod
    def claims(cls, spec: ModelSpec) -> bool:
        """Whether a model with this spec has this task."""

    @abstractmethod
    def labels(self, data: Dataset, owner: str) -> Array:
        """The records' labels in this model's terms. A refusal calls the model `owner`."""

    @abstractmethod
    def disclose(self, outputs: Array, policy: Disclosure, random: np.random.Generator) -> Array:
        """The float32 replies that Score gives for these outputs."""

    @abstractmethod
    def signal(self, replies: Array, labels: Array, policy: Disclosure) -> Array:
        """Each record's signal, from replies that were given under `policy`."""

    @abstractmethod
    def loss(self, signals: Array) -> Array:
        """The loss that each signal stands for: 0 or more, and higher for a worse fit."""

    @abstractmethod
    def accuracy(self, outputs: Array, labels: Array) -> float:
        """How well the model predicts these records, where 1 is perfect."""

    def groups(self, data: Dataset) -> Array:
        """What an audit breaks leakage down by, [N]: names, or numbers to put in quarters."""
        return self.labels(data, "the model's")

    def tokens(self, replies: Array) -> Array | None:
        """The tokens that each reply cost, for a task that is paid by the token."""
        return None

    def outputs_of_altered(self, outputs: Array, whole: Dataset, altered: Dataset) -> Array | None:
        """The outputs for altered records, where those for the whole ones settle them."""
        return None

    def encode(self, replies: Array, response: Any) -> None:
        """Puts replies in a ScoreResponse."""
        encode(replies, into=response.probabilities)

    def decode(self, response: Any) -> Array:
        return decode(response.probabilities, wire.DTYPE_FLOAT32, "probabilities")

    def scaled_to(self, labels: Array) -> Task:
        """The task with its signals in a unit that suits these labels."""
        return self

    def require_policy(self, policy: Disclosure) -> None:
        """Refuses a policy with a step that means nothing for this task."""
        return

    def averaged(self, replies: Array, policy: Disclosure) -> Array:
        """One reply for each input, from its repeats [rows, repeats, width]."""
        return np.asarray(replies.mean(axis=1))

    def differences(self, first: Array, second: Array) -> Array:
        """How far two sets of replies are apart, [rows], where 1 is very far."""
        return np.asarray(np.abs(first - second).max(axis=1))

    def exact_loss(self, outputs: Array, labels: Array) -> Array:
        """Each record's loss, from outputs that no policy has touched."""
        return self.loss(self.signal(outputs, labels, Disclosure()))

    def likelihood(self, signals: Array) -> Array:
        """The likelihood of the label that each signal stands for."""
        return np.asarray(np.exp(-self.loss(signals)))

    def signal_limit(self, signals: Array, policy: Disclosure) -> float:
        """The size to which signals are clipped, for models whose outputs move in steps."""
        return np.inf

    @classmethod
    def classes(
        cls, stated: tuple[str, ...] | None, width: int | None, labels: Sequence[str]
    ) -> tuple[str, ...]:
        """A model's classes, from those that it states, its output's width and the data's."""
        return ()

    @classmethod
    def output_kind(cls, raw: Array, declared: OutputKind | None) -> OutputKind | None:
        """Which form a runtime's raw outputs have, judged by a first batch."""
        return declared

    def outputs(self, raw: Array, kind: OutputKind | None) -> Array:
        """Checks a runtime's raw outputs, and gives them in the task's own form."""
        return raw.astype(np.float64)
