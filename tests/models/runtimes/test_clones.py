"""A clone is trained as its original was, and keeps nothing of the original's records."""

import numpy as np
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from helpers import records
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training import CloneTrainer
from owners import saved

RANDOM = np.random.default_rng(0)
X, OTHER_X = RANDOM.normal(size=(2, 200, 4)).astype(np.float32)
Y, OTHER_Y = RANDOM.choice(["a", "b"], (2, 200))
TREE = DecisionTreeClassifier(random_state=0).fit(X, Y)


def frozen(estimator):
    return pytest.importorskip("sklearn.frozen").FrozenEstimator(estimator)


def reference_like(model, folder):
    file = saved(model.fit(X, Y), folder / "m.joblib")
    others = records(OTHER_X, (OTHER_Y == "b").astype(int))
    trainer = CloneTrainer.of(str(file), ModelOptions(allow_pickle=True))
    return trainer.train_model(others, others, 0).adapter.runtime.estimator


@pytest.mark.parametrize(
    "wrapped",
    [
        lambda: frozen(TREE),
        lambda: make_pipeline("passthrough", frozen(TREE)),
        lambda: CalibratedClassifierCV(frozen(TREE)),
        lambda: make_pipeline("passthrough", CalibratedClassifierCV(frozen(TREE))),
        lambda: FixedThresholdClassifier(frozen(TREE)),
    ],
    ids=["frozen", "pipeline", "calibrated", "calibrated-in-pipeline", "threshold"],
)
def test_a_frozen_tree_memorises_the_references_records_and_not_the_owners(wrapped, tmp_path):
    reference = reference_like(wrapped(), tmp_path)
    assert (reference.predict(OTHER_X) == OTHER_Y).all()
    assert (reference.predict(X) == Y).mean() < 0.65


def test_prefit_parts_are_trained_again(tmp_path):
    stack = reference_like(StackingClassifier([("tree", TREE)], cv="prefit"), tmp_path)
    assert (stack.estimators_[0].predict(OTHER_X) == (OTHER_Y == "b")).all()
    chooser = make_pipeline(SelectFromModel(TREE, prefit=True), clone(TREE))
    assert (reference_like(chooser, tmp_path)[0].estimator_.predict(OTHER_X) == OTHER_Y).all()


@pytest.mark.parametrize("verbose", [-1, 1])
def test_lightgbm_is_cloned_quietly(verbose, tmp_path, capfd):
    original = LGBMClassifier(n_estimators=30, min_child_samples=2, verbose=verbose).fit(X, Y)
    file = saved(original, tmp_path / "m.joblib")
    trainer = CloneTrainer.of(str(file), ModelOptions(allow_pickle=True))
    capfd.readouterr()
    others = records(OTHER_X, (OTHER_Y == "b").astype(int))
    reference = trainer.train_model(others, others, 0).adapter.runtime.estimator
    assert capfd.readouterr() == ("", "")
    assert (reference.predict(OTHER_X) == OTHER_Y).mean() > 0.9
