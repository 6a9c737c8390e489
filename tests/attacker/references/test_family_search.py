"""The search for the family that answers like a model, and the models that it trains."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import wasserstein_distance
from sklearn.ensemble import ExtraTreesClassifier, GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from leakgauge.references import family_search
from leakgauge.references.designs import ComplementaryPairs
from leakgauge.references.family_search import Replies, choose_family, distance, votes_in
from leakgauge_models.data import load_data
from leakgauge_models.tasks import Disclosure
from leakgauge_models.tasks.class_outputs import log_of
from leakgauge_models.training.families import FAMILIES
from leakgauge_models.training.family_models import FamilyModel, Problem
from owners import fit_first_half, noisy_table


def problem_of(table, folder):
    table.to_csv(folder / "table.csv", index=False)
    return Problem(load_data(folder / "table.csv"), "classification")


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize(
    ("family", "model", "policy"),
    [
        ("boosted-trees", GradientBoostingClassifier(random_state=0), Disclosure(decimals=2)),
        ("network", MLPClassifier(max_iter=300, random_state=0), Disclosure()),
        ("forest", ExtraTreesClassifier(20, random_state=0), Disclosure()),
        ("linear", LogisticRegression(), Disclosure()),
    ],
)
def test_it_finds_the_models_own_family(tmp_path, monkeypatch, family, model, policy):
    monkeypatch.setattr(family_search, "_MAX_TRIALS", 8)
    if family == "linear":  # as for a large table
        monkeypatch.setattr(family_search, "_LARGE", 500)
    table = noisy_table()
    problem = problem_of(table, tmp_path)
    outputs = log_of(fit_first_half(model, table).predict_proba(table.drop(columns="label")))
    shown = problem.task.disclose(outputs, policy, np.random.default_rng(0))
    signals = problem.task.signal(shown, problem.labels, policy)
    replies = Replies(
        np.arange(len(table)), signals, policy, votes_in(shown) if policy.is_full else None
    )
    assert choose_family(problem, replies, ComplementaryPairs(), 0).trainer.family == family


def test_the_distance_is_that_to_the_pilots_interval_and_half_of_wassersteins():
    observed, *pilots = np.random.default_rng(0).normal([[0], [1], [0]], 1, (3, 200))
    outside = np.abs(observed - observed.clip(np.min(pilots, axis=0), np.max(pilots, axis=0)))
    overall = np.mean([wasserstein_distance(observed, pilot) for pilot in pilots])
    assert distance(observed, pilots, np.zeros(200)) == pytest.approx(outside.mean() + overall / 2)


def test_votes_are_counted_only_where_probabilities_are_shares_of_them():
    assert votes_in((np.array([0, 3, 14, 35]) / 35).astype(np.float32)) == 35
    assert votes_in(np.random.default_rng(0).random(50)) is None


def test_dates_become_numbers_and_categories_and_gaps_become_marks(tmp_path):
    table = pd.DataFrame(
        {
            "day": ["2020-01-01", "2020-01-03", "2020-01-01", "2020-01-03"],
            "dose": [1.5, np.nan, 5.5, 3.5],
            "ward": ["a", "b", "a", None],
            "label": [0, 1, 0, 1],
        }
    )
    day, dose, *marks = problem_of(table, tmp_path).x.T
    assert day == pytest.approx([-1, 1, -1, 1])
    assert dose == pytest.approx(np.array([-1, 0, 1, 0]) * np.sqrt(2))
    assert np.array_equal(marks, [[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seen", [[0, 2], [2]])
def test_a_class_that_training_never_met_is_impossible(tmp_path, family, seen):
    problem = problem_of(noisy_table(30).assign(label=np.arange(30) % 3), tmp_path)
    rows = np.isin(problem.labels, seen)
    model = FamilyModel.fitted(problem, family, FAMILIES[family].start, rows, 0)
    shares = np.exp(model.predict(problem.candidates.inputs()))
    assert shares[:, seen].sum(axis=1) == pytest.approx(1)
