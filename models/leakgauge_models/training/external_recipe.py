"""What a folder records of a trainer that uses the owner's own model or code."""

from pathlib import Path
from typing import Literal

from leakgauge_models.common import digest, read_arrays
from leakgauge_models.common.errors import LeakgaugeError
from leakgauge_models.common.settings import Settings
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.layout import Pixels
from leakgauge_models.runtimes import ModelOptions, Runtime, open_runtime
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.aligned import Aligned
from leakgauge_models.runtimes.general_options import TaskName
from leakgauge_models.tasks import Model, OutputKind
from leakgauge_models.training.family_models import FamilyModel


class Reading(Settings):
    """The model options that its models need, since they do not say these of themselves."""

    task: TaskName | None = None
    classes: tuple[str, ...] | None = None
    outputs: OutputKind | None = None
    output: str | None = None


class ExternalRecipe(Settings):
    """What a folder records of such a trainer. Nothing is imported or loaded by this name."""

    kind: Literal["like", "trainer", "family"]
    name: str
    fingerprint: str
    pixels: Pixels
    # A hash of what else decides the models: imported files, settings that a function chose,
    # column types. "" if nothing does, and None in a folder that did not record it.
    depends_on: str | None = None
    # Where an estimator was fitted on codes: the label that each code stands for.
    meanings: tuple[tuple[str, str], ...] = ()
    reading: Reading | None = None

    @property
    def options(self) -> ModelOptions:
        return ModelOptions(**vars(self.pixels), **vars(self.reading or Reading()))

    def matches(self, stored: object) -> bool:
        """Whether models that were stored under that recipe are known to be this one's."""
        if not isinstance(stored, ExternalRecipe):
            return False
        return self == stored.changed(depends_on=stored.depends_on or "")

    def may_match(self, stored: object) -> bool:
        """Whether all that was recorded of them fits."""
        return self.matches(stored) or stored == self.model_copy(update={"depends_on": None})

    def model_of(self, runtime: Runtime, candidates: Dataset) -> Aligned:
        """Reads a trained model as this recipe says, and lines it up with the candidates."""
        adapter = ModelAdapter(runtime, self.options, candidates)
        return Aligned(adapter, candidates.spec, dict(self.meanings))

    def load_model(self, file: Path, candidates: Dataset) -> Model:
        """Loads the model that was stored beside a reference's file."""
        if self.kind == "family":
            return FamilyModel.load(file, candidates)
        _, metadata = read_arrays(file, "signals.trained")
        suffix = metadata.get("runtime")
        if not suffix:
            raise LeakgaugeError(
                f"The models of {self.name} could not be stored without a pickle, or were too "
                "large, so these references cannot be searched or run on new inputs. Use a "
                "one-query method, on the records as they are."
            )
        return self.model_of(open_runtime(file.with_suffix(suffix), self.options), candidates)


def numbers_its_classes(runtime: Runtime) -> bool:
    """Whether it is a classifier that knows its classes only by their numbers, as a Booster."""
    return runtime.scores_classes and bool(runtime.width) and not runtime.classes


def make_recipe(
    kind: Literal["like", "trainer"],
    source: str,
    fingerprint: str,
    parts: list[str],
    options: ModelOptions,
    original: Runtime | None = None,
) -> ExternalRecipe:
    """Records a trainer. `parts` are what else decides its models, and it may clone `original`."""
    meanings: tuple[tuple[str, str], ...] = ()
    reading = None
    if original is not None:
        codes = original.classes or ()
        labels = options.classes or ()
        if len(codes) == len(labels) and set(codes) != set(labels):
            meanings = tuple(zip(codes, labels, strict=True))
        if numbers_its_classes(original):
            reading = Reading(task="classification", classes=options.classes)
    return ExternalRecipe(
        kind=kind,
        name=Path(source).name,
        fingerprint=fingerprint,
        pixels=options.pixel_settings(),
        depends_on=digest(parts) if any(parts) else "",
        meanings=meanings,
        reading=reading,
    )
