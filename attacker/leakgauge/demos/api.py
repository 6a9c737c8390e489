"""The main job in one go, on the bundled Fashion-MNIST."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from leakgauge.common.entry_points import entry_point
from leakgauge.common.service_process import Service, serving, training
from leakgauge.demos.brief import demo_brief
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.rankings.api import rank
from leakgauge.references.folder import stored_files
from leakgauge.reports.api import write_run_report
from leakgauge.reports.headline import flags_of, identified, noticed
from leakgauge.reports.page import require_replaceable
from leakgauge.reports.report import Report
from leakgauge.results.findings import Finding
from leakgauge.runs.api import attack
from leakgauge.runs.folder import JOURNAL_FILE, RUN_FILES, Run
from leakgauge_models.common import LeakgaugeError, say, stage
from leakgauge_models.common.ownership import database_files, keep_private, remove_files
from leakgauge_models.common.storage import exclusive_lock, require_folder, write_text
from leakgauge_models.training.target_manifest import MANIFEST_FILE, TARGET_FILES, TargetManifest

_DATA = "fashion-mnist"
_ARCH = "mlp"
_PAIRS = 6
_FPR = "1%"
_NOISE = "noise=0.05"


@dataclass(frozen=True)
class _Attack:
    """One of the demo's runs. The fields after the description are arguments of `attack`."""

    description: str
    method: str = "lira"
    ranking: str | None = None
    top: str | None = "20%"
    rehearsals: int | None = None
    disguise: str | None = None


# Fixed before any result is seen. Each run is a client of its own.
_RUNS = {
    "query-all": _Attack("one query for every image", ranking="random", top=None),
    "random-top": _Attack("one query each for a random fifth of the images", ranking="random"),
    "lgr-top": _Attack("one query each for the fifth that the references rank as most at risk"),
    "imia-simba": _Attack(
        "that fifth, each altered until it is misclassified, guided by probabilities",
        method="imia-simba",
        rehearsals=500,
    ),
    "imia-pgd": _Attack("the same, guided by the model's gradients", method="imia-pgd"),
    "label-walk": _Attack("the same, seeing only the predicted labels", method="label-walk"),
    "disguised": _Attack(
        "as lgr-top, with noise on each image to hide it from the monitor", disguise=_NOISE
    ),
    "blocked": _Attack(
        "as disguised, but the service blocks a client it suspects", disguise=_NOISE
    ),
    "crafted": _Attack(
        "as blocked, but each image is altered where the monitor looks and the model hardly does",
        disguise="crafted",
    ),
}
_SERVICE_CONFIG = """\
[monitor]
volume = "5000/hour"
ordinary_data = "fashion-mnist:auxiliary"
all_clients = false  # each run stands for an attacker who comes alone
{risk}
[enforce.clients.blocked]
near_duplicates = true
training_records = true

[enforce.clients.crafted]
near_duplicates = true
training_records = true
"""
_RISK = 'risk = "references"\n'
_MARKER = ".leakgauge-demo"


@entry_point
def demo(out: Path | str = "leakgauge-demo", *, seed: int = 0, progress: bool = False) -> Report:
    """Trains a target, serves it from another process, and reports on ways to query it.

    Args:
        out: The folder to write.
        seed: Decides every random choice.
        progress: Show progress on standard error.
    """
    with running_demo(Path(out), seed, progress) as (report, _):
        return report


@contextmanager
def running_demo(
    out: Path, seed: int, progress: bool, *service_arguments: str, weighs_risk: bool = False
) -> Iterator[tuple[Report, Service]]:
    """Runs the demo, and yields its report while the service still runs.

    With `weighs_risk`, the monitor takes risks from the references, and so counts members exposed.
    """
    target = out / "target"
    require_folder(out)
    if not (out / _MARKER).exists() and out.exists() and any(out.iterdir()):
        raise LeakgaugeError(f"{out} holds files that the demo did not make. Choose another --out.")
    with exclusive_lock(out / ".lock", f"Another demo is running in {out}. Choose another --out."):
        write_text(out / _MARKER, "")
        require_replaceable(out, None)
        keep_private(_earlier_files(out), out)  # for the folders that stay
        remove_files(_earlier_files(out), out)
        _train(out, seed, progress)
        config = out / "service.toml"
        write_text(config, _SERVICE_CONFIG.format(risk=_RISK if weighs_risk else ""))
        with ExitStack() as stack:
            with stage("Starting the service", progress, announced=False):
                service = stack.enter_context(
                    serving(target, out / "service.log", "--config", config, *service_arguments)
                )
            say(f"[2/2] Querying the service at {service.address}", progress)
            runs = [_attack(name, service, out, seed, progress) for name in _RUNS]
            with stage("Writing the report", progress, announced=False):
                report = write_run_report(
                    runs,
                    target / "membership.csv",
                    out,
                    summarise=_story,
                    brief_of=demo_brief,
                    descriptions={name: run.description for name, run in _RUNS.items()},
                )
            yield report, service


