"""Sends each probe several times, and among cover, for a method that sees one reply to each."""

from dataclasses import replace
from functools import partial

import numpy as np

from leakgauge.targets.base import Description, Exposure, Pending, Reply, Traffic
from leakgauge.targets.budgeted import BudgetedTarget
from leakgauge.targets.errors import NotObserved, QuotaSpent
from leakgauge_models.common import Array, rng_for
from leakgauge_models.data import Dataset


class Cover:
    """Ordinary queries: each record once, and then new ones, since a repeat would be noticed."""

    def __init__(self, records: Dataset, ratio: int, seed: int) -> None:
        self.ratio = ratio
        self._random = rng_for(seed, "cover")
        self._taken = 0
        self._records = records.take(self._random.permutation(len(records)))

    def take(self, count: int) -> Array:
        """The inputs of the next so many cover queries."""
        records = self._records
        numbers = self._taken + np.arange(count)
        self._taken += count
        real, invented = numbers[numbers < len(records)], numbers[numbers >= len(records)]
        if not len(invented):
            return records.inputs(real)
        new = records.kind.made_like(records, invented % len(records), self._random)
        return np.concatenate([records.inputs(real), new])


def padded(wire: BudgetedTarget, repeats: int, cover: Cover | None = None) -> BudgetedTarget:
    """A target that counts probes, each of which `wire` pays for with its repeats and cover."""
    if repeats == 1 and cover is None:
        return wire
    target = _Padded(wire, repeats, cover)
    probes = BudgetedTarget(target, None if wire.remaining == np.inf else target.affordable)
    probes.watch = wire.watch
    return probes


class _Padded:
    """Turns each probe into its repeats and their cover, and their replies back into one."""

    def __init__(self, wire: BudgetedTarget, repeats: int, cover: Cover | None) -> None:
        self._wire = wire
        self._repeats = repeats
        self._cover = cover
        self._group = 1 + (cover.ratio if cover else 0)  # a probe comes after its cover
        self._stride = repeats * self._group

    @property
    def affordable(self) -> int:
        return int(self._wire.remaining // self._stride)

    def describe(self, like: Dataset | None = None) -> Description:
        description = self._wire.description
        rows = max(1, description.batch_rows // self._stride)
        return replace(description, max_rows=rows, rate=None, quota_remaining=None)

    def request(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Pending:
        return partial(self._answer, endpoint, inputs, labels)

    def exposure(self, run: str) -> Exposure:
        raise NotObserved("exposure is of queries, and not of probes")

    def _answer(self, endpoint: str, inputs: Array, labels: Array | None) -> Reply:
        shape, group, stride = inputs.shape[1:], self._group, self._stride
        sent = np.repeat(inputs, stride, axis=0).reshape(-1, group, *shape)
        if self._cover is not None:
            sent[:, :-1] = self._cover.take(len(sent) * (group - 1)).reshape(len(sent), -1, *shape)
        labels = None if labels is None else np.repeat(labels, stride)
        reply = self._wire.ask(endpoint, sent.reshape(-1, *shape), labels)
        whole = len(reply[0]) // stride  # the probes whose queries were all answered
        if not whole:
            raise QuotaSpent("no query is left")  # the wire's target knows why
        # The cover's replies are dropped. What is left is [probes, repeats, ...].
        copies = [
            part[group - 1 : whole * stride : group].reshape(whole, self._repeats, *part.shape[1:])
            for part in reply
        ]
        if self._repeats == 1 or endpoint == "gradient":
            return tuple(part[:, 0] for part in copies)
        if endpoint == "label":
            return (np.array([np.bincount(votes).argmax() for votes in copies[0]]),)
        description = self._wire.description
        return (description.spec.task.averaged(copies[0], description.disclosure),)
