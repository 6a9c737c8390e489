"""What harden's lead must say of a model whose overall figures look good."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import xgboost
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import leakgauge
import retrain_steps
from helpers import strict_json
from leakgauge.audits.judge.groups import POOLED
from leakgauge.remedies import runner
from leakgauge.remedies.mean_scores import MeanScore, moved_away
from leakgauge.remedies.options import Option
from leakgauge.remedies.trial_quality import Drop
from leakgauge.remedies.wording import costs, lead, scores
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training import CloneTrainer
from leakgauge_models.training.distillation import Distillation
from one_process import one_process
from owners import fit_first_half, halves, noisy_table, saved
from remedy_steps import offer_only
from simulations import audit_of_scores

QUICK = {"pairs": 2, "methods": ["rmia"], "canaries": 0, "max_accuracy_drop": "50%"}


def hardened(own, table, out, settings, **given):
    """Gives the report, what it was made from, and its summary on one line."""
    results, write_page = [], runner.write_page
    with one_process(), pytest.MonkeyPatch.context() as patch:
        offer_only(patch, lambda *_, **__: [[Option(settings)]])
        patch.setattr(CloneTrainer, "calibration_floor", None)
        patch.setattr(runner, "write_page", lambda *a: results.append(a[0]) or write_page(*a))
        made = leakgauge.harden(own, out=out, **halves(table), **QUICK, **given)
    return SimpleNamespace(made=made, result=results[0], said=" ".join(made.summary.split()))


@pytest.fixture(scope="module")
def pooled(tmp_path_factory):
    """A remedy that gives up on the class "sick", which is pooled with one of three people."""
    table, out = noisy_table(800), tmp_path_factory.mktemp("pooled")
    table["label"] = np.where(table["x0"] + table["label"] > 1, "sick", "well")
    table.loc[table.index % 400 < 3, "label"] = "kuru"
    own = fit_first_half(RandomForestClassifier(10, random_state=0), table)
    remedy = {
        "min_samples_leaf": 25,
        "max_features": 0.5,
        "class_weight": {"well": 4, "sick": 1, "kuru": 1},
    }
    keep = ["roc-auc=none", "brier=none"]
    file = saved(own, out / "own.skops")
    return hardened(file, table, out / "safer", remedy, cut_off="sick=0.5", keep=keep)


def test_a_fall_in_the_pool_is_in_the_lead(pooled):
    top = pooled.made.page.read_text().partition('<div class="headline">')[2].partition("</div>")[0]
    for text in (top, pooled.said):
        assert "Accuracy in the pool of small groups by class fell from" in text


def test_private_decisions_get_a_rounded_share(pooled):
    share = pooled.made.decisions["changed"] / pooled.made.decisions["records"]
    assert share > 0.1 and f"about {round(20 * share) * 5}% of the decisions" in pooled.said


def test_balanced_accuracy_is_shared_in_whole_points(pooled):
    figures, out = pooled.made.figures, pooled.made.page.parent
    audit = strict_json(out / "before/report.json")["accuracy"]
    name = "balanced accuracy"
    header, *rows = (line.split(",") for line in (out / "options.csv").read_text().splitlines())
    shared = [
        *(figures["measures"][name][key] for key in ("before", "after", "drop")),
        *(option[key][name] for option in figures["options"] for key in ("accuracies", "drops")),
        *(audit["overall"][name][key] for key in ("value", "low", "high")),
        float(rows[0][header.index("balanced_accuracy")]),
    ]
    assert shared == [round(value, 2) for value in shared] and POOLED in audit["classes"]
    assert pooled.made.drops[name] != figures["measures"][name]["drop"]


def test_a_pooled_class_has_its_mean_probability_only_in_the_private_file(pooled):
    private = strict_json(pooled.made.page.with_name("retraining.json"))["moved_scores"]
    assert [score["class_name"] for score in private] == ["well", "sick"]
    assert "class “well” are now too high" in pooled.said and "of a pooled class" in pooled.said
    assert f"is {private[0]['after']:.1%}, where" in pooled.said and "sick" not in pooled.said


def test_the_summary_has_breaks_and_gives_the_leakage_once(pooled):
    share = pooled.result.comparison.share
    assert pooled.said.count(f"from {share.before.value:.1%} to {share.after.value:.1%}") == 1
    assert pooled.made.summary.count("\n\n") >= 4


def test_too_few_non_members_qualify_the_lead(pooled):
    result = pooled.result
    assert "too few to rule out a loss" not in costs.in_lead(result)
    cost = result.costs[0]
    limits = replace(result.goal.limits, stated={cost.measure: cost.drop + 0.001})
    tight = replace(result, goal=replace(result.goal, limits=limits))
    assert "too few to rule out a loss past the limit in accuracy." in costs.in_lead(tight)


def test_a_leak_that_only_the_auc_shows_is_explained(pooled):
    after = pooled.result.after
    figures = after.figures.model_copy(update={"leakage_detected": True, "worst_group": None})
    by_auc = replace(pooled.result, after=replace(after, figures=figures))
    assert after.detection is None and "AUC, which is" not in pooled.said
    assert f"AUC, which is {figures.auc.value:.3f}" in " ".join(lead.paragraphs(by_auc))


def test_looser_limits_are_advised_only_where_an_option_leaks_clearly_less(pooled, monkeypatch):
    after, search = pooled.result.after, pooled.result.search
    figures = after.figures.model_copy(update={"severity": "moderate"})
    result = replace(pooled.result, after=replace(after, figures=figures))
    assert "No costlier option" in " ".join(lead.paragraphs(result))
    monkeypatch.setattr(search, "fits_well", lambda option: option is search.tried[1])
    leaky = replace(search.estimates[search.chosen], worst_group=0.2)
    monkeypatch.setattr(search, "helps", lambda option: option is search.tried[1])
    monkeypatch.setitem(search.estimates, search.chosen, leaky)
    monkeypatch.setitem(search.estimates, search.tried[0], replace(leaky, worst_group=0.05))
    assert "may allow a stronger remedy" in " ".join(lead.paragraphs(result))
    costly = replace(leaky, worst_group=0.05, drops={"accuracy": Drop(0.9, 0.01)})
    monkeypatch.setitem(search.estimates, search.tried[0], costly)
    said = " ".join(lead.paragraphs(result))
    assert "left 5% of the worst group identified, against 20%. To take it, give --" in said


def test_a_model_that_was_set_aside_is_told_from_the_chosen_one(pooled, monkeypatch):
    search = pooled.result.search
    missed = replace(search.chosen, curve=Curve(slope=2, offsets=()))
    monkeypatch.setattr(search, "misses", {missed: {"accuracy": 0.6}})
    said = " ".join(costs.in_detail(pooled.result))
    assert "set aside one with the same training and a curve, which lost 60.0 points" in said


@pytest.mark.parametrize(("of_curve", "of_teachers"), [(0, 0), (0.2, 0), (0, 0.2), (0.2, 0.2)])
def test_a_tilt_is_not_called_a_correction(of_curve, of_teachers):
    curve, distillation = Curve(slope=1, offsets=(), tilt=of_curve), Distillation(tilt=of_teachers)
    trainer = SimpleNamespace(curve=curve, distillation=distillation, curve_wrapper="")
    result = SimpleNamespace(trainer=trainer)
    said = " ".join([*scores.on_curve(result), *scores.on_tilt(result)])
    assert ("corrects" not in said) == ("balanced-accuracy=none" in said) == bool(of_curve)
    assert ("tilted: rare classes" in said) == bool(of_curve or of_teachers)


@pytest.mark.parametrize(("old", "new", "is_off"), [(0, 0.6, True), (0.6, 0, False), (0, 0, False)])
def test_a_mean_probability_that_moves_away_from_the_true_share(old, new, is_off):
    random, member = np.random.default_rng(0), np.arange(2000) < 1000
    odds = random.normal(size=2000) - 2
    labels = 1 * (random.random(2000) < expit(odds))
    outcomes = audit_of_scores(odds, member, labels, ["no", "yes"]).outcomes
    sides = [replace(outcomes, outputs=np.c_[0 * odds, odds + shift]) for shift in (old, new)]
    means = (each[~member].mean() for each in (labels, expit(odds + old), expit(odds + new)))
    expected = MeanScore("yes", *map(pytest.approx, means))
    assert moved_away(*sides)[:1] == ([expected] if is_off else [])


def test_a_regressor_has_no_classes(tmp_path):
    table = noisy_table(400).assign(label=lambda own: own["x0"] + own["label"] * own["x1"])
    own = fit_first_half(RandomForestRegressor(5, random_state=0), table)
    found = hardened(own, table, tmp_path, {"min_samples_leaf": 20})
    assert "class or group" not in found.made.text and "range of labels" in found.made.text


def test_a_booster_that_stopped_early(tmp_path):
    table = noisy_table(400)
    fit, check = (
        xgboost.DMatrix(half.drop(columns="label"), half["label"])
        for half in (table[:200], table[200:])
    )
    stopping = {"evals": [(check, "check")], "early_stopping_rounds": 10, "verbose_eval": False}
    own = xgboost.train({"objective": "binary:logistic", "nthread": 1}, fit, 100, **stopping)
    found = hardened(own, table, tmp_path, {"min_child_weight": 10})
    for text in (found.said, found.made.page.read_text()):
        assert f"--model-option rounds={own.best_iteration + 1}" in text
        assert "remove any fixed iteration_range" in text
    new = xgboost.Booster(model_file=found.made.model)
    assert new.best_iteration == new.num_boosted_rounds() - 1


def test_the_script_saves_the_best_round_too(tmp_path):
    table = noisy_table(400)
    x, y = table.drop(columns="label"), table["label"]
    own = xgboost.XGBClassifier(n_jobs=1, early_stopping_rounds=3)
    own.fit(x[:200], y[:200], eval_set=[(x[200:], y[200:])], verbose=False)
    files = halves(table, tmp_path)
    with retrain_steps.hardened(own, files, tmp_path / "safer", {"max_depth": 2}) as written:
        retrain_steps.run_here(written.script)
    for file in (written.model, written.retrained):
        assert xgboost.Booster(model_file=file).best_iteration == own.best_iteration


def test_a_second_private_model_spends_epsilon_again(tmp_path):
    table = noisy_table(400)
    own = fit_first_half(RandomForestClassifier(5, random_state=0), table)
    runs = [hardened(own, table, tmp_path, {"max_depth": 2}, epsilon=each) for each in (20, 30)]
    assert ["spends ε twice" in run.said for run in runs] == [False, True]
