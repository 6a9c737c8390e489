"""The shorter commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import leakgauge
from leakgauge.cli import shared
from leakgauge.common.entry_points import gather
from leakgauge_models.common import flags


def demo(
    out: shared.ReportFolder = Path("leakgauge-demo"),
    seed: flags.Seed = 0,
    keep_serving: Annotated[
        bool, Option("--keep-serving", help="Serve on the default ports, until Ctrl-C.")
    ] = False,
) -> None:
    """Train a target, serve it, and compare ways to query it."""
    from leakgauge.demos.api import running_demo

    ports = ["--listen", "127.0.0.1:50051", "--metrics", "127.0.0.1:9464"] if keep_serving else []
    with running_demo(out, seed, True, *ports) as (made, service):
        shared.show(made)
        if keep_serving:
            print(f"\nServing {service.address}, with metrics at {service.metrics_url}")
            print("Try `leakgauge-service watch` in another terminal. Ctrl-C stops.", flush=True)
            service.process.wait()


def rank(
    data: flags.Data,
    out: Annotated[Path, Option(metavar="REFS", help="The folder to write, or to add to.")],
    arch: flags.Arch = None,
    preset: flags.Preset = None,
    recipe: flags.RecipeFile = None,
    epochs: flags.Epochs = None,
    like: shared.Like = None,
    trainer: shared.Trainer = None,
    auxiliary: shared.Auxiliary = None,
    pairs: Annotated[
        int | None, Option(metavar="N", min=1, help="Default: 8, or as many as REFS has.")
    ] = None,
    ranking: Annotated[
        str, Option(metavar="NAME", help=f"For ranking.csv: {shared.RANKINGS}")
    ] = "lgr",
    seed: flags.Seed = 0,
    workers: shared.Workers = None,
    cluster: shared.Cluster = None,
    label: flags.Label = None,
    id: flags.Id = None,
    text: flags.Text = None,
    missing: flags.Missing = None,
    decimal: flags.Decimal = None,
    trust: flags.Trust = None,
    allow_pickle: flags.AllowPickle = False,
    model_option: flags.ModelOption = None,
) -> None:
    """Train reference pairs and rank the candidates. The target is not contacted."""
    folder = leakgauge.rank(**shared.gathered(locals()), progress=True)
    print(f"The ranking is in {folder / 'ranking.csv'}.")


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders that `attack` wrote.")],
    out: shared.ReportFolder,
    truth: Annotated[
        Path | None, Option(metavar="CSV", help="id,member for each candidate, to measure leakage.")
    ] = None,
    price: Annotated[
        float | None, Option(metavar="AMOUNT", help="The price of 1,000 queries.")
    ] = None,
) -> None:
    """Put runs side by side: cost, exposure and leakage."""
    shared.show(leakgauge.report(runs, out=out, truth=truth, price=price))


def study(
    file: Annotated[Path, Argument(metavar="STUDY.toml", help="The grid of experiments.")],
    out: shared.ReportFolder,
    only: Annotated[
        list[str] | None, Option(metavar="TITLE", help="Run the experiments whose titles begin so.")
    ] = None,
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="In place of the file's own `data`.")
    ] = None,
    auxiliary: shared.Auxiliary = None,
    work: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="For models and replies; studies can share it. Default: OUT/work."
        ),
    ] = None,
    cluster: shared.Cluster = None,
) -> None:
    """Run a grid of targets, rankings and methods. Run it again to resume."""
    shared.show(leakgauge.study(**locals(), progress=True))


def traffic(
    target: shared.Address,
    data: flags.Data = "fashion-mnist:auxiliary",
    label: flags.Label = None,
    queries: Annotated[
        int | None, Option(metavar="N", min=1, help="Default: each record once.")
    ] = None,
    per_second: Annotated[float, Option(metavar="N", help="The mean pace, in queries.")] = 10,
    seed: flags.Seed = 0,
    client: shared.Client = "ordinary",
    api_key: shared.ApiKey = None,
    tls: shared.Tls = False,
    ca_certificate: shared.CaCertificate = None,
) -> None:
    """Send ordinary queries, as a baseline for dashboards and false alarms."""
    with shared.connected(given := shared.gathered(locals())) as remote:
        sent = gather(leakgauge.traffic, given | {"target": remote, "progress": True})
    print(f"Sent {sent:,} ordinary queries.")
