"""The program `leakgauge`. Each command calls the Python function of the same name, and prints.

A command's docstring is its help. Commands import their work late, so that --help is quick.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from typer import BadParameter, Exit

import leakgauge
from leakgauge.cli import attack_flags, audit_flags, lookup_flags
from leakgauge.cli.printing import print_estimate, print_report, print_run, print_summary
from leakgauge_models.cli.program import Program

GATE_FAILED = 3

_START = "Start here"
_OWNER = "Check your own model"
_ATTACKER = "Play the attacker, step by step"
_RESEARCHER = "Run experiments"

program = Program(
    "leakgauge",
    """A model often answers a little differently for the records that it was trained on, which
    are called its members. An attacker can use that to learn whether someone's record was in the
    training set. This is membership inference. leakgauge runs such attacks, and measures how
    many members they identify, how many queries that takes, and whether the model's owner would
    notice.

    `leakgauge COMMAND --help` explains a command. To serve a model and watch who queries it, see
    `leakgauge-service --help`.""",
    example="leakgauge demo",
)
app = program.app


@program.command(_START, attack_flags.DEMO, example="leakgauge demo --out leakgauge-demo")
def demo(*, out: Path, seed: int, keep_serving: bool) -> None:
    """See it all work on a small model, in about a minute.

    The demo trains a network on a secret half of 10,000 images, serves it, and attacks it in
    several ways. For each, it reports the queries that were sent, the training images that were
    identified, and when the service raised an alarm. It needs no download.
    """
    from leakgauge.demos.api import running_demo
    from leakgauge_models.common.token_files import page_link

    ports = []
    if keep_serving:
        ports = ["--listen", "127.0.0.1:50051", "--metrics", "127.0.0.1:9464"]
    with running_demo(out, seed, True, *ports, weighs_risk=keep_serving) as (demo_report, service):
        print_report(demo_report)
        if keep_serving:
            print(f"\nServing {service.address}, with metrics at {service.metrics_url}")
            page = page_link(service.metrics_url.removesuffix("metrics"), sys.stdout)
            print(f"Watch it in a browser, at {page}")
            print("Or try `leakgauge-service watch` in another terminal. Ctrl-C stops.", flush=True)
            service.process.wait()


@program.command(
    _OWNER,
    audit_flags.AUDIT,
    example=r"""
    # In a clone of leakgauge, this writes a model and its two CSV files.
    python examples/diabetes.py
    leakgauge audit model.skops --members train.csv --non-members test.csv \
        --label outcome --id patient --by sex --out report
    # That stores its settings, so this repeats it.
    leakgauge audit --settings report/settings.toml
    """,
    only_given=True,
)
def audit(**arguments: Any) -> None:
    """Measure how much a model gives away about who was in its training set.

    You give the model, the records that it was trained on (its members), and records of the same
    kind that it never saw (non-members). The audit attacks the model as an outsider would, and
    counts the members that it can tell from the non-members. It prints a verdict, and writes a
    page that you can give to a privacy officer.

    Most audits need only the required flags and --label. If an audit is interrupted, run the
    same command again to go on.
    """
    sharing = "Share only that page, summary.md and report.json. Other files name the members."
    _run_and_print(leakgauge.audit, arguments, sharing)


@program.command(
    _OWNER,
    audit_flags.HARDEN,
    example=r"""
    # In a clone of leakgauge, this writes a model and its two CSV files.
    python examples/diabetes.py
    leakgauge harden model.skops --members train.csv --non-members test.csv \
        --label outcome --id patient --max-accuracy-drop 2% --out safer
    """,
    only_given=True,
)
def harden(**arguments: Any) -> None:
    """Retrain a model so that it gives away less, and audit it before and after.

    You give the model, the records that it was trained on (its members), and records of the same
    kind that it never saw (non-members). harden tries ways of training that memorise less, such as
    larger leaves, or learning from made-up records in place of the members. It picks the one that
    leaks least within your limits on accuracy, ranking and calibration. It writes the new model to
    --out, with the script retrain.py, which trains it again.

    For a language model's LoRA adapter, it masks personal items, removes duplicates and tunes for
    fewer epochs, within a limit on held-out loss. Give the --epochs that yours was tuned for.

    It exits with 3 if the new model misses a goal or a gate. If it is interrupted, run the same
    command again to go on.
    """
    sharing = (
        "Share only the pages, summary.md, report.json and options.csv. "
        "Other files name the members."
    )
    _run_and_print(leakgauge.harden, arguments, sharing)


@program.command(
    _OWNER,
    audit_flags.COMPARE,
    example="""
    # The example in `leakgauge harden --help` leaves these two audits.
    leakgauge compare safer/before safer/after --fail-on-rise --out changes
    """,
)
def compare(**arguments: Any) -> None:
    """Say whether a model leaks more than its last release did.

    It compares each audit with the one before it, and says what changed by more than chance. It
    reads only the audits' folders, and queries no model.
    """
    with _summary_if_inconclusive():
        verdict = leakgauge.compare(**arguments)
    print_summary(verdict)
    _exit_if_a_gate_failed(verdict.gate_failures)


@program.command(
    _OWNER,
    lookup_flags.LOOKUP,
    example="""
    # The example in `leakgauge audit --help` leaves this folder.
    leakgauge lookup report P017
    """,
)
def lookup(**arguments: Any) -> None:
    """Say what an audit knows of one record or person.

    It says whether she was identified, how exposed she is, and what deleting her records and
    retraining would change. It reads only the audit's folder, and writes nothing. The answer is
    about individuals, so keep it private. It exits with 1 if an id is not in the audit.
    """
    result = leakgauge.lookup(**arguments)
    print(result.text)
    if result.unknown:
        raise Exit(1)


@program.command(
    _ATTACKER,
    attack_flags.RANK,
    example="leakgauge rank --data fashion-mnist --arch mlp --out out/refs",
)
def rank(**arguments: Any) -> None:
    """Work out offline which records would be easiest to identify.

    Some records leave a much clearer mark on a model than others. rank finds them by training
    models of its own, so that `leakgauge attack` can spend its queries on them first. It does not
    contact the model that will be attacked. Run it again to finish a folder, or to add pairs.
    """
    folder = leakgauge.rank(**arguments, progress=True)
    print(f"The ranking is in {folder / 'ranking.csv'}.")


@program.command(
    _ATTACKER,
    attack_flags.ATTACK,
    example=r"""
    # First start the service, as the example in `leakgauge-service --help` does.
    leakgauge rank --data fashion-mnist --arch mlp --out out/refs
    leakgauge attack --target 127.0.0.1:50051 --references out/refs \
        --method lira --top 500 --fpr 1% --client probe --out out/probe
    """,
)
def attack(*, out: Path | None, overwrite: bool, dry_run: bool, **arguments: Any) -> None:
    """Query a served model, and flag the records that it seems to have been trained on.

    Those records are called its members. The attack gives each record a score, which is higher
    for a likely member, and writes them to scores.csv. It is never told the truth: `leakgauge
    report` checks its flags afterwards. If it is interrupted, run the same command again to go on.
    """
    arguments["reuse"] = arguments["reuse"] or ()
    if dry_run:
        print_estimate(leakgauge.estimate(**arguments, progress=True))
    elif out is None:
        raise BadParameter("give the folder to write, or --dry-run.", param_hint="--out")
    else:
        print_run(leakgauge.attack(**arguments, out=out, overwrite=overwrite, progress=True))


@program.command(
    _ATTACKER,
    attack_flags.REPORT,
    example=r"""
    # The example in `leakgauge attack --help` leaves these files.
    leakgauge report out/probe --truth out/target/membership.csv \
        --out out/report
    """,
)
def report(**arguments: Any) -> None:
    """Show what attacks cost, what the service noticed, and what they found.

    It puts the runs of `leakgauge attack` side by side, on a page and in the terminal. For each
    it gives the cost in queries, the exposure (what the service logged, and its alarms) and the
    leakage (the training records that were identified). It sends no query.
    """
    print_report(leakgauge.report(**arguments))


@program.command(
    _RESEARCHER,
    attack_flags.STUDY,
    example="""
    # In a clone of leakgauge. This one trains many models, and takes a while.
    leakgauge study studies/pss-mia-laptop.toml --out out/pss-mia
    """,
)
def study(**arguments: Any) -> None:
    """Run a grid of experiments that one file describes.

    A study trains the models, serves them, attacks each in every way that the file lists, and
    writes tables and figures. If it is interrupted, run the same command again to go on.
    """
    print_report(leakgauge.study(**arguments, progress=True))


@program.command(
    _RESEARCHER,
    attack_flags.TRAFFIC,
    example="""
    # First start the service, as the example in `leakgauge-service --help` does.
    leakgauge traffic --target 127.0.0.1:50051 --queries 100
    """,
)
def traffic(**arguments: Any) -> None:
    """Query a served model as an honest client would.

    It sends each record at most once, in small requests at an uneven pace. Use it to see what
    ordinary use looks like on a dashboard, and whether it sets off false alarms.
    """
    sent = leakgauge.traffic(**arguments, progress=True)
    print(f"Sent {sent:,} ordinary queries.")


def main() -> None:
    program.run()


def _run_and_print(
    work: "Callable[..., leakgauge.AuditReport | leakgauge.HardenReport]",
    arguments: dict[str, Any],
    sharing: str,
) -> None:
    """Runs `audit` or `harden`. `sharing` says which of its files others may see."""
    from leakgauge.reports.report import DRY_RUN, NOT_JUDGED

    if "settings" not in arguments:
        if ("model" in arguments) == ("predictions" in arguments):
            raise BadParameter("give one of MODEL and --predictions.")
        if "out" not in arguments:
            raise BadParameter("give the folder to write, or --settings.", param_hint="--out")
    with _summary_if_inconclusive():
        verdict = work(**arguments, progress=True)
    # The settings file may have asked for a dry run, so only the result can tell.
    if NOT_JUDGED + DRY_RUN in verdict.gate_failures:
        print(verdict.text)
        if not arguments.get("dry_run"):
            # A pipeline that runs this command expects a verdict, and would take 0 for a pass.
            sys.exit("Error: Nothing was audited, because the settings file has dry-run = true.")
        return
    print_summary(verdict)
    print(sharing)
    _exit_if_a_gate_failed(verdict.gate_failures)


@contextmanager
def _summary_if_inconclusive() -> Iterator[None]:
    """Prints the verdict of work that wrote its report but could not judge a gate."""
    try:
        yield
    except leakgauge.Inconclusive as error:
        if error.report is not None:
            print_summary(error.report)
        raise


def _exit_if_a_gate_failed(gate_failures: Sequence[str]) -> None:
    if gate_failures:
        raise Exit(GATE_FAILED)
