"""One run that is spread over several clients of a service."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter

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
        left = event.query_number  # of this client's queries, until the event
        # Those that the service logged although their reply never came.
        unheard = logged - sum(rows for _, rows, came in self.requests if came)
        number = 0
        for before, rows, came in self.requests:
            if came:
                number = before + max(1, min(left, rows))
                left -= rows
            else:  # the run did not count these, so the event falls on its next query
                number = before + 1
                answered = min(rows, unheard)
                unheard -= answered
                left -= answered
            if left <= 0:
                break
        return event.changed(query_number=number)


def further_clients(target: Target, count: int) -> list[Target]:
    """Opens so many other clients of the same service."""
    if not count:
        return []
    open_client = getattr(target, "_as_client", None)
    if open_client is None:
        raise LeakgaugeError("--clients is for a leakgauge service, which tells clients apart.")
    others = [open_client(number) for number in range(count)]
    names = {client.describe().client for client in (target, *others)}
    if len(names) < 1 + count:
        raise LeakgaugeError("--clients needs the keys of as many clients, and two are of one.")
    return others


class ClientPool:
    """Gives each request to the next client, until all are blocked or have spent their quota.

    Each is taken to have the first one's limits.
    """

    def __init__(self, clients: Sequence[Target], first: Description, rows_a_turn: int) -> None:
        quota = first.quota_remaining
        self._clients = [
            _Client(client, math.inf if quota is None else quota) for client in clients
        ]
        self._turns = deque(self._clients)
        self._answered = 0
        self._end: Refused = QuotaSpent("every client's quota is spent")
        self._description = replace(
            first,
            max_rows=min(first.batch_rows, rows_a_turn),
            quota_remaining=None if quota is None else quota * len(clients),
        )

    def describe(self, like: Dataset | None = None) -> Description:
        return self._description

    def request(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Pending:
        return partial(self._answer, endpoint, inputs, labels, traffic)

    def exposure(self, run: str) -> Exposure:
        """The clients' accounts added up, with their events numbered among the run's queries."""
        accounts = [client.target.exposure(run) for client in self._clients]
        counts = [name for name, value in accounts[0] if isinstance(value, int)]
        totals = {name: sum(getattr(account, name) for account in accounts) for name in counts}
        alarms, blocks = [], []
        for client, account in zip(self._clients, accounts, strict=True):
            alarms += [client.in_run(alarm, account.queries) for alarm in account.alarms]
            blocks += [client.in_run(block, account.queries) for block in account.blocks]
        when = attrgetter("query_number")
        return accounts[0].changed(
            **totals, alarms=sorted(alarms, key=when), blocks=sorted(blocks, key=when)
        )

    def _answer(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Reply:
        while self._turns:
            client = self._turns.popleft()
            rows = int(min(len(inputs), client.quota))
            if not rows:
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
            answered = len(reply[0])
            client.requests.append((self._answered, answered, True))
            client.quota -= answered
            self._answered += answered
            return reply
        raise self._end
