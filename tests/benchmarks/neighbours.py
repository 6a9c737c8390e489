"""What the neighbours' replies add to `learned`, on real tables and on images.

`--tables` is the folder that `misread` takes.
"""

import warnings
from dataclasses import replace

import numpy as np
import xgboost
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from benchmarks.audits import outputs_only
from benchmarks.misread import CLASSIFIERS, read_table
from leakgauge import LeakgaugeError
from leakgauge.evaluation.metrics import tpr_at
from leakgauge.methods import make_method
from leakgauge.methods.base import AttackContext
from leakgauge.rankings import RANDOM
from leakgauge.references import References, Workers, build_references
from leakgauge.thresholds.calibrator import ThresholdCalibrator
from leakgauge_models.data import load_data
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training import CloneTrainer, RecipeTrainer, resolve_recipe
from one_process import one_process
from owners import fit_first_half, noisy_table

ROWS, PAIRS, TARGET_PAIRS, AIM = 4000, 8, 3, 0.01
RECIPES = {
    "forest": RandomForestClassifier(),
    "XGBoost": xgboost.XGBClassifier(n_jobs=1),
    "MLP": CLASSIFIERS["network"],
}


def _cases(folder, tables):
    """Yields each case's name, its candidates and its trainer."""

    def of_table(name, table, recipe):
        (here := folder / name).mkdir()
        table.to_csv(here / "table.csv", index=False)
        trainer = CloneTrainer.of_object(fit_first_half(recipe, table), here, ModelOptions())
        return name, load_data(here / "table.csv"), trainer

    for name in ("adult", "wine", "phoneme"):
        table = read_table(tables, name).sample(ROWS, random_state=0)
        for kind, recipe in RECIPES.items():
            yield of_table(f"{name}, {kind}", table, recipe)
    alcohol = read_table(tables, "alcohol").sample(ROWS, random_state=0)
    yield of_table("alcohol, forest", alcohol, RandomForestRegressor(30, max_features=0.5))
    yield of_table("synthetic, forest", noisy_table(ROWS, 12), RECIPES["forest"])
    trainer = RecipeTrainer(recipe=resolve_recipe("mlp"))
    yield "Fashion-MNIST, mlp", load_data("fashion-mnist"), trainer


def neighbours(folder, options):
    if options.tables is None:
        raise LeakgaugeError("Give --tables DIR.")
    warnings.simplefilter("ignore")
    method = make_method("learned", {}, has_references=True)
    for name, data, trainer in _cases(folder, options.tables):
        if options.only not in name:
            continue
        with one_process(), outputs_only():
            pairs = PAIRS + TARGET_PAIRS
            stored = build_references(
                folder / f"{name} refs", data, None, trainer, pairs, 0, Workers(1)
            )
        # The models of the further pairs are the targets, and no method sees them as references.
        targets = References.load(stored).models[2 * PAIRS :]
        alone = AttackContext(stored.candidates, None, References.load(stored, pairs=PAIRS), 0)
        together = replace(alone, scores_all_at_once=True)
        rows = np.arange(len(data))
        before, after = (
            [(method.prepare(model, context)(rows).scores, model.trained) for model in targets]
            for context in (alone, together)
        )
        calibrator = ThresholdCalibrator(method, together)
        threshold = calibrator.threshold(RANDOM, alone.references, slice(len(data)), AIM)
        real_rate = np.mean([threshold.flags(scores)[~member].mean() for scores, member in after])
        changes = (_change(before, after, rate) for rate in (AIM, AIM / 10))
        print(f"{name}: {'; '.join(changes)}; real FPR {real_rate:.2%}", flush=True)


def _change(before, after, rate):
    old, new = (np.array([tpr_at(*each, rate) for each in runs]) for runs in (before, after))
    return (
        f"at {rate:.1%} FPR {old.mean():.1%} to {new.mean():.1%}, "
        f"more in {(new > old).sum()} of {len(old)}"
    )
