"""The column `risk`: how it varies between seeds, and whether it foretells real flags.

Each seed splits the same records anew, trains a target and audits it. The next seed's references
are models of the same recipe on other halves, so they serve as freshly trained targets.
"""

import logging
import time
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from benchmarks.misread import CLASSIFIERS, read_table
from leakgauge import LeakgaugeError
from leakgauge.evaluation.conformal import Identified
from leakgauge.methods import make_method
from leakgauge.methods.base import AttackContext
from leakgauge.references import ReferenceFolder, References
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.risk import rehearse_risk
from leakgauge_models.training import resolve_recipe
from leakgauge_models.training.loop import train
from one_process import one_process

SEEDS = range(5)
ROWS = 4000
FPR = 0.01
BINS = 5  # of equal width
METHODS = ["learned", "lira", "rmia"]
FOREST = RandomForestClassifier(50)
# A table, the target's recipe, and that of its references if it is another.
CASES = {
    "adult-forest": ("adult", FOREST, None),
    "wine-xgboost": ("wine", CLASSIFIERS["XGBoost"], None),
    "phoneme-forest": ("phoneme", FOREST, None),
    "unlike": ("adult", FOREST, CLASSIFIERS["XGBoost"]),
}


def _audit_of_table(out, tables, case, seed):
    name, recipe, other_recipe = case
    table = read_table(tables, name).sample(ROWS, random_state=0)
    table = table.assign(id=table.index).sample(frac=1, random_state=seed)
    members, non_members = table[: ROWS // 2], table[ROWS // 2 :]
    training = members.drop(columns=["id", "label"]), members["label"]
    model = clone(recipe).set_params(random_state=seed).fit(*training)
    like = None if other_recipe is None else clone(other_recipe).fit(*training)
    files = {"members": members, "non_members": non_members}
    leakgauge.audit(model, like=like, methods=METHODS, out=out, seed=seed, **files)


def _audit_of_images(out, seed):
    images = load_data("fashion-mnist").take(slice(ROWS))
    order = rng_for(seed, "split").permutation(ROWS)
    members, non_members = (images.take(rows) for rows in np.split(order, 2))
    out.mkdir()
    members.save(out / "in.npz")
    non_members.save(out / "out.npz")
    network = train(resolve_recipe("mlp"), images.spec, members, rng_for(seed), lambda _: None)
    files = {"members": out / "in.npz", "non_members": out / "out.npz"}
    leakgauge.audit(network.module, arch="mlp", methods=METHODS, out=out, seed=seed, **files)


def _rows(out):
    return pd.read_csv(out / "risk.csv", dtype={"id": str}, index_col="id").sort_index()


def _fresh_flags(out, other):
    """Attacks each of the other audit's references as this audit would. Gives their members."""
    references = References.load(ReferenceFolder(out / "references"))
    candidates = references.folder.candidates
    context = AttackContext(candidates, None, references, 0, scores_all_at_once=True)
    methods = [make_method(name, {}, has_references=True) for name in METHODS]
    parts = []
    for fresh in References.load(ReferenceFolder(other / "references")).models:
        member = np.isin(candidates.ids, fresh.folder.candidates.ids[fresh.trained])
        oracle = references.models[0].offline_oracle(fresh.load())
        scorers = (method.prepare(oracle, context) for method in methods)
        attacks = [Identified(score(np.arange(ROWS)).scores, member, FPR) for score in scorers]
        best = max(attacks, key=lambda attack: attack.found)
        parts.append(pd.Series(best.flagged[member], candidates.ids[member]))
    return pd.concat(parts)


def _other_audits_flags(out, audits):
    """The real flags of the other seeds' targets, for references that are not like a target."""
    others = (_rows(other).query("member == 1")["flagged"] for other in audits if other != out)
    return pd.concat(others)


def _errors_by_bin(risk, flags):
    """The mean risk less the share flagged, in each bin of risk."""
    draws = pd.DataFrame({"risk": risk[flags.index], "flagged": flags.astype(float)})
    means = draws.groupby((draws["risk"] * BINS).astype(int)).mean()
    return means["risk"] - means["flagged"]


def _show(name, audits, has_like_references):
    tables = [_rows(out) for out in audits]
    correlations = [a["risk"].corr(b["risk"]) for a, b in combinations(tables, 2)]
    errors = []
    for out, other, rows in zip(audits, [*audits[1:], audits[0]], tables, strict=True):
        if has_like_references:
            flags = _fresh_flags(out, other)
        else:
            flags = _other_audits_flags(out, audits)
        errors.append(_errors_by_bin(rows["risk"], flags))
    errors = pd.DataFrame(errors)
    members = pd.concat(tables).query("member == 1")
    print(
        f"{name}: correlation {np.mean(correlations):.3f} (least {min(correlations):.3f}). "
        f"Members' mean risk {members['risk'].mean():.3f}, flagged {members['flagged'].mean():.3f}."
        f" Error by bin {errors.mean().round(3).tolist()}; an audit's worst bin "
        f"{errors.abs().max(axis=1).mean():.3f} on average, {errors.abs().max(axis=None):.3f} at "
        "most.",
        flush=True,
    )


def _show_time(rows):
    random = np.random.default_rng(0)
    halves = random.random((8, rows)) < 0.5
    trained = np.stack([halves, ~halves], axis=1).reshape(16, rows)
    signals = random.normal(size=trained.shape) + trained * random.exponential(size=rows)
    start = time.process_time()
    rehearse_risk(signals, trained, np.arange(16) // 2, FPR)
    print(f"{rows:,} records, 16 references: {time.process_time() - start:.1f} s of one core")


def risk(folder, options):
    """`--only` takes the name of a case, "fashion-mnist" or "time"."""
    if options.tables is None:
        raise LeakgaugeError("Give --tables DIR.")
    logging.disable()
    warnings.simplefilter("ignore")
    for name in [*CASES, "fashion-mnist"]:
        if options.only not in name:
            continue
        audits = [folder / f"risk-{name}-{seed}" for seed in SEEDS]
        with one_process():
            for seed, out in zip(SEEDS, audits, strict=True):
                if name in CASES:
                    _audit_of_table(out, options.tables, CASES[name], seed)
                else:
                    _audit_of_images(out, seed)
        _show(name, audits, has_like_references=name != "unlike")
    if options.only in "time":
        import sklearn.linear_model  # noqa: F401  (an audit has paid for this import already)

        for rows in (4000, 100_000):
            _show_time(rows)
