"""The calibrated scorer: what its fits may see, and how an audit runs and labels it."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import leakgauge
from audited import audited
from leakgauge.audits.judge import calibrated
from leakgauge.audits.judge.verdict import Evidence
from leakgauge.methods import make_method
from leakgauge_models.data import Dataset
from one_process import one_process
from owners import fit_first_half, halves, noisy_table
from simulations import audit_of_scores

RECORDS = 1000
STRONGER = "a stronger attacker, who already knows part of the training set"


def scores_of(features, member, x=None, persons=None):
    x = np.arange(len(member)) if x is None else x
    ids = np.arange(len(member)).astype(str)
    data = Dataset(x[:, None].astype("f4"), np.zeros(len(x), int), ids, ("a",))
    data = replace(data, persons=persons)
    return calibrated.cross_fitted(features[:, 0], features, [1] * 7 + [0] * 5, member, data)


def leaky_features(member):
    features = np.random.default_rng(0).normal(size=(len(member), 12))
    features[:, 2] += 2 * member
    return features


@pytest.mark.parametrize("alike", ["person", "copy", "copy of another person's"])
def test_no_record_is_scored_by_a_fit_that_saw_its_membership(alike):
    group = np.arange(RECORDS) // 4
    member = group % 2 == 0
    features = leaky_features(member)
    given = {
        "person": {"persons": group},
        "copy": {"x": group},
        "copy of another person's": {"x": group, "persons": np.arange(RECORDS)},
    }[alike]
    flipped = group == 7
    before = scores_of(features, member, **given)
    after = scores_of(features, member ^ flipped, **given)
    assert np.array_equal(before[flipped], after[flipped])
    assert not np.array_equal(before, after)


def test_one_threshold_serves_folds_whose_fits_saw_other_shares_of_members():
    persons = np.arange(4 * RECORDS)
    in_first_fold = persons % calibrated.FOLDS == 0
    member = np.random.default_rng(1).random(len(persons)) < np.where(in_first_fold, 0.9, 0.1)
    features = leaky_features(member)
    scores = scores_of(features, member, persons=persons)
    # For N(2, 1) against N(0, 1), the log likelihood ratio is 0 at 1.
    on_the_fence = np.abs(features[:, 2] - 1) < 0.3
    for fold in (in_first_fold, ~in_first_fold):
        assert abs(scores[fold & on_the_fence].mean()) < 0.4


def test_it_does_not_learn_that_the_files_differ_in_difficulty():
    member = np.arange(4 * RECORDS) % 2 == 0
    features = np.random.default_rng(0).normal(size=(len(member), 12))
    features[:, 8] += 0.7 * member
    assert roc_auc_score(member, features[:, 8]) > 0.67
    assert roc_auc_score(member, scores_of(features, member)) < 0.53


def test_its_tests_allow_for_twice_the_variance():
    member = np.arange(10) < 5
    plain, stronger = (
        Evidence.of(name, member * 1.0, member, None, 0.01, 5) for name in ("lira", "calibrated")
    )
    assert plain.level == pytest.approx(0.05 / 3 / 5)
    assert norm.isf(stronger.level) ** 2 == pytest.approx(2 * norm.isf(plain.level) ** 2)


TABLE = noisy_table(1600)
UNLIKE = {"arch": "mlp", "epochs": 3, "pairs": 2, "methods": ["learned"]}


def audit_of_forest(out, table=TABLE, **given):
    forest = fit_first_half(RandomForestClassifier(30, random_state=0), table)
    with one_process():
        return audited(forest, out, **{**halves(table), **UNLIKE, **given})


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return audit_of_forest(tmp_path_factory.mktemp("unlike"))


def runs_of(made):
    return {run["name"]: run for run in made.figures["runs"]}


def test_it_finds_more_where_the_references_are_unlike_the_model(made):
    runs, finding = runs_of(made), made.figures["finding"]
    assert finding["run"] == "calibrated"
    assert finding["identified"] > 1.5 * runs["learned"]["at_finding_threshold"]["identified"]
    assert finding["queries"] == runs["learned"]["cost"]["queries"] == len(TABLE)
    risk = made.risk
    assert risk["flagged"][risk["member"] == 1].sum() == finding["identified"]
    members = risk["member"] == 1
    assert roc_auc_score(members, risk["score"]) == pytest.approx(made.figures["auc"]["value"])


def test_it_is_labelled_wherever_the_finding_is(made):
    for text in (made.page, made.terminal, " ".join(made.report.summary.split())):
        assert f"This is {STRONGER}. Without that knowledge," in text
    assert made.figures["finding"]["knows_part_of_training_set"]
    labelled = [name for name, run in runs_of(made).items() if run["knows_part_of_training_set"]]
    assert labelled == ["calibrated"]


def test_references_of_the_models_recipe_do_without_it(tmp_path):
    matched = audit_of_forest(tmp_path, arch=None, epochs=None)
    assert "calibrated" not in runs_of(matched) and not matched.figures["not_run"]
    assert STRONGER not in matched.page


def test_compare_misses_it_only_where_the_later_audit_needed_it(tmp_path):
    member = np.arange(RECORDS) % 2 == 0
    stored = partial(audit_of_scores, leaky_features(member)[:, 2], member, 0 * member, ["a"])
    of_scorer = {"run": "calibrated", "knows_part_of_training_set": True}
    finding = stored().document["finding"] | of_scorer
    stored(tmp_path / "old", finding=finding, runs=[{"name": "lira"}, {"name": "calibrated"}])
    stored(tmp_path / "own recipe")
    stored(tmp_path / "left out", not_run={"calibrated": "it needs answers"})

    def gate(later):
        both = [tmp_path / "old", tmp_path / later]
        return leakgauge.compare(both, out=tmp_path / "out", fail_on_rise=True)

    compared = gate("own recipe")
    assert compared.passed and STRONGER in " ".join(compared.summary.split())
    with pytest.raises(leakgauge.LeakgaugeError, match="weaker audit"):
        gate("left out")


def test_it_scores_only_what_a_budget_paid_for(tmp_path):
    runs = runs_of(audit_of_forest(tmp_path, budget=900))
    assert runs["calibrated"]["records"] == runs["learned"]["records"]
    assert runs["calibrated"]["records"]["scored"] == 900


def test_a_tiny_audit_leaves_it_out(tmp_path):
    made = audit_of_forest(tmp_path, TABLE[:180])
    assert "needs answers for 100 members" in made.figures["not_run"]["calibrated"]


def test_it_does_not_mistake_swapped_files_for_leakage(tmp_path):
    made = audit_of_forest(tmp_path, members=TABLE[800:], non_members=TABLE[:800])
    assert made.figures["leakage_detected"] is None
    assert "difference between the two sets" in made.figures["not_run"]["calibrated"]


def test_a_confounded_audit_leaves_it_out(tmp_path):
    table = TABLE[:600].assign(x1=TABLE["x1"][:600] + (np.arange(600) < 300))
    with one_process():
        model = fit_first_half(LogisticRegression(), table)
        made = audited(model, tmp_path, **halves(table), **UNLIKE)
    assert made.figures["confounded"] and "calibrated" in made.figures["not_run"]


def test_attack_has_no_such_method():
    with pytest.raises(leakgauge.LeakgaugeError, match="calibrated"):
        make_method("calibrated", {}, has_references=True)
