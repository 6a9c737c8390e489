"""Distillation of estimators, Boosters and functions, as harden offers it."""

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from catboost import CatBoostClassifier
from scipy.special import softmax
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import SVC

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge_models.training.distillation import Distillation
from owners import halves
from remedy_steps import planned, written

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(400, 3)), columns=["a", "b", "c"])
SIGNAL = X["a"] - X["b"]
CLASSES = X.assign(label=1 * (SIGNAL + RANDOM.normal(0, 0.5, 400) > 0.8))
NUMBERS = X.assign(label=SIGNAL + RANDOM.normal(0, 0.3, 400))
FUNCTION = """
from sklearn.tree import DecisionTreeClassifier

def train(x, y):
    return DecisionTreeClassifier(max_depth=4, random_state=0).fit(x, y)
"""


def fitted(model, table):
    return model.fit(table[:200].drop(columns="label"), table["label"][:200])


def distillations(plan):
    return [option for ladder in plan.ladders for option in ladder if option.distillation]


def students(model, table, folder, **more):
    """Yields each option's model as its owner would load it."""
    joblib.dump(model, file := folder / "own.joblib")
    more["model_options"] = {"allow_pickle": True}
    with planned(file, halves(table), folder, **more) as (plan, given):
        for option in distillations(plan):
            yield joblib.load(written(plan, given, option))


@pytest.mark.parametrize(
    ("model", "table"),
    [
        (ensemble.RandomForestClassifier(10, random_state=0), CLASSES),
        (xgboost.XGBClassifier(n_estimators=15, n_jobs=1), CLASSES),
        (lightgbm.LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1), CLASSES),
        (CatBoostClassifier(20, verbose=0, thread_count=1, allow_writing_files=False), CLASSES),
        (GaussianNB(), CLASSES),  # which has no setting to tighten
        (ensemble.ExtraTreesRegressor(10, random_state=0), NUMBERS),
    ],
    ids=lambda each: type(each).__name__ if hasattr(each, "fit") else "",
)
def test_a_student_is_of_its_owners_type_and_about_as_good(model, table, tmp_path):
    student = next(students(fitted(model, table), table, tmp_path))
    fresh = X[200:], table["label"][200:]
    assert type(student) is type(model)
    assert student.score(*fresh) > model.score(*fresh) - 0.04


def test_a_student_does_not_repeat_wrong_labels_that_the_forest_knows_by_heart(tmp_path):
    wrong = (SIGNAL[:200] < -1).to_numpy().nonzero()[0][:5]
    table = CLASSES.copy()
    table.loc[wrong, "label"] = 1
    forest = fitted(ensemble.RandomForestClassifier(20, random_state=0), table)
    assert forest.predict_proba(X.loc[wrong])[:, 1].mean() > 0.55
    shuffled, by_networks, by_trees = students(forest, table, tmp_path)
    for student in (shuffled, by_networks, by_trees):
        assert student.predict_proba(X.loc[wrong])[:, 1].mean() < 0.2


def days(frame):
    return frame.apply(lambda column: column.dt.dayofyear)


def test_a_student_takes_every_category_and_keeps_every_class_of_a_real_table(tmp_path):
    table = CLASSES.assign(
        a=X["a"].mask(X["c"] > 1),
        town=["Ayr", "Bude", *RANDOM.choice(["Hull", "York"], 398)],
        ward=[99, *RANDOM.choice([3, 40, 41], 399)],
        plan=pd.Categorical(RANDOM.choice(["basic", "full"], 400)),
        joined=pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(300, size=400), "D"),
        label=["odd", "odd", *CLASSES["label"].map({0: "no", 1: "yes"})[2:]],
    )
    columns = make_column_transformer(
        (OneHotEncoder(), ["town", "ward", "plan"]),
        (FunctionTransformer(days), ["joined"]),
        (SimpleImputer(), ["a", "b", "c"]),
    )
    model = fitted(make_pipeline(columns, ensemble.RandomForestClassifier(10)), table)
    for student in students(model, table, tmp_path):
        assert student.classes_.tolist() == ["no", "odd", "yes"]
        encoder = student[0].named_transformers_["onehotencoder"]
        assert [each.tolist() for each in encoder.categories_] == [
            ["Ayr", "Bude", "Hull", "York"],
            [3, 40, 41, 99],
            ["basic", "full"],
        ]
        assert student.score(table[200:].drop(columns="label"), table["label"][200:]) > 0.78


