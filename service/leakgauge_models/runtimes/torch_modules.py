"""A torch module, and the file that torch.export makes of one."""

import io
import json
import pickle
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge_models.arrays import Array
from leakgauge_models.errors import LeakgaugeError
from leakgauge_models.network import differentiate
from leakgauge_models.runtimes.base import Columns, Port, Runtime, as_matrix
from leakgauge_models.runtimes.options import ModelOptions, OutputKind
from leakgauge_models.storage import digest

_LEAST_PROBABILITY = 1e-37


class TorchRuntime(Runtime):
    def __init__(self, module: nn.Module, output: str | None, port: Port | None = None) -> None:
        self.module, self._output, self.inputs = module, output, [port] if port else []
        floats = (each.dtype for each in module.parameters() if each.is_floating_point())
        self._dtype = _torch_dtype(port.dtype) if port else next(floats, torch.float32)
        self.differentiable = self._dtype.is_floating_point
        weights = [each for each in module.state_dict().values() if isinstance(each, Tensor)]
        self.fingerprint = digest(*(each.detach().double().numpy() for each in weights))

    def predict(self, inputs: Array, columns: Columns) -> Array:
        with torch.no_grad():
            output = self._forward(torch.tensor(as_matrix(inputs, columns)))
        return (output.float() if output.dtype == torch.bfloat16 else output).numpy()

    def gradients(
        self, inputs: Array, labels: Array, of_confidence: bool, kind: OutputKind | None
    ) -> tuple[Array, Array, Array]:
        def logits_of(batch: Tensor) -> Tensor:
            output = self._forward(batch).float().reshape(len(batch), -1)
            if kind == "probabilities":
                both = torch.cat([1 - output, output], 1) if output.shape[1] == 1 else output
                return both.clamp(min=_LEAST_PROBABILITY).log()
            return torch.cat([0 * output, output], 1) if output.shape[1] == 1 else output

        return differentiate(logits_of, torch.tensor(inputs), torch.tensor(labels), of_confidence)

    def save(self, path: Path, example: Array) -> None:
        rows = torch.zeros((2, *example.shape[1:]), dtype=self._dtype)
        any_rows = ({0: torch.export.Dim.AUTO},)
        torch.export.save(torch.export.export(self.module, (rows,), dynamic_shapes=any_rows), path)

    def _forward(self, batch: Tensor) -> Tensor:
        output = self.module((batch if self.differentiable else batch.round()).to(self._dtype))
        if isinstance(output, Mapping):
            output = output.get(self._output or "logits", next(iter(output.values())))
        chosen: Tensor = (
            output[int(self._output or 0)] if isinstance(output, tuple | list) else output
        )
        return chosen


def load_exported(path: Path, options: ModelOptions) -> TorchRuntime:
    if not options.allow_pickle and _holds_pickled_objects(path):
        raise LeakgaugeError(
            f"{path} holds pickled objects, and loading those runs code. "
            "If you trust the file, give --allow-pickle."
        )
    with path.open("rb") as file:
        program = torch.export.load(file)
    names = program.graph_signature.user_inputs
    if len(names) != 1:
        raise LeakgaugeError(f"{path} takes {len(names)} inputs. Export it with one tensor.")
    example = next(node for node in program.graph.nodes if node.name == names[0]).meta["val"]
    shape = tuple(size if isinstance(size, int) else -1 for size in example.shape)
    dtype = np.dtype(str(example.dtype).removeprefix("torch.").replace("bfloat16", "float32"))
    return TorchRuntime(program.module(), options.output, Port("input", dtype, shape))


def _holds_pickled_objects(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive:
        checks: dict[str, Callable[[bytes], bool]] = {
            "_config.json": lambda text: any(
                entry.get("use_pickle") for entry in json.loads(text)["config"].values()
            ),
            ".pt": _is_more_than_tensors,
            ".pkl": bool,
            ".so": bool,
        }
        return any(
            check(archive.read(name))
            for name in archive.namelist()
            for ending, check in checks.items()
            if name.endswith(ending)
        )


def _is_more_than_tensors(stored: bytes) -> bool:
    try:
        if stored:
            torch.load(io.BytesIO(stored), weights_only=True)
    except (pickle.UnpicklingError, RuntimeError):
        return True
    return False


def _torch_dtype(dtype: np.dtype[Any]) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype
