"""The default audit of a forest: against SACRO-ML's LiRA, and its time and memory when large."""

import os
import shutil
import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from sklearn.ensemble import RandomForestClassifier

from benchmarks.ratios import timed
from helpers import BIN, ROOT, command, strict_json
from leakgauge import LeakgaugeError
from leakgauge.evaluation.conformal import Identified
from owners import fit_first_half, halves, noisy_table, rare_class_table, saved

PEER_PYTHON = Path(os.environ.get("SACROML_PYTHON", ROOT / ".venv/sacroml/bin/python"))
PEER_SCRIPT = Path(__file__).with_name("sacroml_peer.py")
SHADOW_MODELS = 100, 16  # its default, and as many as an audit has references
OURS, THEIR_DEFAULT = "leakgauge", "SACRO-ML, 100 shadow models, offline"
ROWS = 4000
TABLES = {
    "rare class": lambda seed: rare_class_table(ROWS, seed),
    "noisy labels": lambda seed: noisy_table(ROWS, 12, seed=seed),
}


def _forest(folder, table, seed):
    """Writes a default forest and its records. Gives it, and the arguments of its default audit."""
    folder.mkdir()
    forest = fit_first_half(RandomForestClassifier(random_state=seed, n_jobs=-1), table)
    model = saved(forest.set_params(n_jobs=None), folder / "m.skops")
    members, others = halves(table, folder).values()
    files = "--members", members, "--non-members", others
    return forest, ["audit", model, *files, "--out", folder / "out"]


def _quicker_jobs(table):
    """SACRO-ML trains one shadow model at a time, so only a forest's threads can use the cores."""

    def seconds(jobs):
        fit = partial(fit_first_half, RandomForestClassifier(n_jobs=jobs), table)
        return min(timed(fit)[0] for _ in range(2))

    return min(1, -1, key=seconds)


def _peer(folder, shadow_models):
    """Gives the seconds from its start to its report, and its scores under each setting."""
    started = time.perf_counter()
    arguments = [PEER_PYTHON, "-P", PEER_SCRIPT, folder, str(shadow_models)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True, cwd=folder) as process:
        process.stdout.readline()
        seconds = time.perf_counter() - started
    assert process.returncode == 0
    with np.load(folder / f"sacroml-{shadow_models}/scores.npz") as scores:
        return seconds, dict(scores)


def against_sacroml(folder, options):
    if not PEER_PYTHON.exists():
        raise LeakgaugeError("SACRO-ML is not installed. Run `make sacroml`.")
    # So that no side's first turn pays for reading and compiling its libraries.
    subprocess.run([PEER_PYTHON, "-c", "import sacroml.attacks.likelihood_attack"], check=True)
    subprocess.run([BIN / "python", "-c", "import leakgauge.audits.api"], check=True)
    for title, table_for in TABLES.items():
        if options.only in title:
            jobs = _quicker_jobs(table_for(0))
            print(f"Table: {title}. SACRO-ML's forests have n_jobs={jobs}.", flush=True)
            _show(*_take_turns(folder, table_for, jobs, options.repeats))


def _take_turns(folder, table_for, jobs, targets):
    """Gives each side's share of members identified, and its seconds, for each target."""
    member = np.arange(ROWS) < ROWS // 2
    shares, times = defaultdict(list), defaultdict(list)
    for seed in range(targets):
        forest, arguments = _forest(here := folder / f"peer-{seed}", table_for(seed), seed)
        saved(forest.set_params(n_jobs=jobs), here / "m.joblib")
        times[OURS].append(timed(partial(command, "leakgauge", *arguments))[0])
        finding = strict_json(here / "out/report.json")["finding"]
        shares[OURS].append(finding["identified"] / member.sum())
        for count in SHADOW_MODELS:
            seconds, by_setting = _peer(here, count)
            for setting, scores in by_setting.items():
                name = f"SACRO-ML, {count} shadow models, {setting}"
                shares[name].append(Identified(scores, member, 0.01).share)
                times[name].append(seconds)
        shutil.rmtree(here)
        pair = (f"{shares[n][-1]:.1%} in {times[n][-1]:.1f} s" for n in (OURS, THEIR_DEFAULT))
        print(f"Target {seed}, by {finding['run']}:", " against ".join(pair), flush=True)
    return shares, times


def _show(shares, times):
    for name, found in shares.items():
        spread = f"{min(found):.1%} to {max(found):.1%}"
        print(f"{name}: {np.mean(found):.1%} ({spread}), {np.mean(times[name]):.1f} s")
    best = max((name for name in shares if name != OURS), key=lambda name: np.mean(shares[name]))
    for title, name in ("its default (goals: 1.15 and 0.5)", THEIR_DEFAULT), (best, best):
        members = np.mean(shares[OURS]) / np.mean(shares[name])
        duration = np.mean(times[OURS]) / np.mean(times[name])
        print(
            f"Against {title}: {members:.2f}× the members in {duration:.2f}× the time", flush=True
        )


def _peak_memory(*arguments):
    """The peak in MB of a command's processes together. A shared page is counted once."""
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    peak, process = 0, psutil.Popen([BIN / "leakgauge", *arguments], **quiet)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.25)
    assert process.returncode == 0
    return peak / 2**20


def large_audit(folder, options):
    figures = []
    for seed in range(options.repeats):
        here = folder / f"large-{seed}"
        arguments = _forest(here, noisy_table(100_000, 12, seed=seed), seed)[1]
        figures.append(timed(partial(_peak_memory, *arguments)))
        shutil.rmtree(here)
        print("100,000 rows: {:.0f} s, {:,.0f} MB".format(*figures[-1]), flush=True)
    print(
        "Mean: {:.0f} s, {:,.0f} MB (goals: 240 s and 4,000 MB)".format(*np.mean(figures, axis=0))
    )