def _train(out: Path, seed: int, progress: bool) -> None:
    """Trains the target in another process, and meanwhile the references."""
    say(
        "[1/2] Training the model to attack, or target, on a secret half of 10,000 Fashion-MNIST\n"
        "      images. The attacker trains imitations of it, called references, to learn which\n"
        "      images are the most revealing. It aims to wrongly flag only 1% of the other images.",
        progress,
    )
    target = out / "target"
    with (
        stage("Training the target", progress, announced=False),
        training(target, out / "service.log", "--data", _DATA, "--arch", _ARCH, "--seed", seed),
    ):
        rank(_DATA, arch=_ARCH, pairs=_PAIRS, seed=seed, out=out / "references", progress=progress)
    say(f"The target is {TargetManifest.read(target / MANIFEST_FILE)}.", progress)


def _attack(name: str, service: Service, out: Path, seed: int, progress: bool) -> Run:
    planned = _RUNS[name]
    with stage(f"Running {name}", progress, announced=False):
        run = attack(
            service.address,
            client=name,
            method=planned.method,
            ranking=planned.ranking,
            top=planned.top,
            rehearsals=planned.rehearsals,
            disguise=planned.disguise,
            references=out / "references",
            fpr=_FPR,
            seed=seed,
            out=out / "runs" / name,
            progress=progress,
        )
    say(f"{name}: {run.cost.queries:,} queries", progress)
    return run


def _earlier_files(out: Path) -> Iterator[Path]:
    """What an earlier demo made, and nothing that was put beside it."""
    yield from (out / "target" / name for name in TARGET_FILES)
    yield from database_files(out / "target" / "queries.sqlite")
    yield from stored_files(out / "references")
    for name in _RUNS:
        run = out / "runs" / name
        yield from (run / file for file in RUN_FILES)
        yield from database_files(run / JOURNAL_FILE)


def _story(findings: Sequence[Finding], truth: Mapping[str, bool] | None) -> list[str]:
    """The sentences that open the engineer's part of the demo's report."""
    assert truth is not None
    by_name = {finding.name: finding for finding in findings}
    everyone, at_random, ranked = by_name["query-all"], by_name["random-top"], by_name["lgr-top"]
    disguised, blocked, crafted = by_name["disguised"], by_name["blocked"], by_name["crafted"]
    found = identified(ranked, sum(truth.values()))
    return [
        f"By ranking the images first, the client (lgr-top) {found}. "
        f"As many random queries identified {flags_of(at_random).members_found:,}, and all "
        f"{everyone.run.cost.queries:,} identified {flags_of(everyone).members_found:,} with "
        f"{flags_of(everyone).false_positives:,} wrong.",
        noticed(ranked).replace("had been identified", "had been identified by lgr-top"),
        f"With noise added to each image, the client identified "
        f"{flags_of(disguised).members_found:,}, {_before_alarm(disguised)}. {_block(blocked)}",
        "Under the same enforcement, a disguise crafted to evade the monitor identified "
        f"{flags_of(crafted).members_found:,}, {_before_alarm(crafted)}. "
        "A monitor stops careless attacks. Only a model that memorises less stops the rest.",
    ]


def _before_alarm(finding: Finding) -> str:
    if first_alarm(finding.run) is None:
        return "and raised no alarm"
    return f"{flags_of(finding).found_before_first_alarm:,} of them before the alarm"


def _block(finding: Finding) -> str:
    when = f"blocked after {finding.blocked_at:,} queries" if finding.blocked_at else "not blocked"
    return f"Under enforcement it was {when}, with {flags_of(finding).members_found:,} identified."
