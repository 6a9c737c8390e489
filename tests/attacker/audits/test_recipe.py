"""With no non-members, an audit attacks a stand-in, and checks the owner's model against it."""

import sqlite3

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from sklearn.base import clone
from sklearn.ensemble import (
    GradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression
from torch import nn

import leakgauge
from helpers import opened, strict_json
from leakgauge import Inconclusive, LeakgaugeError
from leakgauge.audits.read.loading import load_records
from leakgauge_models.data import TableOptions, TableSchema
from owners import halves, noisy_table, saved
from simulations import visits

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(600)
INPUTS, LABELS = TABLE.drop(columns="label"), TABLE["label"]
QUICK = {"members": TABLE, "pairs": 4, "methods": ["rmia"]}
FOREST = RandomForestClassifier(10, random_state=0).fit(INPUTS, LABELS)


def held_out(table, **options):
    return load_records(table, None, TableOptions(**options), TableSchema(), None, seed=0)


def test_the_recipe_leaks_as_it_does_with_true_non_members(tmp_path):
    table = noisy_table(1600)
    members, others = table[:1200], table[1200:]
    forest = clone(FOREST).fit(members.drop(columns="label"), members["label"])
    settings = {**QUICK, "members": members, "fpr": "5%"}
    recipe = leakgauge.audit(forest, out=tmp_path / "recipe", **settings)
    true = leakgauge.audit(forest, non_members=others, out=tmp_path / "true", **settings)

    assert (recipe.members, recipe.non_members) == (900, 300)
    interval = true.figures["finding"]["tpr"]
    assert interval["low"] < recipe.identified / recipe.members < interval["high"]
    assert (recipe.is_of_recipe, true.is_of_recipe) == (True, False)
    assert recipe.figures["recipe_audit"]["agrees"] and not recipe.doubts + recipe.weaknesses
    for text in (recipe.summary, recipe.text, recipe.page.read_text()):
        assert "and not the deployed model itself" in " ".join(text.split())
    assert "stand-in" not in true.page.read_text()
    compared = leakgauge.compare([tmp_path / "true", tmp_path / "recipe"], out=tmp_path / "both")
    assert "not a deployed model itself" in " ".join(compared.summary.split())


def test_a_recipe_that_leaks_little_passes_a_gate(tmp_path):
    linear = LogisticRegression().fit(INPUTS, LABELS)
    assert leakgauge.audit(linear, out=tmp_path, fail_above="10%", **QUICK).passed


@pytest.mark.parametrize(
    ("model", "like", "difference"),
    [
        (FOREST, LogisticRegression(), "more closely"),
        (FOREST, RandomForestClassifier(10, min_samples_leaf=20), "more closely"),
        (clone(FOREST).fit(INPUTS * 5 + 3, LABELS), None, "less closely"),
        (
            RandomForestClassifier(30, min_samples_leaf=25, random_state=0).fit(INPUTS, LABELS),
            GradientBoostingClassifier(n_estimators=12, max_depth=1, learning_rate=0.17),
            "other answers",
        ),
    ],
    ids=["another-family", "milder-settings", "other-units", "the-same-mean-error"],
)
def test_a_model_that_is_unlike_its_stand_in_passes_no_gate(tmp_path, model, like, difference):
    with pytest.raises(Inconclusive, match=f"clearly {difference}") as caught:
        leakgauge.audit(model, like=like, out=tmp_path, fail_above="90%", **QUICK)
    assert not caught.value.report.figures["recipe_audit"]["agrees"]
    assert pd.read_csv(tmp_path / "risk.csv")["risk"].isna().all()
    assert "as the stand-in does" not in " ".join(caught.value.report.summary.split())


def test_a_model_that_does_not_show_its_training_is_refused(tmp_path):
    with pytest.raises(LeakgaugeError, match=r"does not show how.*--non-members.*--like"):
        leakgauge.audit(lambda rows: FOREST.predict_proba(rows), out=tmp_path / "out", **QUICK)
    with pytest.raises(LeakgaugeError, match="2 or more --pairs"):
        leakgauge.audit(FOREST, members=TABLE, pairs=0, out=tmp_path / "out")
    with pytest.raises(LeakgaugeError, match="an audit needs 10"):
        leakgauge.audit(FOREST, members=TABLE[:30], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_endpoint_gets_only_the_queries_that_were_forecast(serve, tmp_path):
    log = tmp_path / "log.sqlite"
    running = serve(opened(FOREST), log=log)
    settings = {**QUICK, "like": FOREST, "budget": 3000, "out": tmp_path / "out"}
    forecast = leakgauge.audit(running.address, dry_run=True, **settings).text
    report = leakgauge.audit(running.address, **settings)
    assert report.severity == "high" and report.figures["recipe_audit"]["agrees"]
    with sqlite3.connect(log) as entries:
        (queries,) = entries.execute("SELECT SUM(rows) FROM requests").fetchone()
    assert f"Your model gets only {queries} queries" in forecast and queries <= 300


def test_saved_predictions_are_checked_against_the_stand_in(tmp_path):
    table = TABLE.assign(id=[f"r{n}" for n in range(len(TABLE))])
    predictions = pd.DataFrame({"id": table["id"], "1": FOREST.predict_proba(INPUTS)[:, 1]})
    settings = {**QUICK, "members": table, "id": "id", "out": tmp_path}
    report = leakgauge.audit(predictions=predictions, like=FOREST, **settings)
    assert report.severity == "high" and report.figures["recipe_audit"]["agrees"]


def test_classes_that_the_model_knows_by_codes_keep_their_labels(tmp_path):
    named = TABLE.assign(label=LABELS.map({0: "well", 1: "ill"}))
    settings = {**QUICK, "members": named, "model_options": {"classes": ["well", "ill"]}}
    by_code = leakgauge.audit(FOREST, out=tmp_path / "codes", **settings)
    assert by_code.figures["checks"]["accuracy"]["members"] > 0.95
    assert by_code.severity == "high" and not by_code.doubts


def test_a_regressor(tmp_path):
    table = TABLE.assign(label=TABLE["x0"] + np.random.default_rng(0).normal(size=len(TABLE)))
    forest = RandomForestRegressor(10, random_state=0).fit(INPUTS, table["label"])
    report = leakgauge.audit(forest, out=tmp_path, **{**QUICK, "members": table})
    assert (report.members, report.leakage_detected, report.doubts) == (450, True, [])


def test_a_built_in_network(world, tmp_path):
    members = world.target / "members.npz"
    report = leakgauge.audit(world.target, out=tmp_path, **{**QUICK, "members": members})
    assert report.leakage_detected and not report.doubts + report.weaknesses


def test_a_stand_in_whose_training_is_guessed_makes_the_audit_weak(language, tmp_path):
    booster = xgboost.XGBClassifier(n_estimators=20, n_jobs=1).fit(INPUTS, LABELS)
    booster.save_model(tmp_path / "model.json")
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2))
    tuned = {"members": language / "members.jsonl", "base": language / "base"}
    for name, model, settings in (
        ("booster", tmp_path / "model.json", {}),
        ("module", module, {"epochs": 2}),
        ("language", language / "tuned", {**tuned, "methods": ["min-k"], "epochs": 1}),
    ):
        report = leakgauge.audit(model, out=tmp_path / name, **{**QUICK, "pairs": 2, **settings})
        assert "a part of the stand-in's was guessed" in " ".join(report.weaknesses)


