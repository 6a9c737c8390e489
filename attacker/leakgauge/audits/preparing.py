"""Takes an audit from its options to its plan: read the records, check the model, choose runs."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from leakgauge.audits import folder
from leakgauge.audits.options import AuditOptions
from leakgauge.audits.plan.black_box import with_family
from leakgauge.audits.plan.budget import quota_in_queries
from leakgauge.audits.plan.choosing import choose_runs
from leakgauge.audits.plan.hardened_adapters import note_remarks, noted_tuner, with_masked_runs
from leakgauge.audits.plan.heads import with_heads
from leakgauge.audits.plan.nearby import has_distilled_references, with_nearby_run
from leakgauge.audits.plan.rare_values import is_loaded_here, with_rare_values_run
from leakgauge.audits.plan.references import plan_references
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.plan.stand_in import with_stand_in
from leakgauge.audits.read.records import Records
from leakgauge.audits.runner import AuditRunner, planned_files
from leakgauge.audits.sources import ModelSource
from leakgauge.audits.sources.opening import open_source, records_for
from leakgauge.audits.write.class_names import require_class_names
from leakgauge.common.entry_points import preserving_modes
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.runs.token_counts import require_counts_tokens
from leakgauge.targets import Description
from leakgauge.targets.generations import only_generates
from leakgauge_models.common import LeakgaugeError, file_digest, stage
from leakgauge_models.data import load_auxiliary
from leakgauge_models.data.splits import Split
from leakgauge_models.runtimes.pytorch import is_torch_module
from leakgauge_models.runtimes.upstream.clouds import shown_address
from leakgauge_models.tasks import LanguageModelling
from leakgauge_models.training import Trainer
from leakgauge_proto.calls import is_endpoint, is_url


@contextmanager
def prepared(
    options: AuditOptions,
    made_by: Trainer | None = None,
    may_use_heads: bool = False,
    is_hardening: bool = False,
) -> Iterator[AuditRunner]:
    """Yields an audit that is ready to run. Nothing is written yet.

    `made_by` is the trainer of the model itself, where the caller has just trained it.
    `may_use_heads` allows cheap references, whose trainer must never stand for the model's recipe.
    `is_hardening` marks both audits of `harden`, which also query near each record.
    """
    folder.require_ours(options.out)
    model = options.model.model
    # A torch module is audited in eval mode, and then put back as it was.
    modes = preserving_modes(model) if is_torch_module(model) else nullcontext()
    with TemporaryDirectory() as scratch, modes:
        with stage("Reading the model and the records", options.progress):
            setup = _set_up(options, made_by, Path(scratch), is_hardening)
            if may_use_heads:
                setup = with_heads(setup, Path(scratch))
            plan = choose_runs(setup, setup.description.spec.task.usual_methods)
            if is_hardening or (is_loaded_here(setup) and not options.methods):
                plan = with_rare_values_run(setup, plan)
            if is_hardening or (has_distilled_references(setup) and not options.methods):
                plan = with_nearby_run(setup, plan)
            plan = with_masked_runs(setup, plan)
        files = planned_files(setup, plan)
        folder.require_free(options.out, files)
        folder.require_outside(options.out, files, options.files)
        with stage("Checking the model", options.progress, announced=False):
            origins = _origins(setup.options)
            runner = AuditRunner(setup, plan, origins)
        yield runner


def _set_up(
    options: AuditOptions, made_by: Trainer | None, scratch: Path, is_hardening: bool
) -> AuditSetup:
    source = open_source(options.model, options.data.table)
    if not source.schema.has_labels:
        # Only a language model's records need no labels, and its trainer must be told the task.
        model_options = options.model.options.changed(task=LanguageModelling.name)
        options = replace(options, model=replace(options.model, options=model_options))

    # A trainer that was named may know the columns' types, so it is opened before the records.
    trainer = made_by
    if trainer is None and options.training.named:
        trainer = options.training.resolve(options.model.options, scratch)
    source.schema = source.schema.filled_from(trainer.schema if trainer else None)
    records, description = records_for(source, options)
    require_class_names(options.about, description.spec)
    if options.data.split is not None and records.stand_in_training is not None:
        options = replace(options, data=replace(options.data, lacks_test_rows=True))
        # This cannot wait for harden's own checks, since a stand-in would be tuned before them.
        if is_hardening and description.spec.task.scores_tokens:
            raise LeakgaugeError(
                "harden needs test rows for a text model, to measure its held-out loss."
            )
    if options.budget.tokens is not None:
        require_counts_tokens(description.spec)
    if only_generates(description):
        options = _without_references(options)

    if options.patterns and not description.spec.task.usual_methods.of_replies:
        raise LeakgaugeError("--pattern is for a language model, which can recite what it matches.")

    base = _open_base(source, options, description, records)
    source.remarks += tuple(source.precision_remarks(records, base))
    source.remarks += tuple(note_remarks(options, base))
    if trainer is None and options.pairs:
        trainer = made_by = noted_tuner(options, source, records, base)
    references = plan_references(
        options,
        source,
        records,
        description.spec.task,
        base,
        named_trainer=trainer,
        trained_the_model=made_by is not None,
        scratch=scratch,
    )
    auxiliary = load_auxiliary(options.data.auxiliary, "", records.candidates, options.data.table)
    setup = AuditSetup(
        options=options,
        source=source,
        description=description,
        records=records,
        auxiliary=auxiliary,
        references=references,
        base=base,
        quota=quota_in_queries(description, base, records.candidates),
    )
    return with_stand_in(setup, scratch) if options.data.audits_recipe else with_family(setup)


def _without_references(options: AuditOptions) -> AuditOptions:
    """References are compared with a prompt's scores, so they are of no use without those."""
    if options.data.audits_recipe:
        raise LeakgaugeError(
            "With no non-members, the audit checks the model's scores against its recipe, and "
            "this endpoint only generates. Give --non-members or test rows in --data, or audit "
            "the model's folder."
        )
    return replace(options, pairs=0)


