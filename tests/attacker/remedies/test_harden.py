"""A forest with a rare class, hardened from start to end."""

import shutil
from types import SimpleNamespace

import joblib
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LinearRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from typer.testing import CliRunner

import leakgauge
from helpers import strict_json
from leakgauge import LeakgaugeError
from leakgauge.cli import app
from leakgauge.remedies import estimators, runner, trials
from leakgauge_models.runtimes import ModelOptions, open_runtime
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from one_process import one_process
from owners import fit_first_half, halves, noisy_table, rare_class_table, saved
from remedy_steps import offer_only

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["rmia"]}


@pytest.fixture(scope="module")
def forest(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("forest"), rare_class_table(1200)
    own = fit_first_half(RandomForestClassifier(8, random_state=0, n_jobs=2), table)
    file, files = saved(own, folder / "model.joblib"), halves(table, folder)
    given = {**files, **QUICK, "model_options": {"allow_pickle": True}}
    with one_process():
        made = leakgauge.harden(file, out=folder / "safe", max_accuracy_drop="3%", **given)
    return SimpleNamespace(
        **locals(), out=folder / "safe", new=joblib.load(folder / "safe/model.joblib")
    )


def test_it_leaks_less_within_the_limit_and_a_separate_audit_agrees(forest, tmp_path):
    others, figures = forest.table[600:], forest.made.figures
    for score, change in zip(
        (accuracy_score, balanced_accuracy_score), figures["comparison"]["accuracy"], strict=False
    ):
        old, new = (
            score(others["label"], m.predict(others.drop(columns="label")))
            for m in (forest.own, forest.new)
        )
        assert (change["before"]["value"], change["after"]["value"]) == pytest.approx((old, new))
        assert old - new <= 0.03
    share = figures["comparison"]["leakage"][0]
    assert share["after"]["value"] < share["before"]["value"] and figures["gate_failures"] == []
    assert figures["comparison"]["leakage"][1]["direction"] == "fell"
    separate = leakgauge.audit(forest.out / "model.joblib", out=tmp_path, **forest.given).figures
    assert separate["auc"]["value"] == pytest.approx(
        figures["comparison"]["leakage"][1]["after"]["value"]
    )


def test_the_fields_and_the_summary_are_those_of_the_two_audits(forest):
    report = forest.made
    before, after = (strict_json(forest.out / name / "report.json") for name in ("before", "after"))
    assert isinstance(report, leakgauge.HardenReport)
    assert report.passed is True and report.gate_failures == []
    assert (report.severity_before, report.severity) == (before["severity"], after["severity"])
    assert report.identified_before == before["finding"]["identified"]
    assert report.identified == after["finding"]["identified"] < report.identified_before
    assert report.model == forest.out / "model.joblib" and report.accuracy_drop <= 0.03
    assert report.script == forest.out / report.figures["script"] and report.script.is_file()
    lines = [line for line in report.summary.splitlines() if line]
    assert len(lines) <= 20 and "───" not in report.summary
    summary = " ".join(report.summary.split())
    assert summary.startswith(report.figures["headline"][0]) and "within the limit" in summary


def test_a_model_that_settings_alone_do_not_give_is_left_to_the_script(forest):
    report, private = forest.made, strict_json(forest.out / "retraining.json")
    assert "calibrated" in report.figures["chosen"] or "distil" in report.figures["chosen"]
    assert report.settings is report.figures["settings"] is private["settings"] is None
    for code in (report.figures["code"], private["code"]):
        with pytest.raises(RuntimeError, match=r"Use retrain\.py"):
            exec(code, {"model": clone(forest.own)})
    page = report.page.read_text()
    assert "python retrain.py" in page and "set_params" not in page


def test_the_settings_on_the_page_are_the_written_models(tmp_path, monkeypatch):
    table = noisy_table(400).assign(label=lambda own: own["x0"] + own["label"] * own["x1"])
    own = fit_first_half(RandomForestRegressor(5, random_state=0), table)
    given = {"max_accuracy_drop": "30%", **halves(table), **QUICK}
    offer_only(monkeypatch, estimators.ladders_for)
    made = leakgauge.harden(own, out=tmp_path, **given)
    new = open_runtime(made.model, ModelOptions()).estimator
    exec(made.text.splitlines()[-1].strip(), {"model": (model := clone(own))})
    assert model.get_params() == new.get_params() | {"random_state": 0} != own.get_params()
    assert made.settings.items() <= new.get_params().items()


def test_the_chosen_option_leaks_least_in_its_worst_group_of_those_that_fit(forest):
    options, listed = forest.made.figures["options"], pd.read_csv(forest.out / "options.csv")
    assert [*listed] == [
        *("name", "accuracy", "identified", "chosen"),
        *("balanced_accuracy", "roc_auc", "brier", "log_loss", "worst_group"),
    ]
    for column, measure in (("roc_auc", "ROC AUC"), ("brier", "Brier score")):
        assert [*listed[column]] == [round(each["accuracies"][measure], 4) for each in options]
    assert [*listed["name"]] == [each["name"] for each in options]
    (chosen,) = (each for each in options if each["status"] == "chosen")
    assert [*listed["name"][listed["chosen"] == 1]] == [chosen["name"]] and chosen["models"] == 8
    least = min((o["worst_group"] for o in options if o["status"] == "fits"), default=1)
    assert chosen["worst_group"] <= least + 0.005
    limits = forest.made.figures["limits"]
    for each in options[1:]:
        is_past = any(each["drops"][measure] > limit for measure, limit in limits.items())
        assert is_past == (each["status"] == "past the limit")
    assert sum(each["models"] == 4 for each in options) > len(options) / 2


def test_the_quota_holds_the_attack_to_ten_members(forest):
    quota, after = forest.made.figures["quotas"]["after"][10], forest.out / "after"
    risk = pd.read_csv(after / "risk.csv").query("member == 1 and flagged == 1")
    sent = pd.read_csv(after / "runs/rmia/scores.csv")["id"]
    found = sent.isin("members/" + risk["id"].astype(str)).cumsum()
    assert found[quota - 1] <= 10 and f"--quota {quota}" in forest.made.page.read_text()


def test_an_interrupted_search_trains_only_what_it_lacks(forest, tmp_path, monkeypatch):
    shutil.copytree(forest.out, out := tmp_path / "safe")
    for file in (lost := trials.stored_files(out / "trials")[:3]):
        file.write_bytes(b"cut short")
    fit, trained, audited = trials._fit, [], (out / "before/report.json").read_bytes()
    monkeypatch.setattr(trials, "_fit", lambda *given: (trained.append(given), fit(*given))[1])
    made = leakgauge.harden(forest.file, out=out, max_accuracy_drop="3%", **forest.given)
    assert len(trained) == len(lost) and (out / "before/report.json").read_bytes() == audited
    assert made.figures["options"] == forest.made.figures["options"]


@pytest.mark.parametrize("drop", [0.031, 0.2])
def test_a_model_that_misses_the_limit_makes_way_for_a_milder_one(
    drop, forest, tmp_path, monkeypatch
):
    shutil.copytree(forest.out, out := tmp_path / "safe")
    drops = iter([{"accuracy": drop}, {"accuracy": 0}])
    monkeypatch.setattr(runner, "_drops", lambda *_: next(drops))
    made = leakgauge.harden(forest.file, out=out, max_accuracy_drop="3%", **forest.given)
    ((first, lost),) = made.figures["missed_limit"].items()
    assert lost == {"accuracy": drop} and made.figures["chosen"] not in (first, None)
    assert "a little optimistic" in made.page.read_text()


def test_where_nothing_fits_the_nearest_is_shown_and_no_model_stays(tmp_path):
    table = noisy_table(400, 2).assign(label=lambda own: (own["x0"] // 1 + own["x1"] // 1) % 2)
    file = saved(fit_first_half(KNeighborsClassifier(3), table), tmp_path / "own.joblib")
    members, others = halves(table, tmp_path).values()
    line = f"harden {file} --allow-pickle --members {members} --non-members {others} --pairs 2"
    line += f" --method rmia --out {tmp_path}/out --max-accuracy-drop"
    said = CliRunner().invoke(app, [*line.split(), "50%", "--budget", "20"])
    assert "may leak far more" in said.output
    assert "does not show what quota" in (tmp_path / "out/index.html").read_text()
    assert "not reached" not in (tmp_path / "out/index.html").read_text()
    assert (tmp_path / "out/model.joblib").exists()
    said = CliRunner().invoke(app, [*line.split(), "0"])
    assert said.exit_code == 3 and "No option fits the limit of 0 points" in said.output
    assert "earlier run into this folder was removed" in said.output
    figures = strict_json(tmp_path / "out/report.json")
    assert figures["nearest"].startswith("n_neighbors=") and figures["chosen"] is None
    assert not [*tmp_path.glob("out/model*"), *tmp_path.glob("out/after/report.json")]


def test_the_owners_files_are_never_replaced(forest, tmp_path):
    before = forest.file.read_bytes()
    with pytest.raises(LeakgaugeError, match=r"model.joblib is not from `leakgauge harden`"):
        leakgauge.harden(forest.file, out=forest.folder, **forest.given)
    shutil.copytree(forest.out, out := tmp_path / "safe")
    with pytest.raises(LeakgaugeError, match="is an input"):
        leakgauge.harden(out / "model.joblib", out=out, **forest.given)
    shutil.copy(forest.file, out / "model.joblib")
    with pytest.raises(LeakgaugeError, match="would be replaced"):
        leakgauge.harden(forest.file, out=out, **forest.given)
    assert forest.file.read_bytes() == (out / "model.joblib").read_bytes() == before


def test_what_cannot_be_hardened_is_refused_before_any_work(forest, tmp_path):
    given, out = forest.given, tmp_path / "out"
    # Free text rules out distillation, and a plain linear model has no setting to tighten.
    notes = [f"seen on day {n} for a cough" for n in range(100)]
    numbers = noisy_table(100).assign(label=lambda own: own["x0"] + own["x1"] ** 2, note=notes)
    without_notes = make_column_transformer(("drop", ["note"]), remainder="passthrough")
    linear = make_pipeline(without_notes, LinearRegression())
    for model, more, said in [
        (forest.file, {"epsilon": 8, "delta": 0}, "needs a --delta above 0"),
        (forest.file, {"pairs": 0}, "needs 2 or more --pairs"),
        (forest.file, {"max_accuracy_drop": 2}, "Give a share such as"),
        (forest.file, {"canaries": 1}, "--canaries is from"),
        (forest.own.predict_proba, {}, "does not show how"),
        (fit_first_half(linear, numbers), halves(numbers), "such as Ridge"),
    ]:
        with pytest.raises(LeakgaugeError, match=said):
            leakgauge.harden(model, out=out, **given | more)
    assert "Expect roughly" in leakgauge.harden(forest.file, out=out, dry_run=True, **given).text
    assert not out.exists()


@pytest.mark.long
def test_an_endpoint_of_labels_alone_is_told_what_was_not_checked(serve, tmp_path):
    table = noisy_table(200)
    own = fit_first_half(KNeighborsClassifier(1), table)
    files = halves(table, tmp_path)
    config = ServiceConfig.checked({"members": str(files["members"])})
    served = open_served(str(saved(own, tmp_path / "own.skops")), config)
    running = serve(served.model, served.training_set, endpoints=["label"])
    given = {**files, "pairs": 2, "methods": ["label-walk"], "max_accuracy_drop": "20%"}
    made = leakgauge.harden(running.address, like=own, out=tmp_path / "safe", **given)
    said = " ".join(made.text.split())
    assert "balanced accuracy was held to the limit only in the search" in said
    assert "from “labels only” to “full scores”" in said
