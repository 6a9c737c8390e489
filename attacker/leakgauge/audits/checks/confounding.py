"""Whether members and non-members can be told apart with no model at all."""

import numpy as np
from scipy.stats import mannwhitneyu
from sklearn.ensemble import RandomForestClassifier

from leakgauge.audits.records import Records, balanced_sample
from leakgauge.evaluation.intervals import Measured, auc_with_interval
from leakgauge.evaluation.metrics import why_undefined
from leakgauge_models.common.arrays import Array
from leakgauge_models.common.settings import Settings
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.table_encoder import TableEncoder

_MAX_OF_EACH, _LEVEL, _GRID = 3000, 0.005, 8


class Confounding(Settings):
    auc: Measured
    confounded: bool
    clue: str | None  # what the classifier leaned on most


def check_confounding(records: Records, seed: int) -> Confounding:
    """A forest learns from half of a sample, and is judged on the other half."""
    rows = balanced_sample(records.member, _MAX_OF_EACH)
    # Copies of one record in both halves would be recognised, which is no difference of kind.
    marks = [hash(row.tobytes()) for row in cells.comparable(records.candidates.x[rows])]
    _, first, kind = np.unique(marks, return_index=True, return_inverse=True)
    learns = np.argsort(np.argsort(first))[kind] % 2 == 0
    member, (features, names) = records.member[rows], _features(records.candidates.take(rows))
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


def _features(data: Dataset) -> tuple[Array, list[str]]:
    parts = {"the label": data.y[:, None]}
    if data.spec.is_image:
        described = [_of_images(batch) for batch in data.batches(256)]
        parts |= {name: np.concatenate([each[name] for each in described]) for name in described[0]}
    elif data.columns:
        for name, column in zip(data.columns, data.x.T, strict=True):
            parts[f"the column {name!r}"] = TableEncoder.fitted(column[:, None])(column[:, None])
    else:
        parts |= {f"feature {n}": column[:, None] for n, column in enumerate(data.x.T)}
    names = [name for name, part in parts.items() for _ in range(part.shape[1])]
    return np.concatenate([*parts.values()], axis=1), names


def _of_images(images: Array) -> dict[str, Array]:
    """Blur, compression and rescaling show in these, though not in any one pixel."""
    down, across = (max(1, side // _GRID) for side in images.shape[2:])
    steps = [
        np.abs(np.diff(images, order, axis)).mean(axis=(2, 3))
        for order in (1, 2, 3)
        for axis in (2, 3)
        if images.shape[axis] > order
    ]
    ratios = [finer / (coarser + 1e-9) for coarser, finer in zip(steps, steps[2:], strict=False)]
    tones = [reduce(images, axis=(2, 3)) for reduce in (np.mean, np.std, np.min, np.max)]
    return {
        "the images' sharpness": np.concatenate([np.zeros((len(images), 1)), *steps, *ratios], 1),
        "the images' brightness and contrast": np.concatenate(tones, axis=1),
        "the images' content": images[:, :, ::down, ::across].reshape(len(images), -1),
    }
