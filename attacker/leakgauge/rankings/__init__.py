"""Which candidates are worth a query, judged by references alone. A higher score ranks first."""

from collections.abc import Callable

import numpy as np

from leakgauge.references import References, mean_where
from leakgauge_models.common import Array, LeakgaugeError, rng_for


def loss_gap(references: References) -> Array:
    """Loss-Gap Ranking: mean OUT loss − mean IN loss, unclipped."""
    return np.asarray(mean_where(references.losses, ~references.trained) - in_loss(references))


def loss_trace_spread(references: References) -> Array:
    """LT-IQR: the interquartile range of the loss by epoch, averaged over the IN references."""
    if references.recipe is None:
        raise LeakgaugeError(
            "lt-iqr needs losses by epoch, which --like and --trainer do not give."
        )
    if references.recipe.distillation:
        raise LeakgaugeError(
            "lt-iqr needs members' losses by epoch, and a distilled network never sees a member. "
            "Choose another ranking."
        )
    spreads = np.stack([model.loss_spreads for model in references.models])
    return mean_where(spreads, references.trained)


def mean_loss(references: References) -> Array:
    """The mean loss over all references."""
    return np.asarray(references.losses.mean(axis=0))


def in_loss(references: References) -> Array:
    """The mean loss over the references that trained on the record."""
    return mean_where(references.losses, references.trained)


def out_loss(references: References) -> Array:
    """Mean OUT loss: from models of the auxiliary data if there is any, as in PSS-MIA."""
    if references.recipe and references.folder.manifest.auxiliary_fingerprint is not None:
        return np.asarray(references.auxiliary_model_losses().mean(axis=0))
    return mean_where(references.losses, ~references.trained)


def base_loss(references: References) -> Array:
    """The loss under the pretrained base, which takes no fine-tuning."""
    assert references.base is not None, "a plan checks for it"
    return references.base.losses


LOSS_GAP = "lgr"
BASE_LOSS = "base-loss"
RANDOM = "random"
# Each ranking gives a score [N] for every candidate. The random one needs no references.
RANKINGS: dict[str, Callable[[References], Array] | None] = {
    LOSS_GAP: loss_gap,
    "lt-iqr": loss_trace_spread,
    "loss": mean_loss,
    "in-loss": in_loss,
    "out-loss": out_loss,
    BASE_LOSS: base_loss,
    RANDOM: None,
}


def ranked(name: str, references: References, count: int, seed: int) -> tuple[Array, Array]:
    """Ranks the candidates. Gives their rows [N], best first, and each row's score [N]."""
    # Ties fall in random order, since a file's own order may well be members first.
    lots = rng_for(seed, "ranking").random(count)
    ranking = RANKINGS[name]
    scores = lots if ranking is None else ranking(references)
    return np.lexsort((lots, -scores)), scores
