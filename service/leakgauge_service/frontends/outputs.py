"""Answers a request in the outputs that its client expects, each made from what was disclosed."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from leakgauge_models.common import Array
from leakgauge_models.common.spelling import all_whole, as_values
from leakgauge_service.core import Core
from leakgauge_service.frontends.signature import Output, Outputs
from leakgauge_service.ledger import Call
from leakgauge_service.predictor import Prediction
from leakgauge_service.refusals import Outcome, Refusal


def choose_outputs(core: Core, call: Call, offered: Outputs, names: Sequence[str]) -> list[Output]:
    """Picks the outputs that a request names, or else the usual ones that its caller may see.

    The call then counts as one to Label if all of those are labels, and otherwise as one to Score.
    """
    if not set(names) <= set(offered.by_name):
        raise Refusal(Outcome.INVALID, f"the outputs are {', '.join(offered.by_name)}")
    outputs = [offered.by_name[name] for name in dict.fromkeys(names or offered.defaults)]
    if not names:
        outputs = [output for output in outputs if may_see(core, call, output)] or outputs
    are_labels = [output.kind == "labels" for output in outputs]
    core.settle(call, "label" if all(are_labels) else "score")
    if core.config.disclosure.decimals is not None and any(are_labels):
        core.require_open(call, "label")  # rounded scores do not show the label
    return outputs


def may_see(core: Core, call: Call, output: Output) -> bool:
    endpoint = "label" if output.kind == "labels" else "score"
    return endpoint in core.endpoints and call.caller.may_call(endpoint)


def answer(core: Core, call: Call, outputs: Sequence[Output], inputs: Array) -> list[Array]:
    """Runs the request, and gives each output's values in its own type and shape."""
    call.can_be_cut = False  # these clients count on an answer for every row
    if outputs[0].kind is None:
        prediction = Prediction(core.score(call, inputs), {})
    else:
        with_labels = any(output.kind == "labels" for output in outputs)
        prediction = core.classify(call, inputs, with_labels)
    answers = []
    for output in outputs:
        name, dtype, shape = output.port
        if output.kind == "labels":
            values = _labels(core, output, prediction.labels(name))
        else:
            values = _scores(core, output, prediction.outputs)
        answers.append(values.astype(dtype).reshape(len(inputs), *shape[1:]))
    return answers


def _labels(core: Core, output: Output, columns: Array) -> Array:
    """Spells the chosen columns as this output does: by number, or by the classes' own values."""
    classes = core.model.spec.classes
    if output.numbers_classes:
        return columns
    if output.port.dtype.kind == "O":
        return np.asarray(np.array(classes, object)[columns])
    return np.asarray(as_values(classes)[columns] if all_whole(classes) else columns)


def _scores(core: Core, output: Output, logits: Array) -> Array:
    """Puts scores in an output's own form. A lone output is the second class's."""
    policy = core.config.disclosure
    values = logits  # which are a regressor's predictions, where the output has no kind
    if output.kind == "logits":
        return logits[:, 1] - logits[:, 0] if output.port.is_single else logits
    if output.kind is not None:
        shares = softmax(logits, axis=1) if policy.is_full else np.exp(logits)
        shares[shares < np.finfo(np.float32).smallest_subnormal] = 0
        values = shares[:, 1] if output.port.is_single else shares
    # Again, since a float32's 0.33 is 0.33000001 as a float64.
    return values if policy.decimals is None else values.astype(float).round(policy.decimals)
