"""Whether members and non-members can be told apart with no access to the model."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field
from scipy.stats import mannwhitneyu
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from leakgauge.audits.check.control_models import losses_of_generic_models, losses_of_like_models
from leakgauge.audits.read.records import Records, balanced_sample
from leakgauge.evaluation.gains import combined
from leakgauge.evaluation.intervals import Measured, auc_with_interval
from leakgauge.evaluation.metrics import why_undefined
from leakgauge_models.common import Array, Settings
from leakgauge_models.data.dataset import NO_LABEL
from leakgauge_models.tasks import Task
from leakgauge_models.training import Trainer

_MAX_RECORDS_A_SIDE = 3000
_MIN_UNITS_A_SIDE = 300
_LEVEL = 0.005
_FOLDS = 5
_WORDS = "their words"


class Confounding(Settings):
    """Whether the two files differ by more than chance, and in what."""

    auc: Measured
    confounded: bool
    clue: str | None  # what the classifier leaned on most
    bag_of_words: Measured | None = None  # for texts: the AUC of a linear model of their words
    # Whether members are easier to predict than their words explain.
    beyond_words: bool = Field(default=False, exclude=True)


class _Features(NamedTuple):
    """What the control knows of some records."""

    values: Array  # [rows, features]
    names: list[str]  # [features]
    of_inputs: Array  # [rows, fewer]: those that owe nothing to the labels


@dataclass(frozen=True)
class Control:
    """A classifier of membership that has the two files, and never asks the model."""

    records: Records
    seed: int
    difficulty: Array | None = None  # [N]: the loss under references that left the record out

    def check(self) -> Confounding:
        """Tests whether a forest, fitted on half of a sample, tells members in the other half."""
        rows = self._sample(np.ones(len(self.records.units.member), bool))
        features = self._features(rows)
        member = self.records.member[rows]
        training = self._folds(rows, 2) == 0
        held_out = ~training
        if reason := why_undefined(member[training]) or why_undefined(member[held_out]):
            return Confounding(auc=Measured(reason=reason), confounded=False, clue=None)

        forest = self._forest().fit(features.values[training], member[training])
        forest_scores = forest.predict_proba(features.values[held_out])[:, 1]
        strongest = features.names[forest.feature_importances_.argmax()]
        by_forest = self._test(rows[held_out], forest_scores, strongest)
        # Every attack leans on this one feature, and a test of it alone needs fewer records.
        hardness = features.values[:, features.names.index(self._hardness_name)]
        by_hardness = self._test(rows, -hardness, self._hardness_name)

        sample = self.records.candidates.take(rows)
        bag = sample.kind.bag_of_words(sample)
        if bag is None:
            return _first_confounded(by_forest, by_hardness)
        word_scores = _scores_by_words(bag, member, training, held_out)
        by_words = self._test(rows[held_out], word_scores, _WORDS)
        hardness_auc = by_hardness.auc.value or 0
        words_explain = by_words.confounded and hardness_auc <= (by_words.auc.high or 1)
        beyond_words = by_hardness.confounded and not words_explain
        found = _first_confounded(by_forest, by_hardness, by_words)
        return found.model_copy(update={"bag_of_words": by_words.auc, "beyond_words": beyond_words})

    def scores(self, trainer: Trainer | None, task: Task) -> Array:
        """Every unit's score [units], from forests and control models that did not see it."""
        records = self.records
        rows = np.arange(len(records.member))
        features = self._features(rows)
        folds = self._folds(rows, _FOLDS)
        bag = records.candidates.kind.bag_of_words(records.candidates)
        by_forest, by_words = self._held_out_scores(features.values, bag, folds)
        parts = [by_forest, *self._scores_by_loss(trainer, task, features.of_inputs, folds)]
        if bag is not None:
            parts.append(by_words)
        if not self._has_labels:  # the scores by loss are then all alike
            parts = [part for part in parts if np.ptp(part) > 0] or parts
        return combined([records.units.mean(part).round(9) for part in parts], records.units.member)

    def _held_out_scores(self, features: Array, bag: Any, folds: Array) -> tuple[Array, Array]:
        """Each record's score [N] by a forest, and by its words, from the other folds."""
        member = self.records.member
        by_forest = np.full(len(member), 0.5)
        by_words = np.zeros(len(member))
        for fold in np.unique(folds):
            held_out = folds == fold
            training = self._sample(self.records.units.highest(folds) != fold)
            if why_undefined(member[training]):
                continue
            forest = self._forest().fit(features[training], member[training])
            by_forest[held_out] = forest.predict_proba(features[held_out])[:, 1]
            if bag is not None:
                by_words[held_out] = _scores_by_words(bag, member, training, held_out)
        return by_forest, by_words

    def _scores_by_loss(
        self, trainer: Trainer | None, task: Task, inputs: Array, folds: Array
    ) -> list[Array]:
        """Scores [N] from each control's loss: as it is, and beside the record's difficulty."""
        records = self.records
        losses = list(losses_of_generic_models(records, inputs, records.member, folds))
        if trainer is not None:
            losses.append(losses_of_like_models(records, trainer, task, folds, self.seed))
        difficulty = self.difficulty
        if difficulty is None:
            by_non_members = losses_of_generic_models(records, inputs, ~records.member, folds)
            difficulty = by_non_members.mean(axis=0)
        return [-loss for loss in losses] + [difficulty - loss for loss in losses]

    @property
    def _has_labels(self) -> bool:
        return self.records.candidates.classes != NO_LABEL

    @property
    def _hardness_name(self) -> str:
        predicted = "labels" if self._has_labels else "texts"
        return f"how hard the {predicted} are to predict"

    def _test(self, rows: Array, row_scores: Array, clue: str) -> Confounding:
        """Tests whether the members among these rows score higher, by Mann-Whitney on units."""
        units = self.records.units
        record_scores = np.full(len(self.records.member), np.nan)
        record_scores[rows] = row_scores
        unit_scores = units.mean(record_scores).round(9)
        is_scored = ~np.isnan(unit_scores)
        scores = unit_scores[is_scored]
        member = units.member[is_scored]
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
        units_a_side = _MAX_RECORDS_A_SIDE * len(units.member) // len(units.of_record)
        places = balanced_sample(units.member[allowed], max(_MIN_UNITS_A_SIDE, units_a_side))
        chosen = np.flatnonzero(allowed)[places]
        return np.flatnonzero(np.isin(units.of_record, chosen))

    def _folds(self, rows: Array, count: int) -> Array:
        """Each row's fold. A person, or the copies of a record, would be known across folds."""
        data = self.records.candidates
        if data.persons is None:
            marks = np.array([hash(row.tobytes()) for row in data.kind.fingerprints(data.x[rows])])
        else:
            marks = data.persons[rows]
        _, first_rows, group_of_row = np.unique(marks, return_index=True, return_inverse=True)
        order_of_appearance = np.argsort(np.argsort(first_rows))
        return np.asarray(order_of_appearance[group_of_row] % count)

    def _features(self, rows: Array) -> _Features:
        units = self.records.units
        sample = self.records.candidates.take(rows)
        input_parts = sample.kind.features(sample)
        inputs = np.concatenate(list(input_parts.values()), axis=1)
        parts = {
            "the label": sample.label_numbers[:, None],
            **input_parts,
            self._hardness_name: self._hardness(rows, inputs)[:, None],
        }
        if units.are_persons:
            sizes = np.bincount(units.of_record)[units.of_record]
            parts["the number of records a person has"] = sizes[rows, None]
        names = [name for name, part in parts.items() for _ in range(part.shape[1])]
        return _Features(np.concatenate(list(parts.values()), axis=1), names, inputs)

    def _hardness(self, rows: Array, inputs: Array) -> Array:
        """Each row's loss under models that never saw it."""
        if self.difficulty is not None:
            return np.asarray(self.difficulty[rows].clip(max=1e30))
        # They learn from both files alike, so that nothing of membership is in it.
        every_row = np.ones(len(rows), bool)
        sample = self.records.take(rows)
        losses = losses_of_generic_models(sample, inputs, every_row, self._folds(rows, 3))
        return np.asarray(losses.mean(axis=0))


def _first_confounded(*tests: Confounding) -> Confounding:
    """The first test that found a difference, or else the first of all."""
    return next((test for test in tests if test.confounded), tests[0])


def _scores_by_words(bag: Any, member: Array, training: Array, held_out: Array) -> Array:
    """The log odds of membership for the `held_out` rows, from the `training` rows' words."""
    model = LogisticRegression(C=3, class_weight="balanced").fit(bag[training], member[training])
    return np.asarray(model.decision_function(bag[held_out]))
