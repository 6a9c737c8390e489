"""A written model is cloned as it was trained, for as long as it is that model."""

import json

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.runtimes.saving import save_like
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training import CloneTrainer
from leakgauge_models.training.distillation import Distillation
from leakgauge_models.training.releasing import train_to_release
from leakgauge_models.training.training_notes import OUTDATED

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(120, 3)).astype(np.float32)
Y = (X[:, 0] + RANDOM.normal(size=120) > 0).astype(int)
DATA = Dataset(X, Y, np.arange(120).astype(str), ("0", "1"))
OPTIONS = ModelOptions(allow_pickle=True)
DISTILLATION = Distillation(folds=2, copies=2)
SMALL = {"n_estimators": 3, "n_jobs": 1}
FOREST = RandomForestClassifier(3)
XGBOOST = xgboost.XGBClassifier(**SMALL)
LIGHTGBM = lightgbm.LGBMClassifier(verbose=-1, **SMALL)


def saved(model, file):
    if file.suffix == ".skops":
        skops.io.dump(model, file)
    elif file.suffix == ".joblib":
        joblib.dump(model, file)
    else:
        getattr(model, "booster_", model).save_model(file)
    return file


def cloning(file, options=OPTIONS):
    return CloneTrainer.of(str(file), options)


def hardened(model, folder, suffix=".joblib", settings=None, data=DATA, options=OPTIONS):
    """Writes a distilled and calibrated model. Gives its file, and the trainer that made it."""
    old = saved(model, folder / f"old{suffix}")
    trainer = cloning(old, options).with_settings(settings or {}).distilled(DISTILLATION)
    offsets = tuple(zip(data.classes, (0.3, -0.5), strict=True))
    trainer = trainer.calibrated(Curve(slope=1.6, offsets=offsets, floor=trainer.calibration_floor))
    save_like(*train_to_release(trainer, data, np.ones(120, bool), 0), str(old), None, folder)
    return folder / f"model{suffix}", trainer


def answers(trainer, data=DATA):
    return trainer.train_model(data, data.take(slice(90)), 7).predict(data.inputs())


def assert_trains_alike(later, trainer, data=DATA):
    assert later.distillation == DISTILLATION
    assert answers(later, data) == pytest.approx(answers(trainer, data), abs=1e-6)


