"""What can be told of a torch module without importing torch."""

import sys
from typing import Any

from leakgauge_models.common.errors import MultiLabel

WRAP_INPUTS = (
    "Wrap it in a module whose forward takes one tensor, splits that into these inputs, and calls "
    "yours."
)


def is_torch_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def unwrapped(module: Any) -> Any:
    """Returns the module inside DataParallel or torch.compile."""
    data_parallel = sys.modules["torch"].nn.DataParallel
    while isinstance(module, data_parallel) or hasattr(module, "_orig_mod"):
        module = getattr(module, "_orig_mod", None) or module.module
    return module


def require_single_label(problem_type: str | None) -> None:
    """Refuses a model of transformers whose configuration says that it is multi-label."""
    if problem_type == "multi_label_classification":
        raise MultiLabel.since("The model's configuration says that it gives several labels.")
