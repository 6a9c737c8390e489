"""The trainer of the owner's own torch architecture, by a recipe that has to be assumed."""

import copy
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from leakgauge_models.common import Array, LeakgaugeError, describe, digest, rng_for, some_of
from leakgauge_models.common.seeds import preserving_generators
from leakgauge_models.common.storage import file_digest, touch_private
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import Layout
from leakgauge_models.networks import devices
from leakgauge_models.runtimes import ModelAdapter, ModelOptions
from leakgauge_models.runtimes.aligned import Aligned
from leakgauge_models.runtimes.pytorch.modules import unwrapped
from leakgauge_models.runtimes.pytorch.runtime import TorchRuntime
from leakgauge_models.training import starting_weights
from leakgauge_models.training.assumed_schedule import USUAL_BATCH, module_loss, schedule_for
from leakgauge_models.training.distillation import Lessons
from leakgauge_models.training.external import ExternalTrainer, curve_in_words, pickled
from leakgauge_models.training.external_recipe import ExternalRecipe, Reading
from leakgauge_models.training.frozen_bases import FrozenModule
from leakgauge_models.training.module_epochs import Epochs, Optimisation, PlainEpochs, PrivateEpochs
from leakgauge_models.training.module_notes import ModuleNote
from leakgauge_models.training.module_originals import (
    NotCopyable,
    as_built,
    note_of,
    opened_once,
    trainable_runtime,
)
from leakgauge_models.training.noise import SecretNoise, SeededNoise
from leakgauge_models.training.progress import FINE_STEPS, Progress, report_part
from leakgauge_models.training.recipe import passes_over_members, student_epochs
from leakgauge_models.training.starting_weights import Start

