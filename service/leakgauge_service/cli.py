"""leakgauge-service. Commands import their work late, so that --help need not wait for torch."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from leakgauge_models.common import flags
from leakgauge_models.common.console import new_app, run_app

app = new_app("Train a classifier, and serve it behind keys, limits, a log and counters.")


class LogFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"


@app.command()
def train(
    data: flags.Data,
    out: Annotated[Path, Option(metavar="TARGET", help="The folder to write.")],
    arch: flags.Arch = None,
    preset: flags.Preset = None,
    recipe: flags.RecipeFile = None,
    epochs: flags.Epochs = None,
    seed: flags.Seed = 0,
    membership: Annotated[
        Path | None, Option(metavar="CSV", help="Train on these members, not on a random half.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a target in --out.")] = False,
    label: flags.Label = None,
    id: flags.Id = None,
    text: flags.Text = None,
    missing: flags.Missing = None,
    decimal: flags.Decimal = None,
) -> None:
    """Train a target on a random half of the data, and record which half."""
    from leakgauge_models.training.recipe import resolve_recipe

    chosen = resolve_recipe(arch, recipe, preset, epochs)

    from leakgauge_models.data.table_options import TableOptions
    from leakgauge_service.models.target_folder import train_target

    table = TableOptions().changed(label=label, id=id, text=text, missing=missing, decimal=decimal)
    manifest = train_target(data, chosen, out, seed, membership, overwrite, True, table)
    print(f"The target in {out} is {manifest}.")


@app.command()
def serve(
    source: Annotated[
        str | None,
        Argument(
            metavar="[TARGET|MODEL]",
            help="A folder that `train` wrote, a .skops, .onnx or .pt2 file, or module:function.",
        ),
    ] = None,
    upstream: Annotated[
        str | None,
        Option(metavar="HOST:PORT/NAME", help="Front this Open Inference Protocol server instead."),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="Keys, TLS and more. Flags override it.")
    ] = None,
    listen: Annotated[
        str | None, Option(metavar="HOST:PORT", help="For gRPC. Default: 127.0.0.1:50051.")
    ] = None,
    metrics: Annotated[
        str | None, Option(metavar="HOST:PORT", help="For /metrics. Default: 127.0.0.1:9464.")
    ] = None,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Default: queries.sqlite, in TARGET or here.")
    ] = None,
    rate_limit: Annotated[
        str | None, Option(metavar="RATE", help="Queries for each client, such as 1000/second.")
    ] = None,
    quota: Annotated[
        int | None, Option(metavar="QUERIES", min=0, help="Queries in all, for each client.")
    ] = None,
    redis: Annotated[
        str | None, Option(metavar="URL", help="Share both limits with replicas through Redis.")
    ] = None,
    retention_days: Annotated[
        float | None, Option(metavar="DAYS", help="Remove older log entries. Default: keep all.")
    ] = None,
    endpoints: Annotated[
        str | None, Option(metavar="LIST", help="Which of score,label,gradient are open.")
    ] = None,
    members: Annotated[
        str | None, Option(metavar="DATA", help="The model's training set, for the monitor.")
    ] = None,
    label: flags.Label = None,
    id: flags.Id = None,
    text: flags.Text = None,
    missing: flags.Missing = None,
    decimal: flags.Decimal = None,
    classes: flags.Classes = None,
    outputs: flags.Outputs = None,
    trust: flags.Trust = None,
    allow_pickle: flags.AllowPickle = False,
    model_option: flags.ModelOption = None,
    stop_with_stdin: Annotated[bool, Option("--stop-with-stdin", hidden=True)] = False,
) -> None:
    """Serve a model over gRPC until Ctrl-C or SIGTERM."""
    from leakgauge_service.config import ServiceConfig

    settings = ServiceConfig() if config is None else ServiceConfig.from_file(config)
    settings = settings.changed(
        listen=listen,
        metrics=metrics,
        log=log,
        retention_days=retention_days,
        limits=settings.limits.changed(rate=rate_limit, quota=quota, redis=redis),
        endpoints=None if endpoints is None else endpoints.lower().replace(",", " ").split(),
        members=members,
        table=settings.table.changed(
            label=label, id=id, text=text, missing=missing, decimal=decimal
        ),
        model=settings.model.changed(
            **flags.of_model(
                model_option,
                classes=classes,
                outputs=outputs,
                trust=trust,
                allow_pickle=allow_pickle,
            )
        ),
        upstream=settings.upstream.changed(address=upstream),
    )
    if (source is None) == (settings.upstream.address is None):
        raise BadParameter("give one of TARGET, MODEL and --upstream.")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")

    from leakgauge_service.server.process import host

    host(source, settings, stop_with_stdin)


@app.command()
def check(file: Annotated[Path, Argument(metavar="FILE.toml", help="For serve --config.")]) -> None:
    """Check a configuration's keys and values, without serving."""
    from leakgauge_service.config import ServiceConfig

    ServiceConfig.from_file(file)
    print(f"{file} is valid.")


@app.command()
def log(
    file: Annotated[Path, Argument(metavar="FILE", help="A query log.")],
    form: Annotated[LogFormat, Option("--format", case_sensitive=False)] = LogFormat.TABLE,
) -> None:
    """Print the query log, one entry a request."""
    from leakgauge_service.log.printing import print_log

    print_log(file, form, sys.stdout)


@app.command()
def watch(
    metrics: Annotated[
        str, Option(metavar="HOST:PORT", help="The service's metrics address.")
    ] = "127.0.0.1:9464",
    token: Annotated[
        str | None,
        Option(
            "--token", metavar="TOKEN", envvar="LEAKGAUGE_METRICS_TOKEN", help="Its metrics_token."
        ),
    ] = None,
    once: Annotated[bool, Option("--once", help="Print one view and exit.")] = False,
) -> None:
    """Watch each client's queries, refusals and alarms, live."""
    from leakgauge_service.monitor.terminal_view import watch_metrics

    watch_metrics(metrics, token, once)


def main() -> None:
    run_app(app)
