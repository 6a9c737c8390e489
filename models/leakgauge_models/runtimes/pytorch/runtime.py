"""A torch module, run on the device that it is on."""

import copy
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge_models.common import Array, ModelFailed, digest, some_of
from leakgauge_models.inputs import Columns, Port, as_matrix
from leakgauge_models.networks import devices
from leakgauge_models.networks.network import differentiate
from leakgauge_models.runtimes.base import Remark, Runtime
from leakgauge_models.runtimes.pytorch import TorchFormat
from leakgauge_models.tasks import OutputKind

_MIN_PROBABILITY, _MANY_WEIGHTS = 1e-37, 5_000_000
_SAME_ON_A_GPU = 1e-3  # of the largest output


class TorchRuntime(TorchFormat, Runtime):
    is_torch_network = True

    def __init__(
        self,
        module: nn.Module,
        output: str | None,
        port: Port | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.module, self._output, self.inputs = module, output, [port] if port else []
        floats = (each.dtype for each in module.parameters() if each.is_floating_point())
        self.dtype = dtype or next(floats, torch.float32)
        places = (each.device for each in chain(module.parameters(), module.buffers()))
        self.device = next(places, devices.CPU)
        self.may_move = False  # to a GPU, at its first batch. A caller's own module never does
        self.differentiable = self.dtype.is_floating_point
        self.fingerprint = digest(*_weights(module))
        self.is_heavy = sum(map(_size, module.parameters())) > _MANY_WEIGHTS
        self.unloaded: nn.Module | None = None  # the module before --weights was put in a copy
        # A module does not say that it takes indices. The first batch settles it.
        lookups = (isinstance(each, nn.Embedding | nn.EmbeddingBag) for each in module.modules())
        self._may_take_integers = dtype is None and any(lookups)
        self._rivals: list[str] = []  # outputs of one shape, where none was named

    def predict(self, inputs: Array, columns: Columns) -> Array:
        batch = torch.tensor(as_matrix(inputs, columns), device=self.device)
        with torch.no_grad():
            try:
                output = self._forward(batch)
            except (RuntimeError, IndexError):
                if not self._may_take_integers or not batch.equal(batch.round()):
                    raise
                self.dtype, self.differentiable = torch.int64, False
                output = self._forward(batch)
            finally:
                self._may_take_integers = False
        outputs = (output.float() if output.dtype == torch.bfloat16 else output).numpy(force=True)
        if self.may_move:
            self.may_move = False
            self.move_if_same(inputs, columns)
        return outputs

    def move_if_same(self, inputs: Array, columns: Columns) -> None:
        """Moves to the GPU, if there is one and a copy there answers these inputs alike."""
        device = devices.usual_device()
        if device == devices.CPU or self.device != devices.CPU:
            return
        expected, moved = self.predict(inputs, columns).astype(float), copy.copy(self)
        try:
            moved.module, moved.device = devices.move(copy.deepcopy(self.module), device), device
            difference = np.abs(moved.predict(inputs, columns) - expected).max()
        except Exception:  # such as a tensor that its code makes on the CPU, or too little memory
            return
        if difference <= _SAME_ON_A_GPU * max(1, np.abs(expected).max()):
            self.module, self.device = moved.module, device

    def save(self, path: Path, example: Array) -> None:
        from leakgauge_models.runtimes.pytorch.exported_programs import save_exported

        save_exported(self, example, path)

    def deployable(self, clone: Any) -> Any:
        if clone.device != devices.CPU:
            clone.module, clone.device = devices.move(clone.module, devices.CPU), devices.CPU
        return clone.module

    def remarks(self, members: Array, columns: Columns) -> list[Remark]:
        if len(self._rivals) < 2:
            return []
        text = (
            f"The model's outputs {some_of(self._rivals, 8)} could each be its scores, and the "
            "first was read. Name the right one: --model-option output=NAME."
        )
        return [Remark(text, is_doubt=True)]

    def gradients(
        self, inputs: Array, labels: Array, of_confidence: bool, kind: OutputKind | None
    ) -> tuple[Array, Array, Array]:
        logits_of = partial(self.logits, kind=kind)
        batch, wanted = (torch.tensor(each, device=self.device) for each in (inputs, labels))
        # The caller may be inside no_grad or inference_mode.
        with torch.inference_mode(False), torch.enable_grad():
            return differentiate(logits_of, batch.clone(), wanted.clone(), of_confidence)

    def logits(self, batch: Tensor, kind: OutputKind | None) -> Tensor:
        """The outputs as logits [rows, classes], or with no `kind` as they are, with a gradient."""
        return self.logits_of_prepared(self.prepared(batch), kind)

    def logits_of_prepared(self, batch: Tensor, kind: OutputKind | None) -> Tensor:
        output = self._call(batch).float().reshape(len(batch), -1)
        if kind == "probabilities":
            both = torch.cat([1 - output, output], 1) if output.shape[1] == 1 else output
            return both.clamp(min=_MIN_PROBABILITY).log()
        return torch.cat([0 * output, output], 1) if kind and output.shape[1] == 1 else output

    def prepared(self, batch: Tensor) -> Tensor:
        """The batch as the module takes it."""
        return (batch if self.differentiable else batch.round()).to(self.dtype)

    def _forward(self, batch: Tensor) -> Tensor:
        return self._call(self.prepared(batch))

    def _call(self, batch: Tensor) -> Tensor:
        output = self.module(batch)
        if isinstance(output, tuple | list):
            first = -len(output) if (self._output or "").startswith("-") else 0
            output = {str(place): each for place, each in enumerate(output, start=first)}
        if not isinstance(output, Mapping):
            return output  # type: ignore[no-any-return]
        name = self._output or ("logits" if "logits" in output else next(iter(output)))
        if name not in output:
            raise ModelFailed(
                f"The model has no output {name!r}. Its outputs are {some_of(output, 8)}."
            )
        chosen: Tensor = output[name]
        if self._output is None and name != "logits":
            self._rivals = [
                key for key, each in output.items() if getattr(each, "shape", None) == chosen.shape
            ]
        return chosen


def unwrapped(module: Any) -> Any:
    """The module inside DataParallel or torch.compile."""
    while isinstance(module, nn.DataParallel) or hasattr(module, "_orig_mod"):
        module = getattr(module, "_orig_mod", None) or module.module
    return module


def _size(weight: Tensor) -> int:
    return 0 if nn.parameter.is_lazy(weight) else weight.numel()


def _weights(module: nn.Module) -> Iterator[Array]:
    for each in module.state_dict().values():
        if isinstance(each, Tensor) and not nn.parameter.is_lazy(each):
            plain = each.dequantize() if each.is_quantized else each.to_dense()
            yield plain.detach().cpu().real.double().numpy()
