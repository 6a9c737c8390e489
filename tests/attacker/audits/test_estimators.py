"""An estimator is called as its owner calls it, and so are its references."""

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from helpers import opened, records, strict_json
from leakgauge import LeakgaugeError
from leakgauge_models.common import read_arrays
from leakgauge_models.runtimes.estimators.inner_encoders import count_unknown
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["rmia"]}
TABLE = noisy_table(300)
FOREST = fit_first_half(RandomForestClassifier(10, random_state=0), TABLE)
TRAINER = """
from sklearn.tree import DecisionTreeClassifier

def fit(x, y):
    return DecisionTreeClassifier().fit(x[{}], y)
"""


def fits_its_own_half(references):
    labels = np.load(references / "candidates.npz")["y"]
    signals = load_file(references / "models/pair000a.safetensors")
    return (signals["signals.logits"].argmax(axis=1) == labels)[signals["signals.trained"]].all()


@pytest.mark.parametrize("columns", [["x5", "x4", "x3", "x2", "x1", "x0"], ["x3", "x0", "x1"]])
def test_a_trainer_may_choose_and_reorder_columns(tmp_path, columns):
    (tmp_path / "train.py").write_text(TRAINER.format(columns))
    TABLE.to_csv(data := tmp_path / "all.csv", index=False)
    given = {"trainer": f"{tmp_path}/train.py:fit", "pairs": 2, "out": tmp_path / "refs"}
    references = leakgauge.rank(data, **given)
    assert fits_its_own_half(references)
    # As format 1 stored it, with the outputs of a model that was given columns by position.
    file = references / "models/pair000a.safetensors"
    signals, metadata = load_file(file), read_arrays(file, "none")[1]
    del metadata["columns"]
    save_file(signals | {"signals.logits": -signals["signals.logits"]}, file, metadata)
    assert fits_its_own_half(leakgauge.rank(data, **given))


def test_labels_that_were_encoded_before_training_are_named_with_classes(tmp_path):
    named = TABLE.assign(label=TABLE["label"].map({0: "low", 1: "high"}))
    with pytest.raises(LeakgaugeError, match="--classes"):
        leakgauge.audit(FOREST, out=tmp_path, **halves(named), **QUICK)
    options = {"classes": ["low", "high"]}
    made = leakgauge.audit(FOREST, out=tmp_path, **halves(named), model_options=options, **QUICK)
    coded = leakgauge.audit(FOREST, out=tmp_path, **halves(TABLE), **QUICK)
    assert made.figures["auc"] == pytest.approx(coded.figures["auc"])


def test_an_encoder_behind_another_step_is_checked(tmp_path):
    codes = np.random.default_rng(0).integers(0, 150, len(TABLE))
    table = TABLE.assign(zip=[f"{code:05}" for code in codes])
    as_text = FunctionTransformer(pd.DataFrame.astype, kw_args={"dtype": str})
    steps = make_pipeline(as_text, OneHotEncoder(handle_unknown="ignore"))
    encoding = make_column_transformer((steps, ["zip"]), remainder="passthrough")
    model = fit_first_half(make_pipeline(encoding, LogisticRegression(C=1000)), table)
    given = {"out": tmp_path / "out", "fail_above_auc": 0.6, **halves(table, tmp_path), **QUICK}
    with pytest.raises(LeakgaugeError, match="inconclusive"):
        leakgauge.audit(model, **given)
    said = " ".join(strict_json(tmp_path / "out/report.json")["checks"]["warnings"])
    assert "150 of 150 members, an encoder" in said and "leading zeros" in said
    made = leakgauge.audit(model, table_options={"text": "zip"}, **given).figures
    assert made["gate_failures"] and made["checks"]["warnings"] == []
    assert "transform" not in vars(model[0].named_transformers_["pipeline"][1])


def test_a_value_that_one_part_of_an_ensemble_met_is_known():
    x, y = np.arange(100)[:, None], np.arange(100) % 2
    part = make_pipeline(OneHotEncoder(handle_unknown="ignore"), DecisionTreeClassifier())
    bag = BaggingClassifier(part, 20, random_state=0).fit(x, y)
    assert count_unknown(bag, x) == []
    assert count_unknown(bag, x + 30) == [("number 1", 30)]