def test_persons_are_held_out_whole():
    records = held_out(visits(np.random.default_rng(0), 80, 4), person="patient")
    sides = pd.Series(records.member).groupby(records.own_persons).nunique()
    assert (sides == 1).all() and records.units.member.sum() == 60
    assert records.persons_in_both == 0 and len(records.stand_in_training) == 240


def test_the_stand_in_has_every_class():
    table = TABLE.assign(label=[*range(2, 14), *LABELS[12:]])
    records = held_out(table)
    assert len(set(records.stand_in_training.y)) == 14


def test_the_copies_in_an_oversampled_file_stay_on_one_side():
    records = held_out(pd.concat([TABLE, TABLE[:100], TABLE[:100]], ignore_index=True))
    rows = pd.DataFrame(records.candidates.x).assign(member=records.member)
    assert (rows.groupby(list(range(6)))["member"].nunique() == 1).all()


def test_rows_that_are_equal_by_chance_are_on_both_sides():
    """True non-members would have them too, and a model does not leak by knowing them."""
    records = held_out((TABLE[["x0", "x1", "x2", "label"]] > 0).astype(int))
    rows = pd.DataFrame(records.candidates.x).assign(member=records.member)
    assert (rows.groupby([0, 1, 2])["member"].nunique() == 2).all()


def test_harden_writes_a_model_that_is_trained_on_every_row(tmp_path):
    settings = {**QUICK, "model_options": {"allow_pickle": True}}
    file, out = saved(FOREST, tmp_path / "model.joblib"), tmp_path / "out"
    report = leakgauge.harden(file, out=out, max_accuracy_drop="10%", fail_above=0.5, **settings)
    assert "The new model passed the release gate." in report.summary
    written = joblib.load(report.model)
    # Its trees draw from all the rows, where a stand-in's have only three quarters.
    assert 0.95 * len(TABLE) < np.concatenate(written.estimators_samples_).max() < len(TABLE)
    assert "not a deployed model itself" in " ".join(report.summary.split())
    before, after = (strict_json(out / name / "report.json") for name in ("before", "after"))
    assert before["recipe_audit"]["agrees"] and after["recipe_audit"]["agrees"]
    assert after["auc"]["value"] < before["auc"]["value"]


def test_a_model_that_saw_its_non_members_is_told_of_the_recipe_audit(tmp_path):
    report = leakgauge.audit(FOREST, out=tmp_path, **{**QUICK, **halves(TABLE)})
    assert "leave out --non-members" in " ".join(report.doubts)
