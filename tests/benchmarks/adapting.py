"""What an attacker who adapts finds in distilled models: by near queries, and by canaries.

`--tables` is the folder that `misread` takes.
"""

import warnings

import numpy as np
import pandas as pd

from benchmarks.harden_cases import fitted, split_of
from leakgauge import LeakgaugeError
from leakgauge.evaluation.metrics import tpr_at
from leakgauge.methods import make_method
from leakgauge.methods.base import AttackContext
from leakgauge.references import References, Workers, build_references
from leakgauge.references.folder import CANDIDATES_FILE
from leakgauge.remedies import distilling, networks
from leakgauge.remedies.canaries import CANARY_MODELS, canary_design, with_canaries
from leakgauge.remedies.canary_trials import exposures
from leakgauge.remedies.options import UNCHANGED
from leakgauge.remedies.trials import Trials
from leakgauge_models.data import load_data
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training import CloneTrainer, RecipeTrainer, resolve_recipe
from one_process import one_process

PAIRS, TARGET_PAIRS, AIM = 6, 2, 0.01
TABLES = (("synthetic-0", "forest"), ("synthetic-0", "xgboost"), ("wine", "forest"))


def _cases(folder, tables):
    """Yields each case's name, its candidates with the members first, its trainer and option."""
    for table, kind in TABLES:
        (here := folder / f"{table}, {kind}").mkdir()
        split = split_of(table, tables)
        pd.concat([split.members, split.non_members]).to_csv(here / "table.csv", index=False)
        data = load_data(here / "table.csv")
        trainer = CloneTrainer.of_object(fitted(kind, split.members), here, ModelOptions())
        members = data.take(slice(len(split.members)))
        yield (
            here.name,
            data,
            trainer,
            distilling.of_model(trainer.load(), members, data.spec.task)[0],
        )
    recipe = resolve_recipe("mlp")
    images = load_data("fashion-mnist").take(slice(4000))
    ladders = networks.of_recipe(recipe, None, images.take(slice(2000)))
    distilled = next(option for ladder in ladders for option in ladder if option.distillation)
    yield "Fashion-MNIST, mlp", images, RecipeTrainer(recipe=recipe), distilled


def adapting(folder, options):
    if options.tables is None:
        raise LeakgaugeError("Give --tables DIR.")
    warnings.simplefilter("ignore")
    for name, data, trainer, option in _cases(folder, options.tables):
        if options.only in name:
            print(f"{name}, {option.name}:", flush=True)
            with one_process():
                _members(folder / f"{name} refs", data, option.applied_to(trainer))
                _canaries(folder / f"{name} canaries", data, trainer, option)


def _members(folder, data, trainer):
    pairs = PAIRS + TARGET_PAIRS
    stored = build_references(folder, data, None, trainer, pairs, 0, Workers(1), answers_near=True)
    # The models of the further pairs are the targets, and no method sees them as references.
    targets = References.load(stored).models[2 * PAIRS :]
    references = References.load(stored, pairs=PAIRS)
    context = AttackContext(stored.candidates, None, references, 0, scores_all_at_once=True)
    for name in ("lira", "learned", "nearby"):
        method, rows = make_method(name, {}, has_references=True), np.arange(len(data))
        shares = [
            tpr_at(method.prepare(model, context)(rows).scores, model.trained, AIM)
            for model in targets
        ]
        print(f"  {name}: {np.mean(shares):.1%} of members", flush=True)


def _canaries(folder, data, trainer, option):
    member, task = np.arange(len(data)) < len(data) // 2, data.spec.task
    design = canary_design(data, member, None)
    rows = with_canaries(data, member, design, task, np.random.default_rng(0))
    rows.save(folder / CANDIDATES_FILE)
    trials = Trials(folder, rows, trainer, design, 0)
    with Workers(1).started(folder, 1, ()) as run:
        trials.train(dict.fromkeys((UNCHANGED, option), CANARY_MODELS), run)
    for side, each in (("before", UNCHANGED), ("after", option)):
        found = exposures(trials, design, each, task, AIM)
        shares = ", ".join(f"{exposure.kind} {exposure.share:.0%}" for exposure in found)
        print(f"  of {design.count} canaries {side}: {shares}", flush=True)
