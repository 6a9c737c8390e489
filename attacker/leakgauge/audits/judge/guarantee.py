"""A claim of differential privacy, beside what the audit measured."""

from leakgauge.evaluation.one_run import Guesses
from leakgauge_models.common import Settings
from leakgauge_models.training.privacy import USUAL_DELTA, Privacy


class Guarantee(Settings):
    """The ε that was claimed, if any, beside the lower bounds that were measured."""

    claimed_epsilon: float | None
    delta: float
    lower_bound: float | None  # from canaries, which test the training
    records_bound: float | None  # from the members that the audit identified in this model
    violated: bool
    canaries: int
    guesses: int
    right: int

    @classmethod
    def of(
        cls,
        claim: Privacy | None,
        canaries: int,
        guesses: Guesses | None,
        records_bound: float | None,
    ) -> "Guarantee":
        canaries_bound = guesses.bound if guesses else None
        highest_bound = max(canaries_bound or 0, records_bound or 0)
        return cls(
            claimed_epsilon=claim.epsilon if claim else None,
            delta=delta_of(claim),
            lower_bound=canaries_bound,
            records_bound=records_bound,
            violated=claim is not None and highest_bound > claim.epsilon,
            canaries=canaries,
            guesses=guesses.made if guesses else 0,
            right=guesses.right if guesses else 0,
        )


def delta_of(claim: Privacy | None) -> float:
    return claim.delta if claim else USUAL_DELTA
