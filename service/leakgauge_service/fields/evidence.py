"""Notices a field whose values follow what a disclosure policy hides, whatever they are called."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax

from leakgauge_models.common import Array
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.tasks import Disclosure
from leakgauge_service.fields.samples import Batch

MAX_BANDS = 3  # for one label: enough for "approve", "refer" and "decline"
# Fewer different rows than these could lie apart, or share their runner-up, by chance.
_ROWS_A_BAND = 4
_ROWS_A_RUNNER_UP = 8
_MAX_COLUMNS = 16  # with more classes, only the highest score is followed
_MAX_VALUES = 4096


@dataclass(frozen=True)
class HiddenRow:
    """What the proxy knows of one row's answer, before the policy."""

    identity: int  # equal for equal inputs
    label: int
    scores: Array | None  # None if the upstream gives only labels
    hidden_classes: Array  # the columns whose order the policy hides, the likeliest first


def hidden_rows(
    model: ModelAdapter, policy: Disclosure, batch: Batch, output: str
) -> list[HiddenRow]:
    """Reads the upstream's exact answers to a batch. `output` names the one with the scores."""
    raw = batch.reply.answers[output].values.reshape(batch.rows, -1)
    outputs = model.task.outputs(raw, model.kind)
    identities = [hash(row.tobytes()) for row in model.spec.kind.fingerprints(batch.inputs)]
    no_classes = np.zeros(0, int)
    if not model.task.scores_classes:
        return [
            HiddenRow(key, 0, row, no_classes) for key, row in zip(identities, outputs, strict=True)
        ]

    scores = softmax(outputs, axis=1)
    if scores.shape[1] > _MAX_COLUMNS:
        scores = scores.max(axis=1, keepdims=True)
    is_hidden = policy.shares(outputs) == 0
    rows = []
    for place, order in enumerate(np.argsort(-outputs, axis=1, kind="stable")):
        hidden = order[1:][is_hidden[place, order[1:]]]
        rows.append(
            HiddenRow(
                identities[place],
                int(order[0]),
                None if model.kind == "labels" else scores[place],
                hidden if len(hidden) > 1 else no_classes,  # one class alone has no order
            )
        )
    return rows


@dataclass
class _Seen:
    """The rows of one label for which a field had one value."""

    lowest: Array | None
    highest: Array | None
    rows: set[int] = field(default_factory=set)  # only as many as the checks ask for
    runners_up: set[int] = field(default_factory=set)  # the likeliest hidden class of each


class Evidence:
    """Keeps the range of scores that came with each value of a field, for each label."""

    def __init__(self) -> None:
        self._by_label: dict[int, dict[Hashable, _Seen]] = {}
        self._unchecked = set[int]()
        self._size = 0

    def add(self, value: Hashable, row: HiddenRow) -> None:
        values = self._by_label.setdefault(row.label, {})
        if value not in values:
            if self._size == _MAX_VALUES:
                return
            self._size += 1
            values[value] = _Seen(row.scores, row.scores)
        seen = values[value]
        if row.scores is not None and seen.lowest is not None and seen.highest is not None:
            seen.lowest = np.minimum(seen.lowest, row.scores)
            seen.highest = np.maximum(seen.highest, row.scores)
        if len(seen.rows) < _ROWS_A_RUNNER_UP:
            seen.rows.add(row.identity)
        if len(row.hidden_classes) and len(seen.runners_up) < 2:
            seen.runners_up.add(int(row.hidden_classes[0]))
        self._unchecked.add(row.label)

    def objection(self) -> str | None:
        """Says what the field gives away, if the rows added since the last call show anything."""
        while self._unchecked:
            values = list(self._by_label[self._unchecked.pop()].values())
            if values[0].lowest is None:
                if len(values) > MAX_BANDS:
                    return (
                        f"it has more than {MAX_BANDS} values for one label, and the proxy reads "
                        "no scores to check them against"
                    )
            elif _most_bands(values) > MAX_BANDS:
                return f"it cuts the scores of one label into more than {MAX_BANDS} bands"
            elif _tells_runner_up(values):
                return "it tells which of the hidden classes is the likeliest"
        return None


def _most_bands(values: list[_Seen]) -> int:
    """Counts the bands of each class's score, and returns the highest count."""
    if len(values) <= MAX_BANDS:
        return len(values)
    lowest = np.array([seen.lowest for seen in values])  # [values, classes]
    highest = np.array([seen.highest for seen in values])
    rows = np.array([len(seen.rows) for seen in values])
    return max(_bands(low, high, rows) for low, high in zip(lowest.T, highest.T, strict=True))


def _bands(lowest: Array, highest: Array, rows: Array) -> int:
    """Counts the groups of ranges that overlap no other group, and that have enough rows."""
    order = np.lexsort((highest, lowest))
    lowest, highest = lowest[order], highest[order]
    reached = np.maximum.accumulate(highest)[:-1]
    # An upstream may round its scores, so two bands can share the score at which they meet.
    only_touches = (lowest[1:] == reached) & (highest[1:] > reached) & (lowest[:-1] < reached)
    band = np.cumsum([False, *((lowest[1:] > reached) | only_touches)])
    return int((np.bincount(band, rows[order]) >= _ROWS_A_BAND).sum())


def _tells_runner_up(values: list[_Seen]) -> bool:
    """Whether each value always came with one runner-up, and common ones with different ones."""
    if any(len(seen.runners_up) > 1 for seen in values):
        return False
    common = [seen for seen in values if len(seen.rows) >= _ROWS_A_RUNNER_UP]
    return len({column for seen in common for column in seen.runners_up}) > 1
