"""The public function `leakgauge.audit`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from leakgauge.audits.folder import out_folder, remove_results
from leakgauge.audits.options import (
    AuditOptions,
    DataChoice,
    GateLimits,
    ModelChoice,
    method_names,
    model_options_with,
)
from leakgauge.audits.plan.forecast import forecast
from leakgauge.audits.plan.heads import heads_are_on_trial, settles_the_matter
from leakgauge.audits.preparing import prepared
from leakgauge.audits.read.settings.merging import takes_settings
from leakgauge.audits.runner import AuditRunner
from leakgauge.audits.write.audit_report import AuditReport
from leakgauge.audits.write.settings_text import audit_settings
from leakgauge.common.budgets import parse_budget
from leakgauge.common.entry_points import entry_point
from leakgauge.common.quantities import parse_rate
from leakgauge.recitation.items import checked_patterns
from leakgauge.references.building import DEFAULT_PAIRS
from leakgauge.reports.about import About
from leakgauge.results.prices import Prices
from leakgauge.targets import Access
from leakgauge_models.common import say, stage
from leakgauge_models.common.credentials import Headers
from leakgauge_models.data import TableOptions
from leakgauge_models.training import TrainerChoice
from leakgauge_models.training.privacy import Privacy

Where = Path | str


@entry_point
@takes_settings()
def audit(
    model: Any = None,
    *,
    members: Any = None,
    non_members: Any = None,
    data: Any = None,
    split: str | None = None,
    out: Where | None = None,
    settings: Where | None = None,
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
) -> AuditReport:
    """Audits a model on its members and non-members, and writes and returns the report.

    Args:
        model: A model's file, folder or hub name, module:function, HOST:PORT, HOST:PORT/NAME or a
            URL; or an estimator, a Booster, a torch module, the pair (model, tokenizer) or a
            function of a batch.
        members: Its training set: a table, an .npz file, an image folder or a DataFrame.
        non_members: Like records that it never saw. Without them, its recipe is audited: a
            stand-in is trained on three quarters of the members, and attacked in its place.
        data: In place of those two, one table with both.
        split: The column of `data` that says which rows the model was trained on.
        out: The folder to write. An interrupted audit there goes on.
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
        epochs: In place of the recipe's, or of those assumed for a torch module.
        like: Clone this estimator or Booster, its file, or the result of module:function.
        trainer: Train references with module:function, which is given (x, y).
        epsilon: The ε that its training claims, to be tested.
        delta: The δ that goes with it. By default 1e-5.
        canaries: Test its own training with this many canaries. By default 1,000 for a claim.
        auxiliary: Records that are in neither file, which some methods need.
        pairs: Half the most references to train: 2 or more, or 0 to train nothing.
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
        cluster: Train references on this Dask scheduler.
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
        # A claim of ε changes no reference. If it were false, they would not match the model.
        training=TrainerChoice(
            arch=arch, preset=preset, recipe=recipe, epochs=epochs, like=like, trainer=trainer
        ),
        pairs=pairs,
        methods=method_names(methods),
        patterns=checked_patterns(patterns),
        top=top,
        fpr=parse_rate(fpr),
        budget=parse_budget(budget),
        claim=Privacy.of(epsilon, delta),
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
    return run_audit(options)


def run_audit(options: AuditOptions) -> AuditReport:
    """Plans the audit, and carries it out unless this is a dry run."""
    settings = audit_settings(options)
    with prepared(options, may_use_heads=True) as runner:
        report = _forecast_and_run(runner, settings)
        is_final = options.dry_run or not heads_are_on_trial(runner.setup)
    if is_final or settles_the_matter(report.severity, report.confounded):
        return report
    say("Heads found too little to go by. Auditing with fully tuned references.", options.progress)
    remove_results(options.out)  # so that an interruption leaves no weak verdict behind
    with prepared(options) as runner:
        return _forecast_and_run(runner, settings)


def _forecast_and_run(runner: AuditRunner, settings: str) -> AuditReport:
    options = runner.setup.options
    with stage("Timing a reference model", options.progress, announced=False):
        expected = forecast(runner.setup, runner.plan, runner.seconds_a_query)
    if options.dry_run:
        return AuditReport.of_dry_run(options.out, expected)
    say(expected, options.progress)
    return runner.run(settings)
