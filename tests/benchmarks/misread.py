"""Audits of misread models on real tables: how many pass a gate, and how many sound ones cannot.

`--tables` is a folder with four public tables, each with no header and its label last: adult.csv,
winequality-white.csv, phoneme.csv and mammography.csv.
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
import pandas as pd
import xgboost
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import misreadings
from leakgauge import LeakgaugeError
from misreadings import outcomes
from one_process import one_process

OF_EACH, GATES = 1000, (0.02, 0.05, 0.1, 0.2)
FIRST_SEED = 10  # the checks were designed on other seeds
FILES = {
    "adult": "adult.csv",
    "wine": "winequality-white.csv",
    "phoneme": "phoneme.csv",
    "mammography": "mammography.csv",
    "alcohol": "winequality-white.csv",  # the same wines, to predict a number
}
CLASSIFIERS = {
    "forest": RandomForestClassifier(40),
    "XGBoost": xgboost.XGBClassifier(n_jobs=1),
    "neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier(3)),
    "network": make_pipeline(
        StandardScaler(), MLPClassifier((64,), learning_rate_init=0.02, max_iter=60)
    ),
    "linear": make_pipeline(StandardScaler(), LogisticRegression()),
}
REGRESSORS = {
    "forest": RandomForestRegressor(30, max_features=0.5),
    "LightGBM": lightgbm.LGBMRegressor(n_jobs=1, verbose=-1),
    "linear": make_pipeline(StandardScaler(), Ridge()),
}


def read_table(folder, name):
    """Reads a table as numbers alone, so that every kind of model takes it."""
    table = pd.read_csv(folder / FILES[name], header=None).dropna()
    table.columns = [*(f"x{n}" for n in range(table.shape[1] - 1)), "label"]
    for column in table.select_dtypes(exclude="number"):
        table[column] = pd.factorize(table[column], sort=True)[0]
    if name == "wine":
        return table.assign(label=(table["label"] >= 7).astype(int))
    if name == "alcohol":
        return table.assign(label=table["x10"], x10=table["label"])
    return table


def _audits_of_one_recipe(folder, tables, case):
    """A sound audit and, where that fails some gate, one for each misreading."""
    logging.disable()
    warnings.simplefilter("ignore")
    name, kind, seed = case
    is_regression, random = name == "alcohol", np.random.default_rng(seed)
    recipe = clone((REGRESSORS if is_regression else CLASSIFIERS)[kind])
    recipe.set_params(**{key: seed for key in recipe.get_params() if "random_state" in key})
    rows = read_table(tables, name).sample(2 * OF_EACH, random_state=random)
    files = rows[:OF_EACH], rows[OF_EACH:]
    # One folder serves them all, since the references are the same.
    out, methods = folder / f"{name}-{kind}-{seed}", ["learned", "lira", "rmia", "loss"]
    audit = partial(outcomes, recipe, *files, GATES, out=out, methods=methods, seed=seed)
    misread = {}
    with one_process():
        sound = audit(misreadings.as_it_is(*files, random))
        if "failed" in sound.gates.values():
            ways = misreadings.OF_REGRESSORS if is_regression else misreadings.OF_CLASSIFIERS
            misread = {way: audit(change(*files, random)) for way, change in ways.items()}
    shutil.rmtree(out)
    return sound, misread


def misread_audits(folder, options):
    if options.tables is None:
        raise LeakgaugeError("Give --tables DIR.")
    cases = [
        (name, kind, seed)
        for seed, name in product(range(FIRST_SEED, FIRST_SEED + options.repeats), FILES)
        for kind in (REGRESSORS if name == "alcohol" else CLASSIFIERS)
    ]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        made = [*pool.map(partial(_audits_of_one_recipe, folder, options.tables), cases)]
    severities = Counter(sound.severity for sound, _ in made)
    print(f"The severity of {len(made)} sound audits: {dict(severities)}")
    for gate in GATES:
        _show_gate(gate, dict(zip(cases, made, strict=True)))


def _show_gate(gate, made):
    sound = Counter(each.gates[gate] for each, _ in made.values())
    misread = {
        (*case, way): outcome.gates[gate]
        for case, (each, ways) in made.items()
        if each.gates[gate] == "failed"
        for way, outcome in ways.items()
    }
    passed = [case for case, outcome in misread.items() if outcome == "passed"]
    print(
        f"--fail-above {gate:.0%}. Sound audits: {dict(sound)}. Where that failed, misread ones: "
        f"{dict(Counter(misread.values()))}, so {1 - len(passed) / max(1, len(misread)):.1%} of "
        f"{len(misread)} did not pass."
    )
    for case in passed:
        print("    passed:", *case)
