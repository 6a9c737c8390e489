"""Which queries each rule counts, and when a count becomes an alarm."""

import logging
import threading
from collections import OrderedDict, deque
from dataclasses import dataclass, field

import limits
import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import ModelSpec
from leakgauge_service.config import MonitorConfig
from leakgauge_service.log.query_log import Entry
from leakgauge_service.monitor.near_duplicates import Projection, Recent, calibrate


class TrainingRecords:
    """The training set as hashes of coarse fingerprints, so that rounding hides no match."""

    def __init__(self, training_set: Dataset) -> None:
        self._kind = training_set.kind
        batches = map(self._kind.fingerprints, training_set.batches())
        self._hashes = {each for batch in batches for each in self._hashed(batch)}

    def match(self, fingerprints: Array) -> Array:
        return np.array([each in self._hashes for each in self._hashed(fingerprints)])

    def _hashed(self, fingerprints: Array) -> list[int]:
        # hash() of bytes is a keyed 64-bit hash.
        return [hash(row.tobytes()) for row in self._kind.coarsened(fingerprints)]


_MAX_RUNS = 64


class Window:
    """Raises an alarm when more than `maximum` counted queries fall within `seconds`.

    The count is the client's, since run tags are the caller's to choose. The alarm is raised once a
    window for each run, so that each run's Exposure shows it.
    """

    def __init__(self, maximum: int, seconds: float) -> None:
        self._maximum, self._seconds = maximum, seconds
        self._requests: deque[tuple[float, int]] = deque()
        self._count = 0
        self._raised: dict[str, float] = {}

    def add(self, counted: Array, now: float, run: str) -> int | None:
        """Gives the row (from 1) of the mask `counted` that raises the alarm, if one does."""
        if not len(rows := counted.nonzero()[0]):
            return None
        self._forget(before=now - self._seconds)
        room = max(0, self._maximum - self._count)
        self._requests.append((now, len(rows)))
        self._count += len(rows)
        if len(rows) <= room or now - self._raised.get(run, -np.inf) < self._seconds:
            return None
        self._raised[run] = now
        if len(self._raised) > _MAX_RUNS:
            del self._raised[next(iter(self._raised))]
        return int(rows[room]) + 1

    def _forget(self, before: float) -> None:
        """Drops what has expired, and what is not needed to know that the count is passed."""
        while self._requests:
            time, count = self._requests[0]
            if time > before and self._count - count < self._maximum:
                return
            self._requests.popleft()
            self._count -= count


VOLUME, NEAR_DUPLICATES, TRAINING_RECORDS = "volume", "near-duplicates", "training-records"
MAX_CLIENTS = 1000
logger = logging.getLogger(__name__)


@dataclass
class _Watched:
    windows: dict[str, Window]
    recent: Recent
    lock: threading.Lock = field(default_factory=threading.Lock)


class Monitor:
    def __init__(
        self,
        config: MonitorConfig,
        spec: ModelSpec,
        training_set: Dataset | None,
        ordinary: Dataset | None = None,
    ) -> None:
        training_set = training_set and training_set.shaped_for(spec, "The model")
        ordinary = ordinary.shaped_for(spec, "The model") if ordinary else training_set
        self._config = config
        self._project = Projection(spec, config.seed, ordinary)
        self.rules: dict[str, limits.RateLimitItem] = {}
        self.near_distance = config.near_distance
        if config.volume:
            self.rules[VOLUME] = limits.parse(config.volume)
        if config.near_duplicates:
            if self.near_distance is None and ordinary is not None:
                self.near_distance = calibrate(ordinary, self._project, config.recent_queries)
            if self.near_distance is not None:
                self.rules[NEAR_DUPLICATES] = limits.parse(config.near_duplicates)
        if config.training_records and training_set is not None:
            self._training_records = TrainingRecords(training_set)
            self.rules[TRAINING_RECORDS] = limits.parse(config.training_records)
        self._clients: OrderedDict[str, _Watched] = OrderedDict()
        self._lock = threading.Lock()

    def observe(self, entry: Entry, inputs: Array) -> dict[str, Array]:
        """Writes counts and alarms into `entry`. Gives the rows [rows] that each rule counted."""
        watched = self._watch(entry.client)
        counted: dict[str, Array] = {}
        if VOLUME in self.rules:
            counted[VOLUME] = np.ones(len(inputs), bool)
        if TRAINING_RECORDS in self.rules:
            counted[TRAINING_RECORDS] = self._training_records.match(inputs)
            entry.training_record_hits = int(counted[TRAINING_RECORDS].sum())
        with watched.lock:
            if NEAR_DUPLICATES in self.rules:
                distances = watched.recent.add(self._project(inputs), self.near_distance or 0)
                counted[NEAR_DUPLICATES] = distances < self.near_distance
                entry.near_duplicates = int(counted[NEAR_DUPLICATES].sum())
            for rule, rows in counted.items():
                if (row := watched.windows[rule].add(rows, entry.time, entry.run)) is not None:
                    entry.alarms[rule] = row
                    logger.warning("Alarm: %s passed the %s rule", entry.client, rule)
        return counted

    def _watch(self, client: str) -> _Watched:
        with self._lock:
            if client not in self._clients:
                windows = {
                    rule: Window(rate.amount, rate.get_expiry())
                    for rule, rate in self.rules.items()
                }
                self._clients[client] = _Watched(windows, Recent(self._config.recent_queries))
                if len(self._clients) > MAX_CLIENTS:
                    self._clients.popitem(last=False)
            self._clients.move_to_end(client)
            return self._clients[client]
