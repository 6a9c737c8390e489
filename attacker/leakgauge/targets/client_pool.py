"""One run that is spread over several clients of a service."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from leakgauge.targets.base import Alarm, Description, Exposure, Pending, Reply, Target, Traffic
from leakgauge.targets.errors import Blocked, QuotaSpent, Refused, ReplyLost
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import Dataset


@dataclass(eq=False)
class _Client:
    target: Target
    quota: float
    # For each request: the run's queries before it, its rows, and whether its reply came.
    requests: list[tuple[int, int, bool]] = field(default_factory=list)

    def in_run(self, event: Alarm, logged: int) -> Alarm:
        """Numbers an alarm or a block among the run's queries. This client has `logged` of them."""
        left, number = event.query_number, 0
        unheard = logged - sum(rows for _, rows, came in self.requests if came)
        for before, rows, came in self.requests:
            answered = rows if came else min(rows, unheard)
            unheard -= answered * (not came)
            number, left = before + max(1, min(left, rows) * came), left - answered
            if left <= 0:
                break
        return event.changed(query_number=number)


def further_clients(target: Target, count: int) -> list[Target]:
    """Opens so many other clients of the same service."""
    if count and not hasattr(target, "_as_client"):
        raise LeakgaugeError("--clients is for a leakgauge service, which tells clients apart.")
    others = [target._as_client(number) for number in range(count)]  # type: ignore[attr-defined]
    if others and len({each.describe().client for each in (target, *others)}) <= count:
        raise LeakgaugeError("--clients needs the keys of as many clients, and two are of one.")
    return others


class ClientPool:
    """Gives each request to the next client, until all are blocked or have spent their quota.

    Each is taken to have the first one's limits.
    """

    def __init__(self, clients: Sequence[Target], first: Description, rows_a_turn: int) -> None:
        quota = first.quota_remaining
        self._clients = [_Client(each, math.inf if quota is None else quota) for each in clients]
        self._turns, self._answered = deque(self._clients), 0
        self._end: Refused = QuotaSpent("every client's quota is spent")
        rows = min(first.batch_rows, rows_a_turn)
        self._said = replace(first, max_rows=rows, quota_remaining=quota and quota * len(clients))

    def describe(self, like: Dataset | None = None) -> Description:
        return self._said

    def request(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Pending:
        return partial(self._answer, endpoint, inputs, labels, traffic)

    def exposure(self, run: str) -> Exposure:
        seen = [client.target.exposure(run) for client in self._clients]
        counts = [name for name, value in seen[0] if isinstance(value, int)]
        totals = {name: sum(getattr(each, name) for each in seen) for name in counts}

        def events(name: str) -> list[Alarm]:
            pairs = zip(self._clients, seen, strict=True)
            found = [c.in_run(each, own.queries) for c, own in pairs for each in getattr(own, name)]
            return sorted(found, key=lambda each: each.query_number)

        return seen[0].changed(**totals, alarms=events("alarms"), blocks=events("blocks"))

    def _answer(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Reply:
        while self._turns:
            client = self._turns.popleft()
            if not (rows := int(min(len(inputs), client.quota))):
                continue
            self._turns.append(client)
            wanted = None if labels is None else labels[:rows]
            try:
                reply = client.target.request(endpoint, inputs[:rows], wanted, traffic)()
            except (Blocked, QuotaSpent) as end:
                self._turns.pop()
                self._end = end
                continue
            except ReplyLost:
                client.requests.append((self._answered, rows, False))
                raise
            client.requests.append((self._answered, answered := len(reply[0]), True))
            client.quota, self._answered = client.quota - answered, self._answered + answered
            return reply
        raise self._end
