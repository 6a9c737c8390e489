"""leakgauge attack."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

import leakgauge
from leakgauge.cli import shared
from leakgauge.common.entry_points import gather
from leakgauge_models.common import flags


def attack(
    target: shared.Address,
    method: Annotated[
        str, Option(metavar="NAME", help="lira, loss, imia-simba, label-walk or another method.")
    ],
    out: Annotated[Path | None, Option(metavar="RUN", help="The folder to write.")] = None,
    references: Annotated[
        Path | None, Option(metavar="REFS", help="A folder that `rank` wrote.")
    ] = None,
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="Candidates, without references.")
    ] = None,
    auxiliary: shared.Auxiliary = None,
    ranking: Annotated[
        str | None, Option(metavar="NAME", help=f"{shared.RANKINGS} Default: lgr with references.")
    ] = None,
    ranking_references: Annotated[
        Path | None, Option(metavar="REFS", help="Rank with these, not with --references.")
    ] = None,
    top: Annotated[
        str | None, Option(metavar="K|P%", help="How many records to score. Default: all.")
    ] = None,
    budget: shared.Budget = None,
    stop_after: Annotated[
        int | None, Option(metavar="N", min=1, help="Stop once this many are flagged.")
    ] = None,
    fpr: shared.Fpr = "0.1%",
    threshold: Annotated[
        float | None, Option(metavar="SCORE", help="Flag scores from this up, whatever --fpr.")
    ] = None,
    non_members: Annotated[
        str | None, Option(metavar="DATA", help="Set the threshold by querying these records.")
    ] = None,
    rehearsals: Annotated[
        int | None, Option(metavar="N", min=0, help="Most records to score to set the threshold.")
    ] = None,
    reuse: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Do not pay again for this run's replies.")
    ] = None,
    wait: Annotated[
        float, Option(metavar="SECONDS", min=0, help="For a service that goes away mid-run.")
    ] = 60,
    iterations: Annotated[int | None, Option(metavar="N", help="A search's cap.")] = None,
    option: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A method's option, such as views=2 or calibrate=true."),
    ] = None,
    seed: flags.Seed = 0,
    client: shared.Client = None,
    api_key: shared.ApiKey = None,
    operator_key: shared.OperatorKey = None,
    tls: shared.Tls = False,
    ca_certificate: shared.CaCertificate = None,
    label: flags.Label = None,
    id: flags.Id = None,
    text: flags.Text = None,
    missing: flags.Missing = None,
    decimal: flags.Decimal = None,
    classes: flags.Classes = None,
    outputs: flags.Outputs = None,
    model_option: flags.ModelOption = None,
    dry_run: shared.DryRun = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a run in --out.")] = False,
) -> None:
    """Query the top of the ranking, and flag the records that look like members."""
    given = shared.gathered(locals())
    if out is None and not dry_run:
        raise BadParameter("give the folder to write, or --dry-run.", param_hint="--out")
    cap = {} if iterations is None else {"iterations": iterations}
    given |= {"options": cap | flags.named_values(option, "--option"), "reuse": reuse or ()}
    with shared.connected(given) as remote:
        given |= {"target": remote, "progress": True}
        if dry_run:
            _show_estimate(gather(leakgauge.estimate, given))
        else:
            _show_run(gather(leakgauge.attack, given))


def _show_estimate(estimate: "leakgauge.Estimate") -> None:
    def span(minimum: str, maximum: str) -> str:
        return minimum if minimum == maximum else f"{minimum} to {maximum}"

    queries = span(f"{estimate.least_queries:,}", f"{estimate.most_queries:,}")
    setup = f", set-up ({estimate.setup_queries:,}) included" if estimate.setup_queries else ""
    print(f"Cost: {queries} queries for {estimate.records:,} records{setup}. None was sent.")
    if estimate.least_seconds is None or estimate.most_seconds is None:
        print("Time: the service has no rate limit, so there is no waiting.")
    else:
        waits = (str(timedelta(seconds=s)) for s in (estimate.least_seconds, estimate.most_seconds))
        print(f"Time: {span(*waits)} at the service's rate, besides the model's own time.")
    for note in estimate.notes:
        print(note)


def _show_run(run: "leakgauge.Run") -> None:
    from leakgauge.runs.notes import remarks

    cost, flagged = run.cost, "" if run.flagged is None else f", and flagged {run.flagged.sum():,}"
    waited = f" ({cost.seconds_waited:,.1f} s waiting out the rate limit)" if cost.refusals else ""
    print(f"Scored {len(run.ids):,} records with {cost.queries:,} queries{waited}{flagged}.")
    print(*remarks(run), f"The scores are in {run.path / 'scores.csv'}.", sep="\n")
