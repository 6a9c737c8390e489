"""One stored reference, as a Subject: its outputs pass through the target's disclosure policy."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from leakgauge.oracles.base import TargetOracle
from leakgauge.references.cache import cached_rows
from leakgauge.references.folder import ReferenceFolder
from leakgauge.searches.base import Outcomes, Search
from leakgauge.targets.budgeted import BudgetedTarget
from leakgauge.targets.local import ModelTarget
from leakgauge_models.common import Array, LeakgaugeError, digest, rng_for
from leakgauge_models.common.storage import read_arrays
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes.formats import open_runtime
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.tasks.disclosure import Disclosure
from leakgauge_models.tasks.model import Model
from leakgauge_models.tasks.signals import confidence, confidence_from_logits, loss_from_confidence
from leakgauge_models.training.recipe import Recipe


class Reference:
    def __init__(self, folder: ReferenceFolder, index: int, disclosure: Disclosure) -> None:
        self._folder, self.index, self.disclosure = folder, index, disclosure
        self._file = folder.model_file(index)
        seconds = folder.training_seconds(index)
        if seconds is None:
            raise LeakgaugeError(
                f"{self._file} is missing, damaged or out of date. "
                "Run the same `leakgauge rank` again: it trains only what is needed."
            )
        self.training_seconds = seconds
        self.spec, self.labels = folder.candidates.spec, folder.candidates.y
        self.fingerprint = digest(folder.manifest.made_from, index)
        self.trained = self._signal("trained")  # [N]

    @cached_property
    def losses(self) -> Array:
        """[N], exact. Rankings use these, since they are made before the target is known."""
        return loss_from_confidence(confidence_from_logits(self._signal("logits"), self.labels))

    @cached_property
    def loss_spreads(self) -> Array:
        """[N]: the interquartile range of a record's loss by epoch, and 0 where it is OUT."""
        spreads = np.zeros(len(self.trained))
        low, high = np.quantile(self._signal("epoch_losses"), [0.25, 0.75], axis=0)
        spreads[self.trained] = high - low
        return spreads

    @cached_property
    def confidences(self) -> Array:
        """φ [N] as the target's policy would show it."""
        everyone = self.probabilities(np.arange(len(self.labels)))[:, 0]
        return confidence(everyone, self.labels, self.disclosure.floor)

    def answers_like(self, other: "Reference") -> bool:
        """Whether the two give the same output for every candidate."""
        return np.allclose(self._signal("logits"), other._signal("logits"), rtol=1e-6, atol=1e-6)

    def probabilities(self, rows: Array, views: int = 1) -> Array:
        disclosed = [self._disclose(self._logits(rows, n), f"view {n}") for n in range(views)]
        return np.stack([everyone[rows] for everyone in disclosed], axis=1)

    def auxiliary_probabilities(self, auxiliary: Dataset) -> Array:
        def compute(rows: Array) -> tuple[Array]:
            return (self._logits_of(auxiliary.inputs, rows),)

        file = self._derived("auxiliary", auxiliary.fingerprint)
        (logits,) = cached_rows(file, len(auxiliary), np.arange(len(auxiliary)), compute)
        return self._disclose(logits, "auxiliary")

    def search(self, search: Search, rows: Array, seed: int) -> Outcomes:
        folder = self._folder

        def compute(missing: Array) -> Outcomes:
            target = BudgetedTarget(ModelTarget(self._model(), self.disclosure))
            oracle = TargetOracle(target, folder.candidates, folder.auxiliary)
            return oracle.search(search, missing, seed)

        settings = search.model_dump(), self.disclosure.model_dump(), seed
        file = self._derived(type(search).__name__, settings, folder.manifest.auxiliary_fingerprint)
        return Outcomes(*cached_rows(file, len(self.labels), rows, compute)).take(rows)

    def _logits(self, rows: Array, number: int) -> Array:
        """[N, classes] for a view; only `rows` are sure to be filled."""
        if number == 0:
            return self._signal("logits")

        def compute(missing: Array) -> tuple[Array]:
            inputs = self._folder.candidates.inputs
            return (
                self._logits_of(lambda part: self.spec.kind.view(inputs(part), number), missing),
            )

        return cached_rows(self._derived("view", number), len(self.labels), rows, compute)[0]

    def _logits_of(self, inputs_of: Callable[[Array], Array], rows: Array) -> Array:
        model, parts = self._model(), np.array_split(rows, len(rows) // 1024 + 1)
        return np.concatenate([model.logits(inputs_of(part)) for part in parts])

    def _disclose(self, logits: Array, purpose: str) -> Array:
        return self.disclosure.probabilities(logits, rng_for(0, "noise", self.fingerprint, purpose))

    def _model(self) -> Model:
        recipe = self._folder.manifest.recipe
        if isinstance(recipe, Recipe):
            from leakgauge_models.networks.network import Network

            return Network.load(self._file)
        if not (suffix := read_arrays(self._file, "signals.trained")[1].get("runtime")):
            raise LeakgaugeError(
                f"The models of {recipe.name} could not be stored without a pickle, so these "
                "references cannot be searched or run on new inputs. Use a one-query method."
            )
        runtime = open_runtime(self._file.with_suffix(suffix), ModelOptions())
        return recipe.model_of(runtime, self._folder.candidates)

    def _signal(self, name: str) -> Array:
        return read_arrays(self._file, f"signals.{name}")[0][""]

    def _derived(self, kind: str, *depends_on: object) -> Path:
        return self._folder.derived_file(kind.lower(), self.index, *depends_on)
