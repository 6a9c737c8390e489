"""A calibrated model answers as its curve says, through its own library alone."""

import joblib
import lightgbm
import mlflow.sklearn
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from scipy.special import expit, softmax
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from leakgauge_models.common import label_text
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelOptions, open_runtime
from leakgauge_models.runtimes.estimators.calibrating import with_curve
from leakgauge_models.runtimes.saving import save_like
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training import CloneTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.releasing import train_to_release

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(150, 3)).astype(np.float32)
THREE = (X + RANDOM.normal(size=X.shape) + [1, 0, 0]).argmax(axis=1)
TWO = (THREE > 0).astype(int)
OPTIONS = ModelOptions(allow_pickle=True)
SMALL = {"n_estimators": 4, "n_jobs": 1}
QUIET = {"verbose": -1, **SMALL}
FOREST = RandomForestClassifier(5, n_jobs=2, random_state=0)


def dataset(y, classes=None):
    classes = classes or tuple(map(str, range(y.max() + 1)))
    return Dataset(X, y, np.arange(len(y)).astype(str), classes)


def trainer_of(model, folder):
    joblib.dump(model, folder / "old.joblib")
    return CloneTrainer.of(str(folder / "old.joblib"), OPTIONS)


def curve_for(trainer, data):
    offsets = tuple(zip(data.classes, [0.4, -0.7, 0.1], strict=False))
    return Curve(slope=1.7, offsets=offsets, floor=trainer.calibration_floor)


def expected_and_calibrated(trainer, data, rows=slice(None)):
    """Gives the probabilities that arithmetic expects, and the calibrated model."""
    curve = curve_for(trainer, data)
    plain = trainer.train_model(data, data.take(rows), 0).predict(X)
    calibrated = trainer.calibrated(curve).train_model(data, data.take(rows), 0)
    expected = softmax(curve.apply(plain, data.classes), axis=1)
    assert softmax(calibrated.predict(X), axis=1) == pytest.approx(expected, abs=1e-5)
    return expected, calibrated


def written(trainer, calibrated, folder, like="old.joblib"):
    deployable = trainer.load().deployable(calibrated.adapter.runtime)
    save_like(deployable, calibrated.adapter, str(folder / like), None, folder)
    return next(folder.glob("model*"))


FOLDED = {
    "logistic": make_pipeline(StandardScaler(), LogisticRegression()),
    "network": MLPClassifier((4,), max_iter=10),
    "xgboost": xgboost.XGBClassifier(**SMALL),
    "dart": xgboost.XGBClassifier(booster="dart", rate_drop=0.5, **SMALL),
    "xgboost-forest": xgboost.XGBRFClassifier(**SMALL),
    "xgboost-last": make_pipeline(StandardScaler(), xgboost.XGBClassifier(base_score=0.3, **SMALL)),
    "lightgbm": lightgbm.LGBMClassifier(sigmoid=0.6, **QUIET),
    "lightgbm-forest": lightgbm.LGBMClassifier(
        boosting_type="rf", subsample=0.5, subsample_freq=1, **QUIET
    ),
    "lightgbm-no-splits": lightgbm.LGBMClassifier(min_child_samples=100, **QUIET),
}
WRAPPED = {
    "forest": FOREST,
    "neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier()),
    "boosting": HistGradientBoostingClassifier(max_iter=3),
    "search": GridSearchCV(DecisionTreeClassifier(), {"max_depth": [1, 2]}, cv=2),
    "cross-calibrated": CalibratedClassifierCV(LinearSVC(), cv=2),
    "linear-leaves": lightgbm.LGBMClassifier(linear_tree=True, **QUIET),
}


def last(model):
    return model[-1] if isinstance(model, Pipeline) else model


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("name", [*FOLDED, *WRAPPED])
def test_the_written_estimator_answers_as_the_curve_says(name, y, tmp_path):
    original = clone((FOLDED | WRAPPED)[name]).fit(X, y)
    trainer, data = trainer_of(original, tmp_path), dataset(y)
    expected, calibrated = expected_and_calibrated(trainer, data)

    file = written(trainer, calibrated, tmp_path)

    model = joblib.load(file)
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-5)
    assert (model.predict(X) == expected.argmax(axis=1)).all()
    assert b"leakgauge_models" not in file.read_bytes()
    assert isinstance(model, Pipeline) == isinstance(original, Pipeline)
    wrapper = trainer.calibrated(curve_for(trainer, data)).curve_wrapper
    assert wrapper == ("" if name in FOLDED else "StackingClassifier")
    assert type(last(model)).__name__ == (wrapper or type(last(original)).__name__)


