"""The trainer of the owner's own torch architecture, by a recipe that has to be assumed."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge_models.common import Array, LeakgaugeError, describe, digest, rng_for, some_of
from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.common.storage import touch_private
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import Layout, as_matrix
from leakgauge_models.networks import devices
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, open_runtime
from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime, unwrapped
from leakgauge_models.training.dp_sgd import PrivateTraining, steps_an_epoch
from leakgauge_models.training.external import ExternalTrainer, pickled
from leakgauge_models.training.external_recipe import ExternalRecipe, Reading
from leakgauge_models.training.loop import has_bfloat16
from leakgauge_models.training.noise import SecretNoise, SeededNoise
from leakgauge_models.training.starting_weights import (
    Start,
    find_start,
    forget,
    of_unknown_origin,
    restart,
)
from leakgauge_models.training.steps import learning_rates

_BATCH, _CHECKED_ROWS, _TRIAL_ROWS = 64, 500, 128
_MAX_TUNING_EPOCHS, _MAX_EPOCHS, _MAX_STEPS = 20, (60, 500), 3000


class NotCopyable(LeakgaugeError):
    """A module that cannot be trained again. The message says why."""


@dataclass(frozen=True)
class ModuleTrainer(ExternalTrainer):
    """Trains copies of a module with AdamW, until they fit their records as it fits its own.

    With other settings, they train for `epochs` along a cosine, and with `epsilon` by DP-SGD.
    """

    start_file: Path
    origin: str | None  # of the starting weights
    learning_rate: float
    epochs: int
    goal: float | None  # the loss at which to stop. None where the epochs were given

    @classmethod
    def of(
        cls,
        model: ModelAdapter,
        given: Any,
        options: ModelOptions,
        members: Dataset,
        epochs: int | None,
        folder: Path,
    ) -> Self:
        """Makes it for `model`, which was opened from `given` with these settled options."""
        runtime: Any = model.runtime
        _require_trainable(model)
        is_named = isinstance(given, Path | str)
        name = Path(given).name if is_named else type(unwrapped(given)).__name__
        built = [unwrapped(runtime.unloaded)] if runtime.unloaded else []
        if built and is_named:
            with preserving_generators(1):
                built.append(unwrapped(_opened(str(given), options, object()).unloaded))
        start = find_start(unwrapped(runtime.module), options.base, built, name)
        touch_private(start_file := folder / "start.pt")
        torch.save(start._asdict(), start_file)
        goal = None if epochs else float(f"{_loss(model, members):.3g}")
        epochs = epochs or _cap(runtime, start, members)
        schedule = start.origin, _rate_for(runtime, start), epochs, goal
        fixed = (value.double().numpy() for value in start.state.values())
        recipe = ExternalRecipe(
            kind="like",
            name=name,
            fingerprint=runtime.fingerprint,
            pixels=options.pixel_settings(),
            depends_on=digest(schedule, options.preprocess, options.cropped, *fixed),
            reading=Reading(**options.model_dump(include=set(Reading.model_fields))),
        )
        try:
            source = str(given if is_named else pickled(unwrapped(given), folder))
            options = options if is_named else options.changed(allow_pickle=True)
            made = cls(source, recipe, options, start_file, *schedule)
            replace(made, epochs=1).train_model(few := members.take(slice(4)), few, 0)
        except Exception as error:
            reason = str(error) if isinstance(error, LeakgaugeError) else describe(error)
            raise NotCopyable(reason) from None
        return made

    def __str__(self) -> str:
        return f"of the architecture of {self.recipe.name}"

    @property
    def files(self) -> list[Path]:
        weights = [Path(self.options.weights)] if self.options.weights else []
        return [*super().files, self.start_file, *weights]

    @property
    def copied_tensors(self) -> list[str]:
        runtime = self.load()
        if self.privacy and runtime.unloaded is not None:
            return []
        return of_unknown_origin(unwrapped(runtime.module), self._start)

    def require_releasable(self, candidates: Dataset, member: Array) -> None:
        if self.privacy and (copied := self.copied_tensors):
            raise LeakgaugeError(
                f"DP-SGD does not train {some_of(copied, 8)}. Copied from your model, they could "
                "give its members away whatever ε is. Give MODEL as a function that builds the "
                "module, with these set from public or non-member data, and give your weights "
                "with --weights. If they are pretrained, give their source with --base."
            )

    def _advice(self, data: Dataset) -> list[str]:
        return ["Give your training code with --trainer."]

    def with_copies(self, folder: Path) -> Self:
        if not (start := folder / self.start_file.name).is_file():
            return self
        weights = self.options.weights and str(folder / Path(self.options.weights).name)
        moved = super().with_copies(folder)
        return replace(moved, start_file=start, options=self.options.changed(weights=weights))

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        if not settings:
            return self
        own = {key: settings[key] for key in ("epochs", "learning_rate") if key in settings}
        return replace(super().with_settings(settings), goal=None, **own)

    def require_trainable(self, data: Dataset) -> None:
        super().require_trainable(data)
        if self.privacy:  # so that a layer which DP-SGD cannot take is named before any work
            replace(self, epochs=1).train_model(few := data.take(slice(4)), few, 0)

    @property
    def how(self) -> str:
        """Its optimiser, in words."""
        name = f"DP-SGD at {self.privacy}, with plain SGD" if self.privacy else "AdamW"
        falling = ", falling along a cosine" * bool(self.changes)
        decay = self.changes.get("weight_decay")
        batch = f"batches of {self.batch_size:,}{f', with weight decay {decay}' * bool(decay)}"
        return f"{name} at a rate of {self.learning_rate:g}{falling}, in {batch}"

    @property
    def weight_decay(self) -> float:
        return float(self.changes.get("weight_decay", 0.01))

    @property
    def batch_size(self) -> int:
        return int(self.changes.get("batch_size", _BATCH))

    @property
    def assumptions(self) -> list[str]:
        length = f"for {self.epochs:,} epochs"
        if self.goal is not None:
            length = (
                f"until their training loss fell to the model's own ({self.goal:g}), or for at "
                f"most {self.epochs:,} epochs"
            )
        start = self.origin or "random weights (if yours was fine-tuned, give --base)"
        sentences = [
            f"A torch module does not record its recipe. References started from {start}, and "
            f"were trained by {self.how}, with no augmentation, {length}."
        ]
        if self.privacy and self.load().unloaded is not None:
            sentences.append(
                "Buffers and frozen weights, such as the inputs' scales, are those of the base or "
                "of the module as it is built, and not those in --weights."
            )
        return sentences

    def load(self) -> TorchRuntime:
        runtime: TorchRuntime = _opened(self.source, self.options, self.recipe)
        return runtime

    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        """Times one epoch on a few records, and allows for all the epochs."""
        few, started = sample.take(slice(_TRIAL_ROWS)), time.perf_counter()
        model = replace(self, epochs=1).train_model(few, few, 0)
        fitted = time.perf_counter()
        model.predict(few.inputs())
        a_query = (time.perf_counter() - fitted) / len(few)
        # A step takes about three times a prediction, and the first epoch also pays for starting.
        a_step = min((30 if self.privacy else 4) * a_query, (fitted - started) / len(few))
        return self.epochs * len(sample) * a_step, a_query

    def train(self, data: Dataset, layout: Layout, seed: int) -> Any:
        runtime = copy.copy(original := self.load())
        runtime.module = copy.deepcopy(unwrapped(original.module))
        model = ModelAdapter(runtime, self.options, data)
        runtime.move_if_same(*model.native(model.one_pass_of_examples()))
        start = self._start
        if self.privacy and original.unloaded is not None:
            built, start = _as_built(unwrapped(original.unloaded), start)
            runtime.module = devices.move(built, runtime.device)
        module = runtime.module
        if self.privacy:
            forget(module)
        restart(module, start)
        data = data.shaped_for(model.spec, self.recipe.name)
        labels = torch.tensor(model.task.labels(data, "the model's"), device=runtime.device)
        _set_mode(module, start, is_training=True)
        training = self._private_epochs if self.privacy else self._plain_epochs
        with training(model, data, labels, seed) as epoch:
            for _ in range(self.epochs):
                _set_mode(module, start, is_training=True)
                epoch()
                _set_mode(module, start, is_training=False)
                if self.goal is not None and _loss(model, data) <= self.goal:
                    break
        return runtime

    @property
    def _start(self) -> Start:
        return Start(**torch.load(self.start_file, weights_only=True))

    def _rates(self, batches: int) -> Iterator[float]:
        schedule = "cosine" if self.changes else "constant"
        return learning_rates(schedule, self.learning_rate, self.epochs * batches)

    @contextmanager
    def _plain_epochs(
        self, model: Any, data: Dataset, labels: Tensor, seed: int
    ) -> Iterator[Callable[[], None]]:
        weights = [each for each in model.runtime.module.parameters() if each.requires_grad]
        optimiser = torch.optim.AdamW(weights, weight_decay=self.weight_decay)
        # Even batches, so that none is a single row, which batch normalisation cannot take.
        batches = max(1, min(math.ceil(len(data) / self.batch_size), len(data) // 2))
        rates = self._rates(batches)

        def epoch() -> None:
            for rows in torch.randperm(len(data)).tensor_split(batches):
                optimiser.zero_grad()
                _batch_loss(model, data.inputs(rows.numpy()), labels[rows]).backward()
                optimiser.param_groups[0]["lr"] = next(rates)
                optimiser.step()

        yield epoch

    @contextmanager
    def _private_epochs(
        self, model: Any, data: Dataset, labels: Tensor, seed: int
    ) -> Iterator[Callable[[], None]]:
        runtime, privacy = model.runtime, self.privacy
        assert privacy is not None
        training = PrivateTraining(
            runtime.module,
            lambda x, y: _losses(model, runtime.logits_of_prepared(x, model.kind), y),
            lambda rows: (runtime.prepared(_batch(model, data.inputs(rows.numpy()))), labels[rows]),
            torch.optim.SGD([each for each in runtime.module.parameters() if each.requires_grad]),
            privacy,
            records=len(data),
            batch_size=self.batch_size,
            epochs=self.epochs,
            noise=SecretNoise() if self.is_secret else SeededNoise(rng_for(seed, "noise")),
        )
        rates = self._rates(steps_an_epoch(len(data), self.batch_size))
        yield lambda: training.epoch(rates)
        training.finish()


def _as_built(built: nn.Module, start: Start) -> tuple[nn.Module, Start]:
    """A copy of the module that has never held the owner's weights, and a start without them."""
    if start.is_from_model:
        state = built.state_dict()
        start = start._replace(state={name: state[name] for name in start.state})
    return copy.deepcopy(built), start


