"""A CatBoost model answers as its library does, and is cloned as it was trained."""

import json

import catboost
import mlflow.catboost
import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier, CatBoostRanker, CatBoostRegressor
from catboost.utils import get_gpu_device_count
from scipy.special import softmax
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from catboost_cases import (
    CATEGORIES,
    HALF,
    INPUTS,
    IS_ILL,
    QUIET,
    RISK,
    TABLE,
    filled,
    saved,
    trained,
)
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge_models.data import TableOptions, load_data
from leakgauge_models.runtimes import ModelOptions, open_runtime, runtime_of
from leakgauge_models.runtimes.boosters.catboost_models import CatBoostRuntime
from leakgauge_models.training import CloneTrainer

X = filled()
STAGES = np.array(["mild", "grave", "none at all"])[np.digitize(RISK, [2, 4])]
COUNTS = np.exp(RISK / 3).round()


def read(source, table, folder, suffix=".csv"):
    """Reads a table from a file, as it is read for this model."""
    file = folder / f"members{suffix}"
    (table.to_csv if suffix == ".csv" else table.to_parquet)(file, index=False)
    schema = open_runtime(source, ModelOptions()).schema
    return load_data(file, TableOptions(label="label"), schema)


def answers(source, data, **options):
    model = opened(source, data, **options)
    outputs = model.predict(data.shaped_for(model.spec, "It").inputs())
    return softmax(outputs, axis=1) if model.task.scores_classes else outputs.ravel()


def remarks(source, data):
    model = opened(source, data)
    return model.remarks(data.shaped_for(model.spec, "It").inputs())


PREPARED = {
    "filled with a word": X,
    "filled with nothing": filled(ward="", grade=-999),
    "filled with a zero": filled(ward="Unknown", grade=0),
    "all made text": INPUTS.assign(**{name: INPUTS[name].map(str) for name in CATEGORIES}),
    "pandas categories": X.astype(dict.fromkeys(CATEGORIES, "category")),
    "codes as integers": X.assign(zip=X["zip"].astype(int)),
    "lower case": X.assign(ward=X["ward"].str.lower()),
    "after a space": X.assign(ward=(" " + INPUTS["ward"]).fillna("NA")),
}


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("name", PREPARED)
def test_categories_reach_the_model_as_training_spelt_them(tmp_path, name, suffix):
    model = trained(PREPARED[name])
    file = saved(model, tmp_path)
    data = read(file, TABLE[TABLE.columns[::-1]][:HALF], tmp_path, suffix)
    assert answers(file, data) == pytest.approx(model.predict_proba(PREPARED[name][:HALF]))
    assert remarks(file, data) == []


@pytest.mark.parametrize(
    "as_saved",
    [
        TABLE.assign(zip=TABLE["zip"].astype(int)),  # as a spreadsheet leaves it
        TABLE.fillna({"ward": "NA"}).assign(grade=TABLE["grade"].map(str).replace("nan", "NULL")),
        TABLE.assign(ward=TABLE["ward"] + " ", smoker=TABLE["smoker"].map(str).str.upper()),
        X.assign(label=TABLE["label"]),
    ],
)
def test_files_that_spell_them_otherwise_get_the_same_answers(tmp_path, as_saved):
    model = trained()
    file = saved(model, tmp_path)
    data = read(file, as_saved[:HALF], tmp_path)
    assert answers(file, data) == pytest.approx(model.predict_proba(X[:HALF]))


def test_categories_that_differ_only_in_case_or_zeros_stay_apart(tmp_path):
    alike = {"00501": "7", "02134": "07", "07030": "7.0", "10001": "a", "60601": "A", "94110": "B"}
    x = X.assign(zip=X["zip"].map(alike))
    model = trained(x)
    x.loc[0, "zip"] = "b"
    file = saved(model, tmp_path)
    data = read(file, x.assign(label=TABLE["label"]), tmp_path)
    assert answers(file, data) == pytest.approx(model.predict_proba(x))


