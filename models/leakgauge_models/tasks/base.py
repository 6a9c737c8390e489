"""The interface of a task."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, Self

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.tasks.class_outputs import OutputKind
from leakgauge_models.tasks.disclosure import Disclosure
from leakgauge_models.tasks.protocols import LabelledRecords, OutputSpec
from leakgauge_models.tasks.traits import ACCURACY, Quality, UsualMethods, Words
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.tensors import decode, encode


class Task(ABC):
    """What a model's outputs mean: how they become a reply, a signal, a loss and an accuracy.

    An instance serves one model's spec. Outputs and replies are [rows, width], and labels [rows].
    Where the width varies by record, it is `width` or more, and zeros fill out a row.
    A signal is one number a record, which is distributed otherwise if the model trained on it.
    """

    name: ClassVar[str]
    words: ClassVar[Words] = Words()
    usual_methods: ClassVar[UsualMethods] = UsualMethods()
    endpoints: ClassVar[tuple[str, ...]] = ("score",)
    # The standard protocol by which a service offers it, beside leakgauge's own.
    protocol: ClassVar[Literal["inference", "completions"] | None] = None
    # The key of `qualities` that `accuracy` also measures.
    main_quality: ClassVar[str] = ACCURACY
    # The keys of `qualities`, and then those of `score_qualities`.
    measures: ClassVar[tuple[str, ...]] = ()

    # What the outputs hold. Code that reads them by itself asks for the form that it needs.
    scores_classes: ClassVar[bool] = False  # a column for each class of the spec
    scores_tokens: ClassVar[bool] = False  # rows that `TokenScores` reads, as a causal model gives
    predicts_numbers: ClassVar[bool] = False  # a number in the label's own unit

    signal_rises: ClassVar[bool] = False  # training on a record only raises its signal
    needs_labels: ClassVar[bool] = True  # a file of records must have a column of labels
    counts_tokens: ClassVar[bool] = False  # queries are paid for and limited by the token
    is_slow: ClassVar[bool] = False  # any such model takes long, so it is asked sparingly
    takes_canaries: ClassVar[bool] = True  # made-up records with labels can test its training
    suits_built_in_networks: ClassVar[bool] = False  # they can learn it, and so be references

    def __init__(self, spec: OutputSpec) -> None:
        self.spec = spec
        self.width = len(spec.classes) or 1

    # Telling that a model has this task.

    @classmethod
    def claims(cls, spec: OutputSpec) -> bool:
        """Whether a spec that names no task has this one. Most tasks have to be named."""
        return False

    @classmethod
    def require_can_be_stated(cls) -> None:
        """Refuses --task for a model whose format does not declare the task, if it has to."""
        return

    @classmethod
    def announce(cls, description: Any) -> None:
        """Marks a DescribeResponse with this task, if the other fields do not show it."""
        return

    @classmethod
    def is_announced(cls, description: Any) -> bool:
        """Whether `announce` has marked this DescribeResponse."""
        return False

    # Reading a runtime's raw outputs.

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

    def fingerprinted(self, outputs: Array) -> Array | None:
        """The part of a few outputs that is the same in every process, to tell the model by."""
        return outputs.round(3)

    def outputs_of_altered(
        self, outputs: Array, whole: LabelledRecords, altered: LabelledRecords
    ) -> Array | None:
        """The outputs for altered records, where those for the whole ones settle them."""
        return None

    # Reading records.

    @abstractmethod
    def labels(self, data: LabelledRecords, owner: str) -> Array:
        """The records' labels in this model's terms. A refusal calls the model `owner`."""

    @classmethod
    def training_labels(cls, data: LabelledRecords) -> Array:
        """The labels [N] that a new model of these records is fitted to."""
        return data.y

    def scaled_to(self, labels: Array) -> Self:
        """The task with its signals in a unit that suits these labels."""
        return self

    def groups(self, data: LabelledRecords) -> Array:
        """What an audit breaks leakage down by, [N]: names, or numbers to put in quarters."""
        return self.labels(data, "the model's")

    # Serving replies.

    def require_policy(self, policy: Disclosure) -> None:
        """Refuses a policy with a step that means nothing for this task."""
        return

    @abstractmethod
    def disclose(self, outputs: Array, policy: Disclosure, random: np.random.Generator) -> Array:
        """The float32 replies that Score gives for these outputs."""

    def encode(self, replies: Array, response: Any) -> None:
        """Puts replies in a ScoreResponse."""
        encode(replies, into=response.probabilities)

    def decode(self, response: Any) -> Array:
        """Takes the replies from a ScoreResponse."""
        return decode(response.probabilities, wire.DTYPE_FLOAT32, "probabilities")

    def tokens(self, replies: Array) -> Array | None:
        """The tokens that each reply cost, for a task that is paid by the token."""
        return None

    # Attacking: from replies to signals and losses.

    @abstractmethod
    def signal(self, replies: Array, labels: Array, policy: Disclosure) -> Array:
        """Each record's signal, from replies that were given under `policy`."""

    def signal_limit(self, signals: Array, policy: Disclosure) -> float:
        """The size to which signals are clipped, for models whose outputs move in steps."""
        return np.inf

    @abstractmethod
    def loss(self, signals: Array) -> Array:
        """The loss that each signal stands for: 0 or more, and higher for a worse fit."""

    def exact_loss(self, outputs: Array, labels: Array) -> Array:
        """Each record's loss, from outputs that no policy has touched."""
        return self.loss(self.signal(outputs, labels, Disclosure()))

    def likelihood(self, signals: Array) -> Array:
        """The likelihood of the label that each signal stands for."""
        return np.asarray(np.exp(-self.loss(signals)))

    @classmethod
    def repeats_against(cls, noise: float) -> int:
        """How many repeats of a query average a policy's noise away."""
        return 16  # the noise is in units that are not known

    def averaged(self, replies: Array, policy: Disclosure) -> Array:
        """One reply for each input, from its repeats [rows, repeats, width]."""
        return np.asarray(replies.mean(axis=1))

    # Measuring how well a model predicts.

    @abstractmethod
    def accuracy(self, outputs: Array, labels: Array) -> float:
        """How well the model predicts these records, where 1 is perfect."""

    def trivial_accuracy(self, labels: Array) -> float:
        """The `accuracy` of a model that gives every record the best single answer."""
        return 0.0

    def fits_poorly(self, replies: Array, labels: Array) -> bool:
        """Whether the replies are no better than guessing."""
        return self.accuracy(replies, labels) <= 0

    def require_right_order(self, replies: Array, labels: Array) -> None:
        """Refuses replies to members that would fit clearly better with their columns reordered."""
        return

    @classmethod
    def errors(cls, outputs: Array, labels: Array) -> Array:
        """Each record's error [rows], from outputs or replies. NaN if the task has none."""
        return np.full(len(outputs), np.nan)

    @classmethod
    def qualities(cls, errors: Array, labels: Array) -> dict[str, Quality]:
        """The measures that a model is held to, with the main one first.

        The `errors` are those of one model, or their mean over several.
        """
        return {}

    @classmethod
    def score_qualities(cls, outputs: Array, labels: Array) -> dict[str, Quality]:
        """The measures that need the outputs themselves, and not only the errors."""
        return {}

    @classmethod
    def outputs_behind(cls, replies: Array) -> Array | None:
        """The outputs that replies under no policy stand for. None if no measure needs them."""
        return None

    def usual_limits(self, drop: float) -> dict[str, float]:
        """The most that a remedy may lose of each measure, where the main one may lose `drop`."""
        return dict.fromkeys(self.measures, drop)

    # Comparing two sets of replies to the same records.

    def differences(self, first: Array, second: Array) -> Array:
        """How far two sets of replies are apart, [rows], where 1 is very far."""
        return np.asarray(np.abs(first - second).max(axis=1))

    def mean_change(self, before: Array, after: Array, policy: Disclosure) -> float:
        """How far the replies to the same records moved, as a share of their size."""
        before = before.astype(float)
        after = after.astype(float)
        scale = before.std() + np.abs(before).mean() / 100 or 1.0
        return float(np.abs(before - after).mean() / scale)

    def are_same_again(self, first: Array, second: Array) -> bool:
        """Whether the replies to one request, sent twice, are the same."""
        return bool(self.differences(first, second).max() < 1e-3)

    def are_same_but_for_rounding(self, first: Array, second: Array) -> bool:
        """Whether the replies to the same records in two different batches are the same."""
        return bool(self.differences(first, second).max() < 0.02)