def _batch(model: Any, inputs: Array) -> Tensor:
    native = as_matrix(model.native(inputs)[0], model.column_types)
    return torch.tensor(native, device=model.runtime.device)


def _losses(model: ModelAdapter, outputs: Tensor, labels: Tensor) -> Tensor:
    if model.spec.classes:
        return nn.functional.cross_entropy(outputs, labels, reduction="none")
    return (outputs[:, 0] - labels.float()) ** 2


def _batch_loss(model: ModelAdapter, inputs: Array, labels: Tensor) -> Tensor:
    runtime: Any = model.runtime
    mixed = runtime.is_heavy and has_bfloat16(runtime.device)
    with torch.autocast(runtime.device.type, torch.bfloat16, enabled=mixed):
        outputs = runtime.logits(_batch(model, inputs), model.kind)
    return _losses(model, outputs, labels).mean()


def _loss(model: ModelAdapter, data: Dataset) -> float:
    sample = data.take(slice(_CHECKED_ROWS)).shaped_for(model.spec, "The model")
    labels = model.task.labels(sample, "the model's")
    return float(np.mean(model.task.exact_loss(model.predict(sample.inputs()), labels)))


def _set_mode(module: nn.Module, start: Start, is_training: bool) -> None:
    with suppress(NotImplementedError):  # an exported program has one mode
        module.train(is_training)
        for name, part in module.named_modules():
            if f"{name}.running_mean" in start.frozen:
                part.eval()


