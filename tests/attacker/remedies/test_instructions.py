"""The printed code and the stored settings, put into the owner's training, give the new model."""

import json

import joblib
import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from helpers import strict_json
from leakgauge.remedies import estimators
from leakgauge.remedies.instructions import code_for
from leakgauge_models.runtimes.boosters.xgboost_models import XGBoostRuntime
from owners import halves, noisy_table, saved
from remedy_steps import offer_only, own_ladders, planned, written

TABLE = noisy_table(800)
INPUTS = TABLE.drop(columns="label")
X, Y = INPUTS[:400], TABLE["label"][:400]
VALID = INPUTS[400:], TABLE["label"][400:]
PICKLE = {"model_options": {"allow_pickle": True}}
pytestmark = pytest.mark.filterwarnings("ignore")


def hardened(model, folder):
    """The instructions for a mild option that says nothing of rounds, and the written model."""
    with planned(model, halves(TABLE), folder, **PICKLE) as (plan, given):
        option = own_ladders(plan)[0][-1]
        instructions = code_for(plan.trainer.with_settings(option.settings), option.settings)
        return instructions, written(plan, given, option)


def run(instructions, **names):
    exec(instructions[1], names := names | {"xgboost": xgboost, "lightgbm": lightgbm})
    return names["model"]


def stored(instructions):
    return json.loads(json.dumps(instructions.settings))


def assert_same(model, other):
    np.testing.assert_allclose(model.predict_proba(INPUTS), other.predict_proba(INPUTS), atol=1e-6)


def stopping_xgboost(**more):
    return xgboost.XGBClassifier(n_estimators=300, learning_rate=0.1, n_jobs=1, **more)


@pytest.mark.parametrize(
    ("suffix", "more"),
    [
        (".joblib", {"early_stopping_rounds": 5}),
        (".joblib", {"callbacks": [xgboost.callback.EarlyStopping(5)], "base_score": 0.3}),
        # A file forgets these, so the new model has the defaults.
        (".json", {"early_stopping_rounds": 5, "subsample": 0.6, "max_bin": 16}),
        (".ubj", {"early_stopping_rounds": 5, "monotone_constraints": {"x1": 1}}),
    ],
)
def test_an_xgboost_estimator_that_stopped_early(suffix, more, tmp_path):
    own, file = stopping_xgboost(**more), tmp_path / f"own{suffix}"
    own.fit(X, Y, eval_set=[VALID], verbose=False)
    joblib.dump(own, file) if suffix == ".joblib" else own.save_model(file)
    instructions, path = hardened(file, tmp_path)
    if suffix == ".joblib":
        new = joblib.load(path)
    else:
        (new := xgboost.XGBClassifier()).load_model(path)
    pasted = run(instructions, model=stopping_xgboost(**more))
    assert_same(pasted.fit(X, Y, eval_set=[VALID], verbose=False), new)
    assert_same(stopping_xgboost(**more).set_params(**stored(instructions)).fit(X, Y), new)
    assert instructions.settings["n_estimators"] == own.best_iteration + 1 < 100


@pytest.mark.parametrize("form", ["object", "file"])
def test_an_xgboost_booster_that_stopped_early(form, tmp_path):
    params = {"objective": "binary:logistic", "eta": 0.1, "max_bin": 16, "base_score": 0.3}
    train_set, stopping = xgboost.DMatrix(X, Y), {"evals": [(xgboost.DMatrix(*VALID), "valid")]}
    own = xgboost.train(params, train_set, 300, **stopping, early_stopping_rounds=5)
    own.save_model(file := tmp_path / "own.json")
    instructions, path = hardened(own if form == "object" else file, tmp_path)
    pasted = run(instructions, params={**params}, train_set=xgboost.DMatrix(X, Y))
    rounds = (settings := stored(instructions)).pop("num_boost_round")
    again = xgboost.train(params | settings, xgboost.DMatrix(X, Y), rounds)
    expected = xgboost.Booster(model_file=path).predict(inputs := xgboost.DMatrix(INPUTS))
    for model in (pasted, again):
        np.testing.assert_allclose(model.predict(inputs), expected, atol=1e-6)


