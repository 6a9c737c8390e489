"""Whole audits: how often they err, what matched references add, and their time and memory."""

import logging
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from subprocess import DEVNULL
from unittest.mock import patch

import numpy as np
import psutil
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from benchmarks.ratios import timed
from helpers import BIN, command, strict_json
from leakgauge.audits.plan.references import ReferencePlan
from leakgauge.references import ReferenceFolder, Workers, build_references
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training import CloneTrainer, resolve_recipe
from leakgauge_models.training.loop import train
from one_process import one_process
from owners import fit_first_half, halves, noisy_table, saved
from simulations import DESIGNS, coverage, visits

AUDITS = 200


def outputs_only():
    """Stores only the outputs of cloned references, which is all that one-query methods read."""
    return patch("leakgauge_models.training.external._save_beside", return_value="")


def _null_audit(folder, design, seed):
    """A real audit of a forest that was trained on other records of the same source.

    The references' recipe counts as guessed, so that the calibrated scorer is among the runs.
    """
    logging.disable()
    members, others, rare, each = design
    table = visits(np.random.default_rng(seed), 2 * members + others, each, rare)
    strangers, inside = table[: members * each], table[members * each : 2 * members * each]
    forest = RandomForestClassifier(10, random_state=seed)
    forest.fit(strangers.drop(columns=["label", "patient"]), strangers["label"])
    given = {"members": inside, "non_members": table[2 * members * each :], "seed": seed}
    given |= {
        "pairs": 2,
        "methods": ["learned", "lira", "rmia", "loss"],
        "out": folder / f"null-{seed}",
    }
    as_guessed = patch.object(ReferencePlan, "knows_recipe", False)
    no_pictures = patch("leakgauge.audits.write.page.pictures", return_value=[])
    with one_process(), as_guessed, outputs_only(), no_pictures:
        figures = leakgauge.audit(forest, person="patient" if each > 1 else None, **given).figures
    shutil.rmtree(given["out"])
    was_run = any(run["name"] == "calibrated" for run in figures["runs"])
    # It is left out only where the files seem to differ.
    assert was_run or "between the two files" in figures["not_run"]["calibrated"]
    return figures["leakage_detected"] is True, figures["confounded"], was_run


def calibration(folder, options):
    for name, design in DESIGNS.items():
        if options.only not in name:
            continue
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            made = pool.map(
                partial(_null_audit, folder / name.replace("/", "-"), design), range(AUDITS)
            )
            detected, confounded, calibrated = np.sum([*made], axis=0)
        covered = (f"{coverage(design, AUDITS, rate)} at {rate:.0%}" for rate in (0.05, 0.2, 0.6))
        print(
            f"{name}, of {AUDITS}: with no leakage {detected} detect some, and {confounded} are "
            f"called confounded. The calibrated scorer ran in {calibrated}. "
            f"The interval covers the true TPR in {', '.join(covered)}",
            flush=True,
        )


def matched_references(folder, options):
    """The demo's network on 8,000 of 10,000 images, with 10 references of each design."""
    images, recipe = load_data("fashion-mnist"), resolve_recipe("mlp")
    for seed in range(options.repeats):
        (here := folder / f"matched-{seed}").mkdir()
        order = rng_for(seed, "split").permutation(len(images))
        files = {"members": here / "in.npz", "non_members": here / "out.npz"}
        for file, rows in zip(files.values(), np.split(order, [8000]), strict=True):
            images.take(rows).save(file)
        members = images.take(order[:8000])
        network = train(recipe, images.spec, members, rng_for(seed), lambda _: None)
        given = {"arch": "mlp", "pairs": 5, "methods": ["lira", "rmia"], "seed": seed, **files}
        for design, share in (("matched", ReferencePlan.share), ("halves", None)):
            with patch.object(ReferencePlan, "share", share):
                made = leakgauge.audit(network.module, out=here / design, **given).figures
            finding, own = made["finding"], made["attacker_threshold"]
            print(
                f"Seed {seed}, {made['references']['count']} references, {design}: "
                f"{finding['identified']} found by {finding['run']}, with "
                f"{finding['false_accusations']} false; AUC {made['auc']['value']:.3f}. FPR at the "
                f"attacker's own threshold: {own and own['fpr']['value']}",
                flush=True,
            )


def _peak_memory(*arguments):
    """The peak in MB of a command's processes together. A shared page is counted once."""
    peak, process = 0, psutil.Popen([BIN / "leakgauge", *arguments], stdout=DEVNULL, stderr=DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in family))
        time.sleep(0.1)
    assert process.returncode == 0
    return peak / 2**20


def _forest_audit(folder, rows):
    """A folder with a default forest and its records, and the arguments of their default audit."""
    (here := folder / f"forest-{time.monotonic_ns()}").mkdir()
    table = noisy_table(rows, 12)
    model = saved(fit_first_half(RandomForestClassifier(random_state=0), table), here / "m.skops")
    members, others = halves(table, here).values()
    return here, [
        "audit",
        model,
        "--members",
        members,
        "--non-members",
        others,
        "--out",
        here / "out",
    ]


def audit_time(folder, options):
    for _ in range(options.repeats):
        here, arguments = _forest_audit(folder, 4000)
        seconds, _ = timed(partial(command, "leakgauge", *arguments))
        candidates = ReferenceFolder(here / "out/references").candidates
        trainer = CloneTrainer.of(str(here / "m.skops"), ModelOptions())
        given = here / "alone", candidates, None, trainer, 8, 0, Workers()
        training, _ = timed(partial(build_references, *given))
        runs = len(strict_json(here / "out/report.json")["runs"])
        verdict = "meets" if seconds <= 2 * training + 15 else "MISSES"
        print(
            f"4,000 rows, {runs} runs: {seconds:.1f} s; its references alone {training:.1f} s. "
            f"{verdict} {2 * training + 15:.1f} s",
            flush=True,
        )


def audit_memory(folder, options):
    seconds, memory = timed(partial(_peak_memory, *_forest_audit(folder, 100_000)[1]))
    print(f"100,000 rows: {seconds:.0f} s, {memory:,.0f} MB in all its processes", flush=True)
