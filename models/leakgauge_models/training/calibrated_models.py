"""Gives a newly trained model its calibration curve."""

from leakgauge_models.common import LeakgaugeError, label_text
from leakgauge_models.runtimes import Runtime
from leakgauge_models.runtimes.aligned import Aligned
from leakgauge_models.tasks.calibration import Curve


def with_curve(model: Aligned, curve: Curve, meanings: dict[str, str]) -> Runtime:
    """Returns the model's runtime, calibrated. `meanings` has the label for each of its codes.

    The curve names classes as the candidates do, and the runtime needs them in its own order.
    """
    by_label = {label_text(name).casefold(): offset for name, offset in curve.offsets}
    by_label |= dict(curve.offsets)
    # A class that the curve was fitted without had no record, so none is less likely.
    lowest = min(by_label.values())
    own_classes = model.adapter.spec.classes
    labels = [meanings.get(name, name) for name in own_classes]
    offsets = {
        label_text(name): by_label.get(label, by_label.get(label_text(label).casefold(), lowest))
        for name, label in zip(own_classes, labels, strict=True)
    }
    met = {label_text(label).casefold() for label in labels}
    codes = {label: code for code, label in meanings.items()}
    for name, offset in curve.offsets:
        if label_text(name).casefold() not in met:
            offsets[label_text(codes.get(name, name))] = offset
    try:
        return model.adapter.runtime.calibrated(curve.slope, offsets, curve.floor)
    except NotImplementedError:
        raise LeakgaugeError("This kind of model cannot take that calibration curve.") from None
