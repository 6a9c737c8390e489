"""Gives a newly trained model its calibration curve."""

from collections.abc import Mapping, Sequence

from leakgauge_models.common import LeakgaugeError, label_text
from leakgauge_models.runtimes import ModelAdapter, Runtime
from leakgauge_models.tasks.calibration import Curve


def with_curve(model: ModelAdapter, curve: Curve, meanings: Mapping[str, str]) -> Runtime:
    """Returns the model's runtime, calibrated. `meanings` has the label for each of its codes."""
    offsets = own_offsets(model.spec.classes, curve, meanings)
    try:
        return model.runtime.calibrated(curve.slope, offsets, curve.floor)
    except NotImplementedError:
        raise LeakgaugeError("This kind of model cannot take that calibration curve.") from None


def own_offsets(
    classes: Sequence[str], curve: Curve, meanings: Mapping[str, str]
) -> dict[str, float]:
    """Gives the offsets of a model's classes in its own order, and then of any that it lacks.

    A curve names classes as the candidates do, or else by `column_names`.
    """
    given = dict(curve.offsets)
    if list(given) == column_names(len(classes)):
        return dict(zip(map(label_text, classes), given.values(), strict=True))
    # A class that the curve was fitted without had no record, so none is less likely.
    offsets = dict.fromkeys(map(label_text, classes), min(given.values()))
    codes = {meanings.get(name, name): name for name in [*classes, *meanings]}
    in_any_case = {label_text(label).casefold(): code for label, code in codes.items()}
    for label, offset in given.items():
        code = codes.get(label, in_any_case.get(label_text(label).casefold(), label))
        offsets[label_text(code)] = offset
    return offsets


def column_names(count: int) -> list[str]:
    """Names the classes of a model that knows them only by their places, as a Booster does."""
    return [f"(column {place})" for place in range(count)]
