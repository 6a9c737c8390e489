"""The trainer of the built-in networks. It imports torch only when it trains."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from leakgauge_models.common import Array, LeakgaugeError, optional_module, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.data.dataset import MANY_LABELS
from leakgauge_models.inputs import Images
from leakgauge_models.training.base import Trained, Trainer
from leakgauge_models.training.privacy import Privacy
from leakgauge_models.training.progress import Step
from leakgauge_models.training.public_facts import require_public_facts
from leakgauge_models.training.recipe import Recipe


@dataclass(frozen=True)
class RecipeTrainer(Trainer):
    source: str = field(default="", init=False)
    recipe: Recipe

    def __str__(self) -> str:
        words = f"of the built-in architecture {self.recipe.arch}"
        if self.privacy:
            words += f", trained by DP-SGD at {self.privacy}"
        return words

    @property
    def privacy(self) -> Privacy | None:
        return self.recipe.privacy

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        return type(self)(self.recipe.changed(**settings))

    @property
    def steps(self) -> int:
        return self.recipe.epochs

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

    def require_releasable(self, candidates: Dataset, member: Array) -> None:
        if self.privacy:
            require_public_facts(candidates, member)

    def warm_up(self) -> None:
        import_module("leakgauge_models.training.loop")

    def recipe_for(self, candidates: Dataset) -> Recipe:
        return self.recipe

    def fit(self, candidates: Dataset, rows: Array, random: Generator, step: Step) -> Trained:
        """Trains a network, and records its members' loss in each epoch, [epochs, records]."""
        from leakgauge_models.training.loop import Epoch, train

        data = candidates.take(rows)
        losses = []

        def after_epoch(epoch: Epoch) -> None:
            losses.append(epoch.losses(data.y))
            step()

        public = candidates.take(~rows) if self.privacy else None
        network = train(self.recipe, candidates.spec, data, random, after_epoch, public=public)
        signals = {"logits": network.logits_of(candidates), "epoch_losses": np.array(losses, "f4")}
        return Trained(signals, network.save)

    def trial_seconds(self, candidates: Dataset, sample: Dataset) -> tuple[float, float]:
        from leakgauge_models.training.loop import train

        ends: list[float] = []
        brief = self.recipe.changed(epochs=2)
        spec = candidates.spec
        train(brief, spec, sample, rng_for(0), lambda _: ends.append(time.perf_counter()))
        # The first epoch also pays for starting up. A quarter more covers scoring and storing.
        return 1.25 * self.recipe.epochs * (ends[1] - ends[0]), 0.0
