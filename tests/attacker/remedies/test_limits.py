"""--keep and --max-accuracy-drop: how they are read, and what a model can be held to."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from typer.testing import CliRunner

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.cli import app
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.remedies.limits import Limits
from leakgauge.remedies.measurable import with_outputs
from leakgauge.remedies.options import Option
from leakgauge.remedies.wording.limits import flags_to_allow
from leakgauge_models.tasks import ModelSpec
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from owners import fit_first_half, halves, noisy_table, saved
from remedy_steps import offer_only, planned

pytestmark = pytest.mark.usefixtures("in_process")
TWO, THREE, NUMBERS = (ModelSpec(shape=(1,), classes=tuple(c)).task for c in ("ab", "abc", ""))
USUAL = {"accuracy": 0.01, "balanced accuracy": 0.01, "ROC AUC": 0.01, "Brier score": 0.005}
TABLE = noisy_table(200)


def test_one_number_sets_every_usual_limit():
    assert Limits.parse().of(TWO) == USUAL
    doubled = {name: 2 * limit for name, limit in USUAL.items()}
    assert Limits.parse(None, "2%").of(TWO) == Limits.parse("accuracy=2%").of(TWO) == doubled
    assert Limits.parse(None, 0.02).of(THREE) == dict.fromkeys(USUAL, 0.02)
    assert (
        Limits.parse("r2=0.03").of(NUMBERS) == Limits.parse(None, "3%").of(NUMBERS) == {"R²": 0.03}
    )


@pytest.mark.parametrize(
    "keep",
    [
        ["roc-auc=0.02", "log-loss=0.1", "brier=none"],
        ["AUC = 2%", "Log_Loss=.1", "brier_score=None", "roc_auc=0.02"],
        "auroc=2 %, logloss=1e-1,Brier=off",
        {"ROC AUC": 0.02, "log_loss": "0.1", "brier": None},
    ],
)
def test_limits_are_read_as_people_type_them(keep):
    expected = {"accuracy": 0.01, "balanced accuracy": 0.01, "ROC AUC": 0.02, "log loss": 0.1}
    assert Limits.parse(keep).of(TWO) == expected


def test_lifting_the_limit_on_accuracy_lifts_no_other():
    assert Limits.parse("accuracy=none").of(TWO).items() == USUAL.items() - {("accuracy", 0.01)}


@pytest.mark.parametrize(
    ("keep", "drop", "message"),
    [
        ("accuracy=2", None, "such as 0.02 or 2%"),
        ("accuracy=1", None, "such as 0.02 or 2%"),
        ("roc-auc=0.85", None, "not the value that it must reach"),
        ("accuracy=90%", None, "not the value that it must reach"),
        ("brier=-0.01", None, "brier is '-0.01'"),
        ("brier=0,01", None, "brier is '0,01'"),
        ("brier=", None, "brier is ''"),
        ("log-loss=5%", None, "log-loss is '5%'"),
        ("log-loss=nan", None, "log-loss is 'nan'"),
        ({"auc": True}, None, "roc-auc is 'True'"),
        ("f1=0.01", None, "no measure 'f1'. Give one of accuracy, "),
        ("roc-auc", None, "Give NAME=LIMIT"),
        (0.01, None, "Give NAME=LIMIT"),
        (["auc=1%", "roc-auc=2%"], None, "two limits on ROC AUC"),
        ("accuracy=2%", "1%", "two limits on the same measure"),
    ],
)
def test_a_limit_that_could_be_misread_is_refused(keep, drop, message):
    with pytest.raises(LeakgaugeError, match=message):
        Limits.parse(keep, drop)


def test_the_flags_that_are_suggested_allow_the_drops():
    drops = {"accuracy": 0.0212, "ROC AUC": 0.0301, "log loss": 0.7}
    assert flags_to_allow(drops, Limits(), TWO) == (
        "--max-accuracy-drop 2.2% --keep roc-auc=0.031 --keep log-loss=none"
    )
    assert flags_to_allow(drops, Limits.parse("accuracy=0"), TWO).startswith("--keep accuracy=2.2%")


def test_the_command_says_first_what_it_will_hold(tmp_path):
    file = saved(fit_first_half(DecisionTreeClassifier(), TABLE), tmp_path / "model.skops")
    members, others = halves(TABLE, tmp_path).values()
    line = f"harden {file} --members {members} --non-members {others} --out {tmp_path}/out "
    line += "--dry-run --keep auc=0.02 --keep balanced-accuracy=none --cut-off 1=80%"
    assert (
        "may be worse by at most 1 point in accuracy, 0.02 in the model's ROC AUC, and 0.005 in "
        "the Brier score."
    ) in CliRunner().invoke(app, line.split()).stdout


@pytest.mark.parametrize(
    ("model", "given", "message"),
    [
        (SVC(), {"keep": "r2=0.01"}, "r2 is not for classification"),
        (SVC(), {"keep": "brier=0.01"}, "gives margins"),
        (SVC(), {"cut_off": 0.8}, "gives margins"),
        (SVC(), {"keep": "auc=1%", "model_options": {"outputs": "labels"}}, "gives only labels"),
        (RandomForestRegressor(2), {"keep": "accuracy=1%"}, "not for regression, which has: r2"),
        (RandomForestRegressor(2), {"cut_off": "80%"}, "in the unit of its predictions"),
        (DecisionTreeClassifier(), {"cut_off": 80}, "above 0 and below 1"),
        (DecisionTreeClassifier(), {"cut_off": "yes=0.8"}, "names the class 'yes'"),
    ],
)
def test_what_the_model_cannot_give_is_refused_before_any_work(model, given, message, tmp_path):
    with pytest.raises(LeakgaugeError, match=message):
        leakgauge.harden(
            fit_first_half(model, TABLE), out=tmp_path / "out", **halves(TABLE), **given
        )
    assert not (tmp_path / "out").exists()


def hardened(model, out, **given):
    quick = {"pairs": 2, "methods": ["rmia"], "canaries": 0, "max_accuracy_drop": "30%"}
    made = leakgauge.harden(model, out=out, **halves(TABLE) | quick | given)
    kept = {name: each["kept"] for name, each in made.figures["measures"].items()}
    return made, kept, " ".join(made.summary.split())


def test_margins_are_held_to_their_ranking_and_not_as_probabilities(tmp_path, monkeypatch):
    offer_only(monkeypatch, lambda *_, **__: [[Option({"C": 0.5})]])
    made, kept, summary = hardened(fit_first_half(SVC(C=100, gamma=1), TABLE), tmp_path)
    assert kept == dict.fromkeys(USUAL, True) | {"Brier score": None, "log loss": None}
    assert "not probabilities, the Brier score was neither measured nor held" in summary
    assert "Brier score" not in {*made.figures["limits"], *made.figures["options"][0]["drops"]}


def serving(serve, model, files, folder, **settings):
    config = ServiceConfig.checked({"members": str(files["members"])})
    served = open_served(str(saved(model, folder / "own.skops")), config)
    return serve(served.model, served.training_set, **settings)


def test_an_endpoint_that_rounds_is_not_said_to_keep_what_was_not_measured(serve, tmp_path):
    own, files = fit_first_half(DecisionTreeClassifier(), TABLE), halves(TABLE, tmp_path)
    address = serving(serve, own, files, tmp_path, disclosure={"decimals": 1}).address
    with pytest.raises(LeakgaugeError, match=r"alters its scores \(decimals = 1\)"):
        hardened(address, tmp_path / "out", like=own, keep="auc=1%", **files)
    made, kept, summary = hardened(address, tmp_path / "out", like=own, **files)
    assert kept["accuracy"] is True and kept["ROC AUC"] is None is made.figures["within_limit"]
    assert "ROC AUC and the Brier score were held to the limit only in the search" in summary
    assert "type is DecisionTreeClassifier, which may not be that of yours." in summary


def test_a_new_model_that_lacks_the_old_ones_probabilities_fails(tmp_path, monkeypatch):
    offer_only(monkeypatch, lambda *_, **__: [[Option({"C": 0.5})]])
    own = fit_first_half(DecisionTreeClassifier(random_state=0), TABLE)
    made, kept, summary = hardened(own, tmp_path, like=SVC(C=100, gamma=1))
    assert made.gate_failures[0] == "it gives no scores with which to hold the Brier score"
    assert kept["Brier score"] is None and made.figures["within_limit"] is False
    assert "type is SVC, where that of yours is DecisionTreeClassifier." in summary


def test_an_endpoints_outputs_are_recovered_from_an_earlier_releases_audit(serve, tmp_path):
    own, files = fit_first_half(DecisionTreeClassifier(max_depth=3), TABLE), halves(TABLE, tmp_path)
    running = serving(serve, own, files, tmp_path)
    quick = {"like": own, "pairs": 2, "methods": ["loss"]}
    with planned(running.address, files, tmp_path / "out", **quick) as (plan, _):
        plan.audit.run()
        stored = StoredAudit.read(tmp_path / "out/before", "before")
        earlier = replace(stored, outcomes=replace(stored.outcomes, outputs=None))
        outputs = with_outputs(earlier, plan.audit).outcomes.outputs
    expected = own.predict_proba(TABLE[100:].drop(columns="label"))
    found = np.exp(outputs[~np.isnan(outputs[:, 0])])
    np.testing.assert_allclose(np.sort(found[:, 1]), np.sort(expected[:, 1]), atol=1e-6)
