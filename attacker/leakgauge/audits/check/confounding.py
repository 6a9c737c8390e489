"""Whether members and non-members can be told apart with no access to the model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pydantic import Field
from scipy.stats import mannwhitneyu
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from leakgauge.audits.check import stand_ins
from leakgauge.audits.read.records import Records, balanced_sample
from leakgauge.evaluation.gains import combined
from leakgauge.evaluation.intervals import Measured, auc_with_interval
from leakgauge.evaluation.metrics import why_undefined
from leakgauge_models.common import Array, Settings
from leakgauge_models.data.dataset import NO_LABEL
from leakgauge_models.tasks import Task
from leakgauge_models.training import Trainer

_MAX_OF_EACH, _MIN_PERSONS, _LEVEL, _FOLDS = 3000, 300, 0.005, 5
_WORDS = "their words"


class Confounding(Settings):
    auc: Measured
    confounded: bool
    clue: str | None  # what the classifier leaned on most
    bag_of_words: Measured | None = None  # for texts: the AUC of a linear model of their words
    # Whether members are easier to predict than their words explain.
    beyond_words: bool = Field(default=False, exclude=True)


@dataclass(frozen=True)
class Control:
    """A classifier of membership that has the two files, and never asks the model."""

    records: Records
    seed: int
    difficulty: Array | None = None  # [N]: the loss under references that left the record out

    def check(self) -> Confounding:
        """Tests whether a forest, fitted on half of a sample, tells members in the other half."""
        records, units = self.records, self.records.units
        rows = self._sample(np.ones(len(units.member), bool))
        features, names, _ = self._features(rows)
        member, learns = records.member[rows], self._folds(rows, 2) == 0
        if reason := why_undefined(member[learns]) or why_undefined(member[~learns]):
            return Confounding(auc=Measured(reason=reason), confounded=False, clue=None)
        forest = self._forest().fit(features[learns], member[learns])
        by_forest = forest.predict_proba(features[~learns])[:, 1]
        found = self._tested(rows[~learns], by_forest, names[forest.feature_importances_.argmax()])
        # Every attack leans on this one feature, and a test of it alone needs fewer records.
        alone = self._tested(rows, -features[:, names.index(self._hardness)], self._hardness)
        found = alone if alone.confounded and not found.confounded else found
        if (bag := (sample := records.candidates.take(rows)).kind.bag_of_words(sample)) is None:
            return found
        by_words = self._tested(rows[~learns], _by_words(bag, member, learns, ~learns), _WORDS)
        found = by_words if by_words.confounded and not found.confounded else found
        explained = by_words.confounded and (alone.auc.value or 0) <= (by_words.auc.high or 1)
        beyond = alone.confounded and not explained
        return found.model_copy(update={"bag_of_words": by_words.auc, "beyond_words": beyond})

    def scores(self, trainer: Trainer | None, task: Task) -> Array:
        """Every unit's score [units], from forests and stand-in models that did not see it."""
        records, units = self.records, self.records.units
        rows = np.arange(len(records.member))
        (features, _, inputs), folds = self._features(rows), self._folds(rows, _FOLDS)
        by_forest, by_words = np.full(len(rows), 0.5), np.zeros(len(rows))
        bag = records.candidates.kind.bag_of_words(records.candidates)
        for fold in np.unique(folds):
            learns = self._sample(units.highest(folds) != fold)
            if not why_undefined(records.member[learns]):
                forest = self._forest().fit(features[learns], records.member[learns])
                by_forest[folds == fold] = forest.predict_proba(features[folds == fold])[:, 1]
                if bag is not None:
                    by_words[folds == fold] = _by_words(bag, records.member, learns, folds == fold)
        losses = [*stand_ins.generic(records, inputs, records.member, folds)]
        if trainer is not None:
            losses.append(stand_ins.like_the_model(records, trainer, task, folds, self.seed))
        usual = self.difficulty
        if usual is None:
            usual = stand_ins.generic(records, inputs, ~records.member, folds).mean(axis=0)
        parts = [by_forest, *(-each for each in losses), *(usual - each for each in losses)]
        parts += [] if bag is None else [by_words]
        if records.candidates.classes == NO_LABEL:  # those of labels are then all alike
            parts = [part for part in parts if np.ptp(part) > 0] or parts
        return combined([units.mean(part).round(9) for part in parts], units.member)

    @property
    def _hardness(self) -> str:
        has_labels = self.records.candidates.classes != NO_LABEL
        return f"how hard the {'labels' if has_labels else 'texts'} are to predict"

    def _tested(self, rows: Array, row_scores: Array, clue: str) -> Confounding:
        units, scores = self.records.units, np.full(len(self.records.member), np.nan)
        scores[rows] = row_scores
        scores = units.mean(scores).round(9)
        scores, member = scores[~np.isnan(scores)], units.member[~np.isnan(scores)]
        confounded = bool(
            np.ptp(scores) > 0
            and mannwhitneyu(scores[member], scores[~member], alternative="greater").pvalue < _LEVEL
        )
        auc = auc_with_interval(scores, member)
        return Confounding(auc=auc, confounded=confounded, clue=clue if confounded else None)

    def _forest(self) -> RandomForestClassifier:
        return RandomForestClassifier(
            min_samples_leaf=10, class_weight="balanced", random_state=self.seed % 2**31
        )

    def _sample(self, allowed: Array) -> Array:
        """The rows of a sample of the allowed units."""
        units = self.records.units
        of_each = max(_MIN_PERSONS, _MAX_OF_EACH * len(units.member) // len(units.of_record))
        chosen = np.flatnonzero(allowed)[balanced_sample(units.member[allowed], of_each)]
        return np.flatnonzero(np.isin(units.of_record, chosen))

    def _folds(self, rows: Array, count: int) -> Array:
        """Each row's fold. A person, or the copies of a record, would be known across folds."""
        data = self.records.candidates
        if data.persons is None:
            marks = np.array([hash(row.tobytes()) for row in data.kind.fingerprints(data.x[rows])])
        else:
            marks = data.persons[rows]
        _, first, kind = np.unique(marks, return_index=True, return_inverse=True)
        return np.asarray(np.argsort(np.argsort(first))[kind] % count)

    def _features(self, rows: Array) -> tuple[Array, list[str], Array]:
        """The forest's features and their names, and those of the inputs alone."""
        records, units = self.records, self.records.units
        sample = records.candidates.take(rows)
        parts = {"the label": records.label_numbers[rows, None], **sample.kind.features(sample)}
        inputs = np.concatenate([*parts.values()][1:], axis=1)
        if self.difficulty is not None:
            hardness = self.difficulty[rows].clip(max=1e30)
        else:
            # Of both files alike, so that nothing of membership is in it.
            own = records.take(rows)
            hardness = stand_ins.generic(own, inputs, rows >= 0, self._folds(rows, 3)).mean(axis=0)
        parts[self._hardness] = hardness[:, None]
        if units.are_persons:
            sizes = np.bincount(units.of_record)[units.of_record]
            parts["the number of records a person has"] = sizes[rows, None]
        names = [name for name, part in parts.items() for _ in range(part.shape[1])]
        return np.concatenate([*parts.values()], axis=1), names, inputs


def _by_words(bag: Any, member: Array, learns: Array, tested: Array) -> Array:
    """The log odds of membership for the `tested` rows, from the words of those that `learns`."""
    fitted = LogisticRegression(C=3, class_weight="balanced").fit(bag[learns], member[learns])
    return np.asarray(fitted.decision_function(bag[tested]))
