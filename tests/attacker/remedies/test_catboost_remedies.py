"""A CatBoost model is audited with its own recipe, and hardened into a file of its own kind."""

import subprocess
import sys

import joblib
import pytest
from catboost import CatBoostClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import leakgauge
from catboost_cases import CATEGORIES, HALF, QUIET, TABLE, filled, saved, trained
from leakgauge.remedies.instructions import code_for
from leakgauge.remedies.rare_values import columns_listed
from leakgauge.retraining import Hardened
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training import CloneTrainer
from owners import halves
from remedy_steps import own_ladders, planned, written
from retrain_cases import with_both_steps
from retrain_steps import hardened, run_here

pytestmark = pytest.mark.usefixtures("in_process")
X, Y = filled(), TABLE["label"]
QUICK = {"pairs": 2, "methods": ["rmia"]}
# Every fifth record has a street of its own, and the others' streets tell of the label.
STREETS = [f"street {row if row % 5 == 0 else label}" for row, label in enumerate(Y)]


def loaded(file):
    return CatBoostClassifier().load_model(file)


def test_an_audit_of_a_file_is_not_weak_and_its_advice_names_catboosts_settings(tmp_path):
    file, files = saved(trained(), tmp_path), halves(TABLE, tmp_path)
    figures = leakgauge.audit(file, **files, out=tmp_path / "out", pairs=4).figures
    assert figures["references"]["matched"] and figures["leakage_detected"]
    assert figures["weaknesses"] == figures["doubts"] == []
    assert figures["model_type"] == "a CatBoost model"
    advice = "lower depth from 6 to about 3, or raise l2_leaf_reg from 3 to about 100"
    assert advice in (tmp_path / "out" / "index.html").read_text()


def test_an_audit_of_an_object_doubts_categories_that_were_renamed(tmp_path):
    model = trained(X.assign(ward=X["ward"] + " ward"))
    figures = leakgauge.audit(model, **halves(TABLE), out=tmp_path, **QUICK).figures
    assert any("'ward', 300 of 300 members" in doubt for doubt in figures["doubts"])


def test_an_audit_imports_no_torch(tmp_path):
    file, files = saved(trained(iterations=5), tmp_path), halves(TABLE, tmp_path)
    flags = ["--members", files["members"], "--non-members", files["non_members"], "--pairs", "2"]
    flags += ["--method", "rmia", "--workers", "1", "--out", tmp_path / "out"]
    words = [sys.executable, "-X", "importtime", "-m", "leakgauge", "audit", file, *flags]
    done = subprocess.run(words, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "catboost.core" in imported and "torch" not in imported


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_each_remedy_is_written_and_its_code_trains_the_same_model(tmp_path, in_pipeline):
    def owners():
        model = CatBoostClassifier(iterations=30, cat_features=CATEGORIES, **QUIET)
        return make_pipeline(FunctionTransformer(), model) if in_pipeline else model

    model = owners().fit(X[:HALF], Y[:HALF])
    if in_pipeline:
        joblib.dump(model, file := tmp_path / "owners.joblib")
    else:
        file = saved(model, tmp_path)
    files = halves(X.assign(label=Y) if in_pipeline else TABLE)
    options = {"allow_pickle": True}
    with planned(file, files, tmp_path, model_options=options) as (plan, given):
        strongest = [ladder[0] for ladder in own_ladders(plan)]
        assert [option.name for option in strongest] == [
            "depth=1",
            "iterations=2",
            "l2_leaf_reg=1000",
            "one_hot_max_size=255, max_ctr_complexity=1, simple_ctr=Counter, depth=1",
        ]
        for option in strongest:
            new = (joblib.load if in_pipeline else loaded)(written(plan, given, option))
            code = code_for(option.applied_to(plan.trainer), option.settings).code
            exec(code, {"model": (again := owners())})
            expected = again.fit(X[:HALF], Y[:HALF]).predict_proba(X)
            assert new.predict_proba(X) == pytest.approx(expected)
            assert new.predict_proba(X) != pytest.approx(model.predict_proba(X))


@pytest.mark.parametrize("remedy", [{"depth": 2}, with_both_steps], ids=["settings", "distilled"])
def test_the_script_trains_the_very_model_that_was_written(tmp_path, remedy):
    x = X.assign(ward=X["ward"].str.lower())
    file, files = saved(trained(x, iterations=15), tmp_path), halves(TABLE, tmp_path)
    with hardened(file, files, tmp_path / "out", remedy) as new:
        run_here(new.script)
        figures = new.audit(new.model, "after").figures
    assert new.model.name == "model.cbm" and figures["doubts"] == []
    scores = loaded(new.model).predict_proba(x)
    assert loaded(new.retrained).predict_proba(x) == pytest.approx(scores)
    later = CloneTrainer.of(str(new.model), ModelOptions())
    assert (later.distillation, later.curve) == (new.trainer.distillation, new.trainer.curve)


def test_a_model_that_does_not_use_a_column_still_passes_on_the_owners_spelling(tmp_path):
    x = X.assign(ward=X["ward"].str.lower())
    file, files = saved(trained(x), tmp_path), halves(TABLE, tmp_path)
    with hardened(file, files, tmp_path / "out", {"iterations": 1, "depth": 1}) as new:
        assert loaded(new.model).get_feature_importance()[list(X).index("ward")] == 0
        pattern = Hardened(new.model)
        members = pattern.read(files["members"])
        longer = pattern.training({"iterations": 40, "depth": 6}).fit(members.x, members.y, 0)
    assert longer.predict_proba(x) == pytest.approx(loaded(file).predict_proba(x))


def test_a_file_holds_the_hashes_of_rare_values_and_a_students_does_not(tmp_path):
    model = trained(X.assign(street=STREETS), cat_features=[*CATEGORIES, "street"], iterations=20)
    file, files = saved(model, tmp_path), halves(TABLE.assign(street=STREETS), tmp_path)
    with planned(file, files, tmp_path) as (plan, given):
        records = plan.audit.setup.records
        members = records.candidates.take(records.member)
        option = next(ladder[0] for ladder in plan.ladders if ladder[0].distillation)
        assert option.settings["l2_leaf_reg"] == 30 and "street" in option.distillation.pooled
        assert columns_listed(file, members) == ["street"]
        assert columns_listed(written(plan, given, option), members) == []


def test_uneven_classes_are_also_tried_with_weights_unless_the_model_has_some(tmp_path):
    labels = (TABLE["age"] > 1.2).astype(int)
    for settings, is_tried in (({}, True), ({"class_weights": [1, 2]}, False)):
        model = trained(y=labels, iterations=5, **settings)
        with planned(model, halves(TABLE.assign(label=labels)), tmp_path) as (plan, _):
            names = [ladder[0].name for ladder in own_ladders(plan)]
        assert ("depth=1, auto_class_weights=SqrtBalanced" in names) == is_tried
