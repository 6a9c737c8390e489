"""Whole audits: how often they err, and what matched references add."""

import logging
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from unittest.mock import patch

import numpy as np
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge.audits.plan.references import ReferencePlan
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.training import resolve_recipe
from leakgauge_models.training.loop import train
from one_process import one_process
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
    assert was_run or "between the two sets" in figures["not_run"]["calibrated"]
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
