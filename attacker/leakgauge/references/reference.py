"""One stored reference, as an oracle: its outputs pass through the target's disclosure policy."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from leakgauge.oracles.base import Oracle
from leakgauge.oracles.near_points import POINTS, NearPoints
from leakgauge.oracles.target import TargetOracle
from leakgauge.references.caching import cached_rows
from leakgauge.references.folder import ReferenceFolder
from leakgauge.searches.base import Search
from leakgauge.searches.label_walk import LabelWalk
from leakgauge.searches.outcomes import SearchOutcomes
from leakgauge.targets import BudgetedTarget, ModelTarget
from leakgauge.targets.padding import padded
from leakgauge_models.common import Array, LeakgaugeError, digest, joined, read_arrays, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import Disclosure, Model
from leakgauge_models.training.references_manifest import stored_spec

_VALUES_AT_ONCE = 2**20
_MIN_ROWS_AT_ONCE = 1024
_MAX_ROWS_AT_ONCE = 8192


class Reference(Oracle):
    """A reference model that answers as the target would, to a client with so many `repeats`.

    Its outputs for the candidates were stored when it was trained. Anything else is worked out by
    loading the model, and is then kept in the REFS folder.
    """

    def __init__(
        self, folder: ReferenceFolder, index: int, disclosure: Disclosure, repeats: int = 1
    ) -> None:
        self.folder = folder
        self.index = index
        self.round = index // folder.manifest.design.round_size
        self._is_averaged = repeats > 1
        self._repeats = repeats if disclosure.noise else 1  # without noise, all would be alike
        self._file = folder.model_file(index)
        seconds = folder.training_seconds(index)
        if seconds is None:
            raise LeakgaugeError(
                f"{self._file} is missing, damaged or out of date. "
                "Run the same `leakgauge rank` again: it trains only what is needed."
            )
        self.training_seconds = seconds
        _, metadata = read_arrays(self._file, "signals.trained")
        spec = stored_spec(folder.candidates.spec, metadata)
        super().__init__(spec, disclosure, folder.candidates)
        self.fingerprint = digest(folder.manifest.made_from, index)
        self.trained = self._stored("trained")  # a mask [N] of the candidates
        self._signals = np.zeros(len(self.trained))  # those that `signals_at` has worked out
        self._has_signal = np.zeros(len(self.trained), bool)
        self._signals_near: dict[str, Array] = {}  # by the points' fingerprint

    @cached_property
    def losses(self) -> Array:
        """Every candidate's exact loss [N], for rankings, which know no target's policy."""
        return self.task.exact_loss(self._stored("logits"), self.labels)

    @cached_property
    def loss_spreads(self) -> Array:
        """The interquartile range of each record's loss by epoch [N], and 0 where it is OUT."""
        spreads = np.zeros(len(self.trained))
        low, high = np.quantile(self._stored("epoch_losses"), [0.25, 0.75], axis=0)
        spreads[self.trained] = high - low
        return spreads

    @cached_property
    def all_signals(self) -> Array:
        """Every candidate's signal [N], as the target's policy would show it."""
        return np.asarray(self.signals(np.arange(len(self.labels)))[0])

    def signals_at(self, rows: Array) -> Array:
        """The signals of these candidates. Under a disguise, the model is run on no others."""
        if self.folder is self.folder.undisguised:
            return np.asarray(self.all_signals[rows])
        missing = np.unique(rows[~self._has_signal[rows]])
        if len(missing):
            self._signals[missing] = self.signals(missing)[0]
            self._has_signal[missing] = True
        return np.asarray(self._signals[rows])

    def answers_like(self, other: "Reference") -> bool:
        """Whether the two give the same output for every candidate."""
        return np.allclose(self._stored("logits"), other._stored("logits"), rtol=1e-6, atol=1e-6)

    def replies(self, rows: Array, views: int = 1) -> Array:
        # All candidates are disclosed, so that a record's noise does not depend on the selection.
        disclosed = [
            self._disclose(self._outputs(rows, view), f"view {view}") for view in range(views)
        ]
        return np.stack([everyone[rows] for everyone in disclosed], axis=1)

    def replies_near(self, rows: Array, points: NearPoints) -> Array:
        def compute(missing: Array) -> list[Array]:
            model = self.load()
            inputs = (partial(points.inputs, number=number) for number in range(POINTS))
            return [self._outputs_of(model, inputs_of, missing) for inputs_of in inputs]

        file = self._derived("near", points.fingerprint)
        outputs = cached_rows(file, len(self.labels), rows, compute)
        near = [self._disclose(each, f"near {number}")[rows] for number, each in enumerate(outputs)]
        return np.stack([self.replies(rows)[:, 0], *near], axis=1)

    def signals_near(self, rows: Array, points: NearPoints) -> Array:
        # Every rehearsal of a run asks for these.
        if points.fingerprint not in self._signals_near:
            everyone = np.arange(len(self.labels))
            self._signals_near[points.fingerprint] = super().signals_near(everyone, points)
        return self._signals_near[points.fingerprint][:, rows]

    def replies_to_versions(self, rows: Array, versions: Sequence[Dataset]) -> Array:
        return self.offline_oracle().replies_to_versions(rows, versions)

    def auxiliary_replies(self, auxiliary: Dataset) -> Array:
        def compute(rows: Array) -> tuple[Array]:
            return (self._outputs_of(self.load(), auxiliary.inputs, rows),)

        file = self._derived("auxiliary", auxiliary.fingerprint)
        (outputs,) = cached_rows(file, len(auxiliary), np.arange(len(auxiliary)), compute)
        return self._disclose(outputs, "auxiliary")

    def is_right(self, rows: Array, inputs: Array) -> Array:
        return self.offline_oracle().is_right(rows, inputs)

    def is_right_as_it_is(self, rows: Array, records: Dataset) -> Array:
        random = rng_for(0, "noise", self.fingerprint, "label")
        predicted = self.disclosure.labels(self._outputs(rows, 0), random)
        return np.asarray(predicted == self.labels)[rows]

    def offline_oracle(self, model: Model | None = None) -> TargetOracle:
        """The model, loaded and queried in this process as if it were the target."""
        target = BudgetedTarget(ModelTarget(model or self.load(), self.disclosure))
        return TargetOracle(
            padded(target, self._repeats), self.folder.candidates, self.folder.auxiliary
        )

    def load(self) -> Model:
        folder = self.folder.undisguised
        if folder.loaded is not None and self.index in folder.loaded:
            return folder.loaded[self.index]
        model = folder.manifest.recipe.load_model(self._file, folder.candidates)
        if folder.loaded is not None:
            folder.loaded[self.index] = model
        return model

    def search(self, search: Search, rows: Array, seed: int) -> SearchOutcomes:
        folder = self.folder

        def compute(missing: Array) -> SearchOutcomes:
            model = self.load()
            oracle = self.offline_oracle(model)
            if not isinstance(search, LabelWalk):
                return oracle.search(search, missing, seed)
            # An ensemble of trees spends more on each call than on a few more rows.
            batch = 1 if "gradient" in model.endpoints else 1024
            return search.offline(folder.candidates, missing, oracle.is_right, batch)

        # The search's class name and all of these are hashed into the stored file's name.
        depends_on: list[object] = [
            (search.model_dump(), self.disclosure.model_dump(), seed, SearchOutcomes._fields),
            folder.manifest.auxiliary_fingerprint,
        ]
        if self._repeats > 1:
            depends_on.append(self._repeats)
        file = self._derived(type(search).__name__, *depends_on)
        return SearchOutcomes(*cached_rows(file, len(self.labels), rows, compute)).take(rows)

    def _outputs(self, rows: Array, view: int) -> Array:
        """The outputs [N, width] for a view. Only `rows` are sure to be filled."""
        candidates, undisguised = self.folder.candidates, self.folder.undisguised
        stored = self._stored("logits")
        if view == 0 and self.folder is undisguised:
            return stored
        settled = self.task.outputs_of_altered(stored, undisguised.candidates, candidates)
        if settled is not None:
            return settled

        def viewed(part: Array) -> Array:
            return self.spec.kind.view(candidates.inputs(part), view)

        def compute(missing: Array) -> tuple[Array]:
            return (self._outputs_of(self.load(), viewed, missing),)

        return cached_rows(self._derived("view", view), len(self.labels), rows, compute)[0]

    def _outputs_of(self, model: Model, inputs_of: Callable[[Array], Array], rows: Array) -> Array:
        # A forest spends as long on each call as on a thousand rows, so narrow records go together.
        fitting = _VALUES_AT_ONCE // self.folder.candidates.x[0].size
        at_once = int(np.clip(fitting, _MIN_ROWS_AT_ONCE, _MAX_ROWS_AT_ONCE))
        parts = np.array_split(rows, len(rows) // at_once + 1)
        return joined([model.predict(inputs_of(part)) for part in parts])

    def _disclose(self, outputs: Array, purpose: str) -> Array:
        random = rng_for(0, "noise", self.fingerprint, purpose)
        if not self._is_averaged:
            return self.task.disclose(outputs, self.disclosure, random)
        policy = self.disclosure
        averages = []
        for part in np.array_split(outputs, outputs.size * self._repeats // _VALUES_AT_ONCE + 1):
            replies = self.task.disclose(np.repeat(part, self._repeats, axis=0), policy, random)
            copies = replies.reshape(len(part), self._repeats, replies.shape[1])
            averages.append(self.task.averaged(copies, policy))
        return np.concatenate(averages)

    def _stored(self, name: str) -> Array:
        return read_arrays(self._file, f"signals.{name}")[0][""]

    def _derived(self, kind: str, *depends_on: object) -> Path:
        return self.folder.derived_file(kind.lower(), self.index, *depends_on)
