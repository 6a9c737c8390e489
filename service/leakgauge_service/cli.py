"""leakgauge-service. Commands import their work late, so that --help need not wait for torch."""

import os
import sys
from enum import StrEnum
from pathlib import Path

from typer import BadParameter

from leakgauge_models import cli as flags
from leakgauge_models.cli import (
    REQUIRED,
    FlagValues,
    argument,
    command,
    flag,
    new_app,
    run_app,
    switch,
)

app = new_app("Serve a model, or train one to serve, behind keys, limits, a log and counters.")


class LogFormat(StrEnum):
    TABLE = "table"
    JSONL = "jsonl"
    CSV = "csv"


_ENCODING = flag("encoding", str, "NAME", "Of a text file with no byte-order mark. Default: UTF-8.")
_SOURCES = "A folder that `train` wrote; a model's file, folder or name; or module:function."


@command(
    app,
    flags.DATA,
    flag("out", Path, "TARGET", "The folder to write.", REQUIRED),
    *(*flags.RECIPE, *flags.PRIVACY, flags.SEED),
    flag("membership", Path, "CSV", "Train on these members, not on a random half."),
    switch("overwrite", "Replace a target in --out."),
    *(*flags.TABLE, _ENCODING),
)
def train(given: FlagValues) -> None:
    """Train a target on a random half of the data, and record which half."""
    from leakgauge_models.data import TableOptions
    from leakgauge_models.training import resolve_recipe

    recipe = given.call(resolve_recipe)
    table = TableOptions.of(given["label"], given["id"], given["table_options"], given["encoding"])

    from leakgauge_service.models.target_folder import train_target

    manifest = given.call(train_target, recipe=recipe, progress=True, table=table)
    print(f"The target in {given['out']} is {manifest}.")


@command(
    app,
    argument("source", str, "[TARGET|MODEL]", _SOURCES, None),
    flag("upstream", str, "URL|HOST:PORT/NAME", "Stand before this model server instead."),
    flags.HEADERS,
    flag("config", Path, "FILE.toml", "Keys, TLS and more. Flags override it."),
    flag("listen", str, "HOST:PORT", "For gRPC. Default: 127.0.0.1:50051."),
    flag("http", str, "HOST:PORT", "Also answer JSON over HTTP here."),
    flag("metrics", str, "HOST:PORT", "For /metrics. Default: 127.0.0.1:9464."),
    flag("log", Path, "FILE", "Default: queries.sqlite, in TARGET or here."),
    flag("rate_limit", str, "RATE", "Queries for each client, such as 1000/second."),
    flag("quota", int, "QUERIES", "Queries in all, for each client.", min=0),
    flag("token_rate_limit", str, "RATE", "A language model's tokens, for each client."),
    flag("token_quota", int, "TOKENS", "Its tokens in all, for each client.", min=0),
    flag("redis", str, "URL", "Share the limits with replicas through Redis."),
    flag("retention_days", float, "DAYS", "Remove older log entries. Default: keep all."),
    flag("endpoints", str, "LIST", "Which of score,label,gradient are open."),
    flag("members", str, "DATA", "The model's training set, for the monitor."),
    *(*flags.TABLE, _ENCODING, *flags.MODEL, flags.TASK, flags.WEIGHTS, flags.BASE),
    switch("stop_with_stdin", "", hidden=True),
)
def serve(given: FlagValues) -> None:
    """Serve a model over gRPC, and with --http over HTTP, until Ctrl-C or SIGTERM."""
    from leakgauge_models.common.credentials import Credentials
    from leakgauge_service.config import ServiceConfig

    base = ServiceConfig.from_file(given["config"]) if given["config"] else ServiceConfig()
    endpoints = given["endpoints"]
    limits = {name: given[name] for name in ("quota", "token_quota", "redis")}
    limits |= {"rate": given["rate_limit"], "token_rate": given["token_rate_limit"]}
    headers = {**base.upstream.headers, **Credentials(headers=given["headers"]).all_headers()}
    plain = "listen", "http", "metrics", "log", "retention_days", "members"
    table = {name: given[name] for name in ("label", "id", "encoding")}
    config = base.changed(
        **{name: given[name] for name in plain},
        limits=base.limits.changed(**limits),
        endpoints=None if endpoints is None else endpoints.lower().replace(",", " ").split(),
        table=base.table.changed(**table, **given["table_options"]),
        model=base.model.changed(**given["model_options"]).changed(base=given["base"]),
        upstream=base.upstream.changed(address=given["upstream"], headers=headers),
    )
    if (given["source"] is None) == (config.upstream.address is None):
        raise BadParameter("give one of TARGET, MODEL and --upstream.")
    if given["headers"] and config.upstream.address is None:
        raise BadParameter("it is for --upstream.", param_hint="--header")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")

    from leakgauge_service.server.process import host

    host(given["source"], config, given["stop_with_stdin"])


@command(app, argument("file", Path, "FILE.toml", "For serve --config."))
def check(given: FlagValues) -> None:
    """Check a configuration's keys and values, without serving."""
    from leakgauge_service.config import ServiceConfig

    ServiceConfig.from_file(given["file"])
    print(f"{given['file']} is valid.")


@command(
    app,
    argument("file", Path, "FILE", "A query log."),
    flag("format", LogFormat, "", "", LogFormat.TABLE, case_sensitive=False),
)
def log(given: FlagValues) -> None:
    """Print the query log, one entry a request."""
    from leakgauge_service.log.reading import print_log

    print_log(given["file"], given["format"], sys.stdout)


_TOKEN_HELP = "Its metrics_token. Default: the secret that your own service keeps."


@command(
    app,
    flag("metrics", str, "HOST:PORT", "The service's metrics address.", "127.0.0.1:9464"),
    flag("token", str, "TOKEN", _TOKEN_HELP, envvar="LEAKGAUGE_METRICS_TOKEN"),
    switch("once", "Print one view and exit."),
)
def watch(given: FlagValues) -> None:
    """Watch each client's queries, refusals and alarms, live."""
    from leakgauge_service.monitor.terminal_view import watch_metrics

    watch_metrics(given["metrics"], given["token"], given["once"])


_OPERATOR = (
    flag("target", str, "HOST:PORT", "The running service.", "127.0.0.1:50051"),
    flags.OPERATOR_KEY,
    *flags.TLS,
)


@command(app, *_OPERATOR)
def blocks(given: FlagValues) -> None:
    """List the clients that a running service has blocked."""
    from leakgauge_service.frontends.operator_calls import Operator

    print(given.call(Operator).blocks())


@command(app, argument("client", str, "CLIENT", "A name that `blocks` lists."), *_OPERATOR)
def lift(given: FlagValues) -> None:
    """Lift a client's block, on a running service and its replicas."""
    from leakgauge_service.frontends.operator_calls import Operator

    print(given.call(Operator).lift(given["client"]))


def main() -> None:
    run_app(app)
