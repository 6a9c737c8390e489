"""Which candidates are worth a query. No ranking sees the target."""

from collections.abc import Callable

import numpy as np

from leakgauge.rankings import by_loss
from leakgauge.references.reference_set import References
from leakgauge_models.common import Array, rng_for

RANDOM = "random"
RANKINGS: dict[str, Callable[[References], Array] | None] = {
    "lgr": by_loss.loss_gap,
    "lt-iqr": by_loss.loss_trace_spread,
    "loss": by_loss.mean_loss,
    "in-loss": by_loss.in_loss,
    "out-loss": by_loss.out_loss,
    RANDOM: None,
}


def ranked(name: str, references: References, count: int, seed: int) -> tuple[Array, Array]:
    """Ranks the candidates. Gives their rows [N], best first, and each row's score [N]."""
    # Ties fall in random order, since a file's own order may well be members first.
    lots = rng_for(seed, "ranking").random(count)
    scores = lots if (ranking := RANKINGS[name]) is None else ranking(references)
    return np.lexsort((lots, -scores)), scores
