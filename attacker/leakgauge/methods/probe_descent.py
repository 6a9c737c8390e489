"""Moves records by gradient descent, until their IN references are right and the OUT ones not."""

import numpy as np

from leakgauge.references import References
from leakgauge.references.caching import read_cached, write_cached
from leakgauge_models.common import Array, progress_bar
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import Model
from leakgauge_models.tasks.classification import confidence_from_logits

# The loss is the mean softplus(1 − φ) over IN, and 4 times the mean softplus(φ + 5) over OUT.
_IN_MARGIN = 1
_OUT_MARGIN = 5
_OUT_WEIGHT = 4
_REFERENCES_A_STEP = 4
_VALUES_AT_ONCE = 2**18


def offsets(guides: References, rows: Array, steps: int, step_size: float) -> Array:
    """Each record's offset [rows, features], in its search space and padded with zeros.

    Offsets are kept in the REFS folder, so every run, also one that resumes, sends the same probes.
    """
    folder = guides.folder
    width = int(np.prod(folder.candidates.x.shape[1:]))
    indexes = [guide.index for guide in guides.models]
    file = folder.derived_file("probes", indexes, steps, step_size)
    kept = read_cached(file) or {"rows": np.empty(0, int), "offsets": np.empty((0, width), "f2")}
    missing = np.setdiff1d(rows, kept["rows"])
    if len(missing):
        found = [kept["offsets"]]
        parts = min(len(missing), len(missing) * width // _VALUES_AT_ONCE + 1)
        with progress_bar("Crafting probes", len(missing), guides.workers.progress) as advance:
            models = [guide.load() for guide in guides.models]
            for part in np.array_split(missing, parts):
                found.append(_descend(guides, models, part, steps, step_size).astype("f2"))
                advance(len(part))
        kept = {"rows": np.concatenate([kept["rows"], missing]), "offsets": np.concatenate(found)}
        write_cached(file, kept)
    order = np.argsort(kept["rows"])
    return np.asarray(kept["offsets"][order[np.searchsorted(kept["rows"], rows, sorter=order)]])


def moved(records: Dataset, rows: Array, shifts: Array) -> Array:
    """The records' inputs, moved in their search spaces."""
    spaces = records.spec.kind.search_spaces(records.inputs(rows))
    return spaces.to_inputs(shifts.astype(np.float32))


def _descend(
    guides: References, models: list[Model], rows: Array, steps: int, step_size: float
) -> Array:
    """Runs Adam. Each step asks a few whole rounds of references, in turn."""
    from scipy.special import expit

    records = guides.folder.candidates
    labels = guides.models[0].labels[rows]
    spaces = records.spec.kind.search_spaces(records.inputs(rows))
    size = guides.folder.manifest.design.round_size
    count = min(len(models), max(size, _REFERENCES_A_STEP // size * size))
    offset, mean, square = np.zeros((3, *spaces.origins.shape), np.float32)
    for step in range(1, steps + 1):
        asked = (step * count + np.arange(count)) % len(models)
        inputs = spaces.to_inputs(offset)
        trained = guides.trained[asked][:, rows]
        inside = trained.sum(axis=0)
        gradient = np.zeros_like(offset)
        for number, is_in in zip(asked, trained, strict=True):
            answer = models[number].gradients(inputs, labels, of_confidence=True)
            margin = confidence_from_logits(answer.logits, labels)
            up = expit(_IN_MARGIN - margin) / inside
            down = _OUT_WEIGHT * expit(margin + _OUT_MARGIN) / (count - inside)
            weights = np.where(is_in, up, -down).astype(np.float32)
            gradient += weights[:, None] * spaces.moving(answer.gradient)
        # Adam's update, with β₁ = 0.9 and β₂ = 0.999.
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        scale = step_size * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        offset = spaces.clipped(offset - scale * mean / (np.sqrt(square) + 1e-12))
    return offset
