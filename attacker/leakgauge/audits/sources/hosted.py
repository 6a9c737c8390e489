"""A model that the audit serves itself."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from leakgauge.audits.check.direct_calls import DirectAnswers, call_directly
from leakgauge.audits.check.model_options import require_best_options, suits_preprocessing
from leakgauge.audits.check.texts import ROUNDING_TEXTS, on_precision, on_rounding
from leakgauge.audits.plan.audit_plan import AuditPlan
from leakgauge.audits.read.records import Records
from leakgauge.audits.sources import Connect, ModelSource, orders_differ
from leakgauge.common.service_process import check_config, serving
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.targets import Description, ModelTarget, Target
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge_models.common import Array, LeakgaugeError, some_of, write_json
from leakgauge_models.common.settings import read_document
from leakgauge_models.data import TableOptions, TableSchema, beside
from leakgauge_models.data.image_folders import Crop, image_sizes
from leakgauge_models.inputs import cells
from leakgauge_models.inputs.layout import Pixels
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, Remark, Runtime, caller_process
from leakgauge_models.runtimes.formats import open_runtime, runtime_of
from leakgauge_models.runtimes.functions import CallableRuntime
from leakgauge_models.runtimes.own_labels import own_decisions
from leakgauge_models.runtimes.pytorch import TorchFormat
from leakgauge_models.runtimes.text.vocabulary import BaseOptions, added_tokens_of
from leakgauge_models.tasks import Disclosure, Model
from leakgauge_models.training import CloneTrainer, Recipe, RecipeTrainer, Trainer, TrainerChoice
from leakgauge_models.training.target_manifest import RECIPE_FILE, is_target, model_file

_SERVICE_TABLES = ("disclosure", "limits", "monitor", "enforce")
_NO_DELAY = "10000000/second"
_LARGEST_SIDE = 256  # of images that are sent as they are, to a model that resizes them


class HostedModel(ModelSource):
    """A model that the audit serves: a file, a function, a TARGET folder or an object."""

    is_live = False
    policy: Mapping[str, Any]

    def __init__(
        self, model: Any, options: ModelOptions, config: Path | None, table: TableOptions
    ) -> None:
        self._options, self.policy, self._table = options, _service_tables(config), table
        self._source = str(model) if isinstance(model, Path | str) else None
        self.name = Path(self._source).name if self._source else type(model).__name__
        self._given = model
        self._runtime: Runtime | None = None
        self._model: Model
        if is_target(self._source):
            from leakgauge_models.networks.network import Network

            self._model = Network.load(model_file(Path(self._source or "")))
            self.schema, self.is_network = TableSchema.described(self._model.spec), True
            self.records_recipe = True
        else:
            self._open(options)

    def _open(self, options: ModelOptions) -> None:
        self._runtime = runtime = (open_runtime if self._source else runtime_of)(
            self._given, options
        )
        self.schema, self.is_heavy = runtime.schema, runtime.is_heavy
        self.is_network = isinstance(runtime, TorchFormat)
        self.unnamed_inputs = runtime.tensor.shape[-1] if runtime.tensor else None
        self._options = options.changed(preprocess=hasattr(runtime, "preprocessing") or None)
        self.base = runtime.base
        if options.base and not (self.is_network or runtime.max_tokens):
            raise LeakgaugeError(
                "--base is for a torch module or a Hugging Face model that was fine-tuned."
            )

    def cropper(self, *sources: Any) -> Crop | None:
        folders = [Path(each).expanduser() for each in sources if isinstance(each, Path | str)]
        if not self._options.preprocess or sum(map(Path.is_dir, folders)) < len(sources):
            return None
        sizes = {size for folder in folders for size in image_sizes(folder)}
        if len(sizes) <= 1 and all(max(size) <= _LARGEST_SIDE for size in sizes):
            return None
        runtime: Any = self._runtime
        runtime.are_cropped, self._options = True, self._options.changed(cropped=True)
        return runtime.preprocessing.crop  # type: ignore[no-any-return]

    def learn_columns(self, records: Records) -> bool:
        if self._runtime is None or self._runtime.columns:
            return False
        self._runtime.learn_columns(records.candidates)
        if not self._runtime.columns:
            return False
        self.schema, self.unnamed_inputs = self.schema.changed(columns=self._runtime.columns), None
        return True

    def prepare(self, records: Records) -> Description:
        if records.other_order and not self._ignores_order(records):
            raise orders_differ(records)
        if self._needs_preprocessing(records):
            self._open(self._options.changed(preprocess=True))
        if self._runtime is not None:
            self._model = own = ModelAdapter(self._runtime, self._options, records.candidates)
            require_best_options(own, self._options, records)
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
        return BaseOptions.with_tokens(alike, added_tokens_of(runtime.tokenizer.own))

    def precision_remarks(self, records: Records, base: PretrainedModel | None) -> Iterator[Remark]:
        if (precision := getattr(self._runtime, "precision", None)) is None:
            return
        yield on_precision(precision, base)
        if base and self._model.spec.is_language_model and precision.arithmetic != "float32":
            outputs = self._model.predict(records.candidates.x[:ROUNDING_TEXTS])
            described = ModelTarget(self._model).describe()
            yield from on_rounding(base, described, np.arange(len(outputs)), outputs)

    def own_trainer(self, scratch: Path, records: Records, choice: TrainerChoice) -> Trainer | None:
        if self.is_network and isinstance(self._model, ModelAdapter) and choice.preset is None:
            from leakgauge_models.training.own_modules import ModuleTrainer, NotCopyable

            members = records.candidates.take(records.member)
            given = self._model, self._given, self._settled_options, members, choice.epochs
            try:
                return ModuleTrainer.of(*given, scratch)
            except NotCopyable as reason:
                said = str(reason).rstrip(".")
                self.remarks = (Remark(f"The module could not be trained again: {said}."),)
        if choice.is_tuned:
            return None
        if self._runtime is None:
            return RecipeTrainer(Recipe.read(Path(self._source or "") / RECIPE_FILE))
        if not self._runtime.can_clone:
            return None
        if self._source is None:
            return CloneTrainer.of_object(self._given, scratch, self._settled_options)
        return CloneTrainer.of(self._source, self._settled_options)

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
        self, plan: AuditPlan, folder: Path, direct: DirectAnswers | None, careful: Sequence[str]
    ) -> Iterator[Connect]:
        records, tables = plan.records, self._tables(plan, careful)
        if len(rows := plan.non_members.calibrating):
            records.candidates.take(rows).save(ordinary := folder / "ordinary.npz")
            tables["monitor"]["ordinary_data"] = ordinary.name
        records.candidates.take(records.member).save(members := folder / "members.npz")
        # A policy or a limit would change its answers, so a plain one is checked in its place.
        is_plain = not any(self.policy.get(name) for name in ("disclosure", "limits"))
        if direct is not None and not is_plain:
            plain = {"members": str(members.resolve())}
            with TemporaryDirectory() as scratch, self._serving(Path(scratch), plain) as connect:
                _check(connect, direct)
        with self._serving(folder, {"members": members.name, **tables}) as connect:
            if direct is not None and is_plain:
                _check(connect, direct)
            yield connect

    def _tables(self, plan: AuditPlan, careful: Sequence[str]) -> dict[str, Any]:
        """The owner's settings. Only `careful` clients can be blocked, and no rate delays them."""
        rules, limits = dict(plan.enforce), self.policy.get("limits", {})
        enforce = {"epsilon": rules.pop("epsilon", 1), "clients": dict.fromkeys(careful, rules)}
        if limits.get("rate"):
            hurried = {name: {"rate": _NO_DELAY} for name in careful}
            limits = {**limits, "clients": limits.get("clients", {}) | hurried}
        # Each run stands for an attacker who comes alone.
        monitor = {**self.policy.get("monitor", {}), "all_clients": False}
        return {**self.policy, "monitor": monitor, "enforce": enforce, "limits": limits}

    @contextmanager
    def _serving(self, folder: Path, tables: Mapping[str, Any]) -> Iterator[Connect]:
        # The columns are known from the members, so other files need no id.
        table = self._table.model_dump(exclude={"id", "person"})
        model = self._settled_options.model_dump(exclude=None if self._source else {"weights"})
        config = {"log": "queries.sqlite", "table": table, "model": model, **tables}
        config["private"] = True  # or any user of the machine could query the model meanwhile
        write_json(file := folder / "service.json", config)
        source, messages = self._source or caller_process.SOURCE, folder / "service.log"
        caller: AbstractContextManager[dict[str, str]] = nullcontext({})
        if self._source is None and self._runtime is not None:
            caller = caller_process.answering_service(self._runtime)
        with (
            caller as names,
            serving(source, messages, "--config", file, environment=names) as service,
        ):
            yield lambda client: RemoteTarget(
                service.address, client=client, headers=service.headers
            )

    @property
    def _settled_options(self) -> ModelOptions:
        """The options with what `prepare` found, so that the service need not find it again."""
        if not isinstance(self._model, ModelAdapter):
            return self._options
        own, weights = self._model, self._options.weights
        task = own.task.name if own.runtime.task is None else None
        weights = weights and str(Path(weights).expanduser().resolve())
        base, classes = self._options.base, own.spec.classes or None
        base = str(path.resolve()) if base and (path := Path(base).expanduser()).exists() else base
        found = self._options.changed(task=task, classes=classes, outputs=own.kind)
        return found.changed(weights=weights, base=base)

    def _needs_preprocessing(self, records: Records) -> bool:
        """Whether it is a module of timm or Hugging Face that does best with its own steps."""
        options = self._options
        if options.preprocess is not None or options.of_pixels() != Pixels() or not self.is_network:
            return False
        from leakgauge_models.runtimes.pytorch.preprocessing import records_preprocessing

        module, loaded = getattr(self._runtime, "module", None), {"weights": None}
        return records_preprocessing(module) and suits_preprocessing(
            module, options.model_copy(update=loaded), records
        )

    def _ignores_order(self, records: Records) -> bool:
        """Whether the model is a function that takes a DataFrame's columns by name."""
        if not isinstance(self._runtime, CallableRuntime):
            return False
        sample = records.candidates.take(slice(100))
        frame = cells.to_frame(sample.x, sample.column_types)
        try:
            other = self._runtime.predict_frame(frame[[*(records.other_order or ())]])
            return np.array_equal(other, self._runtime.predict_frame(frame))
        except Exception:
            return False


def _check(connect: Connect, direct: DirectAnswers) -> None:
    with connect("checks") as target:
        direct.require_served(target)


def _service_tables(config: Path | None) -> Mapping[str, Any]:
    if config is None:
        return {}
    tables = read_document(config)
    if others := [name for name in tables if name not in _SERVICE_TABLES]:
        raise LeakgaugeError(
            f"An audit's --config may set {', '.join(_SERVICE_TABLES)}, not {some_of(others)}."
        )
    check_config(config)
    if ordinary := tables.get("monitor", {}).get("ordinary_data"):
        tables["monitor"]["ordinary_data"] = beside(config.parent, ordinary)
    return tables
