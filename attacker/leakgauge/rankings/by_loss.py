"""Rankings from the references' losses. Each gives a score [N], highest first."""

import numpy as np

from leakgauge.references.reference_set import References, in_and_out
from leakgauge_models.common import Array, LeakgaugeError


def loss_gap(references: References) -> Array:
    """Loss-Gap Ranking: mean OUT loss − mean IN loss, unclipped."""
    inside, outside = in_and_out(references.losses, references.trained)
    return _mean(outside) - _mean(inside)


def loss_trace_spread(references: References) -> Array:
    """LT-IQR: the interquartile range of the loss by epoch, averaged over the IN references."""
    if references.recipe is None:
        raise LeakgaugeError(
            "lt-iqr needs losses by epoch, which --like and --trainer do not give."
        )
    spreads = np.stack([model.loss_spreads for model in references.models])
    return _mean(in_and_out(spreads, references.trained)[0])


def mean_loss(references: References) -> Array:
    return _mean(references.losses)


def in_loss(references: References) -> Array:
    return _mean(in_and_out(references.losses, references.trained)[0])


def out_loss(references: References) -> Array:
    """From models of the auxiliary data where there is some, as in PSS-MIA's ablation."""
    if references.recipe and references.folder.manifest.auxiliary_fingerprint is not None:
        return _mean(references.auxiliary_model_losses())
    return _mean(in_and_out(references.losses, references.trained)[1])


def _mean(by_model: Array) -> Array:
    mean: Array = by_model.mean(axis=0)
    return mean
