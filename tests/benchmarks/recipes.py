"""An audit of the recipe, beside an audit of the same model with true non-members.

`--tables` is the folder of real tables that benchmarks/misread.py describes.
"""

import logging
import shutil
import warnings
from itertools import product

import numpy as np
from sklearn.base import clone

import leakgauge
from benchmarks.misread import CLASSIFIERS, read_table
from leakgauge import LeakgaugeError
from one_process import one_process

MEMBERS = 2000
NON_MEMBERS = 667  # a quarter of all the records, as the audit of the recipe holds out
CASES = (("adult", "forest"), ("wine", "XGBoost"), ("phoneme", "neighbours"))


def recipe_audits(folder, options):
    if options.tables is None:
        raise LeakgaugeError("Give --tables DIR.")
    logging.disable()
    warnings.simplefilter("ignore")
    results = {case: [] for case in CASES}
    for case, seed in product(CASES, range(options.repeats)):
        results[case].append(_both_audits(folder / "recipe", options.tables, *case, seed))
    for (table, kind), rows in results.items():
        recipe, true, low, high, doubted = np.array(rows, float).T
        within = int(((low <= recipe) & (recipe <= high)).sum())
        print(
            f"{table}, {kind}: the recipe's audit {recipe.mean():.1%}; with true non-members "
            f"{true.mean():.1%} ({low.mean():.1%} to {high.mean():.1%}). {within} of {len(rows)} "
            f"were within their own interval, and {int(doubted.sum())} had a doubt.",
            flush=True,
        )


def _both_audits(out, tables, name, kind, seed):
    """Gives the recipe's share identified, the true audit's with its interval, and any doubt."""
    rows = read_table(tables, name).sample(MEMBERS + NON_MEMBERS, random_state=seed)
    members, others = rows[:MEMBERS], rows[MEMBERS:]
    model = clone(CLASSIFIERS[kind])
    model.set_params(**{key: seed for key in model.get_params() if "random_state" in key})
    model.fit(members.drop(columns="label"), members["label"])
    settings = {"members": members, "methods": ["learned"], "top": "100%", "seed": seed}
    with one_process():
        recipe = leakgauge.audit(model, out=out / "recipe", **settings)
        true = leakgauge.audit(model, non_members=others, out=out / "true", **settings)
    shutil.rmtree(out)
    share = true.figures["finding"]["tpr"]
    of_recipe = recipe.figures["finding"]["tpr"]["value"]
    return of_recipe, share["value"], share["low"], share["high"], bool(recipe.doubts)