@pytest.mark.parametrize(
    ("x", "settings"),
    [
        (filled(ward="East"), {}),
        (filled(ward="not recorded"), {}),
        (X.assign(ward=X["ward"].replace("North Wing", "north_wing")), {}),
        (X.assign(ward=pd.factorize(X["ward"])[0]), {}),
        (X.assign(ward=pd.factorize(X["ward"])[0] + 20), {"one_hot_max_size": 10}),
    ],
)
def test_a_spelling_that_cannot_be_found_is_a_doubt(tmp_path, x, settings):
    file = saved(trained(x, **settings), tmp_path)
    (remark,) = remarks(file, read(file, TABLE[:HALF], tmp_path))
    assert remark.is_doubt and "'ward'" in remark.text and "North" not in remark.text


def test_a_model_of_three_classes_has_its_categories_checked_too(tmp_path):
    members = TABLE.assign(label=STAGES)[:HALF]
    file = saved(trained(y=STAGES), tmp_path)
    assert remarks(file, read(file, members, tmp_path)) == []
    (remark,) = remarks(file, read(file, members.assign(ward=members["ward"] + "!"), tmp_path))
    assert remark.is_doubt and "'ward'" in remark.text


@pytest.mark.parametrize("step", [filled, lambda table: filled(table).to_numpy(object)])
def test_in_a_pipeline_codes_that_lost_their_zeros_are_a_doubt(tmp_path, step):
    last = CatBoostClassifier(40, learning_rate=0.3, cat_features=[1, 2, 4, 5], **QUIET)
    model = make_pipeline(FunctionTransformer(step), last).fit(INPUTS[:HALF], IS_ILL[:HALF])
    TABLE.assign(label=IS_ILL)[:HALF].to_csv(file := tmp_path / "members.csv", index=False)
    assert remarks(model, load_data(file, TableOptions(text="zip"))) == []
    (remark,) = remarks(model, load_data(file))
    lost = INPUTS["zip"][:HALF].str.startswith("0").sum()
    assert remark.is_doubt and f"{lost} of {HALF} members" in remark.text


@pytest.mark.parametrize(
    ("labels", "settings", "classes"),
    [
        (IS_ILL, {}, ("0", "1")),
        (np.where(IS_ILL, 10, 9), {}, ("9", "10")),
        (IS_ILL.astype(float), {"loss_function": "CrossEntropy"}, ("0", "1")),
        (TABLE["label"], {"class_weights": {"well": 1, "ill": 3}}, ("well", "ill")),
        (STAGES, {}, ("grave", "mild", "none at all")),
        (
            STAGES,
            {"class_names": ["mild", "none at all", "grave"]},
            ("mild", "none at all", "grave"),
        ),
        (TABLE["label"], {"auto_class_weights": "Balanced", "max_depth": 3}, ("ill", "well")),
        (TABLE["label"], {"scale_pos_weight": 2, "boosting_type": "Ordered"}, ("ill", "well")),
        (IS_ILL, {"simple_ctr": ["Buckets", "Counter"], "one_hot_max_size": 1}, ("0", "1")),
        (IS_ILL, {"grow_policy": "Lossguide", "num_leaves": 5, "rsm": 0.5}, ("0", "1")),
        (IS_ILL, {"bootstrap_type": "Bayesian", "ignored_features": ["dose"]}, ("0", "1")),
        (RISK, {"kind": CatBoostRegressor}, None),
        (RISK, {"kind": CatBoostRegressor, "loss_function": "Quantile:alpha=0.8"}, None),
        (COUNTS, {"kind": CatBoostRegressor, "loss_function": "Poisson"}, None),
        (COUNTS, {"kind": CatBoostRegressor, "objective": "Tweedie:variance_power=1.5"}, None),
    ],
)
def test_a_file_answers_as_the_model_and_its_clone_is_the_same_model(
    tmp_path, labels, settings, classes
):
    if "objective" in settings:
        settings = settings | {"loss_function": None}
    model = trained(y=labels, iterations=15, learning_rate=None, random_seed=5, **settings)
    own = model.predict_proba(X[:HALF]) if classes else model.predict(X[:HALF])
    file = saved(model, tmp_path)
    data = read(file, TABLE.assign(label=labels)[:HALF], tmp_path)
    assert open_runtime(file, ModelOptions()).classes == classes
    assert answers(file, data) == pytest.approx(own)
    clone = CloneTrainer.of(str(file), ModelOptions()).train_model(data, data, 5).adapter.runtime
    assert answers(clone, data) == pytest.approx(own)
    assert clone.model.classes_.tolist() == model.classes_.tolist()


