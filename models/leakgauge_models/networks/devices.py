"""Which device torch runs on, and moving a module there."""

import torch
from torch import nn

CPU = torch.device("cpu")


def usual_device() -> torch.device:
    """The first GPU that this process sees, or else the CPU."""
    if not torch.cuda.is_available():
        return CPU
    # TF32 would round away the tiny steps that searches take.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    return torch.device("cuda")


def move(module: nn.Module, device: torch.device) -> nn.Module:
    """Moves a module in place, with the parts that `Module.to` leaves behind.

    Those are tensors that are plain attributes, and the device that an exported program names
    wherever it makes a tensor.
    """
    for layer in module.to(device).modules():
        for name, value in vars(layer).items():
            if isinstance(value, torch.Tensor):
                vars(layer)[name] = value.to(device)
        if isinstance(layer, torch.fx.GraphModule):
            _rename_devices(layer, device)
    return module


def _rename_devices(program: torch.fx.GraphModule, device: torch.device) -> None:
    def renamed(argument: torch.fx.node.Argument) -> torch.fx.node.Argument:
        return device if isinstance(argument, torch.device) else argument

    for node in program.graph.nodes:
        node.args = tuple(map(renamed, node.args))
        node.kwargs = {name: renamed(value) for name, value in node.kwargs.items()}
    program.recompile()
