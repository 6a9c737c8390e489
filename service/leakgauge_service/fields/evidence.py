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
_ENOUGH_SURPRISE = 14  # a chance of about one in a million
_MAX_ROWS = 64  # that are counted for one value and label
_GROWTH_BETWEEN_CHECKS = 1.02  # of the rows seen, so that a long-lived service seldom checks
_MAX_COLUMNS = 16  # with more classes, only the highest score is followed
_MAX_VALUES = 4096


@dataclass(frozen=True)
class HiddenRow:
    """What the proxy knows of one row's answer, before the policy."""

    identity: int  # equal for equal inputs
    label: int
    scores: Array | None  # None if the upstream gives only labels
    hidden_classes: Array  # the columns whose order the policy hides, the likeliest first
    runner_up: int | None = None  # the first of those, unless it ties with the second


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
    highest = scores.max(axis=1, keepdims=True)
    scores = highest if scores.shape[1] > _MAX_COLUMNS else np.hstack([scores, highest])
    is_hidden = policy.shares(outputs) == 0
    rows = []
    for place, order in enumerate(np.argsort(-outputs, axis=1, kind="stable")):
        hidden = order[1:][is_hidden[place, order[1:]]]
        is_clear = len(hidden) > 1 and outputs[place, hidden[0]] > outputs[place, hidden[1]]
        rows.append(
            HiddenRow(
                identities[place],
                int(order[0]),
                None if model.kind == "labels" else scores[place],
                hidden if len(hidden) > 1 else no_classes,  # one class alone has no order
                int(hidden[0]) if is_clear else None,
            )
        )
    return rows


@dataclass
class _Seen:
    """The rows of one label for which a field had one value."""

    lowest: Array | None
    highest: Array | None
    rows: set[int] = field(default_factory=set)
    ranked_rows: int = 0  # those of them that had a runner-up
    runners_up: set[int] = field(default_factory=set)


class Evidence:
    """Keeps the range of scores that came with each value of a field, for each label.

    A field that is a band of the score has values whose ranges do not overlap. Those of reason
    codes do, but may fail to by chance while few rows have been seen. So an objection also needs
    the split to be unlikely by chance.
    """

    def __init__(self) -> None:
        self._seen: dict[tuple[int, Hashable], _Seen] = {}
        self._changed_labels = set[int]()
        self._rows = 0
        self._rows_at_last_check = 0

    def add(self, value: Hashable, row: HiddenRow) -> None:
        seen = self._seen.get((row.label, value))
        if seen is None:
            if len(self._seen) == _MAX_VALUES:
                return
            seen = self._seen[row.label, value] = _Seen(row.scores, row.scores)
        if row.scores is not None and seen.lowest is not None and seen.highest is not None:
            seen.lowest = np.minimum(seen.lowest, row.scores)
            seen.highest = np.maximum(seen.highest, row.scores)
        if row.runner_up is not None:
            seen.runners_up.add(row.runner_up)
        # Wider ranges can only overlap more, so only a new row calls for another check.
        if len(seen.rows) < _MAX_ROWS and row.identity not in seen.rows:
            seen.rows.add(row.identity)
            seen.ranked_rows += row.runner_up is not None
            self._rows += 1
            self._changed_labels.add(row.label)

    def objection(self) -> str | None:
        """Says what the field gives away, if the rows added since the last call show anything."""
        if self._rows <= self._rows_at_last_check * _GROWTH_BETWEEN_CHECKS:
            return None
        self._rows_at_last_check = self._rows
        changed, self._changed_labels = self._changed_labels, set()
        labels = np.array([label for label, _ in self._seen])
        values = list(self._seen.values())
        crowded = [label for label in changed if (labels == label).sum() > MAX_BANDS]
        if values[0].lowest is None and crowded:
            return (
                f"it has more than {MAX_BANDS} values for one label, and the proxy reads no scores "
                "to check them against"
            )
        if values[0].lowest is not None and self._has_bands(labels, crowded):
            return f"it cuts the scores of one label into more than {MAX_BANDS} bands"
        if _tells_runner_up(labels, values):
            return "it tells which of the hidden classes is the likeliest"
        return None

    def _has_bands(self, labels: Array, crowded: list[int]) -> bool:
        """Looks for bands in all rows together, where they show sooner, and in each label's."""
        if not crowded:
            return False
        lowest = np.array([seen.lowest for seen in self._seen.values()])  # [values, scores]
        highest = np.array([seen.highest for seen in self._seen.values()])
        rows = np.array([len(seen.rows) for seen in self._seen.values()])
        numbers: dict[Hashable, int] = {}
        value = np.array([numbers.setdefault(key, len(numbers)) for _, key in self._seen])
        for low, high in zip(lowest.T, highest.T, strict=True):
            for chosen in (np.full(len(labels), True), *(labels == label for label in crowded)):
                band, surprise = _bands(value[chosen], low[chosen], high[chosen], rows[chosen])
                most = max(len(set(band[labels[chosen] == label])) for label in crowded)
                if most > MAX_BANDS and surprise > _ENOUGH_SURPRISE:
                    return True
        return False


def _bands(value: Array, lowest: Array, highest: Array, rows: Array) -> tuple[Array, float]:
    """Groups ranges into bands that do not overlap. Ranges of the same `value` count as one.

    Returns each range's band, and how surprising the split is beyond its largest bands.
    """
    _, value = np.unique(value, return_inverse=True)
    low = np.full(value.max() + 1, np.inf)
    high = -low
    np.minimum.at(low, value, lowest)
    np.maximum.at(high, value, highest)
    order = np.lexsort((high, low))
    low, high = low[order], high[order]
    reached = np.maximum.accumulate(high)[:-1]
    # An upstream may round its scores, so two bands can share the score at which they meet.
    only_touches = (low[1:] == reached) & (high[1:] > reached) & (low[:-1] < reached)
    band = np.zeros(len(order), int)
    band[order[1:]] = np.cumsum((low[1:] > reached) | only_touches)

    band_rows = np.bincount(band[value], rows)
    repeats = band_rows - np.bincount(band)
    # A decision may set those apart, and reason codes may come with only one of its outcomes.
    rest = np.argsort(-repeats)[MAX_BANDS - 1 :]
    return band[value], _surprise(band_rows[rest], repeats[rest])


def _surprise(rows: Array, repeats: Array) -> float:
    """Returns -log of the chance that each repeat of a value falls in the group of its first row.

    The arrays give each group's rows, and how many of those repeat a value of an earlier one.
    """
    return float(-(repeats * np.log(rows / rows.sum())).sum())


def _tells_runner_up(labels: Array, values: list[_Seen]) -> bool:
    """Whether each value always came with one runner-up, more often than chance explains."""
    if any(len(seen.runners_up) > 1 for seen in values):
        return False
    groups: dict[int, dict[int, list[int]]] = {}
    for label, seen in zip(labels.tolist(), values, strict=True):
        if seen.ranked_rows:
            (runner_up,) = seen.runners_up
            groups.setdefault(label, {}).setdefault(runner_up, []).append(seen.ranked_rows)
    surprise = 0.0
    for of_label in groups.values():
        rows = np.array([sum(counts) for counts in of_label.values()])
        surprise += _surprise(rows, rows - [len(counts) for counts in of_label.values()])
    return surprise > _ENOUGH_SURPRISE
