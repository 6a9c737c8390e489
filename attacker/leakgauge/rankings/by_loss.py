"""Rankings from the references' losses. Each gives a score [N], highest first."""

import numpy as np

from leakgauge.references.reference_set import References, mean_where
from leakgauge_models.common import Array, LeakgaugeError


def loss_gap(references: References) -> Array:
    """Loss-Gap Ranking: mean OUT loss − mean IN loss, unclipped."""
    return np.asarray(mean_where(references.losses, ~references.trained) - in_loss(references))


def loss_trace_spread(references: References) -> Array:
    """LT-IQR: the interquartile range of the loss by epoch, averaged over the IN references."""
    if references.recipe is None:
        raise LeakgaugeError(
            "lt-iqr needs losses by epoch, which --like and --trainer do not give."
        )
    spreads = np.stack([model.loss_spreads for model in references.models])
    return mean_where(spreads, references.trained)


def mean_loss(references: References) -> Array:
    return np.asarray(references.losses.mean(axis=0))


def in_loss(references: References) -> Array:
    return mean_where(references.losses, references.trained)


def out_loss(references: References) -> Array:
    """Mean OUT loss: from models of the auxiliary data if there is any, as in PSS-MIA."""
    if references.recipe and references.folder.manifest.auxiliary_fingerprint is not None:
        return np.asarray(references.auxiliary_model_losses().mean(axis=0))
    return mean_where(references.losses, ~references.trained)