@pytest.mark.parametrize("form", ["object", "file"])
def test_a_lightgbm_booster_whose_parameters_have_its_rounds_and_its_stopping(form, tmp_path):
    params = {"objective": "binary", "verbose": -1, "num_threads": 1, "min_child_samples": 5}
    params |= {"n_estimators": 300, "early_stopping_rounds": 5}
    own = lightgbm.train(params, lightgbm.Dataset(X, Y), valid_sets=[lightgbm.Dataset(*VALID)])
    own.save_model(file := tmp_path / "own.txt")
    instructions, path = hardened(own if form == "object" else file, tmp_path)
    pasted = run(instructions, params={**params}, train_set=lightgbm.Dataset(X, Y))
    again = lightgbm.train(params | stored(instructions), lightgbm.Dataset(X, Y))
    expected = lightgbm.Booster(model_file=path).predict(INPUTS)
    for model in (pasted, again):
        np.testing.assert_allclose(model.predict(INPUTS), expected, atol=1e-6)
    estimator = lightgbm.LGBMClassifier(**params).set_params(**stored(instructions)).fit(X, Y)
    np.testing.assert_allclose(estimator.predict_proba(INPUTS)[:, 1], expected, atol=1e-6)


def stopping_lightgbm(**more):
    return lightgbm.LGBMClassifier(n_estimators=300, verbose=-1, n_jobs=1, **more)


def in_pipeline(model):
    return make_pipeline(StandardScaler(with_mean=False, with_std=False), model)


@pytest.mark.parametrize(
    ("recipe", "arguments"),
    [
        (stopping_lightgbm(), {"eval_set": [VALID], "callbacks": [lightgbm.early_stopping(5)]}),
        (stopping_lightgbm(early_stopping_round=5), {"eval_set": [VALID]}),
        (
            in_pipeline(stopping_lightgbm(early_stopping_round=5)),
            {"lgbmclassifier__eval_set": [VALID]},
        ),
        (
            in_pipeline(stopping_xgboost(early_stopping_rounds=5)),
            {"xgbclassifier__eval_set": [(VALID[0].to_numpy(), VALID[1])]},
        ),
    ],
    ids=["callback", "setting", "lightgbm in a pipeline", "xgboost in a pipeline"],
)
def test_an_estimator_that_stopped_early(recipe, arguments, tmp_path):
    file = saved(clone(recipe).fit(X, Y, **arguments), tmp_path / "own.joblib")
    instructions, path = hardened(file, tmp_path)
    assert_same(run(instructions, model=clone(recipe)).fit(X, Y), new := joblib.load(path))
    assert_same(clone(recipe).set_params(**stored(instructions)).fit(X, Y), new)


def test_fewer_rounds_are_fewer_than_early_stopping_kept(tmp_path):
    own = stopping_lightgbm(early_stopping_round=5).fit(X, Y, eval_set=[VALID])
    with planned(own, halves(TABLE), tmp_path) as (plan, _):
        rounds = [each.settings.get("n_estimators", 0) for own in plan.ladders for each in own]
    assert max(rounds) == round(0.6 * own.best_iteration_)


@pytest.mark.parametrize("wrap", [lambda search: search, in_pipeline], ids=["alone", "last"])
def test_a_search_makes_way_for_the_settings_that_it_chose(wrap, tmp_path):
    grid = {"max_depth": np.array([2]), "criterion": ["entropy"]}
    recipe = wrap(GridSearchCV(DecisionTreeClassifier(), grid, cv=2))
    instructions, path = hardened(saved(clone(recipe).fit(X, Y), tmp_path / "own.joblib"), tmp_path)
    assert_same(run(instructions, model=clone(recipe)).fit(X, Y), joblib.load(path))
    names = {name.rpartition("__")[2] for name in stored(instructions)}
    assert names == {"max_depth", "criterion", "min_samples_leaf"}


def test_the_report_has_the_rounds_of_the_written_model(tmp_path, in_process, monkeypatch):
    offer_only(monkeypatch, estimators.ladders_for)
    monkeypatch.setattr(XGBoostRuntime, "calibration_floor", None)  # so that no curve is tried
    own = stopping_xgboost(early_stopping_rounds=3, max_bin=16)
    file = saved(own.fit(X, Y, eval_set=[VALID], verbose=False), tmp_path / "own.joblib")
    quick = {"pairs": 2, "methods": ["rmia"], "max_accuracy_drop": "20%", **PICKLE}
    made = leakgauge.harden(file, out=tmp_path / "safe", **halves(TABLE), **quick)
    figures, new = strict_json(tmp_path / "safe/report.json"), tmp_path / "safe/model.joblib"
    pasted = clone(own).set_params(**figures["settings"])
    assert_same(pasted.fit(X, Y, eval_set=[VALID], verbose=False), joblib.load(new))
    assert "".join(figures["code"].split()) in "".join(made.text.split())
