"""Where a run's threshold comes from. Each source is one strategy."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from leakgauge.references import References
from leakgauge.thresholds.base import Threshold, from_non_members
from leakgauge.thresholds.calibrator import ThresholdCalibrator
from leakgauge_models.common import Array
from leakgauge_models.data import Dataset

# A threshold for the first k records of the ranking, as a function of k.
ThresholdFor = Callable[[int], Threshold]
# Has the target score records that are not candidates, as set-up.
ScoreOthers = Callable[[Dataset], Array]
_TOO_FEW = (
    "with so few references, this method's would flag more non-members than the aim allows. Raise "
    "--pairs, or use lira"
)
_UNLIKE = (
    "the target's scores are unlike those of the references, so a threshold that is set on them "
    "could flag far more non-members than the aim allows. Train references as the target was "
    "trained, or give --threshold"
)


class ThresholdSource(ABC):
    """A way to set a run's threshold without knowing which candidates are members."""

    can_set = True  # false where it is known beforehand that it will give no value
    records: Dataset | None = None  # those that it has the target score

    @abstractmethod
    def prepare(self, score: ScoreOthers, expected: int) -> ThresholdFor:
        """Does the work that comes before the run, which should score `expected` records."""

    def confirmed(self, threshold: Threshold, scores: Array) -> Threshold:
        """The threshold, or none if the target's scores show that it would not hold its aim."""
        return threshold


@dataclass
class GivenThreshold(ThresholdSource):
    """The user's own value."""

    value: float

    def prepare(self, score: ScoreOthers, expected: int) -> ThresholdFor:
        return lambda _: Threshold(source="given", value=self.value)


class KnownNonMembers(ThresholdSource):
    """A quantile of the target's scores for records that it never saw."""

    records: Dataset

    def __init__(self, records: Dataset, fpr: float) -> None:
        self.records = records
        self._fpr = fpr

    def prepare(self, score: ScoreOthers, expected: int) -> ThresholdFor:
        remedy = "--fpr, or give more records"
        fixed = from_non_members(score(self.records), self._fpr, "non-members", remedy)
        return lambda _: fixed


class Rehearsed(ThresholdSource):
    """A quantile of the scores that non-members get when each reference plays the target."""

    def __init__(
        self, calibrator: ThresholdCalibrator, ranking: str, rankers: References, fpr: float
    ) -> None:
        self._threshold = partial(calibrator.threshold, ranking, rankers, fpr=fpr)
        self._explains = partial(calibrator.explains, ranking=ranking, rankers=rankers)
        self._fpr = fpr
        self.can_set = calibrator.has_work
        self.has_too_few_rounds = calibrator.has_too_few_rounds

    def prepare(self, score: ScoreOthers, expected: int) -> ThresholdFor:
        self._threshold(slice(expected))  # now, so that a fault in the references costs no query
        return lambda count: self._threshold(slice(count))

    def confirmed(self, threshold: Threshold, scores: Array) -> Threshold:
        flags = threshold.flags(scores)
        if flags is not None and self.has_too_few_rounds:
            return Threshold(sample=threshold.sample, reason=_TOO_FEW)
        # So few flags cannot be far past the aim, even if all of them are wrong.
        if flags is None or flags.sum() <= self._fpr * len(scores) or self._explains(scores):
            return threshold
        return Threshold(sample=threshold.sample, reason=_UNLIKE)
