"""A model that the audit serves itself."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.audits.check.direct_calls import DirectAnswers, call_directly
from leakgauge.audits.check.model_options import require_best_options, suits_preprocessing
from leakgauge.audits.check.precision import ROUNDING_TEXTS, precision_remark, rounding_remarks
from leakgauge.audits.read.records import Records
from leakgauge.audits.sources.base import Connect, ModelSource, MonitorSetup, orders_differ
from leakgauge.audits.sources.model_types import type_of
from leakgauge.audits.sources.own_service import OwnService, read_policy
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.targets import BudgetedTarget, Description, ModelTarget, Target
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data import TableOptions, TableSchema
from leakgauge_models.data.image_folders import Crop, image_sizes
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.layout import Pixels
from leakgauge_models.runtimes import (
    BaseOptions,
    ModelAdapter,
    ModelOptions,
    Remark,
    Runtime,
)
from leakgauge_models.runtimes.formats import open_runtime, runtime_of
from leakgauge_models.runtimes.functions import CallableRuntime
from leakgauge_models.runtimes.own_labels import own_decisions
from leakgauge_models.runtimes.text.vocabulary import added_tokens_of
from leakgauge_models.tasks import Disclosure, Model
from leakgauge_models.training import CloneTrainer, Recipe, RecipeTrainer, Trainer, TrainerChoice
from leakgauge_models.training.ebm_trainer import as_noted
from leakgauge_models.training.target_manifest import RECIPE_FILE, is_target, model_file

_LARGEST_SIDE = 256  # of images that are sent as they are, to a model that resizes them
# Scores are fine if the highest of each reply takes so many values, over a sample of the records.
_FINE_SCORE_VALUES = 20
_SAMPLED_RECORDS = 500
_DECIMALS_OF_NOTE = 6


class HostedModel(ModelSource):
    """A model that the audit serves: a file, a function, a TARGET folder or an object."""

    is_live = False
    policy: Mapping[str, Any]

    def __init__(
        self, model: Any, options: ModelOptions, config: Path | None, table: TableOptions
    ) -> None:
        if options.penalise_repeats is None:
            # Most servers let a caller turn that penalty off, so it must not hide recitation.
            options = options.changed(penalise_repeats=False)
        self.policy = read_policy(config)
        self._as_given = model
        self._options = options
        self._table = table
        self._source = str(model) if isinstance(model, Path | str) else None  # None for an object
        self.name = Path(self._source).name if self._source else type(model).__name__
        self._runtime: Runtime | None = None  # None for a TARGET folder
        self._model: Model
        if self._source and is_target(self._source):
            self._open_target_folder(Path(self._source))
        else:
            self._open(options)

    def _open_target_folder(self, folder: Path) -> None:
        from leakgauge_models.networks.network import Network

        self._model = Network.load(model_file(folder))
        self.schema = TableSchema.described(self._model.spec)
        self.is_network = True
        self.records_recipe = True
        self.model_type = "a built-in network"

    def _open(self, options: ModelOptions) -> None:
        if self._source:
            runtime = open_runtime(self._as_given, options)
        else:
            runtime = runtime_of(self._as_given, options)
        self._runtime = runtime
        self.schema = runtime.schema
        self.is_heavy = runtime.is_heavy
        self.is_network = runtime.is_torch_network
        self.unnamed_inputs = runtime.tensor.shape[-1] if runtime.tensor else None
        self.base = runtime.base
        self.gives_margins = runtime.gives_margins
        self.model_type = type_of(runtime)
        self._options = options
        if hasattr(runtime, "preprocessing"):
            self._options = options.changed(preprocess=True)
        if options.base and not (self.is_network or runtime.max_tokens):
            raise LeakgaugeError(
                "--base is for a torch module or a Hugging Face model that was fine-tuned."
            )

    def cropper(self, *sources: Any) -> Crop | None:
        folders = [Path(name).expanduser() for name in sources if isinstance(name, Path | str)]
        are_all_folders = len(folders) == len(sources) and all(map(Path.is_dir, folders))
        if not (self._options.preprocess and are_all_folders):
            return None
        sizes = {size for folder in folders for size in image_sizes(folder)}
        if len(sizes) <= 1 and all(max(size) <= _LARGEST_SIDE for size in sizes):
            return None
        runtime: Any = self._runtime
        runtime.are_cropped = True
        self._options = self._options.changed(cropped=True)
        return runtime.preprocessing.crop  # type: ignore[no-any-return]

    def learn_columns(self, records: Records) -> bool:
        if self._runtime is None or self._runtime.columns:
            return False
        self._runtime.learn_columns(records.candidates)
        if not self._runtime.columns:
            return False
        self.schema = self.schema.changed(columns=self._runtime.columns)
        self.unnamed_inputs = None
        return True

    def prepare(self, records: Records) -> Description:
        if records.other_order and not self._ignores_order(records):
            raise orders_differ(records)
        if self._needs_preprocessing(records):
            self._open(self._options.changed(preprocess=True))
        if self._runtime is not None:
            # Only the members show what training read, and the service goes by them too.
            self._runtime.learn_spellings(records.candidates.take(records.member))
            adapter = ModelAdapter(self._runtime, self._options, records.candidates)
            self._model = adapter
            require_best_options(adapter, self._options, records)
        self._model.spec.task.require_policy(Disclosure(**self.policy.get("disclosure", {})))
        return ModelTarget(self._model).describe()

    @contextmanager
    def connect(self, client: str) -> Iterator[Target]:
        """Opens it in process, where an error can say more than a service would tell."""
        yield ModelTarget(self._model)

    def settings(self) -> Mapping[str, Any]:
        return self._runtime.settings() if self._runtime else {}

    def fitted(self, records: Records) -> tuple[Any, ...]:
        return self._model, records.candidates.take(records.member)

    def token_counts(self, texts: Sequence[str]) -> Array | None:
        return self._runtime.token_counts(texts) if self._runtime else None

    def base_options(self, options: ModelOptions) -> ModelOptions:
        if (precision := getattr(self._runtime, "precision", None)) is None:
            return options
        rounded_to = None if precision.weights == "float32" else precision.weights
        alike = options.changed(dtype=precision.arithmetic, rounded_to=rounded_to)
        runtime: Any = self._runtime
        tokenizer = runtime.tokenizer
        return BaseOptions.with_tokens(alike, added_tokens_of(tokenizer.inner), tokenizer.template)

    def precision_remarks(self, records: Records, base: PretrainedModel | None) -> Iterator[Remark]:
        if (precision := getattr(self._runtime, "precision", None)) is None:
            return
        yield precision_remark(precision, base)
        if base and self._model.spec.task.scores_tokens and precision.arithmetic != "float32":
            outputs = self._model.predict(records.candidates.x[:ROUNDING_TEXTS])
            described = ModelTarget(self._model).describe()
            yield from rounding_remarks(base, described, np.arange(len(outputs)), outputs)

    def own_trainer(self, scratch: Path, records: Records, choice: TrainerChoice) -> Trainer | None:
        if self.is_network and isinstance(self._model, ModelAdapter) and choice.preset is None:
            from leakgauge_models.training.module_originals import NotCopyable
            from leakgauge_models.training.own_modules import ModuleTrainer

            members = records.candidates.take(records.member)
            options = self._settled_options
            try:
                return ModuleTrainer.of(
                    self._model, self._as_given, options, members, choice.epochs, scratch
                )
            except NotCopyable as error:
                reason = str(error).rstrip(".")
                self.remarks = (Remark(f"The module could not be trained again: {reason}."),)
        if choice.is_tuned:
            return None
        if self._runtime is None:
            return RecipeTrainer(Recipe.read(Path(self._source or "") / RECIPE_FILE))
        if not self._runtime.can_clone:
            return None
        if self._source is None:
            return as_noted(CloneTrainer.of_object(self._as_given, scratch, self._settled_options))
        return as_noted(CloneTrainer.of(self._source, self._settled_options))

    def has_fine_scores(self, records: Records) -> bool:
        if isinstance(self._runtime, CallableRuntime):
            return False  # a function may do anything to the scores of the model inside it
        spec = self._model.spec
        sample = records.candidates.take(slice(_SAMPLED_RECORDS)).shaped_for(spec, "The model")
        replies = BudgetedTarget(ModelTarget(self._model)).ask("score", sample.inputs())[0]
        # The votes of one tree, or of a few neighbours, say little more than a label.
        highest = replies.max(axis=1).round(_DECIMALS_OF_NOTE)
        return len(np.unique(highest)) >= _FINE_SCORE_VALUES

    def decision_errors(self, records: Records) -> Array | None:
        spec, others = self._model.spec, records.candidates.take(~records.member)
        decisions = own_decisions(self._model, others.shaped_for(spec, "The model"))
        if decisions is None:
            return None
        errors = np.full(len(records.member), np.nan)
        errors[~records.member] = decisions != spec.task.labels(others, "the model's")
        return errors

    def call_directly(self, records: Records) -> DirectAnswers | None:
        return call_directly(self._model, records, self.schema)

    @contextmanager
    def served(
        self, records: Records, folder: Path, direct: DirectAnswers | None, monitor: MonitorSetup
    ) -> Iterator[Connect]:
        model = self._source or self._runtime
        assert model is not None, "only a TARGET folder has no runtime, and it has a path"
        service = OwnService(
            model=model, options=self._settled_options, table=self._table, policy=self.policy
        )
        with service.running(records, folder, direct, monitor) as connect:
            yield connect

    @property
    def _settled_options(self) -> ModelOptions:
        """The options with what `prepare` found, so that the service need not find it again."""
        adapter, options = self._model, self._options
        if not isinstance(adapter, ModelAdapter):
            return options
        options = options.changed(classes=adapter.spec.classes or None, outputs=adapter.kind)
        if adapter.runtime.task is None:
            options = options.changed(task=adapter.task.name)
        # The service reads a relative path from the folder of its settings.
        if options.weights:
            options = options.changed(weights=_absolute(options.weights))
        if options.base and Path(options.base).expanduser().exists():
            options = options.changed(base=_absolute(options.base))
        return options

    def _needs_preprocessing(self, records: Records) -> bool:
        """Whether it is a module of timm or Hugging Face that does best with its own steps."""
        options = self._options
        if (
            options.preprocess is not None
            or options.pixel_settings() != Pixels()
            or not self.is_network
        ):
            return False
        from leakgauge_models.runtimes.pytorch.preprocessing import records_preprocessing

        module = getattr(self._runtime, "module", None)
        as_loaded = options.model_copy(update={"weights": None})  # the module has its weights
        return records_preprocessing(module) and suits_preprocessing(module, as_loaded, records)

    def _ignores_order(self, records: Records) -> bool:
        """Whether the model is a function that takes a DataFrame's columns by name."""
        if not isinstance(self._runtime, CallableRuntime):
            return False
        sample = records.candidates.take(slice(100))
        frame = cells.to_frame(sample.x, sample.column_types)
        try:
            other = self._runtime.predict_frame(frame[list(records.other_order or ())])
            return np.array_equal(other, self._runtime.predict_frame(frame))
        except Exception:
            return False


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())
