"""audit. Arguments are the flags of the same names."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from leakgauge.audits import folder
from leakgauge.audits.gate import Gate
from leakgauge.audits.plan import plan_audit
from leakgauge.audits.records import Records, load_records
from leakgauge.audits.risk_files import MAX_IMAGES
from leakgauge.audits.runner import Audit
from leakgauge.audits.sources.base import ModelSource
from leakgauge.audits.sources.endpoint import Endpoint
from leakgauge.audits.sources.hosted import HostedModel
from leakgauge.common.entry_points import entry_point, preserving_modes
from leakgauge.common.quantities import parse_rate, parse_share
from leakgauge.methods.base import AttackContext
from leakgauge.references.building import DEFAULT_PAIRS
from leakgauge.references.trainer_choice import choose_maker
from leakgauge.reports.page import Report
from leakgauge.targets.base import Description
from leakgauge_models.common import LeakgaugeError, say
from leakgauge_models.common.errors import UnknownLabels
from leakgauge_models.common.storage import file_digest
from leakgauge_models.data import load_auxiliary
from leakgauge_models.data.table_options import TableOptions
from leakgauge_models.inputs.images import Images
from leakgauge_models.runtimes.formats import is_torch_module
from leakgauge_models.runtimes.options import ModelOptions
from leakgauge_models.training.recipe import resolve_recipe
from leakgauge_models.training.trainers import Trainer
from leakgauge_proto.calls import is_endpoint

Where = Path | str


@entry_point
def audit(
    model: Any,
    *,
    members: Any,
    non_members: Any,
    out: Where,
    label: str | None = None,
    id: str | None = None,
    by: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    model_options: Mapping[str, Any] | None = None,
    like: Where | None = None,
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
    fail_above_auc: float | None = None,
    client: str | None = None,
    api_key: str | None = None,
    operator_key: str | None = None,
    tls: bool = False,
    ca_certificate: Where | None = None,
    seed: int = 0,
    workers: int | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> Report:
    """Audit `model`, and write the report into the folder `out`.

    `model` may also be an estimator, a torch module or a function of a batch, and the records
    DataFrames.
    With `dry_run`, the report's text is the forecast, and nothing is written.
    """
    out, table = Path(out), TableOptions.of(label, id, table_options)
    reading = ModelOptions.checked(model_options or {})
    rates = parse_rate(fpr), parse_rate(prior, "--prior")
    share = None if fail_above is None else parse_share(fail_above, "--fail-above")
    _require_ranges(pairs, images, fail_above_auc, budget)
    folder.require_ours(out)
    # A torch module is audited in eval mode.
    with (
        TemporaryDirectory() as name,
        preserving_modes(model) if is_torch_module(model) else nullcontext(),
    ):
        source: ModelSource
        if isinstance(model, str) and is_endpoint(model) and not Path(model).exists():
            if config is not None:
                raise LeakgaugeError(
                    "--config is for a model that the audit serves, not an endpoint."
                )
            access = {
                "client": client,
                "api_key": api_key,
                "operator_key": operator_key,
                "tls": tls,
            }
            of_endpoint = reading.model_dump(exclude_unset=True, exclude={"trust", "allow_pickle"})
            source = Endpoint(model, of_endpoint, {**access, "ca_certificate": ca_certificate})
        else:
            source = HostedModel(model, reading, None if config is None else Path(config), table)
        named = any(each is not None for each in (arch, recipe, like, trainer))
        maker = (
            choose_maker(arch, preset, recipe, epochs, like, trainer, reading) if named else None
        )
        if isinstance(maker, Trainer) and maker.schema:
            source.schema = source.schema.filled_from(maker.schema)
        loaded = load_records(members, non_members, table, source.schema, by, seed)
        if images:
            loaded.candidates.kind.require(
                Images, "--images draws images, and these records are {}."
            )
        records, description = _prepared(source, loaded.without_copies())
        candidates = records.candidates
        if maker is None and preset is None and epochs is None:
            maker = source.own_maker(Path(name))
        matched = maker is not None and arch is None
        maker = maker or resolve_recipe(candidates.kind.default_arch, None, preset, epochs)
        candidates.require_trainable(maker)
        context = AttackContext(
            candidates, load_auxiliary(auxiliary, "", candidates, table), None, seed
        )
        chosen = [methods] if isinstance(methods, str) else methods
        sources = {"model": model, "members": members, "non-members": non_members}
        planned = Audit(
            source=source,
            description=description,
            records=records,
            context=context,
            maker=maker,
            matched=matched,
            plan=plan_audit(description, context, chosen, top),
            pairs=pairs,
            workers=workers,
            budget=budget,
            fpr=rates[0],
            prior=rates[1],
            by=by,
            images=images,
            gate=Gate(share, fail_above_auc),
            sources={role: _origin(source) for role, source in sources.items()},
            progress=progress,
        )
        folder.require_free(out, planned.files)
        folder.require_outside(out, planned.files, [*sources.values(), auxiliary, like])
        forecast = planned.forecast()
        if dry_run:
            return Report(out / "index.html", {}, forecast)
        say(forecast, progress)
        return planned.conduct(out)


def _require_ranges(pairs: int, images: int, auc: float | None, budget: int | None) -> None:
    if pairs < 2:
        raise LeakgaugeError("An audit needs 2 or more --pairs: one plays the model in rehearsal.")
    if not 0 <= images <= MAX_IMAGES:
        raise LeakgaugeError(f"--images is at most {MAX_IMAGES}.")
    if auc is not None and not 0.5 <= auc <= 1:
        raise LeakgaugeError("--fail-above-auc is from 0.5 to 1.")
    if budget is not None and budget < 20:
        raise LeakgaugeError("An audit needs a --budget of 20 queries or more.")


def _prepared(source: ModelSource, records: Records) -> tuple[Records, Description]:
    """Leaves out a few non-members of classes that the model does not have."""
    try:
        description = source.prepare(records)
        records.candidates.columns_in(description.spec.classes, "the model's")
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
