"""How compare treats the measures of a model's scores."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import leakgauge
from leakgauge.comparisons.comparison import Comparison
from simulations import audit_of_scores

SIZE = 500
MEMBER = np.arange(2 * SIZE) < SIZE


def records(random):
    """Each record's true log-odds, its label, and the score that an attacker gives it."""
    odds = 2 * random.normal(size=2 * SIZE)
    labels = 1 * (random.random(2 * SIZE) < expit(odds))
    return odds, labels, random.normal(size=2 * SIZE) + MEMBER


def audit_with(odds, labels, scores, folder=None, answered=~MEMBER, **more):
    """An audit of a model that gives these log-odds."""
    audit = audit_of_scores(scores, MEMBER, labels, ["no", "yes"], folder)
    outputs = np.where(answered[:, None], np.column_stack([0 * odds, odds]), np.nan)
    errors = np.where(answered, (odds > 0) != labels, np.nan)
    outcomes = replace(audit.outcomes, **{"errors": errors, "outputs": outputs} | more)
    if folder is not None:
        outcomes.write(folder, {})
    return replace(audit, outcomes=outcomes)


def overall(old, new):
    return {each.measure: each for each in Comparison(old, new).accuracy if each.group is None}


def test_shrunken_scores_are_named_and_do_not_fail_the_gate(tmp_path):
    odds, labels, scores = records(np.random.default_rng(0))
    for name, slope in (("old", 1), ("new", 0.1)):
        (tmp_path / name).mkdir()
        audit_with(slope * odds, labels, scores, tmp_path / name)
    audits = [tmp_path / "old", tmp_path / "new"]
    made = leakgauge.compare(audits, out=tmp_path / "out", fail_on_rise=True)
    summary = " ".join(made.summary.split())
    assert made.passed and "The Brier score rose from" in summary and "Log loss rose" in summary
    assert "model's ROC AUC" in made.text and "attacker's AUC" in made.text
    assert made.text.count("AUC") == 2


def test_a_measure_is_compared_only_where_both_audits_have_it():
    given = records(np.random.default_rng(0))
    whole, of_labels = audit_with(*given), ["accuracy", "balanced accuracy"]
    assert [*overall(whole, whole)] == [*of_labels, "ROC AUC", "Brier score", "log loss"]
    assert [*overall(audit_with(*given, outputs=None), whole)] == of_labels
    assert [*overall(whole, audit_with(*given, are_margins=True))] == [*of_labels, "ROC AUC"]


def test_an_audit_that_reached_only_the_hard_records_is_compared_on_those():
    odds, labels, scores = records(np.random.default_rng(0))
    hard = ~MEMBER & (np.abs(odds) < 1)
    found = overall(
        audit_with(odds, labels, scores, answered=hard), audit_with(odds, labels, scores)
    )
    assert [each.size for each in found.values()] == [0] * 5
    assert found["ROC AUC"].after.value == pytest.approx(roc_auc_score(labels[hard], odds[hard]))


def test_the_five_measures_share_one_chance_of_a_false_change():
    random, false_changes = np.random.default_rng(0), 0
    for _ in range(200):
        odds, labels, scores = records(random)
        audits = [audit_with(odds + random.normal(size=len(odds)), labels, scores) for _ in "ab"]
        false_changes += any(
            each.direction in ("rose", "fell") for each in overall(*audits).values()
        )
    assert false_changes <= 10
