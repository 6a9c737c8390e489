"""Whether members and non-members can be told apart with no access to the model."""

import numpy as np
from scipy.stats import mannwhitneyu
from sklearn.ensemble import RandomForestClassifier

from leakgauge.audits.persons import Units
from leakgauge.audits.records import Records, balanced_sample
from leakgauge.evaluation.intervals import Measured, auc_with_interval
from leakgauge.evaluation.metrics import why_undefined
from leakgauge_models.common import Array, Settings

_MAX_OF_EACH, _MIN_PERSONS, _LEVEL, _FOLDS = 3000, 300, 0.005, 5


class Confounding(Settings):
    auc: Measured
    confounded: bool
    clue: str | None  # what the classifier leaned on most


def check_confounding(records: Records, seed: int, difficulty: Array | None = None) -> Confounding:
    """Tests whether a forest, fitted on half of a sample, tells members in the other half.

    `difficulty` [N] is each record's loss under references that did not train on it.
    """
    rows = _sample(records.units, np.ones(len(records.units.member), bool))
    features, names = _features(records, rows, difficulty)
    member, learns = records.member[rows], _folds(records, rows, 2) == 0
    if reason := why_undefined(member[learns]) or why_undefined(member[~learns]):
        return Confounding(auc=Measured(reason=reason), confounded=False, clue=None)
    forest = _forest(seed).fit(features[learns], member[learns])
    scores = np.full(len(records.member), np.nan)
    scores[rows[~learns]] = forest.predict_proba(features[~learns])[:, 1]
    scores = records.units.mean(scores).round(9)
    scores, member = scores[~np.isnan(scores)], records.units.member[~np.isnan(scores)]
    confounded = bool(
        np.ptp(scores) > 0
        and mannwhitneyu(scores[member], scores[~member], alternative="greater").pvalue < _LEVEL
    )
    clue = names[forest.feature_importances_.argmax()] if confounded else None
    return Confounding(auc=auc_with_interval(scores, member), confounded=confounded, clue=clue)


def scores_without_the_model(records: Records, seed: int, difficulty: Array | None) -> Array:
    """That forest's score for every unit [units], each from a forest that did not see it."""
    rows, units = np.arange(len(records.member)), records.units
    features, folds = _features(records, rows, difficulty)[0], _folds(records, rows, _FOLDS)
    scores = np.full(len(rows), 0.5)
    for fold in np.unique(folds):
        learns = _sample(units, units.highest(folds) != fold)
        if not why_undefined(records.member[learns]):
            forest = _forest(seed).fit(features[learns], records.member[learns])
            scores[folds == fold] = forest.predict_proba(features[folds == fold])[:, 1]
    return units.mean(scores).round(9)


def _forest(seed: int) -> RandomForestClassifier:
    return RandomForestClassifier(
        min_samples_leaf=10, class_weight="balanced", random_state=seed % 2**31
    )


def _sample(units: Units, allowed: Array) -> Array:
    """The rows of a sample of the allowed units."""
    of_each = max(_MIN_PERSONS, _MAX_OF_EACH * len(units.member) // len(units.of_record))
    chosen = np.flatnonzero(allowed)[balanced_sample(units.member[allowed], of_each)]
    return np.flatnonzero(np.isin(units.of_record, chosen))


def _folds(records: Records, rows: Array, count: int) -> Array:
    """Each row's fold. A person, or the copies of a record, would be recognised across folds."""
    data = records.candidates
    if data.persons is None:
        marks = np.array([hash(row.tobytes()) for row in data.kind.fingerprints(data.x[rows])])
    else:
        marks = data.persons[rows]
    _, first, kind = np.unique(marks, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[kind] % count)


def _features(records: Records, rows: Array, difficulty: Array | None) -> tuple[Array, list[str]]:
    sample, units = records.candidates.take(rows), records.units
    parts = {"the label": records.label_numbers[rows, None], **sample.kind.features(sample)}
    if difficulty is not None:
        parts["how hard the labels are to predict"] = difficulty[rows, None].clip(max=1e30)
    if units.are_persons:
        sizes = np.bincount(units.of_record)[units.of_record]
        parts["the number of records a person has"] = sizes[rows, None]
    names = [name for name, part in parts.items() for _ in range(part.shape[1])]
    return np.concatenate([*parts.values()], axis=1), names
