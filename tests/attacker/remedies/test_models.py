"""Each kind of model: its remedies train, and its new file is of the kind that was given."""

import copy
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import pytest
import skops.io
import torch
import xgboost
from sklearn import ensemble, linear_model
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.remedies.instructions import code_for
from leakgauge_models.runtimes import ModelOptions, open_runtime
from leakgauge_models.training.privacy import Privacy
from owners import fit_first_half, halves, noisy_table, saved
from remedy_steps import own_ladders, planned, rewritten, written

TABLE = noisy_table(300).assign(label=lambda own: 1 * (own["label"] * own["x1"] > 0.3))
NAMED = TABLE.assign(label=TABLE["label"].map({0: "usual", 1: "rare"}))
NUMBERS = TABLE.assign(label=TABLE["x0"] + TABLE["x1"] ** 2)
X, Y = TABLE[:150].drop(columns="label"), TABLE["label"][:150]
OWN_CODE = """
import torch

def build():
    model = torch.nn.Sequential(torch.nn.Linear(6, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    model[2].bias.data[0] = 3
    return model

def train(x, y, epochs=4, weight_decay=0.0, epsilon=6):
    model = build()
    model[2].bias.data += torch.tensor([epochs + weight_decay + epsilon, 0])
    return model

def plain(x, y):
    return build()
"""


@pytest.mark.parametrize(
    ("model", "table", "tightened"),
    [
        (
            ensemble.ExtraTreesRegressor(3),
            NUMBERS,
            {"max_samples", "bootstrap", "min_samples_leaf"},
        ),
        (ensemble.HistGradientBoostingClassifier(max_iter=3), NAMED, {"max_iter", "class_weight"}),
        (
            ensemble.GradientBoostingRegressor(n_estimators=5),
            NUMBERS,
            {"n_estimators", "max_depth"},
        ),
        (
            make_pipeline(StandardScaler(), linear_model.LogisticRegression()),
            NAMED,
            {"C", "class_weight"},
        ),
        (linear_model.SGDClassifier(loss="log_loss", random_state=0), NAMED, {"alpha"}),
        (linear_model.RidgeCV(), NUMBERS, {"alphas"}),
        (
            make_pipeline(
                StandardScaler(),
                MLPClassifier(4, max_iter=5, learning_rate_init=0.3, random_state=0),
            ),
            NAMED,
            {"alpha", "max_iter"},
        ),
        (
            GridSearchCV(DecisionTreeClassifier(), {"min_samples_leaf": [1]}, cv=2),
            NAMED,
            {"min_samples_leaf"},
        ),
        (CalibratedClassifierCV(DecisionTreeClassifier(), cv=2), NAMED, {"min_samples_leaf"}),
        (
            ensemble.VotingClassifier(
                [("a", DecisionTreeClassifier()), ("b", linear_model.LogisticRegression())],
                voting="soft",
            ),
            NAMED,
            {"min_samples_leaf", "C"},
        ),
        (
            lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1),
            NAMED,
            {"min_child_samples"},
        ),
    ],
    ids=lambda each: type(each).__name__ if hasattr(each, "fit") else "",
)
@pytest.mark.filterwarnings("ignore")
def test_an_estimators_own_settings_reach_its_clones(model, table, tightened, tmp_path):
    with planned(fit_first_half(model, table), halves(table), tmp_path) as (plan, _):
        data, seen = plan.audit.setup.records.candidates, set()
        for settings in (ladder[0].settings for ladder in own_ladders(plan)):
            made = plan.trainer.with_settings(settings).train_model(data, data, 0).adapter.runtime
            assert settings.items() <= made.estimator.get_params().items()
            seen |= {key.rpartition("__")[2] for key in settings}
    assert tightened <= seen


def test_the_rare_class_gets_the_larger_weight_in_a_skops_file_of_true_and_false(tmp_path):
    table = TABLE.assign(label=TABLE["label"] == 1)
    file = saved(fit_first_half(ensemble.RandomForestClassifier(3), table), tmp_path / "own.skops")
    with planned(file, halves(table), tmp_path) as (plan, given):
        path = rewritten(plan, given, own_ladders(plan)[0][-1])
    weights = skops.io.load(path, skops.io.get_untrusted_types(file=path)).class_weight
    assert path.name == "model.skops" and weights[True] > 1 > weights[False]


