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
from leakgauge_models.runtimes.base import NOTE, Runtime
from leakgauge_models.runtimes.pytorch.exported_programs import save_exported
from leakgauge_models.runtimes.pytorch.last_layers import LinearLayer, last_layer
from leakgauge_models.runtimes.pytorch.modules import unwrapped
from leakgauge_models.runtimes.pytorch.notes import note_of, set_note
from leakgauge_models.runtimes.remarks import Remark
from leakgauge_models.tasks import OutputKind

_MIN_PROBABILITY = 1e-37
_MANY_WEIGHTS = 5_000_000
_SAME_ON_A_GPU = 1e-3  # of the largest output
_EXAMPLE_ROWS = 4


class TorchRuntime(Runtime):
    saved_suffix = ".pt2"
    is_torch_network = True

    def __init__(
        self,
        module: nn.Module,
        output: str | None,
        port: Port | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        """`output` names the one to read. Only an exported program knows `port` and `dtype`."""
        self.module = module
        self.inputs = [port] if port else []
        self.dtype = dtype or _float_type_of(module)  # of its inputs
        self.device = _device_of(module)
        self.may_move = False  # to a GPU, at its first batch. A caller's own module never does
        self.differentiable = self.dtype.is_floating_point
        self.fingerprint = digest(*_weights(module))
        self.is_heavy = sum(map(_size, module.parameters())) > _MANY_WEIGHTS
        self.unloaded: nn.Module | None = None  # the module before --weights was put in a copy
        self._output = output
        # A module does not say that it takes indices. The first batch settles it.
        self._may_take_integers = dtype is None and _has_embeddings(module)
        self._rivals: list[str] = []  # outputs of one shape, where none was named
        self._example: Tensor | None = None  # the first inputs that it answered

    def predict(self, inputs: Array, columns: Columns) -> Array:
        batch = torch.tensor(as_matrix(inputs, columns), device=self.device)
        with torch.no_grad():
            try:
                output = self._forward(batch)
            except (RuntimeError, IndexError):
                if not self._may_take_integers or not batch.equal(batch.round()):
                    raise
                self.dtype = torch.int64
                self.differentiable = False
                output = self._forward(batch)
            finally:
                self._may_take_integers = False
        if output.dtype == torch.bfloat16:  # which NumPy lacks
            output = output.float()
        outputs = output.numpy(force=True)
        if self._example is None:
            self._example = batch[:_EXAMPLE_ROWS].clone()
        if self.may_move:
            self.may_move = False
            self.move_if_same(inputs, columns)
        return outputs

    def move_if_same(self, inputs: Array, columns: Columns) -> None:
        """Moves to the GPU, if there is one and a copy there answers these inputs alike."""
        device = devices.usual_device()
        if device == devices.CPU or self.device != devices.CPU:
            return
        expected = self.predict(inputs, columns).astype(float)
        moved = copy.copy(self)
        try:
            moved.module = devices.move(copy.deepcopy(self.module), device)
            moved.device = device
            difference = np.abs(moved.predict(inputs, columns) - expected).max()
        except Exception:  # such as a tensor that its code makes on the CPU, or too little memory
            return
        if difference <= _SAME_ON_A_GPU * max(1, np.abs(expected).max()):
            self.module = moved.module
            self.device = device

    def save(self, path: Path, example: Array) -> None:
        batch = torch.zeros((2, *example.shape[1:]), dtype=self.dtype, device=self.device)
        save_exported(unwrapped(self.module), batch, path)

    @property
    def calibration_floor(self) -> float | None:
        return None if self._last_layer() is None else 0.0

    def calibrated(self, slope: float, offsets: Mapping[str, float], floor: float) -> Runtime:
        layer = None if floor else self._last_layer()
        if layer is None:
            raise NotImplementedError
        own_offsets = list(offsets.values())[: max(2, len(layer.bias))]
        layer.fold_curve(slope, torch.tensor(own_offsets))
        self.fingerprint = digest(*_weights(self.module))
        return self

    def _last_layer(self) -> LinearLayer | None:
        """Finds the layer that a curve can be folded into. The module must have been run once."""
        if self._example is None:
            return None
        return last_layer(self.module, partial(self.logits, self._example.to(self.device)))

    @property
    def note(self) -> object:
        return note_of(unwrapped(self.module)).get(NOTE)

    def write_note(self, text: str) -> None:
        set_note(unwrapped(self.module), {NOTE: text})

    def learned_hash(self) -> str:
        """Hashes the weights without their names and order, which exporting may change."""
        weights = self.module.parameters()
        return digest(sorted({digest(weight.float().numpy(force=True)) for weight in weights}))

    def deployable(self, clone: Any) -> Any:
        if clone.device != devices.CPU:
            clone.module = devices.move(clone.module, devices.CPU)
            clone.device = devices.CPU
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
        batch = torch.tensor(inputs, device=self.device)
        wanted = torch.tensor(labels, device=self.device)
        # The caller may be inside no_grad or inference_mode.
        with torch.inference_mode(False), torch.enable_grad():
            return differentiate(logits_of, batch.clone(), wanted.clone(), of_confidence)

    def logits(self, batch: Tensor, kind: OutputKind | None) -> Tensor:
        """The outputs as logits [rows, classes], or with no `kind` as they are, with a gradient."""
        return self.logits_of_prepared(self.prepared(batch), kind)

    def logits_of_prepared(self, batch: Tensor, kind: OutputKind | None) -> Tensor:
        output = self._call(batch).float().reshape(len(batch), -1)
        # A binary classifier may score only its second class.
        is_single = output.shape[1] == 1
        if kind == "probabilities":
            probabilities = torch.cat([1 - output, output], 1) if is_single else output
            return probabilities.clamp(min=_MIN_PROBABILITY).log()
        if kind and is_single:
            return torch.cat([0 * output, output], 1)
        return output

    def prepared(self, batch: Tensor) -> Tensor:
        """Returns the batch as the module takes it."""
        if not self.differentiable:
            batch = batch.round()
        return batch.to(self.dtype)

    def _forward(self, batch: Tensor) -> Tensor:
        return self._call(self.prepared(batch))

    def _call(self, batch: Tensor) -> Tensor:
        """Runs the module, and returns the output to read."""
        output = self.module(batch)
        if isinstance(output, tuple | list):
            # These are named by their places, which the user may count from the end.
            first = -len(output) if (self._output or "").startswith("-") else 0
            output = {str(place): value for place, value in enumerate(output, start=first)}
        if isinstance(output, Mapping):
            return self._chosen_output(output)
        return output  # type: ignore[no-any-return]

    def _chosen_output(self, outputs: Mapping[str, Tensor]) -> Tensor:
        usual = "logits" if "logits" in outputs else next(iter(outputs))
        name = self._output or usual
        if name not in outputs:
            raise ModelFailed(
                f"The model has no output {name!r}. Its outputs are {some_of(outputs, 8)}."
            )
        chosen = outputs[name]
        if self._output is None and name != "logits":
            shapes = {key: getattr(value, "shape", None) for key, value in outputs.items()}
            self._rivals = [key for key, shape in shapes.items() if shape == chosen.shape]
        return chosen


def _float_type_of(module: nn.Module) -> torch.dtype:
    types = (weight.dtype for weight in module.parameters() if weight.is_floating_point())
    return next(types, torch.float32)


def _device_of(module: nn.Module) -> torch.device:
    tensors = chain(module.parameters(), module.buffers())
    return next((tensor.device for tensor in tensors), devices.CPU)


def _has_embeddings(module: nn.Module) -> bool:
    return any(isinstance(layer, nn.Embedding | nn.EmbeddingBag) for layer in module.modules())


def _size(weight: Tensor) -> int:
    return 0 if nn.parameter.is_lazy(weight) else weight.numel()


def _weights(module: nn.Module) -> Iterator[Array]:
    for value in module.state_dict().values():
        if isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
            plain = value.dequantize() if value.is_quantized else value.to_dense()
            yield plain.detach().cpu().real.double().numpy()