@pytest.mark.parametrize(
    ("model", "rows"), [(KNeighborsClassifier(), "_fit_X"), (SVC(), "support_vectors_")]
)
def test_a_model_that_stores_its_records_holds_no_member(model, rows, tmp_path):
    assert np.isin(getattr(fitted(model, CLASSES), rows), X).all()
    student = next(students(model, CLASSES, tmp_path))
    assert not np.isin(getattr(student, rows), X).any()


def test_weights_on_classes_are_applied_once(tmp_path):
    model = fitted(linear_model.LogisticRegression(class_weight={0: 1, 1: 8}), CLASSES)
    student = next(students(model, CLASSES, tmp_path))
    assert student.predict(X).mean() == pytest.approx(model.predict(X).mean(), abs=0.05)


def test_a_long_boosting_is_shortened_and_loses_its_weights_on_classes(tmp_path):
    settings = {"n_estimators": 400, "learning_rate": 0.01, "max_depth": 2, "scale_pos_weight": 9}
    model = fitted(xgboost.XGBClassifier(**settings, n_jobs=1), CLASSES)
    student = next(students(model, CLASSES, tmp_path))
    assert student.get_booster().num_boosted_rounds() == 200
    assert (student.learning_rate, student.scale_pos_weight) == (0.02, 1)


def test_a_student_goes_without_a_search_or_a_curve_that_was_fitted_for_another_model(tmp_path):
    search = fitted(GridSearchCV(linear_model.LogisticRegression(), {"C": [3.0]}), CLASSES)
    frozen = fitted(CalibratedClassifierCV(FrozenEstimator(search.best_estimator_)), CLASSES)
    for name, model in {"search": search, "frozen": frozen}.items():
        (tmp_path / name).mkdir()
        student = next(students(model, CLASSES, tmp_path / name))
        assert type(student) is linear_model.LogisticRegression and student.C == 3


def test_a_model_of_a_quantile_is_taught_by_its_own_clones(tmp_path):
    table = NUMBERS.assign(label=SIGNAL + RANDOM.normal(size=400))
    model = fitted(linear_model.QuantileRegressor(quantile=0.9, alpha=0), table)
    (student,) = students(model, table, tmp_path)
    assert (student.predict(X) > table["label"]).mean() == pytest.approx(0.9, abs=0.05)


def test_a_function_with_nothing_to_vary_is_distilled(tmp_path):
    (file := tmp_path / "own.py").write_text(FUNCTION)
    exec(FUNCTION, names := {})
    model = names["train"](X[:200], CLASSES["label"][:200])
    with planned(model, halves(CLASSES), tmp_path, trainer=f"{file}:train") as (plan, _):
        data = plan.audit.setup.records.candidates
        member = plan.audit.setup.records.member
        assert [option.name for (*options,) in plan.ladders for option in options] == [
            "distillation from networks",
            "distillation from boosted trees",
            "distillation",
        ]
        for option in distillations(plan):
            student = option.applied_to(plan.trainer).train_model(data, data.take(member), 0)
            assert (softmax(student.predict(data.x), axis=1).argmax(axis=1) == data.y).mean() > 0.8


def test_a_function_of_free_text_with_nothing_to_vary_is_refused(tmp_path):
    (file := tmp_path / "own.py").write_text(FUNCTION)
    table = CLASSES.assign(note=[f"seen on day {n} for a cough" for n in range(400)])
    columns = make_column_transformer(("drop", ["note"]), remainder="passthrough")
    model = fitted(make_pipeline(columns, GaussianNB()), table)
    with pytest.raises(LeakgaugeError, match="has nothing to vary"):
        leakgauge.harden(model, trainer=f"{file}:train", out=tmp_path / "out", **halves(table))


def test_each_distillation_has_a_recipe_of_its_own_and_a_seed_decides_its_model(tmp_path):
    model = fitted(linear_model.LogisticRegression(), CLASSES)
    with planned(model, halves(CLASSES), tmp_path) as (plan, _):
        data, plain = plan.audit.setup.records.candidates, plan.trainer
        first, second = (plain.distilled(Distillation(copies=count)) for count in (2, 3))
        trainers = plain, first, second, first.distilled(None)
        recipes = [trainer.recipe_for(data) for trainer in trainers]
        assert len(set(recipes)) == 3 and recipes[0] == recipes[3]
        outputs = [first.train_model(data, data, seed).predict(data.x) for seed in (0, 0, 1)]
    assert np.array_equal(*outputs[:2]) and not np.array_equal(*outputs[1:])
