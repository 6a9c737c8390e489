"""A model that knows its columns by name gets them by name, whatever order the files have."""

import joblib
import numpy as np
import pytest
from catboost import CatBoostClassifier, CatBoostRegressor
from lightgbm import LGBMClassifier
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin, clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import RandomForestClassifier, VotingClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import leakgauge
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge_models.data import TableOptions, TableSchema
from leakgauge_models.data.tables import table_of
from leakgauge_models.data.typed_tables import read_frame
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime
from owners import halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(300)
INPUTS, LABELS = TABLE.drop(columns="label"), TABLE["label"]
SHUFFLED = TABLE[["x3", "x5", "x0", "x4", "x1", "x2", "label"]]
TRAINED = halves(TABLE)["members"]
QUIET = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}


def catboost(kind=CatBoostClassifier, **settings):
    return kind(iterations=30, learning_rate=0.5, **QUIET, **settings)


def forest():
    return RandomForestClassifier(10, random_state=0)


class OwnWrapper(ClassifierMixin, BaseEstimator):
    """It records no names itself."""

    def __init__(self, inner):
        self.inner = inner

    def fit(self, x, y):
        self.fitted_ = clone(self.inner).fit(x, y)
        self.classes_, self.n_features_in_ = self.fitted_.classes_, x.shape[1]
        return self

    def predict_proba(self, x):
        return self.fitted_.predict_proba(x)

    def predict(self, x):
        return self.fitted_.predict(x)


class SortsColumns(TransformerMixin, BaseEstimator):
    """It goes by name where there are names, and nothing in the model records them."""

    def fit(self, x, y=None):
        return self

    def transform(self, x):
        return x.sort_index(axis=1).to_numpy() if hasattr(x, "columns") else x


def fitted(model):
    return model.fit(TRAINED.drop(columns="label"), TRAINED["label"])


def dataset(frame):
    return table_of(read_frame(frame, "table"), TableOptions(), TableSchema())


MODELS = {
    "catboost": catboost,
    "pipeline": lambda: make_pipeline(catboost()),
    "passthrough": lambda: make_pipeline("passthrough", LGBMClassifier(verbose=-1)),
    "calibrated": lambda: CalibratedClassifierCV(catboost(), cv=2),
    "search": lambda: GridSearchCV(catboost(), {"depth": [3]}, cv=2),
    "voting": lambda: VotingClassifier([("only", catboost())], voting="soft"),
    "wrapped lightgbm": lambda: OwnWrapper(LGBMClassifier(verbose=-1)),
    "wrapped xgboost": lambda: OwnWrapper(XGBClassifier(n_estimators=10)),
    "records nothing": lambda: make_pipeline(SortsColumns(), forest()),
}


@pytest.mark.parametrize("name", MODELS)
def test_columns_in_another_order_get_the_models_own_answers(name):
    model, data = fitted(MODELS[name]()), dataset(SHUFFLED)
    adapter = opened(model, data)
    logits = adapter.predict(data.shaped_for(adapter.spec, "").inputs())
    assert softmax(logits, axis=1) == pytest.approx(model.predict_proba(INPUTS), abs=1e-5)


def test_so_do_a_regressor_and_a_bound_method():
    data = dataset(SHUFFLED)
    regressor = fitted(TransformedTargetRegressor(catboost(CatBoostRegressor)))
    adapter = opened(regressor, data)
    answers = adapter.predict(data.shaped_for(adapter.spec, "").inputs())
    assert answers.ravel() == pytest.approx(regressor.predict(INPUTS), abs=1e-5)
    method = fitted(LGBMClassifier(verbose=-1)).predict_proba
    assert opened(method, data).spec.columns == tuple(INPUTS)


@pytest.mark.parametrize(
    "model",
    [catboost(), forest(), make_pipeline(SimpleImputer().set_output(transform="pandas"), forest())],
)
def test_a_model_that_was_fitted_on_an_array_still_takes_columns_by_position(model):
    model.fit(INPUTS.to_numpy(), LABELS)
    assert opened(model, dataset(INPUTS.add_prefix("a").assign(label=LABELS))).runtime.tensor


@pytest.mark.parametrize(("name", "pairs"), [("catboost", 0), ("records nothing", 2)])
def test_an_audit_finds_the_models_own_loss(name, pairs, tmp_path):
    model, files = fitted(MODELS[name]()), halves(SHUFFLED)
    files["non_members"] = files["non_members"][TABLE.columns]
    joblib.dump(model, file := tmp_path / "model.joblib")
    given = {"pairs": pairs, "methods": "loss", "model_options": {"allow_pickle": True}}
    report = leakgauge.audit(
        file if name == "catboost" else model, **files, **given, out=tmp_path / "out"
    )
    own = model.predict_proba(INPUTS)[np.arange(len(LABELS)), LABELS]
    expected = roc_auc_score(TABLE.index.isin(TRAINED.index), own)
    assert expected > 0.65
    assert report.figures["auc"]["value"] == pytest.approx(expected, abs=0.005)
    assert "names no columns" not in report.page.read_text()


def test_the_direct_call_catches_a_reader_that_goes_by_position(tmp_path, monkeypatch):
    monkeypatch.setattr(EstimatorRuntime, "learn_columns", lambda *_: None, raising=False)
    model = fitted(MODELS["records nothing"]())
    with pytest.raises(LeakgaugeError, match="answers otherwise"):
        leakgauge.audit(model, **halves(SHUFFLED), pairs=0, methods="loss", out=tmp_path)
