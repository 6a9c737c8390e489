"""The rules that a configuration and the owner's data give, and what they leave weaker."""

import math

import limits

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import ModelSpec
from leakgauge_service.config import Enforcement, MonitorConfig
from leakgauge_service.monitor.near_duplicates import Projection, calibrate
from leakgauge_service.monitor.sequential import NoisyTest, ShareTest
from leakgauge_service.monitor.training_records import MIN_ORDINARY, TrainingRecords
from leakgauge_service.monitor.training_texts import TrainingTexts

VOLUME, NEAR_DUPLICATES, TRAINING_RECORDS = "volume", "near-duplicates", "training-records"
ALL_CLIENTS_RULE = "all-clients"
_USUAL_SHARE, _MAX_SHARE = 0.005, 0.99
_GIVE_DATA = f"set monitor.ordinary_data to {MIN_ORDINARY} or more distinct records"


class Design:
    """All that is fixed when the service starts."""

    def __init__(
        self,
        config: MonitorConfig,
        enforce: Enforcement,
        spec: ModelSpec,
        training_set: Dataset | None,
        ordinary: Dataset | None,
    ) -> None:
        self.config, self._enforce, self.kind = config, enforce, spec.kind
        self.rules: dict[str, str] = {}  # each with when it raises its alarm
        self.rates: dict[str, limits.RateLimitItem] = {}
        self.notes: list[str] = []
        self.records: TrainingRecords | None = None
        self.share_test: ShareTest | None = None
        self.noisy_test: NoisyTest | None = None
        training_set = training_set and training_set.shaped_for(spec, "The model")
        ordinary = ordinary and ordinary.shaped_for(spec, "The model")
        if config.volume:
            self._add_rate(VOLUME, config.volume)
        # What a client can see must not rest on the training set, and a block can be seen.
        is_blocking = enforce.is_used("near_duplicates")
        usable = [each for each in (ordinary, None if is_blocking else training_set) if each]
        self._near_duplicates(spec, usable)
        if is_blocking and NEAR_DUPLICATES not in self.rules:
            raise LeakgaugeError(
                "enforce.near_duplicates needs a distance that owes nothing to the training set: "
                f"{_GIVE_DATA}, or set monitor.near_distance."
            )
        if config.training_records and training_set is not None:
            matcher = TrainingRecords if training_set.texts is None else TrainingTexts
            self.records = matcher(spec.kind, training_set, ordinary, config.match_radius)
            self._training_records(self.records)
        elif enforce.is_used("training_records"):
            raise LeakgaugeError("enforce.training_records needs the training set. Give --members.")

    def enforced(self, client: str) -> list[str]:
        """The rules that can block a client."""
        rules = NEAR_DUPLICATES, TRAINING_RECORDS
        return [rule for rule in rules if self._enforce.applies(rule.replace("-", "_"), client)]

    @property
    def blocking(self) -> list[str]:
        """The rules that can block some client, in words."""
        rules = [NEAR_DUPLICATES] * self._enforce.is_used("near_duplicates")
        private = f"{TRAINING_RECORDS}, at epsilon {self._enforce.epsilon:g}"
        return rules + [private] * (self.noisy_test is not None)

    def _add_rate(self, rule: str, text: str) -> None:
        self.rates[rule] = limits.parse(text)
        self.rules[rule] = f"past {self.rates[rule]}"

    def _near_duplicates(self, spec: ModelSpec, usable: list[Dataset]) -> None:
        config = self.config
        self.project = Projection(spec, config.seed, usable[0] if usable else None)
        self.near_distance = config.near_distance
        if not config.near_duplicates:
            return
        for each in usable:
            self.near_distance = self.near_distance or calibrate(
                each, self.project, config.recent_queries
            )
        if self.near_distance is None:
            self.notes.append("near-duplicates is off: set monitor.ordinary_data to calibrate it")
        else:
            self._add_rate(NEAR_DUPLICATES, config.near_duplicates)

    def _training_records(self, records: TrainingRecords) -> None:
        config, measured = self.config, records.measured_share
        # The block's share may not rest on the training set. The alarm's may: no client sees it.
        predicted = max(_USUAL_SHARE, records.predicted_share)
        generous = measured + math.sqrt(measured / max(1, records.ordinary_count))
        for_block = config.honest_share or min(_MAX_SHARE, predicted)
        self.honest_share = config.honest_share or min(_MAX_SHARE, max(_USUAL_SHARE, generous))
        rate = config.false_alarm_rate / 2  # for the alarm, and as much for the block
        when = f"when clearly over {100 * self.honest_share:.2g}% match"
        if isinstance(config.training_records, str):
            self._add_rate(TRAINING_RECORDS, config.training_records)
            self.notes.append(
                "monitor.training_records is a rate, so its alarm counts only exact copies. "
                "Set it to true for an earlier alarm that also counts altered ones"
            )
        else:
            self.rules[TRAINING_RECORDS] = when
        if config.training_records is True if config.all_clients is None else config.all_clients:
            self.rules[ALL_CLIENTS_RULE] = when
        self.share_test = ShareTest(self.honest_share, rate)
        if self._enforce.is_used("training_records"):
            self.noisy_test = NoisyTest(for_block, rate, self._enforce.epsilon)
        if weakness := records.weakness:
            self.notes.append(f"{weakness}: {_GIVE_DATA}")
        if 3 * measured - 2 * generous > (for_block if self.noisy_test else self.honest_share):
            self.notes.append(
                f"{measured:.1%} of {records.measured_on} matches a training record, so honest "
                "clients will be taken for attackers: take out any records that the model saw, "
                "or raise monitor.honest_share"
            )
        elif not config.honest_share and measured > 2 * _USUAL_SHARE:
            self.notes.append(
                f"{measured:.1%} of {records.measured_on} matches a training record, so the alarm "
                "expects that of honest clients, and comes later: take out any that the model saw"
            )
