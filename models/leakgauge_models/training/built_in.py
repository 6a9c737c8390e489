"""The trainer of the built-in networks. It imports torch only when it trains."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from leakgauge_models.common import Array, LeakgaugeError, optional_module, rng_for, some_of
from leakgauge_models.data import Dataset
from leakgauge_models.data.dataset import MANY_LABELS
from leakgauge_models.inputs import Images
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.base import Trained, Trainer
from leakgauge_models.training.distillation import Distillation
from leakgauge_models.training.privacy import Privacy
from leakgauge_models.training.progress import Step
from leakgauge_models.training.public_facts import require_public_facts
from leakgauge_models.training.recipe import Recipe, passes_over_members


@dataclass(frozen=True)
class RecipeTrainer(Trainer):
    source: str = field(default="", init=False)
    recipe: Recipe

    def __str__(self) -> str:
        words = f"of the built-in architecture {self.recipe.arch}"
        if self.privacy:
            words += f", trained by DP-SGD at {self.privacy}"
        if self.distillation:
            words += ", distilled on new records"
        if self.curve:
            words += ", then calibrated"
        return words

    @property
    def privacy(self) -> Privacy | None:
        return self.recipe.privacy

    @property
    def distillation(self) -> Distillation | None:
        return self.recipe.distillation

    @property
    def curve(self) -> Curve | None:
        return self.recipe.curve

    @property
    def calibration_floor(self) -> float | None:
        return None if self.privacy or self.curve else 0.0

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        if not settings:
            return self
        recipe = self.recipe.without("curve")  # which was fitted to the old settings
        if "epsilon" in settings:
            recipe = recipe.without("distillation")
        return type(self)(recipe.changed(**settings))

    def distilled(self, distillation: Distillation) -> Self:
        return type(self)(self.recipe.without("curve").changed(distillation=distillation))

    def calibrated(self, curve: Curve | None) -> Self:
        return type(self)(self.recipe.without("curve").changed(curve=curve))

    @property
    def steps(self) -> int:
        return self.recipe.total_epochs

    def require_trainable(self, data: Dataset) -> None:
        super().require_trainable(data)
        if len(data.classes) > max(MANY_LABELS, len(data) / 3) and data.has_measured_labels:
            raise LeakgaugeError(
                "The labels are measurements, and the built-in networks are classifiers. "
                "Give --like or --trainer."
            )
        if self.privacy:
            optional_module("opacus", "opacus")
        recipe = self.recipe
        remedy = "Use --arch mlp, with no flip, shift or cutout."
        if recipe.arch != "mlp" or recipe.flip or recipe.shift or recipe.cutout:
            data.kind.require(Images, f"The data is {{}}, and this recipe is for images. {remedy}")
        if recipe.arch == "densenet121" and min(data.spec.shape[1:]) < 8:
            raise LeakgaugeError("densenet121 needs images of at least 8×8.")
        if recipe.distillation and not data.kind.makes_new_records(data):
            raise LeakgaugeError(
                "Distillation makes no new records from free text. Take it out of the recipe."
            )
        if recipe.curve and (lacking := set(data.classes) - set(dict(recipe.curve.offsets))):
            raise LeakgaugeError(
                f"The recipe's curve has no offset for {some_of(sorted(lacking))}, so it was "
                "fitted to other classes. Take it out of the recipe, or run `harden` on these."
            )

    def require_releasable(self, candidates: Dataset, member: Array) -> None:
        if self.privacy:
            require_public_facts(candidates, member)

    def warm_up(self) -> None:
        import_module("leakgauge_models.training.recipe_training")

    def recipe_for(self, candidates: Dataset) -> Recipe:
        return self.recipe

    def fit(self, candidates: Dataset, rows: Array, random: Generator, step: Step) -> Trained:
        """Trains a network, and records its members' loss in each epoch, [epochs, records].

        A distilled network never sees its members, so it has no such losses.
        """
        from leakgauge_models.training.loop import Epoch
        from leakgauge_models.training.recipe_training import train_by_recipe

        data = candidates.take(rows)
        losses = []

        def after_epoch(epoch: Epoch) -> None:
            if not self.distillation:
                losses.append(epoch.losses(data.y))
            step()

        public = candidates.take(~rows) if self.privacy else None
        network = train_by_recipe(self.recipe, candidates.spec, data, random, after_epoch, public)
        signals = {"logits": network.logits_of(candidates)}
        if losses:
            signals["epoch_losses"] = np.array(losses, "f4")
        return Trained(signals, network.save)

    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        from leakgauge_models.training.loop import train

        ends: list[float] = []
        brief = self.recipe.changed(epochs=2)
        spec = candidates.spec
        train(brief, spec, sample, rng_for(0), lambda _: ends.append(time.perf_counter()))
        epochs = passes_over_members(self.recipe.epochs, self.distillation)
        # The first epoch also pays for starting up. A quarter more covers scoring and storing.
        return 1.25 * epochs * (ends[1] - ends[0]), 0.0