@pytest.mark.parametrize("suffix", [".json", ".ubj", ".joblib"])
def test_xgboost_loads_the_new_file_and_an_audit_finds_its_settings(suffix, tmp_path):
    own, file = (
        xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(X, Y),
        tmp_path / f"own{suffix}",
    )
    joblib.dump(own, file) if suffix == ".joblib" else own.save_model(file)
    with planned(file, halves(TABLE), tmp_path, model_options={"allow_pickle": True}) as (
        plan,
        given,
    ):
        option = next(each[0] for each in own_ladders(plan) if "reg_lambda" in each[0].settings)
        path = rewritten(plan, given, option)
    new = joblib.load(path) if suffix == ".joblib" else xgboost.XGBClassifier()
    suffix == ".joblib" or new.load_model(path)
    assert (
        path.suffix == suffix
        and new.predict_proba(X)[:, 1].std() < own.predict_proba(X)[:, 1].std() / 5
    )
    settings = open_runtime(path, ModelOptions(allow_pickle=True)).settings()
    assert float(settings["reg_lambda"]) == 1000 and float(settings["scale_pos_weight"]) > 1


def test_lightgbm_loads_the_new_file(tmp_path):
    settings = {"objective": "binary", "verbose": -1, "num_threads": 1}
    lightgbm.train(settings, lightgbm.Dataset(X, Y), 20).save_model(file := tmp_path / "own.txt")
    with planned(file, halves(TABLE), tmp_path) as (plan, given):
        option = next(
            each[-1] for each in plan.ladders if [*each[0].settings] == ["num_boost_round"]
        )
        assert lightgbm.Booster(model_file=rewritten(plan, given, option)).num_trees() == 12


def test_an_mlflow_folder_keeps_its_flavour_and_loses_its_identity(tmp_path):
    import mlflow.sklearn

    own, logged = DecisionTreeClassifier().fit(X, Y), tmp_path / "logged"
    mlflow.sklearn.save_model(own, logged, pip_requirements=[], serialization_format="cloudpickle")
    with planned(logged, halves(TABLE), tmp_path, model_options={"allow_pickle": True}) as (
        plan,
        given,
    ):
        path = rewritten(plan, given, plan.ladders[-1][0])
    assert mlflow.sklearn.load_model(str(path)).min_samples_leaf > 1
    assert "model_uuid" not in (path / "MLmodel").read_text()


@pytest.fixture
def own_code(tmp_path):
    (file := tmp_path / "own.py").write_text(OWN_CODE)
    exec(OWN_CODE, names := {})
    torch.manual_seed(0)
    torch.save((module := names["build"]()).state_dict(), tmp_path / "own.pt")
    return file, module


@pytest.mark.parametrize("form", ["weights", "exported"])
def test_a_module_is_written_as_it_was_given_with_noise_that_no_seed_decides(
    form, own_code, tmp_path
):
    model, more = f"{own_code[0]}:build", {"weights": tmp_path / "own.pt"}
    if form == "exported":
        free, model, more = ({0: torch.export.Dim.AUTO},), tmp_path / "own.pt2", {}
        torch.export.save(
            torch.export.export(own_code[1], (torch.zeros(3, 6),), dynamic_shapes=free), model
        )
    with planned(model, halves(TABLE), tmp_path, epsilon=1, **more) as (plan, given):
        private, found = plan.ladders[-1][0], []
        assert {"epochs", "weight_decay", "epsilon"} <= {
            k for each in plan.ladders for k in each[0].settings
        }
        rewritten(plan, given, plan.ladders[0][8])
        for _ in range(2):
            path = written(plan, given, private)
            state = torch.load(path) if more else torch.export.load(path).state_dict
            found.append(state["0.weight"])
    assert path.suffix == Path(more.get("weights", model)).suffix and not found[0].equal(found[1])


