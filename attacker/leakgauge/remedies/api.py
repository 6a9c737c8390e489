"""The public function `leakgauge.harden`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from leakgauge.audits.folder import out_folder
from leakgauge.audits.options import (
    AuditOptions,
    DataChoice,
    GateLimits,
    ModelChoice,
    method_names,
    model_options_with,
)
from leakgauge.audits.preparing import prepared
from leakgauge.audits.read.settings.merging import takes_settings
from leakgauge.audits.runner import AuditRunner
from leakgauge.common.budgets import parse_budget
from leakgauge.common.entry_points import entry_point
from leakgauge.common.quantities import parse_rate
from leakgauge.recitation.items import checked_patterns
from leakgauge.references.building import DEFAULT_PAIRS
from leakgauge.remedies.adapters.forecast import adapter_forecast
from leakgauge.remedies.adapters.plan import AdapterPlan, require_non_members
from leakgauge.remedies.adapters.runner import AdapterRunner
from leakgauge.remedies.audit_options import for_old_model
from leakgauge.remedies.cut_off import CutOff
from leakgauge.remedies.folder import HardenFolder
from leakgauge.remedies.forecast import harden_forecast
from leakgauge.remedies.harden_report import HardenReport
from leakgauge.remedies.limits import Keep, Limits
from leakgauge.remedies.measurable import goal_for
from leakgauge.remedies.plan import HardenGoal, HardenPlan
from leakgauge.remedies.runner import HardenRunner
from leakgauge.remedies.settings import combined_limits, harden_settings
from leakgauge.remedies.wording.limits import in_forecast
from leakgauge.reports.about import About
from leakgauge.results.prices import Prices
from leakgauge.targets import Access
from leakgauge_models.common import LeakgaugeError, say, stage
from leakgauge_models.common.credentials import Headers
from leakgauge_models.data import TableOptions
from leakgauge_models.training import TrainerChoice
from leakgauge_models.training.privacy import Privacy

Where = Path | str


@entry_point
@takes_settings(combined_limits)
def harden(
    model: Any = None,
    *,
    members: Any = None,
    non_members: Any = None,
    data: Any = None,
    split: str | None = None,
    out: Where | None = None,
    settings: Where | None = None,
    max_accuracy_drop: float | str | None = None,
    keep: Keep = None,
    cut_off: float | str | None = None,
    predictions: Any = None,
    label: str | None = None,
    id: str | None = None,
    input: str | None = None,
    person: str | None = None,
    by: str | None = None,
    table_options: Mapping[str, Any] | None = None,
    encoding: str | None = None,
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
    epsilon: float | None = None,
    delta: float | None = None,
    canaries: int | None = None,
    auxiliary: Where | None = None,
    pairs: int = DEFAULT_PAIRS,
    methods: Sequence[str] | str | None = None,
    patterns: Sequence[str] | str | None = None,
    top: int | str = "20%",
    fpr: float | str = "1%",
    prior: float | str = "1%",
    budget: int | str | None = None,
    price: float | None = None,
    token_price: float | None = None,
    config: Where | None = None,
    images: int = 0,
    about: Mapping[str, Any] | None = None,
    fail_above: float | str | None = None,
    fail_above_group: float | str | None = None,
    fail_above_auc: float | None = None,
    accept_weak: bool = False,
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
    cluster: str | None = None,
    dry_run: bool = False,
    progress: bool = False,
) -> HardenReport:
    """Retrains a model so that it leaks less, and writes it with a report, which it returns.

    It takes what `audit` takes, and audits the model before and after. The release gates and the
    canaries are for the new model. The report's `gate_failures` is empty if that met every limit
    that was set; its `severity` says how much it still leaks.

    Args:
        model: A model's file, folder or hub name, module:function, HOST:PORT, HOST:PORT/NAME or a
            URL; or an estimator, a Booster, a torch module, the pair (model, tokenizer) or a
            function of a batch.
        members: Its training set: a table, an .npz file, an image folder or a DataFrame.
        non_members: Like records that it never saw. Without them, its recipe is audited: a
            stand-in is trained on three quarters of the members, and attacked in its place.
        data: In place of those two, one table with both.
        split: The column of `data` that says which rows the model was trained on.
        out: The folder to write. Interrupted work there goes on.
        max_accuracy_drop: The most accuracy or R² to give up; by default 1%. Balanced accuracy and
            ROC AUC may lose as much, and the Brier score too, or half as much for two classes.
        keep: Other limits, such as {"roc-auc": 0.02} or ["brier=0.01"]. None lifts a limit. The
            names are accuracy, balanced-accuracy, roc-auc, brier, log-loss and r2. A language
            model has only loss, its held-out loss, which may rise by 0.05 unless you say.
        cut_off: Your decision threshold, such as 0.8 or "approved=0.8". The report then says how
            many decisions change.
        settings: A TOML file that gives any of the other arguments. Those that you pass override
            it, unless they are None.
        predictions: In place of `model`, a table of ids and its saved outputs.
        label: A table's column of labels.
        id: A table's column of ids.
        input: A table's column of free text, where that is the model's whole input.
        table_options: `text`, `missing` and `decimal`, for reading tables.
        encoding: That of text files with no byte-order mark, such as windows-1252.
        person: A column whose value is the same for the rows of one person.
        by: Also break leakage down by this column.
        model_options: What the model does not say of itself, such as `classes` and `outputs`.
        task: classification, regression or language-model, where that is not clear.
        weights: A state_dict's file, for the torch module that `model` is or returns.
        base: The pretrained model that it was fine-tuned from: a file, folder or hub name.
        arch: Train references of this built-in architecture.
        preset: The recipe for `arch`: standard or well-generalised.
        recipe: A recipe file, in place of `arch`.
        epochs: In place of the recipe's, or of those assumed for a torch module. For a LoRA
            adapter, the epochs that it was tuned for.
        like: Clone this estimator or Booster, its file, or the result of module:function.
        trainer: Train references with module:function, which is given (x, y).
        epsilon: Also try DP-SGD, or for a table a private EBM, at this ε. It wins if it fits.
        delta: The δ that goes with it. By default 1e-5.
        canaries: The most canaries to test the training with. By default 1,000, and 0 for none.
        auxiliary: Records that are in neither file, which some methods need.
        pairs: Half the most references to train for each audit: 2 or more, or for a LoRA
            adapter also 0, which makes both audits weak.
        methods: In place of the usual ones.
        patterns: Regular expressions for further personal items that a language model may recite.
        top: The size of the ranked runs, as a count or a share.
        fpr: The false-positive rate to aim at.
        prior: The share of members among those whom an attacker would test.
        budget: The most queries to send, over all runs, or the most tokens, as in "50000 tokens".
        price: The price of 1,000 queries.
        token_price: The price of a million tokens, at a language model.
        config: A TOML file with the disclosure, limits and monitor to serve the model with.
        images: Draw this many of the most exposed images.
        about: Words for the page: `purpose`, `owner`, `membership_reveals` and `class_names`.
        fail_above: Fail the release gate if a larger share of members is identified.
        fail_above_group: Fail it if a larger share of any class or group is identified.
        fail_above_auc: Fail the release gate if the AUC is higher.
        accept_weak: Let an audit pass a gate with no references, unlike ones, or a spent budget
            or quota.
        client: Your name at an endpoint that has no keys.
        api_key: Your key at an endpoint.
        operator_key: A key that is used only to read exposure.
        tls: Connect with TLS.
        ca_certificate: Connect with TLS, trusting this file's certificate.
        headers: More headers for an endpoint: a mapping, or lines such as "X-Api-Key: $KEY".
        client_certificate: Connect with TLS, showing this certificate.
        client_key: Its key, where that is in another file.
        seed: Decides every random choice.
        workers: Processes that train references. By default one a core, or one a GPU.
        cluster: The address of a Dask scheduler to train on.
        dry_run: Write nothing, and give the forecast as the report's text.
        progress: Show progress on standard error.
    """
    options = AuditOptions(
        model=ModelChoice(
            model=model,
            predictions=predictions,
            options=model_options_with(model_options, task=task, weights=weights, base=base),
            config=config,
            access=Access(
                client=client,
                api_key=api_key,
                operator_key=operator_key,
                tls=tls,
                ca_certificate=ca_certificate,
                headers=headers,
                client_certificate=client_certificate,
                client_key=client_key,
            ),
        ),
        data=DataChoice(
            members=members,
            non_members=non_members,
            data=data,
            split=split,
            auxiliary=auxiliary,
            table=TableOptions.of(label, id, table_options, encoding).changed(
                person=person, input=input
            ),
        ),
        out=out_folder(out),
        training=TrainerChoice(
            arch=arch, preset=preset, recipe=recipe, epochs=epochs, like=like, trainer=trainer
        ),
        pairs=pairs,
        methods=method_names(methods),
        patterns=checked_patterns(patterns),
        top=top,
        fpr=parse_rate(fpr),
        budget=parse_budget(budget),
        claim=None,
        canaries=canaries,
        gate=GateLimits.parse(fail_above, fail_above_group, fail_above_auc),
        accept_weak=accept_weak,
        by=by,
        prior=parse_rate(prior, "--prior"),
        prices=Prices(price, token_price),
        images=images,
        about=About.checked(about or {}, "about"),
        seed=seed,
        workers=workers,
        cluster=cluster,
        dry_run=dry_run,
        progress=progress,
    )
    goal = HardenGoal(
        limits=Limits.parse(keep, max_accuracy_drop),
        cut_off=CutOff.parse(cut_off),
        privacy=Privacy.of(epsilon, delta),
    )
    return run_harden(options, goal)


def run_harden(options: AuditOptions, goal: HardenGoal) -> HardenReport:
    """Plans the work, and carries it out unless this is a dry run."""
    model = options.model.model
    if isinstance(model, Path | str) and Path(model).is_file():  # which is no adapter
        _require_pairs(options)
    require_non_members(options)
    folder = HardenFolder(options.out, options.files, harden_settings(options, goal))
    with prepared(for_old_model(options), is_hardening=True) as audit:
        with stage("Choosing and timing the remedies", options.progress, announced=False):
            runner, expected = _planned(audit, folder, goal, options)
        if options.dry_run:
            return HardenReport.of_dry_run(options.out, expected)
        say(expected, options.progress)
        return runner.run()


def _planned(
    audit: AuditRunner, folder: HardenFolder, goal: HardenGoal, options: AuditOptions
) -> tuple[HardenRunner | AdapterRunner, str]:
    """Gives the work that suits the model, and its forecast."""
    setup = audit.setup
    if setup.description.spec.reads_tokens or setup.base is not None:
        of_adapter = AdapterPlan.of(audit, goal, options.canaries)
        return AdapterRunner(of_adapter, folder, options), adapter_forecast(of_adapter)
    _require_pairs(options)
    goal = goal_for(goal, setup)
    plan = HardenPlan.of(audit, goal.privacy, options.canaries)
    limits = goal.limits.of(setup.description.spec.task)
    expected = f"{harden_forecast(plan)}\n{in_forecast(limits)}"
    return HardenRunner(plan, folder, goal, options), expected


def _require_pairs(options: AuditOptions) -> None:
    if not options.pairs:
        raise LeakgaugeError("harden trains references, so it needs 2 or more --pairs.")