@pytest.mark.parametrize(
    ("model", "suffix", "settings"),
    [
        (FOREST, ".skops", {"min_samples_leaf": 4, "class_weight": {0: 1, 1: 2}}),
        (make_pipeline(StandardScaler(), KNeighborsClassifier()), ".skops", {}),
        (HistGradientBoostingClassifier(max_iter=2), ".skops", {}),
        (MLPClassifier((3,), max_iter=3), ".skops", {"alpha": 1.0}),
        (LogisticRegression(), ".joblib", {"C": 0.1}),
        (XGBOOST, ".json", {"max_bin": 8, "colsample_bynode": 0.5, "num_boost_round": 2}),
        (XGBOOST, ".joblib", {"scale_pos_weight": 2.0, "max_depth": 2}),
        (make_pipeline(StandardScaler(), XGBOOST), ".joblib", {"xgbclassifier__max_depth": 2}),
        (LIGHTGBM, ".txt", {"min_data_in_leaf": 5}),
        (LIGHTGBM, ".joblib", {"min_child_samples": 5}),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_clones_of_the_written_model_are_those_of_its_trainer(model, suffix, settings, tmp_path):
    file, trainer = hardened(clone(model).fit(X, Y), tmp_path, suffix, settings)
    later = cloning(file)
    assert_trains_alike(later, trainer)
    assert str(later).endswith(", then calibrated")
    assert not later.load().clones_guess_settings


def test_a_model_in_memory_and_its_second_hardening(tmp_path):
    file, trainer = hardened(clone(FOREST).fit(X, Y), tmp_path)
    later = CloneTrainer.of_object(joblib.load(file), tmp_path, OPTIONS)
    assert_trains_alike(later, trainer)

    tighter = later.with_settings({"max_depth": 2})
    assert (tighter.distillation, tighter.curve) == (DISTILLATION, None)
    curve = trainer.curve.changed(floor=tighter.calibration_floor)
    model, _ = train_to_release(tighter.calibrated(curve), DATA, np.ones(120, bool), 0)
    assert model.estimators_[0].max_depth == 2  # so it is wrapped only once


def test_a_curve_that_replaced_a_prefit_calibration(tmp_path):
    frozen = pytest.importorskip("sklearn.frozen").FrozenEstimator(LinearSVC().fit(X, Y))
    file, trainer = hardened(CalibratedClassifierCV(frozen).fit(X, Y), tmp_path, settings={"C": 2})
    assert_trains_alike(cloning(file), trainer)
    assert cloning(file).with_settings({"C": 1}).calibration_floor == 0


@pytest.mark.parametrize(("model", "suffix"), [(FOREST, ".joblib"), (XGBOOST, ".json")])
def test_offsets_stay_with_the_models_columns_when_labels_are_respelt(model, suffix, tmp_path):
    def spelt(*classes):
        return Dataset(X, 1 - Y, DATA.ids, classes[::-1]), OPTIONS.changed(classes=classes)

    data, options = spelt("well", "ill")
    file, trainer = hardened(clone(model).fit(X, Y), tmp_path, suffix, {}, data, options)
    other_data, other_options = spelt("y", "x")
    later = answers(cloning(file, other_options), other_data)
    assert later == pytest.approx(answers(trainer, data), abs=1e-6)


def test_an_xgboost_estimator_keeps_its_constraints_in_a_file(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = clone(XGBOOST).set_params(monotone_constraints={"b": 1}).fit(frame, Y)
    data = Dataset(X.astype(object), Y, DATA.ids, DATA.classes, tuple("abc"))
    file, trainer = hardened(model, tmp_path, settings={"max_depth": 3}, data=data)
    later = cloning(saved(joblib.load(file), tmp_path / "again.ubj"))
    assert later.load().settings()["monotone_constraints"] == "(0,1,0)"
    assert_trains_alike(later, trainer, data)


def test_a_lightgbm_file_keeps_its_note_when_it_is_saved_again(tmp_path):
    file, trainer = hardened(clone(LIGHTGBM).fit(X, Y), tmp_path, ".txt")
    booster = lightgbm.Booster(model_file=file)
    assert_trains_alike(cloning(saved(booster, tmp_path / "again.txt")), trainer)
    assert_trains_alike(cloning(saved(booster, tmp_path / "again.joblib")), trainer)


def test_catboost_keeps_a_note_in_its_pickle(tmp_path):
    model = catboost.CatBoostClassifier(2, verbose=0, allow_writing_files=False, thread_count=1)
    trainer = cloning(saved(model.fit(X, Y), tmp_path / "old.joblib")).distilled(DISTILLATION)
    model, _ = train_to_release(trainer, DATA, np.ones(120, bool), 0)
    assert cloning(saved(model, tmp_path / "new.joblib")).distillation == DISTILLATION
    assert cloning(saved(model.fit(X, Y), tmp_path / "refit.joblib")).distillation is None


def assert_taken_as_it_is(file):
    later = cloning(file)
    assert (later.distillation, later.curve, later.assumptions[0]) == (None, None, OUTDATED)
    return later


@pytest.mark.parametrize(
    "model",
    [FOREST, LogisticRegression(), LIGHTGBM, make_pipeline(StandardScaler(), XGBOOST)],
    ids=lambda model: type(model).__name__,
)
def test_an_estimator_that_is_fitted_again_is_no_longer_taken_for_distilled(model, tmp_path):
    file, _ = hardened(clone(model).fit(X, Y), tmp_path)
    answers(assert_taken_as_it_is(saved(joblib.load(file).fit(X, Y), tmp_path / "refit.joblib")))


def test_nor_is_a_forest_that_has_grown_inside_its_wrapper(tmp_path):
    model = joblib.load(hardened(clone(FOREST).fit(X, Y), tmp_path)[0])
    model.estimators_[0].set_params(warm_start=True, n_estimators=4).fit(X, Y)
    assert_taken_as_it_is(saved(model, tmp_path / "grown.joblib"))


def test_nor_is_a_booster_that_is_boosted_further(tmp_path):
    file, _ = hardened(clone(XGBOOST).fit(X, Y), tmp_path, ".json")
    further = xgboost.train({}, xgboost.DMatrix(X, Y), 1, xgb_model=str(file))
    later = assert_taken_as_it_is(saved(further, tmp_path / "further.json"))
    assert later.load().clones_guess_settings

    file, _ = hardened(clone(LIGHTGBM).fit(X, Y), tmp_path, ".txt")
    booster = lightgbm.Booster(model_file=file)
    further = lightgbm.train(booster.params, lightgbm.Dataset(X, Y), 1, init_model=booster)
    assert_taken_as_it_is(saved(further, tmp_path / "further.txt"))


@pytest.mark.parametrize("model", [FOREST, XGBOOST], ids=["forest", "xgboost"])
def test_a_model_that_is_built_round_a_hardened_one_is_not_cloned(model, tmp_path):
    inner = joblib.load(hardened(clone(model).fit(X, Y), tmp_path)[0])
    for outer in (make_pipeline("passthrough", inner), FixedThresholdClassifier(inner)):
        with pytest.raises(LeakgaugeError, match="Audit that part alone"):
            CloneTrainer.of_object(outer, tmp_path, OPTIONS)


def with_curve(**changes):
    return lambda note: json.dumps(note | {"curve": note["curve"] | changes})


@pytest.mark.parametrize(
    "damage",
    [
        lambda note: note,
        lambda note: "",
        lambda note: "[]",
        lambda note: "[" * 100_000,
        lambda note: json.dumps(note) + " " * 2**20,
        lambda note: json.dumps(note | {"pruning": 1}),
        lambda note: json.dumps(note | {"distillation": {"copies": 10**9}}),
        with_curve(slope=float("nan")),
        with_curve(slope=1e300),
        with_curve(floor=0.01),
        with_curve(offsets=[]),
        with_curve(offsets=[["0", 1e300], ["1", 0]]),
        with_curve(offsets=[["0", 0], ["1", 0], ["2", 0]]),
    ],
)
def test_a_damaged_note_is_refused(damage, tmp_path):
    model = joblib.load(hardened(LogisticRegression().fit(X, Y), tmp_path)[0])
    model.leakgauge_training = damage(json.loads(model.leakgauge_training))
    with pytest.raises(LeakgaugeError, match=r"note of how harden trained it.*--pairs 0"):
        cloning(saved(model, tmp_path / "damaged.joblib"))


@pytest.mark.parametrize(
    ("record", "depth"),
    [('{"max_depth": 2, "device": "cuda", "objective": "rank:map"}', 2), ("[", 1), ("3", 1)],
)
def test_xgboosts_record_sets_only_what_shapes_the_trees(record, depth, tmp_path):
    booster = clone(XGBOOST).set_params(max_depth=1).fit(X, Y).get_booster()
    booster.set_attr(leakgauge_settings=record)
    settings = cloning(saved(booster, tmp_path / "model.json")).load().settings()
    assert (settings["max_depth"], settings["objective"]) == (depth, "binary:logistic")
    assert "device" not in settings
