"""The program `leakgauge-service`.

A command's docstring is its help. Commands import their work late, so that --help is quick.
"""

import os
import sys
from pathlib import Path
from typing import Any

from typer import BadParameter

from leakgauge_models.cli.program import Program
from leakgauge_service.cli import flags

_SERVING = "Serve a model"
_OPERATING = "Watch and operate a service"

program = Program(
    "leakgauge-service",
    """By querying a model, an attacker can learn whether someone's record was in its training
    set. This program serves a model in a way that lets you limit and notice that. It counts each
    client's queries, logs them, raises an alarm when they look like such an attack, and can block
    the client.

    `leakgauge-service COMMAND --help` explains a command. To audit or attack a model, see
    `leakgauge --help`.""",
    example="""
    leakgauge-service train --data fashion-mnist --arch mlp --out out/target
    leakgauge-service serve out/target --rate-limit 1000/second
    """,
)
app = program.app


@program.command(
    _SERVING,
    flags.TRAIN,
    example="leakgauge-service train --data fashion-mnist --arch mlp --out out/target",
)
def train(
    *,
    data: str,
    out: Path,
    membership: Path | None,
    table_options: dict[str, Any],
    overwrite: bool,
    seed: int,
    **recipe_arguments: Any,
) -> None:
    """Train a model to try attacks on.

    The model, which is called the target, is trained on a random half of the records. Those are
    its members. The folder lists them in membership.csv, so that `leakgauge report` can say how
    many an attack identified. To serve a model of your own, you do not need this command.
    """
    from leakgauge_models.data import TableOptions
    from leakgauge_models.training import resolve_recipe

    recipe = resolve_recipe(**recipe_arguments)
    table = TableOptions.checked(table_options)

    from leakgauge_service.models.target_folder import train_target

    manifest = train_target(
        data, recipe, out, seed, membership, overwrite=overwrite, progress=True, table=table
    )
    print(f"The target in {out} is {manifest}.")


@program.command(_SERVING, flags.SERVE, example=program.example)
def serve(
    *,
    source: str | None,
    upstream: str | None,
    headers: list[str] | None,
    config: Path | None,
    endpoints: str | None,
    settings: dict[str, Any],
    limits: dict[str, Any],
    table_options: dict[str, Any],
    model_options: dict[str, Any],
    stop_with_stdin: bool,
) -> None:
    """Serve a model behind limits, a query log and alarms.

    The service answers over gRPC, and with --http over HTTP too, until Ctrl-C or SIGTERM. It
    listens only on this machine, unless --config gives its clients keys. `leakgauge-service
    watch` shows what each client does.
    """
    from leakgauge_models.common.credentials import Credentials
    from leakgauge_service.config import ServiceConfig

    from_file = ServiceConfig.from_file(config) if config else ServiceConfig()
    if endpoints is not None:
        settings["endpoints"] = endpoints.lower().replace(",", " ").split()
    all_headers = {**from_file.upstream.headers, **Credentials(headers=headers).all_headers()}
    with_flags = from_file.changed(
        **settings,
        limits=from_file.limits.changed(**limits),
        table=from_file.table.changed(**table_options),
        model=from_file.model.changed(**model_options),
        upstream=from_file.upstream.changed(address=upstream, headers=all_headers),
    )
    is_proxy = with_flags.upstream.address is not None
    if is_proxy == (source is not None):
        raise BadParameter("give one of MODEL and --upstream.")
    if headers and not is_proxy:
        raise BadParameter("it is for --upstream.", param_hint="--header")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")

    from leakgauge_service.server.process import host

    host(source, with_flags, stop_with_stdin)


@program.command(
    _SERVING,
    flags.CHECK,
    example="""
    echo 'limits.quota = 100_000' > limits.toml
    leakgauge-service check limits.toml
    """,
)
def check(*, file: Path) -> None:
    """Check a configuration file, without serving.

    It names any setting that is misspelt or has a bad value, and then exits with 1.
    """
    from leakgauge_service.config import ServiceConfig

    ServiceConfig.from_file(file)
    print(f"{file} is valid.")


@program.command(
    _OPERATING,
    flags.WATCH,
    example="""
    # First start the service, as the example in `leakgauge-service --help` does.
    leakgauge-service watch
    """,
)
def watch(*, metrics: str, token: str | None, once: bool) -> None:
    """Show each client's queries, refusals and alarms, live.

    It reads a running service's metrics, and redraws a table until Ctrl-C.
    """
    from leakgauge_service.monitor.terminal_view import watch_metrics

    watch_metrics(metrics, token, once)


@program.command(
    _OPERATING,
    flags.LOG,
    example="""
    # The example in `leakgauge-service --help` writes this log.
    leakgauge-service log out/target/queries.sqlite --format csv
    """,
)
def log(*, file: Path, format: flags.LogFormat) -> None:
    """Print the query log, which has an entry for each request.

    An entry says who asked, when, for how many records, and with what outcome. The log holds no
    inputs, but its counts of training records are as secret as the training set.
    """
    from leakgauge_service.log.reading import print_log

    print_log(file, format, sys.stdout)


@program.command(
    _OPERATING,
    flags.SUGGEST,
    example="""
    # The example in `leakgauge-service --help` writes this log.
    leakgauge-service suggest out/target/queries.sqlite
    """,
)
def suggest(*, files: list[Path], days: int) -> None:
    """Suggest settings for each client, from its traffic in the log.

    It prints configuration to paste: a quota, and the honest_share, which is the share of the
    client's queries that may match training records without an alarm or a block. The lines for a
    client that looks like an attacker are comments.
    """
    from leakgauge_service.monitor.suggestions import suggested_settings

    print(suggested_settings(files, days))


@program.command(
    _OPERATING,
    flags.BLOCKS,
    example="""
    # First start the service, as the example in `leakgauge-service --help` does.
    leakgauge-service blocks
    """,
)
def blocks(**connection: Any) -> None:
    """List the clients that a running service has blocked.

    Each line gives the time, the rule that blocked the client, and its name. A service blocks
    only under the rules that [enforce] turns on in its configuration. In a dry run, this lists
    the clients that it would have blocked.
    """
    from leakgauge_service.frontends.operator_calls import Operator

    print(Operator(**connection).blocks())


@program.command(
    _OPERATING,
    flags.LIFT,
    example="""
    # Where `leakgauge-service blocks` lists a client called probe:
    leakgauge-service lift probe
    """,
)
def lift(*, client: str, **connection: Any) -> None:
    """Let a blocked client query again.

    The block is lifted on the running service, and on any replicas that share its Redis.
    """
    from leakgauge_service.frontends.operator_calls import Operator

    print(Operator(**connection).lift(client))


def main() -> None:
    program.run()
