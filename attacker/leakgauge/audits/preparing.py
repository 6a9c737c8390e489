"""From the arguments of `audit` to an audit that is checked and ready to run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

from leakgauge.audits import folder
from leakgauge.audits.judge.gate import Gate
from leakgauge.audits.plan.audit_plan import AuditPlan, AuditSettings
from leakgauge.audits.read.records import Records, load_records
from leakgauge.audits.runner import AuditRunner
from leakgauge.audits.sources import ModelSource
from leakgauge.audits.sources.endpoint import Endpoint
from leakgauge.audits.sources.hosted import HostedModel
from leakgauge.audits.sources.predictions import SavedPredictions
from leakgauge.common.entry_points import preserving_modes
from leakgauge.common.quantities import parse_rate
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.results.prices import Prices
from leakgauge.targets import Access, Description
from leakgauge_models.common import file_digest, gather
from leakgauge_models.common.errors import LeakgaugeError, UnknownLabels
from leakgauge_models.common.spelling import loose, plain
from leakgauge_models.data import TableOptions, load_auxiliary
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_models.inputs import Images
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.pytorch import is_torch_module
from leakgauge_models.tasks import LanguageModelling
from leakgauge_models.training import CloneTrainer, RecipeTrainer, Trainer, TrainerChoice
from leakgauge_models.training.privacy import Privacy
from leakgauge_proto.calls import is_endpoint, is_url, without_secrets

_ONLY_IMAGES = "--images draws images, and these records are {}."


@contextmanager
def prepared(arguments: Mapping[str, Any], made_by: Trainer | None = None) -> Iterator[AuditRunner]:
    """Opens the model, reads the records and plans the runs. Nothing is written yet.

    `made_by` is the trainer of the model itself, where the caller has just trained it.
    """
    given = SimpleNamespace(**arguments)
    model, predictions, settings = given.model, given.predictions, _settings(arguments)
    table = TableOptions.of(given.label, given.id, given.table_options, given.encoding)
    table = table.changed(person=given.person, input=given.input)
    stated = {name: arguments[name] for name in ("task", "weights", "base")}
    stated = {name: str(value) for name, value in stated.items() if value is not None}
    reading = ModelOptions.checked({**(given.model_options or {}), **stated})
    # A claim of ε changes no reference. If it were false, they would not match the model.
    choice, out = gather(TrainerChoice, arguments, epsilon=None, delta=None), settings.out
    if (model is None) == (predictions is None):
        raise LeakgaugeError("Give one of MODEL and --predictions.")
    named = without_secrets(model) if isinstance(model, str) and is_url(model) else model
    inputs = {"model": named} if predictions is None else {"predictions": predictions}
    inputs |= {"members": given.members, "non-members": given.non_members}
    folder.require_ours(out)
    # A torch module is audited in eval mode.
    modes = preserving_modes(model) if is_torch_module(model) else nullcontext()
    with TemporaryDirectory() as scratch, modes:
        source = _source(
            model, predictions, reading, given.config, table, gather(Access, arguments)
        )
        if source.schema == UNLABELLED_TEXTS:
            reading = reading.changed(task=LanguageModelling.name)
        chosen = made_by or (choice.resolve(reading, Path(scratch)) if choice.named else None)
        source.schema = source.schema.filled_from(chosen.schema if chosen else None)
        loaded = _loaded(source, given.members, given.non_members, table, settings)
        records, description = _prepared(source, loaded.without_copies())
        if _took_a_class_for_missing(records, description):
            source.schema = source.schema.changed(classes=description.spec.classes)
            loaded = _loaded(source, given.members, given.non_members, table, settings)
            records, description = _prepared(source, loaded.without_copies())
        base = _base(source, reading, description, records, settings.progress)
        source.remarks += tuple(source.precision_remarks(records, base))
        if chosen is None and settings.pairs and base is not None:
            options = base.options.changed(learning_rate=reading.learning_rate)
            options = options.changed(task=description.spec.task.name)
            chosen = choice.fine_tuner(base.source, options, *source.fitted(records))
        elif chosen is None and settings.pairs:
            chosen = source.own_trainer(Path(scratch), records, choice)
        matched = bool(settings.pairs) and chosen is not None and choice.arch is None
        if settings.pairs:
            chosen = _checked_trainer(chosen, choice, records, description, Path(scratch))
        else:
            chosen = None
        others = load_auxiliary(given.auxiliary, "", records.candidates, table)
        parts = settings, records, others, description, chosen, matched
        is_assumed = (source.is_network or bool(base)) and not (
            choice.named or source.records_recipe
        )
        is_own = made_by is not None or (matched and not is_assumed)
        plan = AuditPlan(
            *parts,
            source.is_live,
            source.is_heavy,
            source.policy,
            is_own_training=is_own,
            base=base,
        )
        folder.require_free(out, plan.files)
        folder.require_outside(out, plan.files, [*inputs.values(), given.auxiliary, choice.like])
        yield AuditRunner(source, plan, {role: _origin(each) for role, each in inputs.items()})


def _settings(arguments: Mapping[str, Any]) -> AuditSettings:
    given = SimpleNamespace(**arguments)
    return gather(
        AuditSettings,
        arguments,
        out=Path(given.out),
        fpr=parse_rate(given.fpr),
        prior=parse_rate(given.prior, "--prior"),
        methods=[given.methods] if isinstance(given.methods, str) else given.methods,
        gate=Gate.of(given.fail_above, given.fail_above_group, given.fail_above_auc),
        claim=Privacy.of(given.epsilon, given.delta),
        prices=gather(Prices, arguments),
    )


def _base(
    source: ModelSource, options: ModelOptions, said: Description, records: Records, progress: bool
) -> PretrainedModel | None:
    """The base of a text model. That of a torch module of numbers is its trainer's business."""
    if records.candidates.texts is None:
        if options.base and source.is_live:
            raise LeakgaugeError("--base is for a torch module or a text model, not this endpoint.")
        return None
    name, alike = options.base or source.base, source.base_options(options)
    return PretrainedModel.of(name, alike, said.spec, records.candidates, progress)


