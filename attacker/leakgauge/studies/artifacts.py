"""A study's data, targets and references: made when first needed, and kept under a hash."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from leakgauge.common.service_process import training
from leakgauge.rankings import RANDOM, ranked
from leakgauge.references import ReferenceFolder, References, Workers, build_references
from leakgauge.studies.file import MATCHED, NONE, Size, Study, StudyModel
from leakgauge_models.common import Array, LeakgaugeError, digest, rng_for, stage
from leakgauge_models.data import Dataset, load_auxiliary, load_data
from leakgauge_models.data.membership import members_among, read_membership, write_membership
from leakgauge_models.training import Recipe, RecipeTrainer, resolve_recipe
from leakgauge_models.training.target_manifest import MANIFEST_FILE, TargetManifest


def recipe_of(model: StudyModel, ranker: str = MATCHED) -> Recipe:
    """A model's recipe, or another architecture's own with the model's number of epochs."""
    private = {name: model.recipe[name] for name in ("epsilon", "delta") if name in model.recipe}
    if ranker not in (MATCHED, model.arch):
        return resolve_recipe(ranker, None, model.preset, model.recipe.get("epochs"), **private)
    return resolve_recipe(model.arch, preset=model.preset, **private).changed(**model.recipe)


@dataclass(frozen=True)
class TrainedTarget:
    folder: Path
    candidates: Dataset

    @cached_property
    def manifest(self) -> TargetManifest:
        return TargetManifest.read(self.folder / MANIFEST_FILE)

    @cached_property
    def member(self) -> Array:
        truth = self.folder / "membership.csv"
        return members_among(self.candidates.ids, read_membership(truth), truth)


class Artifacts:
    """Gives a study's data, targets, references and rankings by the name of their model."""

    def __init__(self, study: Study, work: Path, workers: Workers) -> None:
        self.study = study
        self.work = work
        self.progress = workers.progress
        self._workers = workers
        self._folders: dict[Path, ReferenceFolder] = {}
        # Cached on this object, and not on the class, so that they are freed with the study.
        self._loaded = cache(self._load)
        self.data = cache(self._data)
        self.cover = cache(self._cover)
        self.target = cache(self._target)
        self.references = cache(self._references)
        self.order = cache(self._order)

    def _load(self, source: str, auxiliary: str | None) -> tuple[Dataset, Dataset | None]:
        table = self.study.table
        with stage("Reading the records", self.progress):
            candidates = load_data(source, table)
            return candidates, load_auxiliary(auxiliary, source, candidates, table)

    def _data(self, name: str) -> tuple[Dataset, Dataset | None]:
        """A model's candidates and auxiliary records."""
        model, study = self.study.models[name], self.study
        if (subset := model.subset) is not None:
            candidates, auxiliary = self.data(subset.of)
            order = self.order(subset.of, subset.ranking, MATCHED, study.pairs, trial=0, seed=0)
            size = Size.of(subset.size, len(order))
            rows = (order[::-1] if size.from_bottom else order)[: size.count]
            return candidates.take(np.sort(rows)), auxiliary
        if model.data:  # the study's auxiliary data does not go with a model's own data
            candidates, auxiliary = self._loaded(model.data, model.auxiliary)
        else:
            candidates, auxiliary = self._loaded(study.data, model.auxiliary or study.auxiliary)
        if auxiliary:
            auxiliary = _sample(auxiliary, model.auxiliary_records)
        return _sample(candidates, model.candidates), auxiliary

    def _cover(self, name: str, source: str | None) -> Dataset | None:
        return load_auxiliary(source, "", self.data(name)[0], self.study.table)

    def _target(self, name: str, seed: int) -> TrainedTarget:
        model = self.study.models[name]
        candidates, _ = self.data(name)
        recipe = recipe_of(model)
        key = digest(candidates.fingerprint, recipe.model_dump(), model.members, seed)
        folder = self.work / "targets" / key
        if not (folder / MANIFEST_FILE).exists():
            with stage(f"Training the target {name}, seed {seed}", self.progress):
                _train_target(name, model, candidates, seed, folder)
        return TrainedTarget(folder, candidates)

    def _references(
        self, name: str, ranker: str, pairs: int, trial: int, defence: str
    ) -> References:
        """Trains or loads references. Every seed shares them; a trial is an independent set."""
        candidates, auxiliary = self.data(name)
        recipe = recipe_of(self.study.models[name], ranker)
        others = auxiliary.fingerprint if auxiliary else None
        key = digest(candidates.fingerprint, others, recipe.model_dump(), trial)
        path = self.work / "references" / key
        if path not in self._folders or self._folders[path].manifest.pairs < pairs:
            self._folders[path] = build_references(
                path, candidates, auxiliary, RecipeTrainer(recipe), pairs, trial, self._workers
            )
        disclosure = self.study.defence(defence)
        return References.load(self._folders[path], disclosure, pairs, self._workers)

    def _order(
        self, name: str, ranking: str, ranker: str, pairs: int, trial: int, seed: int
    ) -> Array:
        """A model's candidates [N], best ranked first."""
        rankers = References()
        if ranking != RANDOM:
            rankers = self.references(name, ranker, pairs, trial, NONE)
        return ranked(ranking, rankers, len(self.data(name)[0]), seed)[0]


def _train_target(
    name: str, model: StudyModel, candidates: Dataset, seed: int, folder: Path
) -> None:
    """Trains a target in `folder`, by running `leakgauge-service train`."""
    data, recipe = folder / "candidates.npz", folder / "recipe.json"
    candidates.save(data)
    recipe_of(model).write(recipe)
    arguments = ["--data", data, "--recipe", recipe, "--seed", seed]
    if model.members is not None:
        member = np.char.startswith(candidates.ids, model.members)
        if member.all() or not member.any():
            raise LeakgaugeError(
                f"{name}: `members` must begin some ids and not others. "
                f"The ids look like {str(candidates.ids[0])!r}."
            )
        write_membership(folder / "membership.csv", candidates.ids, member)
        arguments += ["--membership", folder / "membership.csv"]
    with training(folder, folder / "training.log", *arguments):
        pass  # leaving the block waits for the training
    data.unlink()


def _sample(data: Dataset, count: int | None) -> Dataset:
    if count is None or count >= len(data):
        return data
    return data.take(np.sort(rng_for(0, "study", "sample").permutation(len(data))[:count]))
