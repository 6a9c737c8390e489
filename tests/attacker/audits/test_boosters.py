"""XGBoost and LightGBM models are served as their libraries run them, and cloned as trained."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge_models.runtimes import ModelOptions, open_runtime
from owners import halves, noisy_table

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["rmia"]}
CITIES = np.array(["Oslo", "Lima", "Bern"])[np.random.default_rng(1).integers(3, size=600)]
TABLE = noisy_table(noise=2)
TABLE.insert(2, "city", pd.Categorical(CITIES, ["Oslo", "Lima", "Bern"]))
TABLE["label"] ^= CITIES == "Lima"
TABLE.loc[::7, "x1"] = np.nan
X, Y = TABLE.drop(columns="label"), TABLE["label"]
LABELS = {"binary": Y, "multiclass": Y + (X["x3"] > 1), "regression": X["x0"] + 3 * Y + X["x4"] / 7}
OBJECTIVES = {"binary": "binary:logistic", "multiclass": "multi:softprob"}


def classes_of(task):
    return {"num_class": 3} if task == "multiclass" else {}


def matrix(rows, task="binary"):
    return xgboost.DMatrix(X[rows], LABELS[task][rows], enable_categorical=True)


def train(suffix, task):
    """A Booster of the first half, and its own predictions for that half."""
    if suffix == ".txt":
        settings = {"objective": task, "min_data_in_leaf": 2, "verbosity": -1, **classes_of(task)}
        booster = lightgbm.train(settings, lightgbm.Dataset(X[:300], LABELS[task][:300]), 30)
        return booster, booster.predict(X[:300])
    settings = {"objective": OBJECTIVES.get(task, "reg:squarederror"), **classes_of(task)}
    booster = xgboost.train(settings, members := matrix(slice(300), task), 30)
    return booster, booster.predict(members)


@pytest.mark.parametrize(
    ("suffix", "task"),
    [(".json", "binary"), (".ubj", "multiclass"), (".ubj", "regression")]
    + [(".txt", task) for task in LABELS],
)
def test_a_file_with_categories_is_served_and_audited(tmp_path, served_scores, suffix, task):
    booster, own = train(suffix, task)
    booster.save_model(file := tmp_path / f"model{suffix}")
    files = halves(TABLE.assign(label=LABELS[task]), tmp_path)
    served = served_scores(file, files["members"])
    np.testing.assert_allclose(served if own.ndim > 1 else served[:, -1], own, atol=1e-5)
    made = leakgauge.audit(file, out=tmp_path / "out", **files, **QUICK).figures
    assert made["references"]["matched"] and made["auc"]["low"] > 0.6
    assert made["task"] == ("regression" if task == "regression" else "classification")
    assert ("lacks subsample" in " ".join(made["references"]["assumed"])) == (suffix != ".txt")


@pytest.mark.parametrize("suffix", [".json", ".txt"])
def test_a_booster_in_memory_is_audited_and_its_references_searched(tmp_path, suffix):
    given = {"pairs": 2, "methods": ["rmia", "label-walk"], "top": 20, **halves(TABLE)}
    made = leakgauge.audit(train(suffix, "binary")[0], out=tmp_path, **given).figures
    assert made["leakage_detected"] and made["not_run"] == {}


def test_the_settings_that_an_xgboost_file_lacks_are_read_from_its_trees(tmp_path):
    settings = {"max_depth": 4, "learning_rate": 0.07, "reg_lambda": 3, "min_child_weight": 2}
    booster = xgboost.train({"objective": "binary:logistic", **settings}, matrix(slice(300)), 40)
    booster.save_model(file := tmp_path / "model.json")
    found = open_runtime(file, ModelOptions()).settings()
    assert {name: found[name] for name in settings} == pytest.approx(settings, rel=0.03)


@pytest.mark.parametrize("library", ["xgboost", "lightgbm"])
def test_a_model_that_stopped_early_answers_with_its_best_round(tmp_path, served_scores, library):
    given = {"n_estimators": 300, "early_stopping_rounds": 5}
    if library == "xgboost":
        model = xgboost.XGBClassifier(**given, enable_categorical=True)
        model.fit(X[:300], Y[:300], eval_set=[(X[500:], Y[500:])], verbose=False)
        model.save_model(file := tmp_path / "model.json")
    else:
        model = lightgbm.LGBMClassifier(**given, verbosity=-1)
        model.fit(X[:300], Y[:300], eval_set=[(X[500:], Y[500:])])
        model.booster_.save_model(file := tmp_path / "model.txt")
    files = halves(TABLE, tmp_path)
    own = model.predict_proba(X[:300])
    np.testing.assert_allclose(served_scores(file, files["members"]), own, atol=1e-5)
    assert open_runtime(file, ModelOptions()).rounds < 100
    made = leakgauge.audit(model, out=tmp_path / "out", **files, **QUICK).figures
    assert made["references"]["matched"] and made["checks"]["direct_call"]["records"] == 600


@pytest.mark.parametrize("suffix", [".json", ".ubj", ".txt"])
def test_a_file_that_was_cut_short_is_refused(tmp_path, suffix):
    train(suffix, "binary")[0].save_model(file := tmp_path / f"model{suffix}")
    file.write_bytes(file.read_bytes()[:3000])
    with pytest.raises(LeakgaugeError, match=f"model{suffix}"):
        opened(file)