def _rate_for(runtime: TorchRuntime, start: Start) -> float:
    """A usual rate: lower for a large network, and lower still where it is only to be tuned."""
    named = dict(unwrapped(runtime.module).named_parameters())
    sizes = [weight.numel() for name, weight in named.items() if name not in start.frozen]
    if sum(sizes) < 1_000_000:
        return 0.003
    return 0.001 if start.origin is None else 0.0003


def _cap(runtime: TorchRuntime, start: Start, members: Dataset) -> int:
    if start.origin is not None and runtime.is_heavy:
        return _MAX_TUNING_EPOCHS
    return int(np.clip(_MAX_STEPS * _BATCH // len(members), *_MAX_EPOCHS))


def _require_trainable(model: ModelAdapter) -> None:
    runtime: Any = model.runtime
    if model.kind == "labels":
        raise NotCopyable("it gives labels, which have no gradient")
    is_exported = bool(runtime.inputs)
    if is_exported and runtime.inputs[0].shape[0] > 0:
        raise NotCopyable("it was exported for one size of batch")
    if is_exported and any(key.endswith("running_mean") for key in runtime.module.state_dict()):
        raise NotCopyable("its batch normalisation was fixed when it was exported")


@lru_cache(maxsize=1)
def _opened(source: str, options: ModelOptions, call_key: object) -> Any:
    return open_runtime(source, options)
