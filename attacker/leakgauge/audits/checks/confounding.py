"""Whether members and non-members can be told apart with no model at all."""

import numpy as np
from scipy.stats import mannwhitneyu
from sklearn.ensemble import RandomForestClassifier

from leakgauge.audits.records import Records, balanced_sample
from leakgauge.evaluation.intervals import Measured, auc_with_interval
from leakgauge.evaluation.metrics import why_undefined
from leakgauge_models.common import Settings

_MAX_OF_EACH, _LEVEL = 3000, 0.005


class Confounding(Settings):
    auc: Measured
    confounded: bool
    clue: str | None  # what the classifier leaned on most


def check_confounding(records: Records, seed: int) -> Confounding:
    """Tests whether a forest, fitted on half of a sample, tells members in the other half."""
    rows = balanced_sample(records.member, _MAX_OF_EACH)
    # Copies of one record in both halves would be recognised, which is no difference of kind.
    sample = records.candidates.take(rows)
    marks = [hash(row.tobytes()) for row in sample.kind.fingerprints(sample.x)]
    _, first, kind = np.unique(marks, return_index=True, return_inverse=True)
    learns = np.argsort(np.argsort(first))[kind] % 2 == 0
    parts = {"the label": sample.y[:, None], **sample.kind.features(sample)}
    names = [name for name, part in parts.items() for _ in range(part.shape[1])]
    member, features = records.member[rows], np.concatenate([*parts.values()], axis=1)
    if reason := why_undefined(member[learns]) or why_undefined(member[~learns]):
        return Confounding(auc=Measured(reason=reason), confounded=False, clue=None)
    forest = RandomForestClassifier(
        min_samples_leaf=10, class_weight="balanced", random_state=seed % 2**31
    ).fit(features[learns], member[learns])
    scores, member = forest.predict_proba(features[~learns])[:, 1].round(9), member[~learns]
    confounded = bool(
        np.ptp(scores) > 0
        and mannwhitneyu(scores[member], scores[~member], alternative="greater").pvalue < _LEVEL
    )
    clue = names[forest.feature_importances_.argmax()] if confounded else None
    return Confounding(auc=auc_with_interval(scores, member), confounded=confounded, clue=clue)
