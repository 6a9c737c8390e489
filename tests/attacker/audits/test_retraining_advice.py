"""Each change that an audit advises is made as it is worded, and must reduce leakage."""

import ast
import re

import lightgbm
import numpy as np
import pytest
import torch
import xgboost
from scipy.special import logit
from sklearn import ensemble, linear_model, neighbors, svm, tree
from sklearn.base import clone, is_regressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.semi_supervised import LabelSpreading

import leakgauge
from leakgauge.audits.write.page.retraining import how_to_retrain
from leakgauge_models.runtimes import ModelOptions, runtime_of
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.filterwarnings("ignore")
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(500, 60))
NUMBERS = X[:, 0] + X[:, 1] + RANDOM.normal(size=500)
CLASSES = 1 * (NUMBERS > 0)
DRAWN = np.array([RANDOM.permutation(500) < 250 for _ in range(3)])
HALVES = np.r_[DRAWN, ~DRAWN]  # who trains each of three pairs of models
XGB = {"n_estimators": 15, "n_jobs": 1, "max_bin": 16}
LGBM = {"n_estimators": 20, "n_jobs": 1, "verbose": -1, "max_bin": 16}
TREES = {"n_estimators": 10, "max_features": 8, "random_state": 0}
FEWER_COLUMNS = "fit it on fewer columns, keeping those that predict best"
GENERAL = "use a simpler model, or train it with differential privacy"


def advice(settings, is_network=False):
    return how_to_retrain(settings, reads_tokens=False, is_network=is_network)


def changes_in(text):
    """The settings of each alternative, read from the words."""
    worded = r"(?:set|raise|lower) (\w+) (?:from \S+ )?to (?:about )?(\S+)"
    return [
        {name: ast.literal_eval(value) for name, value in re.findall(worded, alternative)}
        or {"columns": alternative == FEWER_COLUMNS}
        for alternative in text.split(", or ")
    ]


def leakage(fitted_on, is_regression):
    """The AUC of the better attack: on a record's loss, or LiRA with the other pairs' models."""
    outputs = np.array([fitted_on(rows) for rows in HALVES])
    fit = -abs(outputs - NUMBERS) if is_regression else outputs * (2 * CLASSES - 1)
    lira = []
    for number, own in enumerate(fit):
        others = np.arange(6) % 3 != number % 3
        inside, outside = (np.average(fit[others], 0, each[others]) for each in (HALVES, ~HALVES))
        lira.append((own - outside) ** 2 - (own - inside) ** 2)
    return max(roc_auc_score(HALVES.ravel(), np.ravel(scores)) for scores in (fit, lira))


def leakage_of(model):
    def fitted_on(rows):
        if is_regressor(model):
            return clone(model).fit(X[rows], NUMBERS[rows]).predict(X)
        made = clone(model).fit(X[rows], CLASSES[rows])
        if hasattr(made, "predict_proba"):
            return logit(made.predict_proba(X)[:, 1].clip(0.001, 0.999))
        return made.decision_function(X)

    return leakage(fitted_on, is_regressor(model))


def settings_of(model, in_pipeline=True):
    model = clone(make_pipeline(model) if in_pipeline else model)
    model.fit(X[HALVES[0]], (NUMBERS if is_regressor(model) else CLASSES)[HALVES[0]])
    return runtime_of(model, ModelOptions()).settings()


def assert_each_change_helps(model, settings, names):
    changes, before = changes_in(advice(settings)), leakage_of(model)
    assert [" ".join(each) for each in changes] == names.split(", ")
    for change in changes:
        if change.get("columns"):
            after = leakage_of(make_pipeline(SelectKBest(f_regression, k=5), model))
        else:
            after = leakage_of(clone(model).set_params(**change))
        assert after - 0.5 < 0.9 * (before - 0.5), (change, before, after)


