"""The model's answers on a fair sample of the records, for the checks to read."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from leakgauge.audits.read.records import Records
from leakgauge.runs.folder import Run
from leakgauge.targets import BudgetedTarget, Description, ReplyCache
from leakgauge.targets.reply_cache import REPLIES_FILE
from leakgauge_models.common import Array, LeakgaugeError, joined, stacked
from leakgauge_models.tasks import Disclosure, ModelSpec

_ROWS_AT_ONCE = 4096


class Answers(NamedTuple):
    """Replies for some of an audit's records. A predicted label is a probability of 1."""

    rows: Array
    replies: Array  # [rows, width]
    policy: Disclosure  # that the replies went through

    @classmethod
    def asked(
        cls, records: Records, target: BudgetedTarget, rows: Array, cache: ReplyCache | None = None
    ) -> Self:
        """Asks the model about these rows, unless `cache` has the reply."""
        parts = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
        replies = joined([_replies(records, target, part, cache) for part in parts])
        return cls(rows, replies, policy_of(target.description))

    @classmethod
    def paid_for(cls, records: Records, description: Description, runs: Iterable[Run]) -> Self:
        """Collects the replies that these runs stored. Nothing is asked."""
        cache = stored_replies(description, runs)
        candidates = records.candidates.shaped_for(description.spec, "The model")
        known = []
        replies = []
        for batch in candidates.batches(_ROWS_AT_ONCE):
            has_reply, found = cache.stored(batch)
            known.append(has_reply)
            replies += found
        table = stacked(replies) if replies else np.empty((0, description.spec.task.width))
        return cls(np.flatnonzero(np.concatenate(known)), table, description.disclosure)

    def signals(self, records: Records, spec: ModelSpec) -> Array:
        """The signal of each row, in the unit that references have theirs in."""
        labels = spec.task.labels(records.candidates, "the model's")
        return spec.task.scaled_to(labels).signal(self.replies, labels[self.rows], self.policy)


def stored_replies(description: Description, runs: Iterable[Run]) -> ReplyCache:
    """Reads the replies that these runs paid for into one cache."""
    cache = ReplyCache(description)
    for run in runs:
        if (run.path / REPLIES_FILE).exists():
            cache.read_run(run.path)
    return cache


def policy_of(description: Description) -> Disclosure:
    """What a model's replies reveal. One with no Score endpoint reveals labels only."""
    if "score" in description.endpoints:
        return description.disclosure
    return description.disclosure.changed(label_only=True)


def _replies(
    records: Records, target: BudgetedTarget, rows: Array, cache: ReplyCache | None
) -> Array:
    spec = target.description.spec
    inputs = records.candidates.take(rows).shaped_for(spec, "The model").inputs()
    if "score" not in target.description.endpoints:
        replies = np.eye(spec.task.width)[target.ask("label", inputs)[0]]
    elif cache is not None:
        replies = cache.score(target, inputs, 1)[0]
    else:
        replies = target.ask("score", inputs)[0]
    if len(replies) < len(rows):
        raise target.failure or LeakgaugeError("The quota ran out during the checks.")
    return replies
