"""leakgauge. Commands import their work late, so that --help need not wait for it."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from typer import BadParameter, Exit

import leakgauge
from leakgauge.cli import flags
from leakgauge_models.cli import FlagValues, command, named_values, new_app, run_app

GATE_FAILED = 3
app = new_app(
    "Measure how many queries it takes to learn who was in a model's training set, "
    "and whether its owner would notice. Start with: leakgauge demo"
)


@command(app, *flags.DEMO)
def demo(given: FlagValues) -> None:
    """Train a target, serve it, and compare ways to query it."""
    from leakgauge.demos.api import running_demo

    ports = ["--listen", "127.0.0.1:50051", "--metrics", "127.0.0.1:9464"] * given["keep_serving"]
    with running_demo(given["out"], given["seed"], True, *ports) as (made, service):
        _show(made)
        if given["keep_serving"]:
            print(f"\nServing {service.address}, with metrics at {service.metrics_url}")
            print("Try `leakgauge-service watch` in another terminal. Ctrl-C stops.", flush=True)
            service.process.wait()


@command(app, *flags.AUDIT)
def audit(given: FlagValues) -> None:
    """Audit your own model or endpoint, and write a report for a privacy officer."""
    _require_one_model(given)
    _judge(
        leakgauge.audit,
        given,
        "Share only that page and report.json. The folder's other files name the members.",
    )


@command(app, *flags.HARDEN)
def harden(given: FlagValues) -> None:
    """Retrain your model so that it leaks less, and audit it before and after."""
    _require_one_model(given)
    _judge(
        leakgauge.harden,
        given,
        "Share only the pages, report.json and options.csv. Other files name the members.",
    )


@command(app, *flags.COMPARE)
def compare(given: FlagValues) -> None:
    """Put audits side by side, and say what changed by more than chance."""
    _judge(leakgauge.compare, given)


@command(app, *flags.RANK)
def rank(given: FlagValues) -> None:
    """Train reference pairs and rank the candidates. The target is not contacted."""
    print(f"The ranking is in {given.call(leakgauge.rank, progress=True) / 'ranking.csv'}.")


@command(app, *flags.ATTACK)
def attack(given: FlagValues) -> None:
    """Query the top of the ranking, and flag the records that look like members."""
    if given["out"] is None and not given["dry_run"]:
        raise BadParameter("give the folder to write, or --dry-run.", param_hint="--out")
    cap = {} if given["iterations"] is None else {"iterations": given["iterations"]}
    given |= {
        "options": cap | named_values(given["option"], "--option"),
        "reuse": given["reuse"] or (),
    }
    with _connected(given) as target:
        if given["dry_run"]:
            _show_estimate(given.call(leakgauge.estimate, target=target))
        else:
            _show_run(given.call(leakgauge.attack, target=target, progress=True))


@command(app, *flags.REPORT)
def report(given: FlagValues) -> None:
    """Put runs side by side: cost, exposure and leakage."""
    _show(given.call(leakgauge.report))


@command(app, *flags.STUDY)
def study(given: FlagValues) -> None:
    """Run a grid of targets, rankings and methods. Run it again to resume."""
    _show(given.call(leakgauge.study, progress=True))


@command(app, *flags.TRAFFIC)
def traffic(given: FlagValues) -> None:
    """Send ordinary queries, as a baseline for dashboards and false alarms."""
    with _connected(given) as target:
        sent = given.call(leakgauge.traffic, target=target, progress=True)
    print(f"Sent {sent:,} ordinary queries.")


def main() -> None:
    run_app(app)


def _require_one_model(given: FlagValues) -> None:
    if (given["model"] is None) == (given["predictions"] is None):
        raise BadParameter("give one of MODEL and --predictions.")


def _judge(work: Callable[..., "leakgauge.Report"], given: FlagValues, *advice: str) -> None:
    """Runs a command that has a release gate."""
    from leakgauge.audits.judge.gate import Inconclusive

    try:
        made = FlagValues(given, progress=True).call(work)
    except Inconclusive as error:
        if error.report is not None:
            _show(error.report)
        raise
    if given.get("dry_run"):
        print(made.text)
        return
    _show(made)
    for line in advice:
        print(line)
    if made.figures["gate_failures"]:
        raise Exit(GATE_FAILED)


def _connected(given: FlagValues) -> Any:
    from leakgauge.targets import Access
    from leakgauge.targets.remote.transports import open_target

    return open_target(
        given["target"], given.call(Access), given["model_options"], given.get("base")
    )


def _show(made: "leakgauge.Report") -> None:
    print(f"\n{made.text}\n\nFull report: {made.page}", flush=True)


def _show_estimate(estimate: "leakgauge.Estimate") -> None:
    def span(minimum: str, maximum: str) -> str:
        return minimum if minimum == maximum else f"{minimum} to {maximum}"

    queries = span(f"{estimate.least_queries:,}", f"{estimate.most_queries:,}")
    setup = f", set-up ({estimate.setup_queries:,}) included" if estimate.setup_queries else ""
    setup += "" if estimate.tokens is None else f", in about {estimate.tokens:,} tokens"
    print(f"Cost: {queries} queries for {estimate.records:,} records{setup}. None was sent.")
    if estimate.least_seconds is None or estimate.most_seconds is None:
        print("Time: the service states no rate limit, so no waiting is foreseen.")
    else:
        waits = (str(timedelta(seconds=s)) for s in (estimate.least_seconds, estimate.most_seconds))
        print(f"Time: {span(*waits)} at the service's rate, besides the model's own time.")
    for note in estimate.notes:
        print(note)


def _show_run(run: "leakgauge.Run") -> None:
    from leakgauge.runs.notes import remarks

    cost, flagged = run.cost, "" if run.flagged is None else f", and flagged {run.flagged.sum():,}"
    waited = f" ({cost.seconds_waited:,.1f} s waiting out the rate limit)" * bool(
        cost.seconds_waited
    )
    tokens = "" if cost.tokens is None else f" and {cost.tokens:,} tokens"
    print(
        f"Scored {len(run.ids):,} records with {cost.queries:,} queries{tokens}{waited}{flagged}."
    )
    print(*remarks(run), f"The scores are in {run.path / 'scores.csv'}.", sep="\n")
