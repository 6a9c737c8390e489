"""Decides whether an option is calibrated, and by which curve."""

from collections.abc import Mapping

from leakgauge.remedies.estimates import OptionEstimate
from leakgauge.remedies.options import Option
from leakgauge_models.tasks.traits import BRIER

# Scores that lose this much of the Brier score are off by about 0.04, as a root mean square.
_SHIFT = 0.0015
# A further tilt makes the probabilities less true, so it must cut the chance of a miss by this.
_WORTH_A_TILT = 0.05


def best_variant(variants: Mapping[Option, OptionEstimate], limits: Mapping[str, float]) -> Option:
    """Chooses among an option as it is, which comes first, and that option with each curve.

    A curve may wrap the owner's model in another class, so it is used only where it is needed.
    """
    plain, *calibrated = variants
    if not calibrated:
        return plain
    is_shifted = _is_shifted(variants[plain], variants[calibrated[0]])
    if variants[plain].fits_well(limits) and not is_shifted:
        return plain
    in_order = [*calibrated, plain] if is_shifted else [plain, *calibrated]
    fitting = [option for option in in_order if variants[option].fits_well(limits)]
    if not fitting:
        fitting = [option for option in in_order if variants[option].fits(limits)]
    if not fitting:
        return min(in_order, key=lambda option: variants[option].strain(limits))
    chances = {option: variants[option].chance_to_miss(limits) for option in fitting}
    good_enough = min(chances.values()) + _WORTH_A_TILT
    return next(option for option in fitting if chances[option] <= good_enough)


def _is_shifted(plain: OptionEstimate, calibrated: OptionEstimate) -> bool:
    """Whether its probabilities are worse than the owner's in a way that a curve mends."""
    lost = plain.drops[BRIER].value
    return lost > _SHIFT and lost - calibrated.drops[BRIER].value > _SHIFT