XGBOOST = [
    (xgboost.XGBClassifier(**XGB), "min_child_weight, max_depth"),
    (xgboost.XGBRegressor(**XGB), "min_child_weight, max_depth"),
    (xgboost.XGBRegressor(**XGB, objective="reg:absoluteerror"), "min_child_weight, max_depth"),
    (xgboost.XGBClassifier(**XGB, min_child_weight=5, max_depth=3), "min_child_weight, max_depth"),
    (xgboost.XGBClassifier(**XGB, max_depth=0, max_leaves=6), "min_child_weight, max_depth"),
    (xgboost.XGBClassifier(**XGB, booster="gblinear"), "columns"),
]
LEAF_OR_DEPTH, LEAF_OR_SAMPLES = "min_samples_leaf, max_depth", "min_samples_leaf, max_samples"
OTHERS = [
    (lightgbm.LGBMClassifier(**LGBM), "min_child_samples, max_depth"),
    (lightgbm.LGBMRegressor(**LGBM, max_depth=20, alpha=0.5), "min_child_samples, max_depth"),
    (lightgbm.LGBMClassifier(**LGBM, num_leaves=4), "min_child_samples, max_depth"),
    (lightgbm.LGBMClassifier(**LGBM, min_data_in_leaf=2), "min_data_in_leaf, max_depth"),
    (lightgbm.LGBMClassifier(**LGBM, min_samples_leaf=2), LEAF_OR_DEPTH),
    (lightgbm.LGBMClassifier(**LGBM, min_data=2), "min_data, max_depth"),
    (tree.DecisionTreeClassifier(random_state=0), LEAF_OR_DEPTH),
    (
        tree.DecisionTreeRegressor(max_depth=50, min_samples_leaf=0.01, random_state=0),
        LEAF_OR_DEPTH,
    ),
    (ensemble.RandomForestClassifier(**TREES), LEAF_OR_SAMPLES),
    (ensemble.RandomForestRegressor(**TREES, max_samples=0.8), LEAF_OR_SAMPLES),
    (ensemble.RandomForestClassifier(**TREES, max_samples=200, max_depth=4), LEAF_OR_SAMPLES),
    (ensemble.ExtraTreesClassifier(**TREES), LEAF_OR_DEPTH),
    (ensemble.GradientBoostingRegressor(**TREES, learning_rate=0.5), LEAF_OR_DEPTH),
    (ensemble.HistGradientBoostingClassifier(max_iter=15, max_bins=16), LEAF_OR_DEPTH),
    (ensemble.BaggingClassifier(**TREES), "max_samples"),
    (neighbors.KNeighborsClassifier(), "n_neighbors"),
    (neighbors.KNeighborsRegressor(1), "n_neighbors"),
    (neighbors.KNeighborsClassifier(weights="distance"), "weights"),
    (linear_model.LogisticRegression(), "columns"),
    (linear_model.LogisticRegression(C=np.inf), "columns"),
    (svm.LinearSVC(random_state=0), "columns"),
    (linear_model.LinearRegression(), "columns"),
    (linear_model.Ridge(), "columns"),
    (linear_model.SGDClassifier(penalty=None, random_state=0), "columns"),
    (linear_model.Lasso(0.001), "alpha, columns"),
    (linear_model.ElasticNet(0.02), "alpha, columns"),
    (MLPClassifier(16, learning_rate_init=0.01, max_iter=60, random_state=0), "alpha"),
    (MLPRegressor(hidden_layer_sizes=16, solver="lbfgs", max_iter=60, random_state=0), "alpha"),
]


def name_of(each):
    return type(each).__name__ if hasattr(each, "fit") else ""


@pytest.mark.parametrize(("model", "names"), [*XGBOOST, *OTHERS], ids=name_of)
def test_each_advised_change_reduces_leakage(model, names):
    assert_each_change_helps(model, settings_of(model), names)


@pytest.mark.parametrize(("model", "names"), XGBOOST, ids=name_of)
def test_so_does_each_for_what_an_xgboost_booster_states(model, names):
    assert_each_change_helps(model, settings_of(model, in_pipeline=False), names)


def test_so_does_each_for_what_a_lightgbm_booster_states():
    model = lightgbm.LGBMClassifier(**LGBM).fit(X, CLASSES)
    settings = runtime_of(model.booster_, ModelOptions()).settings()
    assert_each_change_helps(model, settings, "min_data_in_leaf, max_depth")


@pytest.mark.parametrize(
    "model",
    [
        svm.SVC(gamma=1),  # a lower C only rescales what a narrow kernel has memorised
        KernelRidge(kernel="rbf", gamma=1),  # and so does a higher alpha
        LabelSpreading(),  # its n_neighbors is unused, and its alpha is no penalty
    ],
    ids=name_of,
)
def test_a_name_that_means_something_else_is_not_advised(model):
    assert advice(settings_of(model)) == GENERAL


def test_nor_are_such_names_in_an_estimator_of_the_owners_own():
    own = {"min_samples_leaf": None, "hidden_layer_sizes": (4,), "booster": object()}
    assert advice(own) == GENERAL


@pytest.mark.parametrize("change", [{"epochs": 3}, {"decay": 20}])
def test_the_advice_for_a_network_reduces_leakage(change):
    def trained(epochs=40, decay=0.01):
        def fitted_on(rows):
            torch.manual_seed(0)
            nn, x, y = torch.nn, torch.tensor(X).float(), torch.tensor(CLASSES)
            module = nn.Sequential(nn.Linear(60, 16), nn.ReLU(), nn.Linear(16, 2))
            optimiser = torch.optim.AdamW(module.parameters(), 0.01, weight_decay=decay)
            for _ in range(epochs):
                optimiser.zero_grad()
                nn.functional.cross_entropy(module(x[rows]), y[rows]).backward()
                optimiser.step()
            return module(x).diff().detach().numpy()[:, 0]

        return leakage(fitted_on, False)

    assert advice({}, is_network=True).startswith("train for fewer epochs, with more weight decay")
    assert trained(**change) - 0.5 < 0.9 * (trained() - 0.5)


def test_the_page_of_xgboost_in_a_pipeline_advises_larger_leaves(tmp_path, in_process):
    table = noisy_table(400)
    model = fit_first_half(make_pipeline(xgboost.XGBClassifier(n_jobs=1)), table)
    made = leakgauge.audit(model, pairs=2, methods=["rmia"], out=tmp_path, **halves(table))
    expected = "set min_child_weight to about 10, or set max_depth to about 3."
    assert expected in made.page.read_text()
