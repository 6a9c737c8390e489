"""A torch module, run on the device that it is on."""

from collections.abc import Iterator, Mapping
from itertools import chain

import torch
from torch import Tensor, nn

from leakgauge_models.arrays import Array
from leakgauge_models.network import differentiate
from leakgauge_models.runtimes.base import Columns, Port, Runtime, as_matrix
from leakgauge_models.runtimes.options import OutputKind
from leakgauge_models.storage import digest

_LEAST_PROBABILITY = 1e-37


class TorchRuntime(Runtime):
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
        devices = (each.device for each in chain(module.parameters(), module.buffers()))
        self.device = next(devices, torch.device("cpu"))
        self.differentiable = self.dtype.is_floating_point
        self.fingerprint = digest(*_weights(module))

    def predict(self, inputs: Array, columns: Columns) -> Array:
        with torch.no_grad():
            output = self._forward(torch.tensor(as_matrix(inputs, columns), device=self.device))
        return (output.float() if output.dtype == torch.bfloat16 else output).numpy(force=True)

    def gradients(
        self, inputs: Array, labels: Array, of_confidence: bool, kind: OutputKind | None
    ) -> tuple[Array, Array, Array]:
        def logits_of(batch: Tensor) -> Tensor:
            output = self._forward(batch).float().reshape(len(batch), -1)
            if kind == "probabilities":
                both = torch.cat([1 - output, output], 1) if output.shape[1] == 1 else output
                return both.clamp(min=_LEAST_PROBABILITY).log()
            return torch.cat([0 * output, output], 1) if output.shape[1] == 1 else output

        batch, wanted = (torch.tensor(each, device=self.device) for each in (inputs, labels))
        # The caller may be inside no_grad or inference_mode.
        with torch.inference_mode(False), torch.enable_grad():
            return differentiate(logits_of, batch.clone(), wanted.clone(), of_confidence)

    def _forward(self, batch: Tensor) -> Tensor:
        output = self.module((batch if self.differentiable else batch.round()).to(self.dtype))
        if isinstance(output, Mapping):
            output = output.get(self._output or "logits", next(iter(output.values())))
        chosen: Tensor = (
            output[int(self._output or 0)] if isinstance(output, tuple | list) else output
        )
        return chosen


def _weights(module: nn.Module) -> Iterator[Array]:
    for each in module.state_dict().values():
        if isinstance(each, Tensor) and not nn.parameter.is_lazy(each):
            plain = each.dequantize() if each.is_quantized else each.to_dense()
            yield plain.detach().cpu().real.double().numpy()
