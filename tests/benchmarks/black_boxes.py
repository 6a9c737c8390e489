"""Audits of black boxes on real tables, against audits that know the model's recipe.

`--tables` is the folder that `misread` takes. Each audit has 8 references and runs `learned`.
"""

import logging
import warnings
from collections import Counter
from contextlib import contextmanager
from itertools import product

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

import leakgauge
import misreadings
from audited import audited
from benchmarks.misread import FILES, read_table
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge_models.data import load_data
from leakgauge_service.config import ServiceConfig
from leakgauge_service.server.listeners import serving
from one_process import one_process

OF_EACH, GATE = 1000, 0.05
SEEDS = range(20, 25)  # the search and the checks were designed on other seeds
TABLES, KINDS = ("adult", "wine", "phoneme"), ("forest", "boosted", "network")
FORMS = ("ONNX", "endpoint", "predictions")
AUDIT = {"id": "id", "methods": ["learned"], "pairs": 4, "workers": 1}
WAYS = (
    "two columns swapped",
    "one column in other units",
    "30% of non-members trained on",
    "all non-members trained on",
)
OTHER_FAMILIES = {
    "neighbours": lambda: KNeighborsClassifier(3),
    "SVM": lambda: SVC(C=100, gamma=0.5, probability=True),
    "Gaussian process": lambda: GaussianProcessClassifier(25 * RBF(1.5), optimizer=None),
}


def two_files(tables, name, seed):
    """Draws the members and the non-members. Adult keeps its categories as text."""
    table = read_table(tables, name)
    if name == "adult":
        raw = pd.read_csv(tables / FILES[name], header=None, names=table.columns)
        table = raw.assign(label=table["label"])
    rows = table.sample(2 * OF_EACH, random_state=seed).assign(id=range(2 * OF_EACH))
    return rows[:OF_EACH], rows[OF_EACH:]


def drawn_estimator(kind, seed, random):
    """Draws an estimator's settings. Its library follows from the seed."""

    def pick(*values):
        return values[random.integers(len(values))]

    if kind == "forest":
        forest = ExtraTreesClassifier if seed % 5 == 4 else RandomForestClassifier
        return forest(
            pick(50, 80, 100, 150),
            min_samples_leaf=pick(1, 1, 2, 4),
            max_depth=pick(None, None, 10, 16),
            max_features=pick("sqrt", "sqrt", 0.5),
        )
    if kind == "network":
        return MLPClassifier(
            pick((64,), (100,), (64, 32), (48, 48)),
            learning_rate_init=pick(0.002, 0.005, 0.01),
            alpha=pick(1e-4, 1e-3, 1e-2),
            max_iter=pick(60, 100, 150),
        )
    settings = {"n_estimators": pick(60, 100, 200), "learning_rate": pick(0.05, 0.1, 0.3)}
    if seed % 3 == 0:
        return GradientBoostingClassifier(max_depth=pick(3, 4, 5), **settings)
    if seed % 3 == 1:
        sampling = {"subsample": pick(0.8, 1), "colsample_bytree": pick(0.7, 1)}
        return xgboost.XGBClassifier(max_depth=pick(4, 6, 8), n_jobs=1, **sampling, **settings)
    shape = {"num_leaves": pick(15, 31, 63), "min_child_samples": pick(5, 20)}
    return lightgbm.LGBMClassifier(n_jobs=1, verbose=-1, **shape, **settings)


def inputs_of(records):
    return records.drop(columns=["id", "label"])


def fitted(estimator, records, seed):
    """Fits the estimator behind a scaler and a one-hot encoder."""
    inputs = inputs_of(records)
    numbers = [*inputs.select_dtypes("number")]
    one_hot = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    steps = [("numbers", StandardScaler(), numbers)]
    if texts := [name for name in inputs if name not in numbers]:
        steps.append(("texts", one_hot, texts))
    if "random_state" in estimator.get_params():
        estimator.set_params(random_state=seed)
    return make_pipeline(ColumnTransformer(steps), estimator).fit(inputs, records["label"])


def target(tables, name, kind, seed):
    """Gives a trained model, its members and its non-members."""
    members, non_members = two_files(tables, name, seed)
    random = np.random.default_rng([seed, TABLES.index(name), KINDS.index(kind)])
    return fitted(drawn_estimator(kind, seed, random), members, seed), members, non_members


def predictions_of(model, *files):
    records = pd.concat(files)
    shares = model.predict_proba(inputs_of(records))
    return pd.DataFrame(shares, columns=["0", "1"]).assign(id=records["id"].to_numpy())


def baselines(folder, tables, name, kind, seed):
    """Counts the members that clones of the model identify, and that built-in networks do."""
    model, members, non_members = target(tables, name, kind, seed)
    files = {"members": members, "non_members": non_members}
    given = {"predictions": predictions_of(model, *files.values()), "seed": seed, **files, **AUDIT}
    matched = leakgauge.audit(like=model, out=folder / "matched", **given)
    built_in = leakgauge.audit(arch="mlp", out=folder / "built-in", **given)
    return matched.identified, built_in.identified


