"""A model that disagrees with references that should be like it gets no clean verdict."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import misreadings
from audited import audited
from helpers import opened
from owners import fit_first_half, halves, noisy_table
from simulations import visits

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["lira"], "fail_above": "10%"}
TABLE = noisy_table(noise=2)
INPUTS = TABLE.drop(columns="label")
RAW = TABLE.assign(**INPUTS * 2 + 0.5)  # as it was before a scaler
REFIT, SCALER = "refitted on all rows", "a scaler or an encoder that is kept apart"


def forest():
    return RandomForestClassifier(20, random_state=0)


def assert_inconclusive(made, cause):
    figures = made.figures
    assert figures["severity"] == "inconclusive" and "is inconclusive" in figures["headline"][0]
    (failure,) = figures["gate_failures"]
    assert failure.startswith("not judged") and cause in failure
    assert all(cause in text for text in (figures["doubts"][0], made.page, made.terminal))
    assert figures["upper_bound"] is None and "no detectable leakage" not in made.page


def test_a_scaler_that_is_kept_apart(tmp_path):
    scaler = StandardScaler().set_output(transform="pandas").fit(RAW[:300].drop(columns="label"))
    model = fit_first_half(forest(), RAW.assign(**scaler.transform(RAW.drop(columns="label"))))
    made = audited(model, tmp_path, **halves(RAW), **QUICK, accept_weak=True)
    assert_inconclusive(made, SCALER)
    assert not made.figures["checks"]["references"]["member_error"]["agrees"]
    assert made.table("The model beside its references")["Error on its members"]["Agrees"] == "no"


def test_a_label_that_was_transformed(tmp_path):
    noise = np.random.default_rng(0).normal(size=600)
    table = TABLE.assign(label=np.exp(0.5 * TABLE["x0"] + 0.6 * noise).round(3))
    model = RandomForestRegressor(20, random_state=0)
    fit_first_half(model, table.assign(label=np.log1p(table["label"])))
    assert_inconclusive(audited(model, tmp_path, **halves(table), **QUICK), "as by a logarithm")


def test_a_poisson_booster_that_was_trained_with_an_offset(tmp_path):
    random = np.random.default_rng(0)
    years = random.uniform(0.4, 1.6, 600)
    table = TABLE.assign(label=random.poisson(years * np.exp(2 + 0.6 * TABLE["x0"])))
    data = lightgbm.Dataset(INPUTS[:300], table["label"][:300], init_score=np.log(years[:300]))
    settings = {"objective": "poisson", "learning_rate": 0.3, "min_data_in_leaf": 5, "verbose": -1}
    made = audited(lightgbm.train(settings, data, 60), tmp_path, **halves(table), **QUICK)
    assert_inconclusive(made, "an offset such as exposure")


def test_a_model_that_was_refitted_on_all_rows(tmp_path):
    made = audited(forest().fit(INPUTS, TABLE["label"]), tmp_path, **halves(TABLE), **QUICK)
    assert_inconclusive(made, REFIT)
    assert "as if it had trained on them" in made.page and SCALER not in made.page


def test_a_split_that_was_drawn_again_shows_even_for_a_model_that_leaks_little(tmp_path):
    table = noisy_table(2000, noise=2)
    recipe = RandomForestClassifier(10, min_samples_leaf=15, random_state=0)
    given = QUICK | halves(table) | {"pairs": 4}
    sound = audited(fit_first_half(recipe, table), tmp_path, **given)
    assert sound.figures["leakage_detected"] and sound.figures["doubts"] == []

    shuffled = table.sample(frac=1, random_state=0)
    made = audited(fit_first_half(recipe, shuffled), tmp_path, **given)
    assert_inconclusive(made, "the split was drawn again")
    gap = made.figures["checks"]["references"]["gap"]
    assert not gap["agrees"] and gap["model"] == pytest.approx(0, abs=gap["allowed"])
    sound_gap = sound.report.figures["checks"]["references"]["gap"]
    assert sound_gap["model"] == pytest.approx(sound_gap["references"], abs=sound_gap["allowed"])


NO_REFERENCES = {"pairs": 0, "methods": "loss"}
COUNTING_MODELS = {
    "forest": RandomForestClassifier(3, max_depth=2),
    "neighbours": make_pipeline(StandardScaler(), KNeighborsClassifier(50)),
    "LightGBM": lightgbm.LGBMClassifier(n_estimators=2, verbose=-1),
    "CatBoost": catboost.CatBoostClassifier(2, verbose=0, allow_writing_files=False),
}


@pytest.mark.parametrize("name", COUNTING_MODELS)
def test_a_model_that_counts_all_the_rows_as_its_own_is_doubted_with_no_references(tmp_path, name):
    model = clone(COUNTING_MODELS[name]).fit(INPUTS, TABLE["label"])
    made = audited(model, tmp_path, members=TABLE[:400], non_members=TABLE[400:], **NO_REFERENCES)
    assert made.figures["severity"] == "inconclusive"
    assert any("trained on 600 rows" in doubt for doubt in made.figures["doubts"])


def test_a_model_that_trained_on_two_copies_of_each_member_is_not_doubted(tmp_path):
    twice = pd.concat([TABLE[:300]] * 2)
    model = forest().fit(twice.drop(columns="label"), twice["label"])
    assert audited(model, tmp_path, **halves(TABLE), **NO_REFERENCES).figures["doubts"] == []


def test_a_refit_on_as_many_validation_rows_as_there_are_test_rows_is_not_doubted(tmp_path):
    table = TABLE.assign(split=["train"] * 400 + ["validation"] * 100 + ["test"] * 100)
    model = forest().fit(INPUTS[:500], TABLE["label"][:500])
    made = audited(model, tmp_path, data=table, split="split", **NO_REFERENCES)
    assert made.figures["doubts"] == []


def test_persons_whom_the_model_has_seen(tmp_path):
    table = visits(np.random.default_rng(0), 200, 4)
    model = forest().fit(table.drop(columns=["label", "patient"]), table["label"])
    assert_inconclusive(audited(model, tmp_path, person="patient", **halves(table), **QUICK), REFIT)


@pytest.mark.parametrize(
    "policy", ["[disclosure]\nlabel_only = true", "[disclosure]\nnoise = 1", "[limits]\nquota = 80"]
)
def test_a_policy_neither_hides_a_refit_nor_brings_a_doubt(tmp_path, policy):
    (config := tmp_path / "service.toml").write_text(policy)
    given = {"config": config, **halves(TABLE), **QUICK}
    assert_inconclusive(audited(forest().fit(INPUTS, TABLE["label"]), tmp_path, **given), REFIT)
    assert audited(fit_first_half(forest(), TABLE), tmp_path, **given).figures["doubts"] == []


@pytest.mark.parametrize(
    "service", [{}, {"disclosure": {"label_only": True}}, {"disclosure": {"decimals": 1}}]
)
def test_an_endpoint_is_checked_on_the_replies_that_were_paid_for(tmp_path, serve, service):
    given = {"like": forest(), **halves(TABLE), **QUICK}
    refitted = serve(opened(forest().fit(INPUTS, TABLE["label"])), **service)
    assert_inconclusive(audited(refitted.address, tmp_path, **given), REFIT)
    # Each record once, 37 members for the order of classes, and 32 repeats.
    assert sum(refitted.core.log.queries_by_client().values()) == 600 + 37 + 32
    sound = serve(opened(fit_first_half(forest(), TABLE)), **service)
    assert audited(sound.address, tmp_path, **given).figures["doubts"] == []


def test_an_endpoint_with_a_quota_is_checked_on_a_fair_sample(tmp_path, serve):
    given = {"like": forest(), **halves(TABLE), **QUICK}
    refitted = serve(opened(forest().fit(INPUTS, TABLE["label"])), limits={"quota": 550})
    made = audited(refitted.address, tmp_path, client="one", **given)
    assert made.figures["share_scored"] < 1
    assert_inconclusive(made, REFIT)


def test_saved_predictions(tmp_path):
    table = TABLE.assign(id=[f"r{n}" for n in range(600)])
    shares = fit_first_half(forest(), TABLE).predict_proba(INPUTS * 2 + 0.5)
    predictions = pd.DataFrame({"id": table["id"], "1": shares[:, 1]})
    given = {"predictions": predictions, "like": forest(), "id": "id", **halves(table), **QUICK}
    assert_inconclusive(audited(None, tmp_path, **given), SCALER)


def network(table):
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(6, 128), torch.nn.ReLU(), torch.nn.Linear(128, 2))
    adam = torch.optim.Adam(module.parameters(), 0.03)
    x, y = torch.tensor(table.to_numpy("f4")[:, :-1]), torch.tensor(table["label"].to_numpy())
    for _ in range(300):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        adam.step()
    return module.eval()


def test_a_network_whose_references_are_tuned_to_its_own_misread_loss(tmp_path):
    made = audited(network(TABLE[:300]), tmp_path, **halves(RAW), **QUICK, accept_weak=True)
    assert_inconclusive(made, SCALER)


def test_leakage_that_is_found_in_spite_of_a_doubt_fails_the_gate(tmp_path):
    table = noisy_table(2000, noise=2)
    model = forest().fit(table[:1150].drop(columns="label"), table["label"][:1150])
    made = audited(model, tmp_path, **halves(table), **QUICK | {"fail_above": "2%"})
    assert made.figures["leakage_detected"] and made.figures["severity"] == "inconclusive"
    assert "of members were identified" in made.figures["gate_failures"][0]
    assert "there may be far more" in made.figures["headline"][0]


def test_a_model_that_leaks_more_than_its_references_is_not_doubted(tmp_path):
    given = {"like": LogisticRegression(), **halves(TABLE), **QUICK}
    figures = audited(fit_first_half(forest(), TABLE), tmp_path, **given).figures
    assert figures["doubts"] == [] and figures["leakage_detected"]


def test_a_file_that_has_lost_its_settings_makes_a_weak_audit_and_no_doubt(tmp_path):
    table = noisy_table(2000)
    model = xgboost.XGBClassifier(subsample=0.5, reg_alpha=0.5, max_depth=4, n_jobs=1)
    fit_first_half(model, table).save_model(file := tmp_path / "model.ubj")
    given = {**halves(table), **QUICK, "pairs": 4, "fail_above": "50%"}
    made = audited(file, tmp_path / "out", **given)
    assert made.figures["doubts"] == [] and not made.passed
    assert "recipe had to be guessed" in made.figures["weaknesses"][0]


def test_a_guessed_recipe_does_not_excuse_a_refit_that_shows_nothing(tmp_path):
    table = noisy_table(3000, noise=0.5)
    model = xgboost.XGBClassifier(n_estimators=25, max_depth=4, n_jobs=1)
    model.fit(table.drop(columns="label"), table["label"]).save_model(tmp_path / "model.ubj")
    given = {**halves(table), **QUICK, "pairs": 4, "accept_weak": True}
    assert_inconclusive(audited(tmp_path / "model.ubj", tmp_path / "out", **given), REFIT)


def real_table(is_regression):
    table, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    return table.assign(label=progression if is_regression else (progression > 140).astype(int))


@pytest.mark.parametrize(
    ("recipe", "ways"),
    [
        (forest(), misreadings.OF_CLASSIFIERS),
        (
            lightgbm.LGBMRegressor(n_jobs=1, verbose=-1, min_child_samples=5),
            misreadings.OF_REGRESSORS,
        ),
    ],
    ids=["classifier", "regressor"],
)
def test_no_misread_audit_passes_a_gate_that_the_sound_one_fails(tmp_path, recipe, ways):
    """The quick form of `make bench BENCH=misread`."""
    random, table = np.random.default_rng(0), real_table(ways is misreadings.OF_REGRESSORS)
    files, given = (table[::2], table[1::2]), {"out": tmp_path, "pairs": 4, "methods": ["lira"]}

    def outcome(change):
        return misreadings.outcomes(recipe, *files, [0.05], change(*files, random), **given)

    assert outcome(misreadings.as_it_is) == ("high", {0.05: "failed"})
    assert [way for way, change in ways.items() if outcome(change).gates[0.05] == "passed"] == []


@pytest.mark.parametrize("seed", range(6))
def test_sound_audits_are_not_doubted(tmp_path, seed):
    table = real_table(False).sample(frac=1, random_state=seed)
    model = fit_first_half(forest() if seed % 2 else LogisticRegression(max_iter=5000), table)
    made = audited(model, tmp_path, seed=seed, **halves(table), **QUICK | {"fail_above": "90%"})
    assert made.passed and made.figures["doubts"] == made.figures["weaknesses"] == []