def test_scores_of_pairs_of_classes_are_not_taken_for_those_of_classes():
    x = TABLE.to_numpy("f4")[:, :-1]
    y = np.digitize(x[:, 0], [-0.5, 0.5])
    pairs, each = (
        make_pipeline(StandardScaler(), SVC(decision_function_shape=shape)).fit(x, y)
        for shape in ("ovo", "ovr")
    )
    np.testing.assert_allclose(opened(pairs).predict(x), each.decision_function(x))
    assert pairs[-1].decision_function_shape == "ovo"


def test_a_decision_threshold_of_the_models_own_is_remarked_on(tmp_path):
    model = fit_first_half(FixedThresholdClassifier(LogisticRegression(), threshold=0.2), TABLE)
    made = leakgauge.audit(model, out=tmp_path, **halves(TABLE), **QUICK)
    assert "predict() is not its highest score" in " ".join(made.text.split())


class ScoresOnly(LogisticRegression):
    def predict(self, x):
        raise NotImplementedError


def test_an_estimator_that_gives_only_scores_is_audited(tmp_path):
    model = fit_first_half(ScoresOnly(), TABLE)
    made = leakgauge.audit(model, out=tmp_path, epochs=1, **halves(TABLE), **QUICK)
    (warning,) = made.figures["checks"]["warnings"]
    assert "failed to run: NotImplementedError" in warning


def test_an_estimator_that_gives_only_scores_has_its_encoders_checked():
    x, y = np.tile([[1.0], [2.0]], (20, 1)), np.tile([0, 1], 20)
    model = make_pipeline(
        FunctionTransformer(np.negative), OneHotEncoder(handle_unknown="ignore"), ScoresOnly()
    ).fit(x, y)
    adapter = opened(model, records(x))
    assert [remark.is_doubt for remark in adapter.remarks(x)] == [False]
    doubt, _ = adapter.remarks(x + 10)
    assert doubt.is_doubt and "40 of 40 members" in doubt.text


def test_checks_that_fail_to_run_are_a_doubt():
    x, y = np.tile([[1.0], [2.0]], (20, 1)), np.tile([0, 1], 20)
    refusing = make_pipeline(
        FunctionTransformer(np.negative), OneHotEncoder(), LogisticRegression()
    )
    (remark,) = opened(refusing.fit(x, y), records(x)).remarks(x + 10)
    assert remark.is_doubt and "failed to run: ValueError" in remark.text


def test_percentages_are_not_taken_for_logits():
    x = TABLE.to_numpy("f4")[:, :-1]
    with pytest.raises(LeakgaugeError, match="sums to 100"):
        opened(lambda rows: 25 * np.c_[2 - rows[:, 0], 2 + rows[:, 0]], records(x))


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        ({"trainer": print}, r"audit\(\) takes `trainer` as str \| None, not builtin_function"),
        ({"like": 7}, "is not a model"),
        ({"auxiliary": TABLE}, r"`auxiliary` as Path \| str \| None, not DataFrame"),
        ({"fail_above_auc": "0.7"}, "`fail_above_auc` as float"),
        ({"model": RandomForestClassifier}, "is a class"),
        ({"members": pd.concat({"all": TABLE}, axis=1)}, "several levels of column names"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(tmp_path, mistake, said):
    with pytest.raises(LeakgaugeError, match=said):
        leakgauge.audit(**{"model": FOREST, "out": tmp_path, **halves(TABLE), **mistake})


@pytest.mark.parametrize(("body", "said"), [("pass", "must return"), ("exit('no GPU')", "no GPU")])
def test_a_trainer_that_gives_no_model_is_named(tmp_path, body, said):
    (tmp_path / "train.py").write_text(f"from sys import exit\ndef fit(x, y): {body}")
    with pytest.raises(LeakgaugeError, match=rf"train\.py:fit.*{said}"):
        trainer = f"{tmp_path}/train.py:fit"
        leakgauge.audit(FOREST, trainer=trainer, out=tmp_path / "out", **halves(TABLE), **QUICK)
