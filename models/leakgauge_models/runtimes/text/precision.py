"""The types of number in which a text model's weights are kept, and in which it computes."""

from collections import Counter
from typing import Any, NamedTuple

import torch

from leakgauge_models.runtimes.text.options import FloatType

_HALVES: tuple[FloatType, ...] = "bfloat16", "float16"
_VALUES_TO_TEST = 4096


class Precision(NamedTuple):
    arithmetic: FloatType
    weights: FloatType  # the narrowest that holds them. A model in float32 may be saved from less
    is_quantised: bool

    @classmethod
    def of(cls, module: Any) -> "Precision":
        """Finds that of most of its weights. An adapter's are left out, as they are kept apart."""
        computed = Counter[FloatType]()
        held = Counter[FloatType]()
        for name, weight in module.named_parameters():
            if weight.is_floating_point() and weight.dim() > 1 and "lora_" not in name:
                computed[_type_of(weight)] += weight.numel()
                held[_narrowest(weight)] += weight.numel()
        return cls(_commonest(computed), _commonest(held), is_quantised(module))


def is_quantised(module: Any) -> bool:
    has_integers = not all(weight.is_floating_point() for weight in module.parameters())
    return has_integers or getattr(module.config, "quantization_config", None) is not None


def round_weights(module: Any, to: FloatType) -> None:
    """Rounds the weights in place, as loading them in that type would. Their type stays."""
    with torch.no_grad():
        for weight in module.parameters():
            if weight.is_floating_point():
                weight.data = weight.to(getattr(torch, to)).to(weight.dtype)


def imitate_bfloat16(module: Any) -> None:
    """Has a float32 module round as it would in bfloat16, which most CPUs run far more slowly."""

    def rounded(layer: Any, inputs: Any, output: Any) -> Any:
        is_float = isinstance(output, torch.Tensor) and output.is_floating_point()
        return output.bfloat16().to(output.dtype) if is_float else output

    round_weights(module, "bfloat16")
    for layer in module.modules():
        layer.register_forward_hook(rounded)


def _type_of(weight: torch.Tensor) -> FloatType:
    return next((half for half in _HALVES if weight.dtype == getattr(torch, half)), "float32")


def _narrowest(weight: torch.Tensor) -> FloatType:
    """Returns the narrowest type that holds a sample of its values exactly."""
    values = weight.detach().reshape(-1)[:: weight.numel() // _VALUES_TO_TEST + 1].float()
    exact = (half for half in _HALVES if values.to(getattr(torch, half)).float().equal(values))
    return next(exact, "float32")


def _commonest(counts: Counter[FloatType]) -> FloatType:
    return counts.most_common(1)[0][0] if counts else "float32"
