"""Which queries each rule counts, and when a count becomes an alarm."""

import logging
import threading
from collections import OrderedDict
from dataclasses import dataclass, field

import limits
import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import ModelSpec
from leakgauge_service.config import MonitorConfig
from leakgauge_service.log.query_log import Entry
from leakgauge_service.monitor.near_duplicates import Projection, Recent, calibrate
from leakgauge_service.monitor.training_records import TrainingRecords
from leakgauge_service.monitor.window import Window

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
