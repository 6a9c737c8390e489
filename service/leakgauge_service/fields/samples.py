"""The test predictions from which a proxy learns, at start, what its upstream's replies hold."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakgauge_models.common import Array, InputsRefused, rng_for
from leakgauge_models.common.errors import TooManyRows, UpstreamError
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.upstream import RemoteRuntime
from leakgauge_models.runtimes.upstream.relays import Answer, KeptReply, Relay, relaying

_MIXED_ROWS = 224
_ROWS_AT_ONCE = 32
_LONE_ROWS = 8


@dataclass(frozen=True)
class Batch:
    """Rows that were sent to the upstream together, and its reply."""

    inputs: Array
    reply: KeptReply

    @property
    def rows(self) -> int:
        return self.reply.rows

    @property
    def document(self) -> Any:
        return self.reply.document


def batches_of(inputs: Array, relay: Relay) -> list[Batch]:
    """Pairs each reply with its rows. A batch of a fixed size was filled with the last row."""
    batches = []
    start = 0
    for reply in relay.replies:
        rows = np.arange(start, start + reply.rows).clip(max=len(inputs) - 1)
        batches.append(Batch(inputs[rows], reply))
        start += reply.rows
    return batches


def named_and_usual_outputs(
    model: ModelAdapter, upstream: RemoteRuntime
) -> tuple[dict[str, Answer], dict[str, Answer]]:
    """Asks for the output of scores alone, and then for every output of a usual reply."""
    example = model.one_pass_of_examples()
    while True:
        try:
            native = model.native(example)
            return upstream.answers(*native), upstream.answers(*native, every=True)
        except TooManyRows:
            example = example[: len(example) // 2]
            if len(example) == 0:
                raise


class Sampler:
    """Sends test predictions, and keeps their whole replies."""

    def __init__(self, model: ModelAdapter, outputs: Sequence[str] | None) -> None:
        """`outputs` are those to ask for, where the protocol has a caller name them."""
        self._model = model
        self._outputs = outputs

    def replies_to(self, inputs: Array, form: str = "") -> list[Batch]:
        relay = Relay(form=form, outputs=self._outputs)
        with relaying(relay):
            self._model.predict(inputs)
        return batches_of(inputs, relay)

    def of_lone_rows(self) -> list[Batch]:
        """Sends rows one at a time, when a field of the whole reply can speak of one row."""
        example = self._model.example
        rows = example[:: max(1, len(example) // _LONE_ROWS)][:_LONE_ROWS]
        return [batch for row in rows for batch in self.replies_to(row[None])]

    def of_mixed_rows(self) -> list[Batch]:
        """Sends rows that each mix two examples' cells, in batches and alone.

        The examples are training records, so their scores may all be near 0 or 1. These rows'
        scores lie between too. An upstream may refuse a mixture, which is then left out.
        """
        example = self._model.example
        if example[0].size == 1:
            return []
        random = rng_for(0, "mixed rows")
        batches = []
        for _ in range(_MIXED_ROWS // _ROWS_AT_ONCE):
            first, second = example[random.integers(len(example), size=(2, _ROWS_AT_ONCE))]
            mixed = np.where(random.random(first.shape) < 0.5, first, second)
            with suppress(InputsRefused, UpstreamError):
                batches += self.replies_to(mixed[1:])
                batches += self.replies_to(mixed[:1])
        return batches
