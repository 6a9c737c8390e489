"""Audits of models that leak a little, on a split that is not that of their training.

`--tables` is the folder of four public tables that misread.py describes.
"""

import logging
import shutil
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from multiprocessing import get_context

import lightgbm
import numpy as np
import xgboost
from catboost import CatBoostClassifier
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import leakgauge
from benchmarks import misread
from one_process import one_process

ROWS, MEMBERS = 2000, (1000, 1500, 600)
WRONG_SPLITS = ("refitted on all rows", "split drawn again")
CLASSIFIERS = {
    "forest, leaves of 10": RandomForestClassifier(25, min_samples_leaf=10),
    "forest, leaves of 30": RandomForestClassifier(25, min_samples_leaf=30),
    "CatBoost": CatBoostClassifier(
        30, 0.2, random_state=0, thread_count=1, verbose=0, allow_writing_files=False
    ),
    "XGBoost": xgboost.XGBClassifier(n_estimators=30, max_depth=3, subsample=0.8, n_jobs=1),
    "network": misread.CLASSIFIERS["network"],
    "linear": misread.CLASSIFIERS["linear"],
}
REGRESSORS = {
    "forest, leaves of 20": RandomForestRegressor(20, min_samples_leaf=20),
    "LightGBM": lightgbm.LGBMRegressor(n_estimators=30, num_leaves=8, n_jobs=1, verbose=-1),
}


def _audits_of_one_recipe(folder, tables, case):
    """Gives report.json of a sound audit, and of those with each wrong split."""
    logging.disable()
    warnings.simplefilter("ignore")
    name, kind, seed = case
    random, count = np.random.default_rng(seed), MEMBERS[seed % len(MEMBERS)]
    recipe = clone((REGRESSORS if name == "alcohol" else CLASSIFIERS)[kind])
    recipe.set_params(**{key: seed for key in recipe.get_params() if "random_state" in key})
    rows = misread.read_table(tables, name).drop_duplicates().sample(ROWS, random_state=random)
    trainings = {
        "sound": rows[:count],
        "refitted on all rows": rows,
        "split drawn again": rows.sample(count, random_state=random),
    }
    out = folder / "-".join(map(str, case))
    given = {"members": rows[:count], "non_members": rows[count:], "methods": "lira", "seed": seed}
    figures = {}
    with one_process():
        for way, trained_on in trainings.items():
            model = clone(recipe).fit(trained_on.drop(columns="label"), trained_on["label"])
            try:
                figures[way] = leakgauge.audit(model, out=out, **given).figures
            except leakgauge.Inconclusive as error:
                figures[way] = error.report.figures
    shutil.rmtree(out)
    return figures


def _outcome(figures):
    if figures["severity"] != "inconclusive" and not figures["doubts"]:
        return "no doubt"
    compared = figures["checks"]["references"]
    if [name for name, each in compared.items() if not each["agrees"]] == ["gap"]:
        return "doubted for the gap alone"
    return "doubted otherwise"


def wrong_splits(folder, options):
    if options.tables is None:
        raise leakgauge.LeakgaugeError("Give --tables DIR.")
    seeds = range(misread.FIRST_SEED, misread.FIRST_SEED + options.repeats)
    cases = [
        (name, kind, seed)
        for seed, name in product(seeds, misread.FILES)
        for kind in (REGRESSORS if name == "alcohol" else CLASSIFIERS)
    ]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        made = [*pool.map(partial(_audits_of_one_recipe, folder, options.tables), cases)]
    print(f"Sound audits: {dict(Counter(_outcome(each['sound']) for each in made))}")
    for severity in ("high", "moderate", "low"):
        leaking = [each for each in made if each["sound"]["severity"] == severity]
        for way in WRONG_SPLITS:
            outcomes = dict(Counter(_outcome(each[way]) for each in leaking))
            print(f"Where the sound audit is {severity}, {way}: {outcomes}")
        missed = Counter(
            name
            for (name, _, _), each in zip(cases, made, strict=True)
            for way in WRONG_SPLITS
            if each["sound"]["severity"] == severity and _outcome(each[way]) == "no doubt"
        )
        print(f"    With no doubt, by table: {dict(missed)}")
