"""Checks on a batch, made before the model sees it."""

import math

import numpy as np

from leakgauge_models import cells
from leakgauge_models.arrays import Array
from leakgauge_models.spec import ModelSpec
from leakgauge_service.refusals import Outcome, Refusal


def check_inputs(inputs: Array, spec: ModelSpec, max_rows: int) -> None:
    if inputs.shape[1:] != spec.shape:
        wanted = ", ".join(map(str, ("rows", *spec.shape)))
        raise Refusal(Outcome.INVALID, f"inputs must have shape [{wanted}], not {[*inputs.shape]}")
    if len(inputs) > max_rows:
        raise Refusal(Outcome.TOO_LARGE, f"a request may have {max_rows} rows, not {len(inputs)}")
    if cells.are_cells(inputs):
        if np.isinf(cells.numbers(inputs)).any():
            raise Refusal(Outcome.INVALID, "inputs hold infinity")
        return
    low, high = inputs.min(), inputs.max()
    if not (math.isfinite(low) and math.isfinite(high)):
        raise Refusal(Outcome.INVALID, "inputs hold NaN or infinity")
    if spec.is_image and (low < spec.low[0] or high > spec.high[0]):
        raise Refusal(Outcome.INVALID, f"pixels must lie in [{spec.low[0]:g}, {spec.high[0]:g}]")


def check_labels(labels: Array, spec: ModelSpec, rows: int) -> None:
    if labels.shape != (rows,):
        raise Refusal(Outcome.INVALID, "labels must have shape [rows], one for each input")
    if labels.min() < 0 or labels.max() >= len(spec.classes):
        raise Refusal(Outcome.INVALID, f"labels must lie in [0, {len(spec.classes) - 1}]")