@contextmanager
def _as_black_box(model, form, folder, members, non_members):
    """Yields the arguments that give the model to an audit in this form."""
    if form == "predictions":
        yield {"model": None, "predictions": predictions_of(model, members, non_members)}
    elif form == "ONNX":
        example = inputs_of(members)[:1]
        example = example.astype(dict.fromkeys(example.select_dtypes("number"), "float32"))
        example = example.astype(dict.fromkeys(example.select_dtypes(exclude="number"), object))
        (file := folder / "model.onnx").write_bytes(to_onnx(model, example).SerializeToString())
        yield {"model": file}
    else:
        members.drop(columns="id").to_csv(file := folder / "members.csv", index=False)
        config = ServiceConfig.checked({"listen": "127.0.0.1:0", "metrics": "127.0.0.1:0"})
        served = opened(model, load_data(file))
        with serving(served, config, folder / "queries.sqlite", None, None) as running:
            yield {"model": running.address}


def _outcome(made):
    """Gives the members that an audit identified, what its gate decided, and the fit."""
    figures = made.figures
    gate = "passed" if made.passed else "failed"
    if any(failure.startswith("not judged") for failure in figures["gate_failures"]):
        gate = "not judged"
    references = figures["references"]
    return {
        "identified": figures["finding"]["identified"],
        "gate": gate,
        "is_strong": not (figures["weaknesses"] or figures["doubts"]),
        "fit": references["fit"] and round(references["fit"]["distance"], 2),
        "chosen": references["chosen"],
    }


def black_box(folder, tables, name, kind, seed):
    """Audits a target with no recipe. The forms take turns."""
    model, members, non_members = target(tables, name, kind, seed)
    form = FORMS[(seed + TABLES.index(name) + KINDS.index(kind)) % len(FORMS)]
    if form == "ONNX" and not type(model[-1]).__module__.startswith("sklearn"):
        form = "endpoint"  # skl2onnx converts only scikit-learn's models
    (folder := folder / f"{name}-{kind}-{seed}").mkdir(parents=True)
    given = {"members": members, "non_members": non_members, "seed": seed, **AUDIT}
    with _as_black_box(model, form, folder, members, non_members) as box:
        made = audited(out=folder / "audit", fail_above=GATE, **box, **given)
    return {"form": form, **_outcome(made)}


@contextmanager
def _quietly(options):
    if options.tables is None:
        raise LeakgaugeError("Give --tables DIR.")
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), one_process():
            yield
    finally:
        logging.disable(logging.NOTSET)


def black_boxes(folder, options):
    rows = []
    with _quietly(options):
        for seed, name, kind in product(SEEDS, TABLES, KINDS):
            matched, built_in = baselines(folder, options.tables, name, kind, seed)
            row = {"table": name, "kind": kind, "matched": matched, "built_in": built_in}
            rows.append(row | black_box(folder, options.tables, name, kind, seed))
    show_black_boxes(pd.DataFrame(rows))


def show_black_boxes(rows):
    columns = ["matched", "built_in", "identified"]
    for by in (["table", "kind"], "form"):
        means = rows.groupby(by, sort=False)[columns].mean()
        print(means.assign(of_matched=means["identified"] / means["matched"]).round(2))
    print(f"Neither weak nor in doubt: {rows['is_strong'].sum()} of {len(rows)}.")
    leaky = rows[rows["matched"] > GATE * OF_EACH]
    print(f"Of {len(leaky)} that fail the gate with clones: {dict(Counter(leaky['gate']))}")


def gate_cases(folder, tables, name, seed):
    """Yields the outcome for each model that should not pass, and for one that should."""
    rows = read_table(tables, name).sample(2 * OF_EACH, random_state=seed)
    unnamed = rows[:OF_EACH], rows[OF_EACH:]
    rows = rows.assign(id=range(len(rows)))
    files = {"members": rows[:OF_EACH], "non_members": rows[OF_EACH:]}
    random = np.random.default_rng([seed, TABLES.index(name)])

    def audit(estimator, trained_on=unnamed[0], knows_recipe=False):
        model = fitted(estimator, trained_on.assign(id=0), seed)
        given = {"predictions": predictions_of(model, *files.values()), **files, **AUDIT}
        if knows_recipe:
            given["like"] = model
        try:
            return _outcome(audited(None, folder / "gate", fail_above=GATE, seed=seed, **given))
        except LeakgaugeError:
            return {"gate": "refused"}

    yield "logistic regression", "sound", audit(LogisticRegression())
    for kind in KINDS:
        estimator = drawn_estimator(kind, seed, random)
        if audit(estimator, knows_recipe=True)["gate"] == "failed":
            for way in WAYS:
                yield way, kind, audit(estimator, misreadings.OF_ANY_MODEL[way](*unnamed, random))
    for kind, make in OTHER_FAMILIES.items():
        if audit(make(), knows_recipe=True)["gate"] == "failed":
            yield "another family", kind, audit(make())


def black_box_gates(folder, options):
    gates = {}
    with _quietly(options):
        for seed, name in product(range(options.repeats), TABLES[:2]):
            for way, _, outcome in gate_cases(folder, options.tables, name, seed):
                gates.setdefault(way, Counter())[outcome["gate"]] += 1
    for way, counts in gates.items():
        print(f"--fail-above {GATE:.0%}, {way}: {dict(counts)}")