def _loaded(
    source: ModelSource,
    members: Any,
    non_members: Any,
    table: TableOptions,
    settings: AuditSettings,
) -> Records:
    by, crop = settings.by, source.cropper(members, non_members)
    load = partial(load_records, members, non_members, table, by=by, seed=settings.seed, crop=crop)
    loaded = load(source.schema, needs_inputs=source.needs_inputs)
    columns = loaded.candidates.columns or ()
    inputs_alone = tuple(name for name in columns if loose(name) != loose(by or ""))
    # A group, such as a protected attribute, may have been kept out of training.
    if len(columns) > len(inputs_alone) == source.unnamed_inputs:
        loaded = load(source.schema.changed(columns=inputs_alone))
    if source.learn_columns(loaded):
        loaded = load(source.schema)
    if settings.images:
        loaded.candidates.kind.require(Images, _ONLY_IMAGES)
    return loaded


def _took_a_class_for_missing(records: Records, description: Description) -> bool:
    """Whether rows were left out for a label, such as "nan", that is one of the model's classes."""
    marks = {plain(mark) for left_out in records.other_rows for mark in left_out.marks}
    return not marks.isdisjoint(map(plain, description.spec.classes))


def _source(
    model: Any,
    predictions: Any,
    options: ModelOptions,
    config: Path | str | None,
    table: TableOptions,
    access: Access,
) -> ModelSource:
    if predictions is not None:
        if config or options.weights or options.base:
            raise LeakgaugeError("--config, --weights and --base need a MODEL, not --predictions.")
        return SavedPredictions(predictions, options, table)
    is_address = isinstance(model, str) and is_endpoint(model)
    if not is_address or (not is_url(model) and Path(model).exists()):
        return HostedModel(model, options, None if config is None else Path(config), table)
    if config is not None:
        raise LeakgaugeError("--config is for a model that the audit serves, not an endpoint.")
    stated = options.model_dump(exclude_unset=True, exclude={"trust", "allow_pickle"})
    return Endpoint(model, stated, access)


def _checked_trainer(
    chosen: Trainer | None,
    choice: TrainerChoice,
    records: Records,
    said: Description,
    scratch: Path,
) -> Trainer | None:
    """The trainer, or else a built-in model. None where that could not learn these records."""
    is_built_in = chosen is None or isinstance(chosen, RecipeTrainer)
    if not records.has_inputs or (is_built_in and not said.spec.classes):
        if choice.named or choice.is_tuned:
            raise LeakgaugeError(
                "The built-in networks are classifiers. Give --like or --trainer, or for a text "
                "model --base."
                if records.has_inputs
                else "The files have no inputs to train references on."
            )
        return None
    if chosen is None and records.candidates.texts is not None and not choice.is_tuned:
        return _usual_text_trainer(scratch)
    default = replace(choice, arch=records.candidates.kind.default_arch)
    (chosen := chosen or default.resolve(ModelOptions())).require_trainable(records.candidates)
    return chosen


def _usual_text_trainer(scratch: Path) -> Trainer:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    usual = make_pipeline(TfidfVectorizer(token_pattern=r"\w+|\S"), LogisticRegression(C=10))
    made = CloneTrainer.of_object(usual, scratch, ModelOptions())
    return replace(made, recipe=made.recipe.changed(name="a logistic regression on TF-IDF"))


def _prepared(source: ModelSource, records: Records) -> tuple[Records, Description]:
    """Prepares the model, leaving out a few non-members of classes that it does not have."""
    try:
        description = source.prepare(records)
        description.spec.task.labels(records.candidates, "the model's")
    except UnknownLabels:
        if (fewer := records.without_unknown_classes()) is None:
            raise
        return _prepared(source, fewer)
    return records, description


def _origin(source: Any) -> str:
    """A file's name without its folder, since the page may be shared."""
    if not isinstance(source, Path | str):
        return f"a {type(source).__name__} in memory"
    if (path := Path(source)).is_file():
        return f"{path.name} (SHA-256 {file_digest(path)})"
    return str(source) if is_endpoint(str(source)) else path.name
