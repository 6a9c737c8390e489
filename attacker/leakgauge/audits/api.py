"""leakgauge.audit."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from leakgauge.audits import folder
from leakgauge.audits.gate import Gate
from leakgauge.audits.plan import AuditPlan, AuditSettings
from leakgauge.audits.records import Records, load_records
from leakgauge.audits.runner import AuditRunner
from leakgauge.audits.sources import ModelSource
from leakgauge.audits.sources.endpoint import Endpoint
from leakgauge.audits.sources.hosted import HostedModel
from leakgauge.audits.sources.predictions import SavedPredictions
from leakgauge.common.entry_points import entry_point, preserving_modes
from leakgauge.common.quantities import parse_rate
from leakgauge.references.building import DEFAULT_PAIRS
from leakgauge.reports.page import Report
from leakgauge.targets import Access, Description
from leakgauge_models.common import file_digest, gather, say
from leakgauge_models.common.credentials import Headers
from leakgauge_models.common.errors import LeakgaugeError, UnknownLabels
from leakgauge_models.common.spelling import loose
from leakgauge_models.data import TableOptions, load_auxiliary
from leakgauge_models.inputs import Images
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.pytorch import is_torch_module
from leakgauge_models.tasks import task_of
from leakgauge_models.training import RecipeTrainer, Trainer, TrainerChoice
from leakgauge_proto.calls import is_endpoint, is_url, without_secrets

Where = Path | str
_ONLY_IMAGES = "--images draws images, and these records are {}."


@entry_point
def audit(
    model: Any = None,
    *,
    members: Any,
    non_members: Any,
    out: Where,
    predictions: Any = None,
    label: str | None = None,
    id: str | None = None,
    person: str | None = None,
    by: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    model_options: Mapping[str, Any] | None = None,
    task: str | None = None,
    weights: Where | None = None,
    base: Where | None = None,
    like: Any = None,
    trainer: str | None = None,
    arch: str | None = None,
    preset: str | None = None,
    recipe: Where | None = None,
    epochs: int | None = None,
    auxiliary: Where | None = None,
    pairs: int = DEFAULT_PAIRS,
    methods: Sequence[str] | None = None,
    top: int | str = "20%",
    fpr: float | str = "1%",
    prior: float | str = "1%",
    budget: int | None = None,
    config: Where | None = None,
    images: int = 0,
    fail_above: float | str | None = None,
    fail_above_group: float | str | None = None,
    fail_above_auc: float | None = None,
    client: str | None = None,
    api_key: str | None = None,
    operator_key: str | None = None,
    tls: bool = False,
    ca_certificate: Where | None = None,
    headers: Headers = None,
    client_certificate: Where | None = None,
    client_key: Where | None = None,
    seed: int = 0,
    workers: int | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> Report:
    """Audits a model on its members and non-members, and writes and returns the report.

    Args:
        model: A model's file, folder or hub name, module:function, HOST:PORT, HOST:PORT/NAME or a
            URL; or an estimator, a Booster, a torch module or a function of a batch.
        members: Its training set: a table, an .npz file, an image folder or a DataFrame.
        non_members: Like records that it never saw.
        out: The folder to write. An interrupted audit there goes on.
        predictions: In place of `model`, a table of ids and its saved outputs.
        label: A table's column of labels.
        id: A table's column of ids.
        table_options: `text`, `missing` and `decimal`, for reading tables.
        person: A column whose value is the same for the rows of one person.
        by: Also break leakage down by this column.
        model_options: What the model does not say of itself, such as `classes` and `outputs`.
        task: classification or regression, where that is not clear.
        weights: A state_dict's file, for the torch module that `model` is or returns.
        base: The pretrained network that it was fine-tuned from: a file, folder or hub name.
        arch: Train references of this built-in architecture.
        preset: The recipe for `arch`: standard or well-generalised.
        recipe: A recipe file, in place of `arch`.
        epochs: In place of the recipe's, or of those assumed for a torch module.
        like: Clone this estimator or Booster, its file, or the result of module:function.
        trainer: Train references with module:function, which is given (x, y).
        auxiliary: Records that are in neither file, which some methods need.
        pairs: Half the most references to train: 2 or more, or 0 to train nothing.
        methods: In place of the usual ones.
        top: The size of the ranked runs, as a count or a share.
        fpr: The false-positive rate to aim at.
        prior: The share of members among those whom an attacker would test.
        budget: The most queries to send, over all runs.
        config: A TOML file with the disclosure, limits and monitor to serve the model with.
        images: Draw this many of the most exposed images.
        fail_above: Fail the release gate if a larger share of members is identified.
        fail_above_group: Fail it if a larger share of any class or group is identified.
        fail_above_auc: Fail the release gate if the AUC is higher.
        client: Your name at an endpoint that has no keys.
        api_key: Your key at an endpoint.
        operator_key: A key that is used only to read exposure.
        tls: Connect with TLS.
        ca_certificate: Connect with TLS, trusting this file's certificate.
        headers: More headers for an endpoint: a mapping, or lines such as "X-Api-Key: $KEY".
        client_certificate: Connect with TLS, showing this certificate.
        client_key: Its key, where that is in another file.
        seed: Decides every random choice.
        workers: Processes that train references. By default one a core.
        dry_run: Write nothing, and give the forecast as the report's text.
        progress: Show progress on standard error.
    """
    out, table = Path(out), TableOptions.of(label, id, table_options).changed(person=person)
    stated = {"task": task, "weights": weights, "base": base}
    stated = {name: str(value) for name, value in stated.items() if value is not None}
    reading = ModelOptions.checked({**(model_options or {}), **stated})
    fpr, prior = parse_rate(fpr), parse_rate(prior, "--prior")
    methods = [methods] if isinstance(methods, str) else methods
    gate = Gate.of(fail_above, fail_above_group, fail_above_auc)
    settings = gather(AuditSettings, locals())
    choice, access = gather(TrainerChoice, locals()), gather(Access, locals())
    if (model is None) == (predictions is None):
        raise LeakgaugeError("Give one of MODEL and --predictions.")
    named = without_secrets(model) if isinstance(model, str) and is_url(model) else model
    inputs = {"model": named} if predictions is None else {"predictions": predictions}
    inputs |= {"members": members, "non-members": non_members}
    folder.require_ours(out)
    # A torch module is audited in eval mode.
    modes = preserving_modes(model) if is_torch_module(model) else nullcontext()
    with TemporaryDirectory() as scratch, modes:
        source = _source(model, predictions, reading, config, table, access)
        chosen = choice.resolve(reading, Path(scratch)) if choice.named else None
        schema = source.schema = source.schema.filled_from(chosen.schema if chosen else None)
        crop = source.cropper(members, non_members)
        load = partial(load_records, members, non_members, table, by=by, seed=seed, crop=crop)
        loaded = load(schema, needs_inputs=source.needs_inputs)
        columns = loaded.candidates.columns or ()
        inputs_alone = tuple(name for name in columns if loose(name) != loose(by or ""))
        # A group, such as a protected attribute, may have been kept out of training.
        if len(columns) > len(inputs_alone) == source.unnamed_inputs:
            loaded = load(schema.changed(columns=inputs_alone))
        if images:
            loaded.candidates.kind.require(Images, _ONLY_IMAGES)
        records, description = _prepared(source, loaded.without_copies())
        if chosen is None and pairs:
            chosen = source.own_trainer(Path(scratch), records, choice)
        matched = bool(pairs) and chosen is not None and arch is None
        chosen = _checked_trainer(chosen, choice, records, description) if pairs else None
        others = load_auxiliary(auxiliary, "", records.candidates, table)
        given = settings, records, others, description, chosen, matched
        plan = AuditPlan(*given, source.is_live, source.is_heavy, source.policy)
        folder.require_free(out, plan.files)
        folder.require_outside(out, plan.files, [*inputs.values(), auxiliary, like])
        runner = AuditRunner(source, plan, {role: _origin(each) for role, each in inputs.items()})
        forecast = plan.forecast(runner.seconds_a_query)
        if dry_run:
            return Report(out / "index.html", {}, forecast)
        say(forecast, progress)
        return runner.run()


def _source(
    model: Any,
    predictions: Any,
    options: ModelOptions,
    config: Where | None,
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
    chosen: Trainer | None, choice: TrainerChoice, records: Records, said: Description
) -> Trainer | None:
    """The trainer, or else a built-in network. None where that could not learn these records."""
    is_built_in = chosen is None or isinstance(chosen, RecipeTrainer)
    if not records.has_inputs or (is_built_in and not said.spec.classes):
        if choice.named or choice.is_tuned:
            raise LeakgaugeError(
                "The built-in networks are classifiers. Give --like or --trainer."
                if records.has_inputs
                else "The files have no inputs to train references on."
            )
        return None
    default = replace(choice, arch=records.candidates.kind.default_arch)
    (chosen := chosen or default.resolve(ModelOptions())).require_trainable(records.candidates)
    return chosen


def _prepared(source: ModelSource, records: Records) -> tuple[Records, Description]:
    """Prepares the model, leaving out a few non-members of classes that it does not have."""
    try:
        description = source.prepare(records)
        task_of(description.spec).labels(records.candidates, "the model's")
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
