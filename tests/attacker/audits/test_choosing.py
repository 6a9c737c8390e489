"""An audit searches by default wherever the model's scores may not say all."""

import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from audited import audited
from helpers import opened
from leakgauge_models.data import load_data
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(200)
FOREST = fit_first_half(RandomForestClassifier(50, random_state=0), TABLE)


def is_searched(model, folder, **given):
    forecast = leakgauge.audit(model, out=folder / "out", dry_run=True, **halves(TABLE), **given)
    return "label-walk" in forecast.text


def test_full_scores_are_not_searched_and_the_page_says_so(tmp_path):
    model = fit_first_half(LinearSVC(), TABLE)
    made = audited(model, tmp_path, pairs=2, **halves(TABLE))
    names = [run["name"] for run in made.figures["runs"]]
    assert names == ["learned-top", "learned", "lira", "rmia", "loss"]
    assert "The run label-walk was left out: the model gives full scores" in made.page
    assert made.figures["not_run"]["imia-pgd"] == "the model offers no gradient endpoint"


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("[limits]\nquota = 100_000", False),
        ("[disclosure]\nlabel_only = true", True),
        ("[disclosure]\ndecimals = 2", True),
        ("[disclosure]\nnoise = 1", True),
        ("[disclosure]\ntop_k = 1", True),
    ],
)
def test_a_policy_that_alters_the_scores_brings_the_searches_back(tmp_path, policy, expected):
    (config := tmp_path / "config.toml").write_text(policy)
    assert is_searched(FOREST, tmp_path, config=config) == expected


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), KNeighborsClassifier()])
def test_a_model_whose_scores_take_few_values_is_searched(tmp_path, model):
    assert is_searched(fit_first_half(model, TABLE), tmp_path)


def test_a_function_and_an_endpoint_are_searched_since_they_may_mask_scores(tmp_path, serve):
    assert is_searched(FOREST.predict_proba, tmp_path, like=FOREST)
    members = load_data(halves(TABLE, tmp_path)["members"])
    assert is_searched(serve(opened(FOREST, members), members).address, tmp_path, like=FOREST)