_TRIAL_ROWS = 128
_WAYS_TO_COPY_NOTHING = (
    "Give MODEL as a function that builds the module, with these set from public or non-member "
    "data, and give your weights with --weights. If they are pretrained, give their source with "
    "--base."
)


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
    is_noted: bool = field(default=False, kw_only=True)  # whether the module recorded its recipe
    takes_curve: bool = field(default=False, kw_only=True)  # which `probed` finds out
    is_teacher: bool = field(default=False, kw_only=True)  # of a distilled model

    @classmethod
    def of(
        cls,
        model: ModelAdapter,
        opened_from: Any,
        options: ModelOptions,
        members: Dataset,
        epochs: int | None,
        folder: Path,
    ) -> Self:
        """Makes the trainer of `model`, or raises NotCopyable.

        The model was `opened_from` a MODEL argument or a module in memory, with these settled
        options. The files that workers need are written in `folder`.
        """
        runtime = trainable_runtime(model)
        note = note_of(runtime)
        is_named = isinstance(opened_from, Path | str)
        name = Path(opened_from).name if is_named else type(unwrapped(opened_from)).__name__
        built = as_built(runtime, str(opened_from) if is_named else None, options)
        start = starting_weights.find_start(unwrapped(runtime.module), options.base, built, name)
        start_file = folder / "start.pt"
        touch_private(start_file)
        torch.save(start._asdict(), start_file)
        schedule = schedule_for(model, start, members, epochs)
        start_values = (value.double().numpy() for value in start.state.values())
        recipe = ExternalRecipe(
            kind="like",
            name=name,
            fingerprint=runtime.fingerprint,
            pixels=options.pixel_settings(),
            depends_on=digest(schedule, options.preprocess, options.cropped, *start_values),
            reading=Reading(**options.model_dump(include=set(Reading.model_fields))),
        )
        try:
            if is_named:
                source = str(opened_from)
            else:
                source = str(pickled(unwrapped(opened_from), folder))
                options = options.changed(allow_pickle=True)
            trainer = cls(source, recipe, options, start_file, **schedule._asdict())
            trainer._try_briefly(members)
        except Exception as error:
            reason = str(error) if isinstance(error, LeakgaugeError) else describe(error)
            raise NotCopyable(reason) from None
        return trainer if note is None else trainer._following(note, epochs)

    def _following(self, note: ModuleNote, epochs: int | None) -> Self:
        """Trains as the module says that it was trained, but for any `epochs` that were given."""
        assert note.settings is not None
        trainer = self.with_settings(note.settings.changed(epochs=epochs).model_dump())
        if note.distillation:
            trainer = trainer.distilled(note.distillation)
        return replace(trainer.calibrated(note.curve), is_noted=True)

    @classmethod
    def stated(
        cls, source: str, options: ModelOptions, start_file: Path, settings: Mapping[str, Any]
    ) -> Self:
        """Makes a trainer again from its `start_file` and its `stated_settings`."""
        recipe = ExternalRecipe(
            kind="like",
            name=Path(source).name,
            fingerprint=file_digest(start_file),
            pixels=options.pixel_settings(),
            reading=Reading(**options.model_dump(include=set(Reading.model_fields))),
        )
        rate, epochs = settings["learning_rate"], settings["epochs"]
        trainer = cls(source, recipe, options, start_file, None, rate, epochs, None)
        return replace(trainer, origin=trainer._start.origin).with_settings(settings)

    # Describing it.

    @property
    def stated_settings(self) -> dict[str, Any]:
        """Its changed settings, with those that it assumes."""
        assumed = {
            "epochs": self.epochs,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
        }
        if not self.privacy:
            assumed["weight_decay"] = self.weight_decay
        return assumed | dict(self.changes)

    def __str__(self) -> str:
        words = f"of the architecture of {self.recipe.name}"
        if self.distillation:
            words += ", distilled on new records"
        return words + curve_in_words(self.curve)

    @property
    def steps(self) -> int:
        return FINE_STEPS

    @property
    def weight_decay(self) -> float:
        return float(self.changes.get("weight_decay", 0.01))

    @property
    def batch_size(self) -> int:
        return int(self.changes.get("batch_size", USUAL_BATCH))

    @property
    def shifts(self) -> bool:
        return bool(self.changes.get("shift"))

    @property
    def calibration_floor(self) -> float | None:
        return 0.0 if self.takes_curve and not (self.curve or self.privacy) else None

    @property
    def how(self) -> str:
        """Its optimiser, in words."""
        words = f"DP-SGD at {self.privacy}, with plain SGD" if self.privacy else "AdamW"
        words += f" at a rate of {self.learning_rate:g}"
        if self.changes:
            words += ", falling along a cosine"
        words += f", in batches of {self.batch_size:,}"
        if decay := self.changes.get("weight_decay"):
            words += f", with weight decay {decay}"
        return words

    @property
    def assumptions(self) -> list[str]:
        length = f"for {self.epochs:,} epochs"
        if self.goal is not None:
            length = (
                f"until their training loss fell to the model's own ({self.goal:g}), or for at "
                f"most {self.epochs:,} epochs"
            )
        start = self.origin or "random weights (if yours was fine-tuned, give --base)"
        known = "A torch module does not record its recipe."
        if self.is_noted:
            known = "The module records how harden trained it."
        augmentation = "images shifted by a pixel" if self.shifts else "no augmentation"
        trained = "References' teachers" if self.distillation else "References"
        sentences = [
            f"{known} {trained} started from {start}, and were trained by {self.how}, with "
            f"{augmentation}, {length}."
        ]
        if self._copies_nothing and self.load().unloaded is not None:
            sentences.append(
                "Buffers and frozen weights, such as the inputs' scales, are those of the base or "
                "of the module as it is built, and not those in --weights."
            )
        return sentences

    @property
    def copied_tensors(self) -> list[str]:
        runtime = self.load()
        if self._copies_nothing and runtime.unloaded is not None:
            return []
        return starting_weights.tensors_of_unknown_origin(unwrapped(runtime.module), self._start)

    @property
    def _copies_nothing(self) -> bool:
        """Whether its models must take nothing from the owner's, which may hold her records."""
        return bool(self.privacy or self.distillation or self.is_teacher)

    # Making variants of it.

    @property
    def files(self) -> list[Path]:
        weights = [Path(self.options.weights)] if self.options.weights else []
        return [*super().files, self.start_file, *weights]

    def with_copies(self, folder: Path) -> Self:
        start_file = folder / self.start_file.name
        if not start_file.is_file():
            return self
        options = self.options
        if options.weights:
            options = options.changed(weights=str(folder / Path(options.weights).name))
        return replace(super().with_copies(folder), start_file=start_file, options=options)

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        if not settings:
            return self
        trainer = self
        if "epsilon" in settings:
            trainer = self.distilled(None)
        elif self.is_noted:
            settings = {**self.changes, **settings}
        fields = {key: settings[key] for key in ("epochs", "learning_rate") if key in settings}
        return replace(ExternalTrainer.with_settings(trainer, settings), goal=None, **fields)

    def probed(self, candidates: Dataset) -> Self:
        model = self._try_briefly(candidates).adapter
        takes_curve = model.task.scores_classes and model.runtime.calibration_floor is not None
        return replace(self, takes_curve=takes_curve)

    def frozen_base(self, data: Dataset) -> FrozenModule | None:
        """Gives the pretrained network that it starts from, if features can be read from one."""
        start = self._start
        if start.origin is None or start.is_from_model or self.is_noted:
            return None
        with preserving_generators(0):
            base = FrozenModule(self.load(), self.options, start, data)
        return base if base.layers else None

    # Checking it before any work.

    def require_trainable(self, data: Dataset) -> None:
        super().require_trainable(data)
        if self.privacy:  # so that a layer which DP-SGD cannot take is named at once
            self._try_briefly(data)

    def require_releasable(self, candidates: Dataset, member: Array) -> None:
        if self.privacy and (copied := self.copied_tensors):
            raise LeakgaugeError(
                f"DP-SGD does not train {some_of(copied, 8)}. Copied from your model, they could "
                f"give its members away whatever ε is. {_WAYS_TO_COPY_NOTHING}"
            )

    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        """Times one epoch on a few records, and allows for all the epochs."""
        few = sample.take(slice(_TRIAL_ROWS))
        started = time.perf_counter()
        model = self._brief.train_model(few, few, 0)
        fitted = time.perf_counter()
        model.predict(few.inputs())
        a_query = (time.perf_counter() - fitted) / len(few)
        # A step takes about three times a prediction, and the first epoch also pays for starting.
        a_step = min((30 if self.privacy else 4) * a_query, (fitted - started) / len(few))
        return passes_over_members(self.epochs, self.distillation) * len(sample) * a_step, a_query

    def _try_briefly(self, data: Dataset) -> Aligned:
        """Trains for one epoch on four records, to bring out any error."""
        few = data.take(slice(4))
        return self._brief.train_model(few, few, 0)

    @property
    def _brief(self) -> Self:
        return replace(self.distilled(None).calibrated(None), epochs=1)

    # Training.

    def load(self) -> TorchRuntime:
        runtime: TorchRuntime = opened_once(self.source, self.options, self.recipe)
        return runtime

    def train(self, data: Dataset, layout: Layout, seed: int, progress: Progress) -> Any:
        return self._trained(data, None, seed, progress)

    @property
    def _teacher(self) -> Self:
        return replace(super()._teacher, is_teacher=True)

    def train_student(self, lessons: Lessons, layout: Layout, seed: int, progress: Progress) -> Any:
        shorter = replace(self, epochs=student_epochs(self.epochs, self.distillation), goal=None)
        return shorter._trained(lessons.records, lessons.targets, seed, progress)

    def _trained(
        self, data: Dataset, targets: Array | None, seed: int, progress: Progress
    ) -> TorchRuntime:
        """Trains a copy of the module on the labels, or on a distillation's `targets`."""
        original = self.load()
        runtime = copy.copy(original)
        runtime.module = copy.deepcopy(unwrapped(original.module))
        # retrain.py's module is untrained, so only the options can show what its outputs are.
        runtime.has_linear_head |= self.options.outputs == "logits"
        model = ModelAdapter(runtime, self.options, data)
        if model.task.scores_classes and model.kind == "logits":
            # The owner's weights have shown that. A barely trained copy's outputs might not.
            runtime.outputs, runtime.has_linear_head = "logits", True
        runtime.move_if_same(*model.native(model.one_pass_of_examples()))
        start = self._restart(runtime)
        soft_labels = None
        if targets is not None and model.task.scores_classes:
            soft_labels = _in_own_order(targets, Aligned(model, data.spec, {}))
        data = data.shaped_for(model.spec, self.recipe.name)
        _set_mode(runtime.module, start, is_training=True)
        epochs = self._epochs(model, data, seed, soft_labels)
        for epoch in range(self.epochs):
            _set_mode(runtime.module, start, is_training=True)
            epochs.run_one(partial(report_part, progress, epoch, self.epochs))
            _set_mode(runtime.module, start, is_training=False)
            if self.goal is not None and module_loss(model, data) <= self.goal:
                break
        epochs.finish()
        return runtime

    def untrained(self) -> nn.Module:
        """Returns a copy of the module as it is at the start of training."""
        runtime = copy.copy(self.load())
        runtime.module = copy.deepcopy(unwrapped(runtime.module))
        # No training has this seed. With its own, `restart` would take the weights for unreset.
        with preserving_generators(2**32 - 1):
            self._restart(runtime)
        return devices.move(runtime.module, devices.CPU)

    @property
    def _start(self) -> Start:
        return Start(**torch.load(self.start_file, weights_only=True))

    def _restart(self, runtime: TorchRuntime) -> Start:
        """Puts the runtime's module at the start of training, and returns that start."""
        start = self._start
        if not self.privacy and self._copies_nothing and (copied := self.copied_tensors):
            raise LeakgaugeError(
                f"Distillation does not train {some_of(copied, 8)}. Copied from your model, they "
                f"could give its members away. {_WAYS_TO_COPY_NOTHING}"
            )
        if self._copies_nothing:
            if runtime.unloaded is not None:
                # A copy of the module as it was built has never held the owner's weights.
                built = unwrapped(runtime.unloaded)
                start = starting_weights.as_built(start, built)
                runtime.module = devices.move(copy.deepcopy(built), runtime.device)
            starting_weights.forget(runtime.module)
        starting_weights.restart(runtime.module, start)
        return start

    def _epochs(
        self, model: ModelAdapter, data: Dataset, seed: int, soft_labels: Array | None
    ) -> Epochs:
        settings = Optimisation(
            schedule="cosine" if self.changes else "constant",
            learning_rate=self.learning_rate,
            epochs=self.epochs,
            batch_size=self.batch_size,
            weight_decay=self.weight_decay,
            shifts=self.shifts,
        )
        if self.privacy is None:
            return PlainEpochs(model, data, settings, soft_labels)
        noise = SecretNoise() if self.is_secret else SeededNoise(rng_for(seed, "noise"))
        return PrivateEpochs(model, data, settings, self.privacy, noise)

    def _advice(self, data: Dataset) -> list[str]:
        return ["Give your training code with --trainer."]


def _in_own_order(probabilities: Array, model: Aligned) -> Array:
    """Puts probabilities [records, the data's classes] in the order of the module's outputs."""
    columns = model.candidates_columns(np.arange(len(model.adapter.spec.classes)))
    return np.where(columns >= 0, probabilities[:, columns], 0)


def _set_mode(module: nn.Module, start: Start, is_training: bool) -> None:
    """Sets the module's mode. Batch normalisation that the owner froze stays in eval mode."""
    with suppress(NotImplementedError):  # an exported program has one mode
        module.train(is_training)
        for name, part in module.named_modules():
            if f"{name}.running_mean" in start.frozen:
                part.eval()