@pytest.mark.parametrize("in_pipeline", [False, True])
def test_a_clone_has_the_trees_that_early_stopping_kept_and_leaves_no_trace(
    tmp_path, monkeypatch, capfd, in_pipeline
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    model = CatBoostClassifier(
        n_estimators=250,
        early_stopping_rounds=3,
        use_best_model=True,
        cat_features=CATEGORIES,
        random_state=5,
        verbose=10,
        simple_ctr="Borders",  # of which CatBoost warns
        train_dir="logs",
    )
    model.fit(X[:HALF], IS_ILL[:HALF], eval_set=(X[-30:], IS_ILL[-30:]))
    assert model.tree_count_ < 200
    data = read(saved(model, tmp_path), X.assign(label=IS_ILL)[:HALF], tmp_path)
    source = make_pipeline(FunctionTransformer().fit(X), model) if in_pipeline else model
    trainer = CloneTrainer.of_object(source, tmp_path, ModelOptions())
    (tmp_path / "logs").rename(tmp_path / "owner's logs")
    files, _ = set(tmp_path.iterdir()), capfd.readouterr()
    same, other = (trainer.train_model(data, data, seed).adapter.runtime for seed in (5, 6))
    assert set(tmp_path.iterdir()) == files and capfd.readouterr() == ("", "")
    clone = same.estimator[-1] if in_pipeline else same.model
    assert clone.tree_count_ == model.tree_count_ and clone.get_param("thread_count") == 1
    assert clone.learning_rate_ == model.learning_rate_
    assert answers(same, data) != pytest.approx(answers(other, data))
    # A validation set takes a few of the random numbers, so the trees are alike and not the same.
    assert np.abs(answers(same, data) - model.predict_proba(X[:HALF])).mean() < 0.05


def test_a_model_of_a_gpu_is_cloned_on_the_cpu_and_says_so(tmp_path):
    if get_gpu_device_count():
        pytest.skip("its clones would train on the GPU")
    model = trained()
    recorded = json.loads(model.get_metadata()["params"])
    on_gpu = {
        "task_type": "GPU",
        "devices": "0:1",
        "gpu_ram_part": 0.5,
        "simple_ctr": "FeatureFreq",
    }
    recorded["flat_params"] |= on_gpu
    model.get_metadata()["params"] = json.dumps(recorded)
    file = saved(model, tmp_path)
    trainer, data = CloneTrainer.of(str(file), ModelOptions()), read(file, TABLE, tmp_path)
    assert trainer.train_model(data, data, 0).adapter.runtime.rounds == 40
    assert not trainer.uses_gpu and trainer.load().clones_guess_settings
    assert "trained on a GPU" in trainer.assumptions[-1]


def test_a_model_of_a_bare_array_takes_columns_by_position(tmp_path):
    array = X.to_numpy(object)
    model = trained(array, cat_features=[1, 2, 4, 5])
    file = saved(model, tmp_path)
    data = read(file, TABLE[:HALF], tmp_path)  # which reads the zip codes as numbers
    assert answers(file, data) == pytest.approx(model.predict_proba(array[:HALF]))
    clone = CloneTrainer.of(str(file), ModelOptions()).train_model(data, data, 0).adapter.runtime
    assert answers(clone, data) == pytest.approx(model.predict_proba(array[:HALF]))


def test_free_text_is_read_and_cloned(tmp_path):
    notes = pd.Series(np.where(RISK > 3, "in great pain", "in no pain today")).mask(RISK < 0.5)
    x = X.assign(note=notes.fillna(""))
    model = trained(x, text_features=["note"], iterations=10)
    file = saved(model, tmp_path)
    data = read(file, TABLE.assign(note=notes)[:HALF], tmp_path)
    assert answers(file, data) == pytest.approx(model.predict_proba(x[:HALF]))
    assert remarks(file, data) == []
    clone = CloneTrainer.of(str(file), ModelOptions()).train_model(data, data, 0).adapter.runtime
    assert answers(clone, data) == pytest.approx(model.predict_proba(x[:HALF]))


def test_the_model_of_catboost_train_a_sum_and_an_mlflow_folder_are_read(tmp_path):
    pool = catboost.Pool(X[:HALF], TABLE["label"][:HALF], cat_features=CATEGORIES)
    model = catboost.train(pool, {"loss_function": "Logloss", "iterations": 30, **QUIET})
    own = model.predict(pool, prediction_type="Probability")
    data = read(saved(model, tmp_path), TABLE[:HALF], tmp_path)
    mlflow.catboost.save_model(model, tmp_path / "logged", pip_requirements=[])
    total = catboost.sum_models([model, model], [0.5, 0.5])
    for source in (model, tmp_path / "logged", total):
        assert answers(source, data) == pytest.approx(own)
        assert remarks(source, data) == []
    assert not runtime_of(total, ModelOptions()).can_clone
    first = model.predict(pool, prediction_type="Probability", ntree_end=20)
    assert answers(model, data, rounds=20) == pytest.approx(first)
    clone = CloneTrainer.of_object(model, tmp_path, ModelOptions()).train_model(data, data, 0)
    assert type(clone.adapter.runtime.model) is catboost.CatBoost


def test_a_threshold_of_the_owners_decides_the_labels(tmp_path):
    model = trained()
    model.set_probability_threshold(0.9)
    file = saved(model, tmp_path)
    data = read(file, TABLE[:HALF], tmp_path)
    adapter = opened(file, data)
    _, (labels,) = adapter.predict_with(data.inputs(), ["predict"])
    assert labels.ravel().tolist() == model.predict(X[:HALF]).tolist()
    clone = CloneTrainer.of(str(file), ModelOptions()).train_model(data, data, 0).adapter.runtime
    assert clone.model.get_probability_threshold() == pytest.approx(0.9)


@pytest.mark.parametrize("labels", [IS_ILL, STAGES])
def test_a_curve_is_folded_into_the_model(labels):
    model = trained(y=labels)
    offsets = np.array([0.3, -0.2, 0.5])[: len(model.classes_)]
    expected = softmax(1.7 * np.log(model.predict_proba(X)) + offsets, axis=1)
    runtime = runtime_of(model, ModelOptions())
    runtime.calibrated(1.7, dict(zip(runtime.classes, offsets, strict=True)), 0)
    assert model.predict_proba(X) == pytest.approx(expected)


def ranker():
    groups = np.arange(len(X)) // 10
    return CatBoostRanker(iterations=2, **QUIET).fit(X[["age"]], IS_ILL * 1, group_id=groups)


def with_embedding():
    x = pd.DataFrame({"vector": list(np.column_stack([RISK, X["age"]]))})
    return trained(x, iterations=2, cat_features=None, embedding_features=["vector"])


def with_loss(loss, labels, kind=CatBoostRegressor):
    return lambda: trained(y=labels, kind=kind, loss_function=loss, iterations=2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (ranker, "YetiRank"),
        (with_embedding, "embedding features"),
        (with_loss("RMSEWithUncertainty", RISK), "RMSEWithUncertainty"),
        (with_loss("MultiRMSE", np.column_stack([RISK, COUNTS])), "MultiRMSE"),
        (with_loss("MultiClassOneVsAll", STAGES, CatBoostClassifier), "MultiClassOneVsAll"),
        (with_loss("MultiLogloss", np.eye(2)[IS_ILL * 1], CatBoostClassifier), "several labels"),
    ],
)
def test_what_is_no_classifier_or_regressor_of_a_table_is_refused(tmp_path, make, message):
    model = make()
    with pytest.raises(LeakgaugeError, match=message):
        opened(saved(model, tmp_path))
    with pytest.raises(LeakgaugeError, match=f"{message}|CatBoostRanker"):
        opened(model)


def test_a_damaged_file_is_refused(tmp_path):
    file = saved(model := trained(), tmp_path)
    whole = file.read_bytes()
    model.save_model(file, format="json")
    zeroed = whole[:8] + bytes(2000) + whole[2008:]
    for contents in (b"", whole[:3000], whole[:-1], zeroed, file.read_bytes()):
        file.write_bytes(contents)
        with pytest.raises(LeakgaugeError, match=r"owners\.cbm is not a whole file"):
            CatBoostRuntime.load(file, ModelOptions())


def test_text_in_a_column_of_numbers_is_refused(tmp_path):
    file = saved(trained(), tmp_path)
    with pytest.raises(LeakgaugeError, match="takes numbers in its column 'age'"):
        opened(file, read(file, TABLE.assign(age="young"), tmp_path))
