"""The main job in one go, on the bundled Fashion-MNIST."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from leakgauge.common.entry_points import entry_point
from leakgauge.common.service_process import Service, serving, training
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.rankings.api import rank
from leakgauge.references.folder import stored_files
from leakgauge.reports.api import compare
from leakgauge.reports.headline import flags_of, identified, noticed
from leakgauge.reports.page import Report, require_replaceable
from leakgauge.results.findings import Finding
from leakgauge.runs.api import attack
from leakgauge.runs.folder import JOURNAL_FILE, RUN_FILES
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge_models.common import LeakgaugeError, say
from leakgauge_models.common.ownership import database_files, keep_private, remove_files
from leakgauge_models.common.storage import exclusive_lock, require_folder, write_text
from leakgauge_models.training.target_manifest import MANIFEST_FILE, TARGET_FILES, TargetManifest

_DATA, _ARCH, _PAIRS, _FPR = "fashion-mnist", "mlp", 6, "1%"
# Fixed before any result is seen. Each run is a client of its own.
_RUNS: dict[str, dict[str, Any]] = {
    "query-all": {"method": "lira", "ranking": "random"},
    "random-top": {"method": "lira", "ranking": "random", "top": "20%"},
    "lgr-top": {"method": "lira", "top": "20%"},
    "imia-simba": {"method": "imia-simba", "top": "20%", "rehearsals": 500},
    "imia-pgd": {"method": "imia-pgd", "top": "20%"},
    "label-walk": {"method": "label-walk", "top": "20%"},
    "disguised": {"method": "lira", "top": "20%", "disguise": "noise=0.05"},
    "blocked": {"method": "lira", "top": "20%", "disguise": "noise=0.05"},
}
_SERVICE_CONFIG = """\
[monitor]
volume = "5000/hour"
ordinary_data = "fashion-mnist:auxiliary"
all_clients = false  # each run stands for an attacker who comes alone

[enforce.clients.blocked]
near_duplicates = true
training_records = true
"""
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
    out: Path, seed: int, progress: bool, *service_arguments: str
) -> Iterator[tuple[Report, Service]]:
    """Runs the demo, and yields its report while the service still runs."""
    target, references, messages = out / "target", out / "references", out / "service.log"
    require_folder(out)
    if not (out / _MARKER).exists() and out.exists() and any(out.iterdir()):
        raise LeakgaugeError(f"{out} holds files that the demo did not make. Choose another --out.")
    with exclusive_lock(out / ".lock", f"Another demo is running in {out}. Choose another --out."):
        write_text(out / _MARKER, "")
        require_replaceable(out, None)
        keep_private(_earlier_files(out), out)  # for the folders that stay
        remove_files(_earlier_files(out), out)
        say("[1/2] Training a target on a secret half of 10,000 Fashion-MNIST images,", progress)
        say("      and references that rank the images offline", progress)
        with training(target, messages, "--data", _DATA, "--arch", _ARCH, "--seed", seed):
            rank(_DATA, arch=_ARCH, pairs=_PAIRS, seed=seed, out=references, progress=progress)
        say(f"The target is {TargetManifest.read(target / MANIFEST_FILE)}.", progress)
        write_text(config := out / "service.toml", _SERVICE_CONFIG)
        with serving(target, messages, "--config", config, *service_arguments) as service:
            say(f"[2/2] Querying the service at {service.address}", progress)
            shared: dict[str, Any] = {"references": references, "fpr": _FPR, "seed": seed}
            runs = []
            for name, settings in _RUNS.items():
                with RemoteTarget(service.address, client=name) as remote:
                    runs.append(attack(remote, out=out / "runs" / name, **shared, **settings))
                say(f"{name}: {runs[-1].cost.queries:,} queries", progress)
            yield compare(runs, target / "membership.csv", out, summarise=_story), service


def _earlier_files(out: Path) -> Iterator[Path]:
    """What an earlier demo made, and nothing that was put beside it."""
    yield from (out / "target" / name for name in TARGET_FILES)
    yield from database_files(out / "target" / "queries.sqlite")
    yield from stored_files(out / "references")
    for run in (out / "runs" / name for name in _RUNS):
        yield from (*(run / name for name in RUN_FILES), *database_files(run / JOURNAL_FILE))


def _story(findings: Sequence[Finding], truth: Mapping[str, bool] | None) -> list[str]:
    assert truth is not None
    everyone, at_random, ranked, *_, disguised, blocked = findings
    found = identified(ranked, sum(truth.values()))
    return [
        f"By ranking the images first, the client (lgr-top) {found}. "
        f"As many random queries identified {flags_of(at_random).members_found:,}, and all "
        f"{everyone.run.cost.queries:,} identified {flags_of(everyone).members_found:,} with "
        f"{flags_of(everyone).false_positives:,} wrong.",
        noticed(ranked).replace("had been identified", "had been identified by lgr-top"),
        f"With noise added to each image, the client identified "
        f"{flags_of(disguised).members_found:,}, {_before_alarm(disguised)}. {_block(blocked)}",
    ]


def _before_alarm(finding: Finding) -> str:
    if first_alarm(finding.run) is None:
        return "and raised no alarm"
    return f"{flags_of(finding).found_before_first_alarm:,} of them before the alarm"


def _block(finding: Finding) -> str:
    when = f"blocked after {finding.blocked_at:,} queries" if finding.blocked_at else "not blocked"
    return f"Under enforcement it was {when}, with {flags_of(finding).members_found:,} identified."
