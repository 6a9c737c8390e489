"""A pretrained base that is never trained, as a source of features for each record.

The features are taken at several depths. Fine-tuning changes the early layers too, so the last
layer alone says less about which records a fine-tuned network finds easy.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from torch import Tensor, nn

from leakgauge_models.common import Array
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter, ModelOptions
from leakgauge_models.runtimes.pytorch.modules import unwrapped
from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime
from leakgauge_models.runtimes.text.encoder import EncoderRuntime
from leakgauge_models.training import starting_weights
from leakgauge_models.training.starting_weights import Start

_DEPTHS = 4
_GRID = 2  # the side to which a map of an image is averaged down
_LAYERS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d


class FrozenBase(ABC):
    """Gives features that owe nothing to the fine-tuned weights, which have seen the members."""

    name: str
    weights: int  # how many it has

    @abstractmethod
    def features(self, data: Dataset) -> list[Array]:
        """Returns an array [records, width] for each depth."""


class FrozenEncoder(FrozenBase):
    """A text model's base. A feature is the mean over the tokens of one layer's hidden state."""

    def __init__(self, encoder: EncoderRuntime, name: str) -> None:
        self.name = name
        self._encoder = encoder
        self.weights = _count_weights(encoder.module)

    def features(self, data: Dataset) -> list[Array]:
        means = self._encoder.layer_means(data.x[:, 0])
        return [means[:, layer] for layer in np.linspace(0, means.shape[1] - 1, _DEPTHS, dtype=int)]


class FrozenModule(FrozenBase):
    """The owner's architecture with its base's weights. A feature is a layer's pooled input."""

    def __init__(
        self, trained: TorchRuntime, options: ModelOptions, start: Start, sample: Dataset
    ) -> None:
        runtime = copy.copy(trained)
        runtime.module = module = copy.deepcopy(unwrapped(trained.module))
        starting_weights.forget(module)
        starting_weights.restart(module, start)
        module.eval()
        self._model = ModelAdapter(runtime, options, sample)
        runtime.move_if_same(*self._model.native(self._model.one_pass_of_examples()))
        self.weights = _count_weights(runtime.module)
        self.name = start.base_name
        self.layers = self._layers_to_read(runtime.module, start, sample)

    def features(self, data: Dataset) -> list[Array]:
        inputs = data.shaped_for(self._model.spec, "The base").inputs()
        size = self._model.rows_a_pass
        passes = [self._one_pass(inputs[at : at + size]) for at in range(0, len(inputs), size)]
        return [np.concatenate(parts) for parts in zip(*passes, strict=True)]

    def _one_pass(self, inputs: Array) -> list[Array]:
        pooled: dict[nn.Module, Tensor] = {}

        def keep(layer: nn.Module, given: Tensor) -> None:
            pooled.setdefault(layer, _pooled(layer, given))

        with _watching(self.layers, keep):
            self._model.predict(inputs)
        return [pooled[layer].numpy(force=True) for layer in self.layers]

    def _layers_to_read(self, module: nn.Module, start: Start, sample: Dataset) -> list[nn.Module]:
        """Picks evenly spaced layers, up to the head. Gives none if the module does not suit."""
        names: dict[nn.Module, str] = {
            layer: name for name, layer in module.named_modules() if isinstance(layer, _LAYERS)
        }
        inputs = self._model.one_pass_of_examples()[:3]
        has_rows_first: dict[nn.Module, bool] = {}  # in the order in which they run

        def note(layer: nn.Module, given: Tensor) -> None:
            has_rows_first.setdefault(layer, len(given) == len(inputs))

        with _watching(list(names), note):
            self._model.predict(inputs)
        reached = []
        for layer in has_rows_first:
            reached.append(layer)
            if f"{names[layer]}.weight" not in start.state:
                break  # a new layer, whose output is random
        usable = [layer for layer in reached[1:] if has_rows_first[layer]]
        if not usable or len(reached) < len(has_rows_first) / 2:
            return []
        places = np.ceil(np.arange(1, _DEPTHS + 1) * len(usable) / _DEPTHS).astype(int) - 1
        return [usable[place] for place in np.unique(places)]


@contextmanager
def _watching(
    layers: Sequence[nn.Module], see: Callable[[nn.Module, Tensor], None]
) -> Iterator[None]:
    """Shows `see` the input of each of these layers, whenever one is run."""

    def hook(layer: nn.Module, given: tuple[Tensor, ...]) -> None:
        if given:  # and not passed by keyword
            see(layer, given[0])

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(hook))
        yield


def _pooled(layer: nn.Module, given: Tensor) -> Tensor:
    """Averages a layer's input over its positions, to [rows, width]."""
    given = given.float()
    if isinstance(layer, nn.Linear):
        return given.reshape(len(given), -1, given.shape[-1]).mean(1)
    if isinstance(layer, nn.Conv2d):
        return nn.functional.adaptive_avg_pool2d(given.cpu(), _GRID).flatten(1)
    return given.flatten(2).mean(2)


def _count_weights(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())
