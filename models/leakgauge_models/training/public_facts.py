"""What a built-in network holds of its records besides its weights: scales, categories, classes.

DP-SGD's guarantee is of the weights alone, so under it none of these may come from the members.
The non-members stand in for public data. They get no guarantee, so only coarse facts are kept.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.table_encoder import TableEncoder, coarse_step
from leakgauge_models.tasks import ModelSpec

MIN_NON_MEMBERS = 10
MIN_WITH_CATEGORY = 5  # non-members, for a category to be listed
MIN_IN_CLASS = 20  # members, for a class that no non-member has
_OUTLYING = 0.01  # the share of values that a range leaves out at each end


class Scales(NamedTuple):
    """How a network turns records into standard numbers."""

    encoder: TableEncoder | None
    mean: Array  # of each encoded feature, or of each channel
    deviation: Array

    @classmethod
    def exact(cls, data: Dataset) -> "Scales":
        encoder = data.kind.encoder(data.x)
        return cls(encoder, *encoded(data, encoder).statistics())

    @classmethod
    def coarse(cls, public: Dataset) -> "Scales":
        """Makes rounded scales. They owe nothing to records whose kind has a known range."""
        if _has_known_range(public):
            low, high = map(np.array, public.kind.bounds)
            return cls(None, (low + high) / 2, (high - low) / 4)
        if encoder := public.kind.encoder(public.x):
            encoder = encoder.coarsened(public.x, MIN_WITH_CATEGORY)
        mean, deviation = encoded(public, encoder).statistics()
        steps = np.array([coarse_step(value) for value in deviation])
        return cls(encoder, steps * np.round(mean / steps), steps * np.round(deviation / steps))


def encoded(data: Dataset, encoder: TableEncoder | None) -> Dataset:
    """Returns the records as plain numbers."""
    return replace(data, x=encoder(data.x) if encoder else data.x, columns=None, types=None)


def public_spec(public: Dataset) -> ModelSpec:
    """Returns the records' spec, with a rounded range that leaves out their most extreme values."""
    spec = public.bare_spec.changed(classes=public.classes)
    if _has_known_range(public):
        return spec
    features = cells.numbers(public.x).reshape(len(public), -1).T
    low, high = zip(*map(coarse_range, features), strict=True)
    return spec.changed(low=low, high=high)


def require_public_facts(candidates: Dataset, member: Array) -> None:
    """Refuses records from which a network could not be described without its members."""
    count = (~member).sum()
    if not _has_known_range(candidates) and count < MIN_NON_MEMBERS:
        raise LeakgaugeError(
            "Under DP-SGD, the scales and categories of these records are taken from the "
            f"non-members, and there are {count}. Add at least {MIN_NON_MEMBERS} public records "
            "or others that are not trained on, as non-members."
        )
    require_public_classes(candidates, member)


def require_public_classes(candidates: Dataset, member: Array) -> None:
    """Refuses a class that a model could list only because of a few members."""
    inside = np.bincount(candidates.y[member], minlength=len(candidates.classes))
    outside = np.bincount(candidates.y[~member], minlength=len(candidates.classes))
    is_telling = (inside > 0) & (inside < MIN_IN_CLASS) & (outside == 0)
    if is_telling.any():
        names = [candidates.classes[index] for index in np.flatnonzero(is_telling)]
        raise LeakgaugeError(
            f"No non-member and fewer than {MIN_IN_CLASS} members have the label "
            f"{some_of(names)}. A model lists its classes, so it would give those members away "
            "whatever ε is. Leave them out, merge the class with another, or add a non-member "
            "that has it."
        )


def _has_known_range(data: Dataset) -> bool:
    lowest_values, _ = data.kind.bounds
    return len(lowest_values) > 0


def coarse_range(values: Array) -> tuple[float, float]:
    """Gives a rounded range that leaves out the most extreme values."""
    present = values[np.isfinite(values)]
    if not len(present):
        return 0.0, 0.0
    step = coarse_step(float(present.std()))
    low, high = np.quantile(present, [_OUTLYING, 1 - _OUTLYING]) / step
    return float(step * np.floor(low)), float(step * np.ceil(high))