@pytest.mark.parametrize("ladder", [1, -1])
@pytest.mark.filterwarnings("ignore")
def test_a_modules_settings_are_code_that_runs(ladder, own_code, tmp_path):
    import opacus

    with planned(own_code[1], halves(TABLE), tmp_path, epsilon=1) as (plan, _):
        settings = plan.ladders[ladder][0].settings
        code = code_for(plan.trainer.with_settings(settings), settings)[1]
    records = torch.utils.data.TensorDataset(torch.zeros(150, 6), torch.zeros(150))
    names = {"model": copy.deepcopy(own_code[1]).train(), "records": records, "opacus": opacus}
    exec(code, names := names | {"torch": torch, "DataLoader": torch.utils.data.DataLoader})
    group = names["optimizer"].param_groups[0]
    assert names["epochs"] == settings["epochs"] and group["weight_decay"] == settings.get(
        "weight_decay", 0
    )
    assert hasattr(names["optimizer"], "noise_multiplier") == ("epsilon" in settings)


def test_batch_normalisation_is_named_before_any_work(tmp_path):
    module = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    module[2].bias.data[0] = 9
    with pytest.raises(LeakgaugeError, match=r"BatchNorm1d \(1\): use GroupNorm"):
        leakgauge.harden(module, epsilon=8, out=tmp_path / "out", **halves(TABLE))
    assert not (tmp_path / "out").exists()


def test_a_trainer_is_varied_through_its_own_parameters(own_code, tmp_path):
    file, module = own_code
    with planned(module, halves(TABLE), tmp_path, epsilon=5, trainer=f"{file}:train") as (plan, _):
        assert [each[-1].name for each in plan.ladders] == [
            "epochs=3",
            "weight_decay=0.001",
            "DP-SGD, epsilon=5",
        ]
        private, data = (
            plan.trainer.with_settings({"epsilon": 5}),
            plan.audit.setup.records.candidates,
        )
        assert private.privacy == Privacy(epsilon=5)
        assert np.ptp(private.train_model(data, data, 0).predict(data.inputs()).mean(axis=0)) > 8
    for name, more, said in [
        ("train", {"epsilon": 9}, "already trained to ε = 6"),
        ("train", {"epsilon": 1, "delta": 1e-9}, "must take `delta`"),
    ]:
        with pytest.raises(LeakgaugeError, match=said):
            leakgauge.harden(
                module, trainer=f"{file}:{name}", out=tmp_path, **halves(TABLE), **more
            )


def test_a_trainer_that_may_add_noise_gets_a_seed_that_nobody_knows(own_code, tmp_path):
    with planned(own_code[1], halves(TABLE), tmp_path, trainer=f"{own_code[0]}:train") as (
        plan,
        given,
    ):
        made = [torch.export.load(written(plan, given, plan.ladders[0][0])) for _ in range(2)]
    assert not made[0].state_dict["0.weight"].equal(made[1].state_dict["0.weight"])


def test_buffers_that_may_hold_records_are_named(own_code, tmp_path):
    own_code[1][0].register_buffer("centres", torch.tensor(X[:2].to_numpy()))
    with planned(own_code[1], halves(TABLE), tmp_path) as (plan, _):
        assert plan.trainer.copied_tensors == ["0.centres"]


def test_a_target_is_hardened_by_dp_sgd_and_its_claim_is_tested(world, tmp_path, in_process):
    member = world.member(world.candidates.ids)
    for name, rows in ("in.npz", member), ("out.npz", ~member):
        world.candidates.take(rows).save(tmp_path / name)
    given = {
        "members": tmp_path / "in.npz",
        "non_members": tmp_path / "out.npz",
        "methods": ["rmia"],
    }
    made = leakgauge.harden(
        world.target,
        epsilon=1,
        max_accuracy_drop="70%",
        canaries=100,
        pairs=2,
        out=tmp_path / "h",
        **given,
    )
    figures = made.figures
    assert (
        figures["chosen"].startswith("DP-SGD")
        and figures["comparison"]["leakage"][1]["direction"] == "fell"
    )
    assert figures["guarantee"]["lower_bound"] < figures["guarantee"]["claimed_epsilon"] == 1
    assert (
        leakgauge.LocalTarget(tmp_path / "h/model").describe().spec.classes
        == world.candidates.classes
    )