@pytest.mark.parametrize(
    ("objective", "y"),
    [
        ("binary:logistic", TWO),
        ("binary:logitraw", TWO),
        ("multi:softprob", TWO),
        ("multi:softmax", THREE),
    ],
)
def test_an_xgboost_file_stays_one(objective, y, tmp_path):
    classes = {"num_class": y.max() + 1} if "multi" in objective else {}
    booster = xgboost.train({"objective": objective, **classes}, xgboost.DMatrix(X, y), 3)
    booster.save_model(tmp_path / "old.json")
    trainer = CloneTrainer.of(str(tmp_path / "old.json"), OPTIONS)
    expected, calibrated = expected_and_calibrated(trainer, dataset(y))
    booster = xgboost.Booster(model_file=written(trainer, calibrated, tmp_path, "old.json"))
    margins = booster.predict(xgboost.DMatrix(X), output_margin=True)
    logits = margins if classes else np.column_stack([0 * margins, margins])
    assert softmax(logits, axis=1) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("objective", ["binary", "cross_entropy"])
def test_a_lightgbm_file_stays_one_whatever_its_classes_are_called(objective, tmp_path):
    settings = {"objective": objective, "verbose": -1}
    lightgbm.train(settings, lightgbm.Dataset(X, TWO), 3).save_model(tmp_path / "old.txt")
    trainer = CloneTrainer.of(str(tmp_path / "old.txt"), ModelOptions(classes=("well", "ill")))
    expected, calibrated = expected_and_calibrated(trainer, dataset(1 - TWO, ("ill", "well")))
    booster = lightgbm.Booster(model_file=written(trainer, calibrated, tmp_path, "old.txt"))
    assert booster.predict(X) == pytest.approx(expected[:, 0], abs=1e-5)


def test_a_wrapped_forest_needs_no_more_trust_and_little_more_room_in_skops(tmp_path):
    skops.io.dump(clone(FOREST).fit(X, TWO), old := tmp_path / "old.skops")
    trainer = CloneTrainer.of(str(old), ModelOptions())
    expected, calibrated = expected_and_calibrated(trainer, dataset(TWO))
    file = written(trainer, calibrated, tmp_path, old.name)
    # MLflow's folder lists the old model's types, and loads no others.
    model = skops.io.load(file, trusted=skops.io.get_untrusted_types(file=old))
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-5)
    assert model.estimators_[0].n_jobs == 2
    assert file.read_bytes().count(b'"TreeNode"') == 5
    assert open_runtime(file, ModelOptions()).classes == ("0", "1")


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-1, 1], [2.0, 10.0]], ids=str)
def test_the_wrapper_keeps_the_labels_and_takes_a_table_by_name(labels):
    frame = pd.DataFrame(X, columns=list("abc"))
    y = np.array(labels)[TWO]
    offsets = dict.fromkeys(map(label_text, labels), 0.0)
    forest = clone(FOREST).fit(frame, y)
    model = with_curve(forest, 2.0, offsets, 0.003)
    assert model.classes_.tolist() == labels
    assert model.predict(frame).dtype == y.dtype
    assert (model.predict(frame) == forest.predict(frame)).all()
    assert (list(model.feature_names_in_), model.n_features_in_) == (list("abc"), 3)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[list("cba")])


def test_a_pipeline_still_takes_categories_and_texts():
    words = np.array(["red wine", "white wine", "beer"])[THREE]
    encoder = make_column_transformer((OneHotEncoder(), ["drink"]))
    for first, x in [(encoder, pd.DataFrame({"drink": words})), (TfidfVectorizer(), list(words))]:
        model = make_pipeline(first, MultinomialNB()).fit(x, TWO)
        expected = softmax(2 * np.log(model.predict_proba(x) + 0.003) + [0, 1], axis=1)
        model = with_curve(model, 2.0, {"0": 0.0, "1": 1.0}, 0.003)
        assert model.predict_proba(x) == pytest.approx(expected)


@pytest.mark.parametrize("classes", [("0", "1", "2"), ("a", "b", "c")])
@pytest.mark.parametrize("model", [FOREST, LogisticRegression()], ids=["wrapped", "folded"])
def test_a_reference_that_lacks_a_class_answers_as_the_curve_says(model, classes, tmp_path):
    y = np.array(classes)[THREE] if "a" in classes else THREE
    trainer = trainer_of(clone(model).fit(X, y), tmp_path)
    expected_and_calibrated(trainer, dataset(THREE, classes), THREE != 1)


def test_codes_take_the_offsets_of_the_labels_that_they_stand_for(tmp_path):
    joblib.dump(clone(FOREST).fit(X, THREE), file := tmp_path / "old.joblib")
    trainer = CloneTrainer.of(str(file), OPTIONS.changed(classes=("c", "b", "a")))
    expected_and_calibrated(trainer, dataset(2 - THREE, ("a", "b", "c")), THREE != 2)


@pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])
@pytest.mark.parametrize("inner", [LinearSVC(), FOREST], ids=["margins", "forest"])
def test_a_curve_takes_the_place_of_a_prefit_calibration(inner, y, tmp_path):
    frozen = pytest.importorskip("sklearn.frozen").FrozenEstimator(clone(inner).fit(X, y))
    trainer = trainer_of(CalibratedClassifierCV(frozen).fit(X, y), tmp_path)
    trainer = trainer.with_settings({"class_weight": "balanced"})
    expected, calibrated = expected_and_calibrated(trainer, dataset(y))
    model = joblib.load(written(trainer, calibrated, tmp_path))
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-5)


def test_an_svm_that_needs_no_curve_still_gives_probabilities_as_the_owners_did(tmp_path):
    frozen = pytest.importorskip("sklearn.frozen").FrozenEstimator(LinearSVC().fit(X, TWO))
    trainer = trainer_of(CalibratedClassifierCV(frozen).fit(X, TWO), tmp_path)
    everyone = np.ones(len(X), bool)
    model, _ = train_to_release(trainer.with_settings({"C": 0.1}), dataset(TWO), everyone, 0)
    margins = LinearSVC(C=0.1).fit(X, TWO).decision_function(X)
    assert model.predict_proba(X)[:, 1] == pytest.approx(expit(margins))


def test_mlflow_serves_a_wrapped_forest_from_the_folder_that_is_written(tmp_path):
    mlflow.sklearn.save_model(
        clone(FOREST).fit(X, TWO),
        tmp_path / "old",
        serialization_format="skops",
        skops_trusted_types=["sklearn.tree._tree.Tree"],
        pip_requirements=[],
    )
    trainer = CloneTrainer.of(str(tmp_path / "old"), ModelOptions())
    expected, calibrated = expected_and_calibrated(trainer, dataset(TWO))
    model = mlflow.sklearn.load_model(str(written(trainer, calibrated, tmp_path, "old")))
    assert model.predict_proba(X) == pytest.approx(expected, abs=1e-5)


@pytest.mark.filterwarnings("error")
def test_the_wrapper_warns_of_nothing_with_many_classes_or_pandas_output():
    y = np.arange(len(X)) % 30
    forest = clone(FOREST).fit(X, y)
    model = with_curve(forest, 1.0, dict.fromkeys(map(str, range(30)), 0.0), 0.001)
    with config_context(transform_output="pandas"):
        assert model.predict_proba(X) == pytest.approx((forest.predict_proba(X) + 0.001) / 1.03)


class Cautious(LogisticRegression):
    def predict(self, x):
        return (self.predict_proba(x)[:, 1] > 0.9).astype(int)


@pytest.mark.parametrize(
    "model",
    [
        FixedThresholdClassifier(LogisticRegression(), threshold=0.8),
        make_pipeline(StandardScaler(), FixedThresholdClassifier(FOREST, threshold=0.8)),
        Cautious(),
        LinearSVC(),
        Ridge(),
        xgboost.XGBRegressor(**SMALL),
        xgboost.XGBClassifier(objective="binary:hinge", **SMALL),
        lightgbm.LGBMRegressor(**QUIET),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_with_its_own_threshold_or_no_probabilities_takes_no_curve(model, tmp_path):
    assert trainer_of(clone(model).fit(X, TWO), tmp_path).calibration_floor is None


def test_a_curve_changes_the_recipe_and_only_one_is_taken(tmp_path):
    trainer, data = trainer_of(clone(FOREST).fit(X, TWO), tmp_path), dataset(TWO)
    curve = curve_for(trainer, data)
    calibrated = trainer.calibrated(curve)
    trainers = [trainer, calibrated, trainer.calibrated(curve.changed(slope=2))]
    assert len({each.recipe_for(data) for each in trainers}) == 3
    assert calibrated.calibrated(None).recipe_for(data) == trainer.recipe
    assert (calibrated.curve, calibrated.calibration_floor) == (curve, None)
    assert str(calibrated) == "cloned from old.joblib, then calibrated"


def test_a_training_function_takes_a_curve_if_its_model_can(tmp_path):
    (file := tmp_path / "curved_training.py").write_text(
        "from sklearn.tree import DecisionTreeClassifier\n"
        "def tree(x, y): return DecisionTreeClassifier(max_depth=3).fit(x, y)\n"
        "def function(x, y): return tree(x, y).predict_proba\n"
    )
    data = dataset(THREE)
    expected_and_calibrated(FunctionTrainer.of(f"{file}:tree", OPTIONS).probed(data), data)
    assert FunctionTrainer.of(f"{file}:function", OPTIONS).probed(data).calibration_floor is None