def _open_base(
    source: ModelSource, options: AuditOptions, description: Description, records: Records
) -> PretrainedModel | None:
    """Opens the base of a text model. That of a module of numbers is its trainer's business."""
    model_options = options.model.options
    if not records.candidates.kind.takes_pretrained_base:
        if model_options.base and source.is_live:
            raise LeakgaugeError("--base is for a torch module or a text model, not this endpoint.")
        return None
    return PretrainedModel.of(
        model_options.base or source.base,
        source.base_options(model_options),
        description.spec,
        records.candidates,
        options.progress,
    )


def _origins(options: AuditOptions) -> dict[str, str]:
    """Names the inputs for the page, with the column that divided a table."""
    origins = {role: _origin(value) for role, value in _inputs(options).items()}
    if options.data.split is not None:
        origins["split column"] = Split.parse(options.data.split).column
    return origins


def _inputs(options: AuditOptions) -> dict[str, object]:
    """Gives the model and the two sets of records, by the names that the page has for them."""
    model, predictions = options.model.model, options.model.predictions
    data = options.data
    records = {"members": data.with_members}
    if not data.audits_recipe:
        records["non-members"] = data.non_members if data.data is None else data.data
    if predictions is not None:
        return {"predictions": predictions, **records}
    if isinstance(model, str) and is_url(model):
        model = shown_address(model, options.model.options)
    return {"model": model, **records}


def _origin(source: object) -> str:
    """Names an input for the page. A file's folder is left out, since the page may be shared."""
    if not isinstance(source, Path | str):
        return f"a {type(source).__name__} in memory"
    path = Path(source)
    if path.is_file():
        return f"{path.name} (SHA-256 {file_digest(path)})"
    return str(source) if is_endpoint(str(source)) else path.name
