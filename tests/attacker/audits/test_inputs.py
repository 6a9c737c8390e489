"""The model gets what it was trained on, whatever form it and its records come in."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from helpers import opened
from leakgauge import LeakgaugeError
from owners import accuracy_on_first_half, fit_first_half, halves, noisy_table, read_scores, saved

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["rmia"]}
PICKLES = {"model_options": {"allow_pickle": True}}
RANDOM = np.random.default_rng(1)
TABLE = noisy_table()
DAYS = pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 300, 600), "D")
CITIES = RANDOM.choice(["Oslo", "Bern", "Lima", "Baku"], 600)


def one_hot(column, *before):
    encoder = make_pipeline(*before, OneHotEncoder(handle_unknown="ignore"))
    return make_column_transformer((encoder, [column]), remainder="passthrough")


def test_one_forest_gives_the_same_figures_in_every_form(tmp_path):
    table = noisy_table(300)
    forest = fit_first_half(RandomForestClassifier(250, random_state=0), table)
    graph = to_onnx(forest, table.to_numpy(np.float32)[:1, :-1])
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    models = [saved(forest, tmp_path / "m.skops"), saved(forest, tmp_path / "m.joblib")]
    like = saved(RandomForestClassifier(10), tmp_path / "like.joblib")
    found = []
    for model in (*models, tmp_path / "m.onnx"):
        for suffix in (".csv", ".parquet"):
            given = {**halves(table, tmp_path, suffix), **QUICK, **PICKLES, "fpr": "5%"}
            made = leakgauge.audit(model, like=like, out=tmp_path / "out", **given).figures
            found.append((made["auc"], made["finding"], made["checks"]["accuracy"]))
            assert found[-1] == found[0], (model.name, suffix)
    assert found[0][0]["low"] > 0.6


@pytest.mark.parametrize("trees", [250, 500])
@pytest.mark.parametrize("outputs", [None, "probabilities"])
def test_a_large_onnx_forest_is_read_as_probabilities(tmp_path, trees, outputs):
    table = noisy_table(60, noise=0)
    forest = fit_first_half(RandomForestClassifier(trees, max_features=None), table)
    x = table.to_numpy(np.float32)[:, :-1]
    graph = to_onnx(forest, x[:1], options={"zipmap": False}, target_opset=17)
    (tmp_path / "m.onnx").write_bytes(graph.SerializeToString())
    model = opened(tmp_path / "m.onnx", outputs=outputs)
    expected = forest.predict_proba(table.drop(columns="label"))
    np.testing.assert_allclose(np.exp(model.predict(x)), expected, atol=1e-12)


def test_an_onnx_pipeline_gets_its_own_spelling_of_each_category(tmp_path):
    picks = np.random.default_rng(2).choice(["New York", "Bern"], (4, 600))
    label = (picks == "Bern").sum(axis=0) // 3
    table = pd.DataFrame(dict(zip("abcd", picks, strict=True))).assign(label=label)
    table["c"] = table["c"].str.upper()
    imputer = SimpleImputer(missing_values="", strategy="constant", fill_value="none")
    encoding = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["a"]),
        (OrdinalEncoder(), ["b"]),
        (make_pipeline(imputer, OneHotEncoder(handle_unknown="ignore")), ["c", "d"]),
    )
    model = fit_first_half(make_pipeline(encoding, DecisionTreeClassifier()), table)
    (file := tmp_path / "m.onnx").write_bytes(
        to_onnx(model, table[:1].iloc[:, :4], target_opset=17).SerializeToString()
    )
    typed = table.assign(**{c: " " + table[c].str.lower().str.replace(" ", "\xa0") for c in "abcd"})
    made = leakgauge.audit(file, **halves(typed, tmp_path), **QUICK, epochs=1, out=tmp_path / "out")
    assert made.figures["checks"]["accuracy"]["members"] == 1
    assert [*made.figures["checks"]["direct_call"]["explained"]] == [*"abcd"]


def test_padded_text_is_remarked_on_where_the_model_does_not_know_its_categories(tmp_path):
    def model(rows):
        return np.column_stack([0 * rows["x0"], rows["x0"]])

    table = TABLE.assign(city=np.char.add(" ", CITIES))
    made = leakgauge.audit(model, **halves(table, tmp_path), **QUICK, epochs=1, out=tmp_path / "o")
    (warning,) = made.figures["checks"]["warnings"]
    assert "'city', 300 members' text has spaces around it" in warning


def test_dates_give_the_figures_of_a_twin_that_was_fitted_on_their_text(tmp_path):
    def audited(table, suffix):
        model = make_pipeline(one_hot("day"), LogisticRegression(C=100))
        file = saved(fit_first_half(model, table), tmp_path / "m.joblib")
        given = {**halves(table, tmp_path, suffix), **QUICK, **PICKLES, "fail_above_auc": 0.6}
        figures = leakgauge.audit(file, out=tmp_path / "out", **given).figures
        assert figures["checks"]["accuracy"]["members"] == accuracy_on_first_half(model, table)
        assert figures["gate_failures"] and figures["leakage_detected"]
        return figures["auc"]["value"]

    twin = audited(TABLE.assign(day=DAYS.astype(str)), ".csv")
    for suffix in (".parquet", ".csv"):
        assert audited(TABLE.assign(day=DAYS), suffix) == pytest.approx(twin, abs=1e-6)


@pytest.mark.parametrize(
    "model",
    [
        LGBMClassifier(n_estimators=20, verbose=-1),
        HistGradientBoostingClassifier(categorical_features="from_dtype", max_iter=20),
    ],
    ids=["lightgbm", "scikit-learn"],
)
def test_a_booster_of_pandas_categories_is_audited_from_csv(tmp_path, model, capfd):
    table = TABLE.assign(
        city=pd.Categorical(CITIES, ["Oslo", "Lima", "Bern", "Baku", "Rome"]),
        ward=pd.Categorical(np.arange(600) % 7 * 10),
        label=TABLE["label"] ^ (CITIES == "Lima"),
    )
    file = saved(fit_first_half(model, table), tmp_path / "m.joblib")
    given = {**halves(table, tmp_path), **QUICK, **PICKLES}
    checks = leakgauge.audit(file, out=tmp_path / "out", **given).figures["checks"]
    assert checks["accuracy"]["members"] == accuracy_on_first_half(model, table) > 0.8
    assert checks["direct_call"]["records"] == 600
    assert capfd.readouterr() == ("", "")


def test_files_whose_columns_disagree_are_refused_for_a_model_without_names(tmp_path):
    model = DecisionTreeClassifier().fit(TABLE.to_numpy()[:300, :-1], TABLE["label"][:300])
    files = halves(TABLE, tmp_path)
    TABLE[300:][["x1", "x0", *TABLE.columns[2:]]].to_csv(files["non_members"], index=False)
    with pytest.raises(LeakgaugeError, match=r"order.*'x0'"):
        leakgauge.audit(model, out=tmp_path / "out", dry_run=True, **files)
    named = fit_first_half(DecisionTreeClassifier(), TABLE)
    assert "Plan" in leakgauge.audit(named, out=tmp_path / "out", dry_run=True, **files).text


def test_a_mark_for_missing_cells_is_named_with_its_flag(tmp_path):
    written = TABLE.assign(city=np.where(np.arange(600) % 5, CITIES, "?"))
    table = pd.read_csv((files := halves(written, tmp_path))["members"], na_values="?")
    imputer = SimpleImputer(strategy="most_frequent")
    model = make_pipeline(one_hot("city", imputer), DecisionTreeClassifier(random_state=0))
    model.fit(table.drop(columns="label"), table["label"])
    given = {"out": tmp_path / "out", **files, **QUICK}
    (warning,) = leakgauge.audit(model, **given).figures["checks"]["warnings"]
    assert "'city'" in warning and "--missing '?'" in warning
    checks = leakgauge.audit(model, table_options={"missing": ["?"]}, **given).figures["checks"]
    assert (checks["warnings"], checks["accuracy"]["members"]) == ([], 1)


def test_a_reading_that_differs_from_that_of_pandas_is_refused_unless_it_fits(tmp_path):
    """pandas reads "NA" as a missing cell. These models cannot say whether training did."""
    table = TABLE.assign(code=np.where(TABLE["label"], "NA", "ZA"))
    given = {"out": tmp_path / "out", "dry_run": True, **halves(table, tmp_path)}

    def by_gap(frame):
        return np.where(frame["code"].isna(), 0.9, 0.1)

    def by_text(frame):
        return np.where(frame["code"] == "NA", 0.9, 0.1)

    with pytest.raises(LeakgaugeError, match=r"'code'.*--missing NA"):
        leakgauge.audit(by_gap, **given)
    assert "Plan" in leakgauge.audit(by_gap, table_options={"missing": ["NA"]}, **given).text
    assert "Plan" in leakgauge.audit(by_text, **given).text


def test_a_model_that_loads_otherwise_in_the_service_is_refused(tmp_path):
    (tmp_path / "shifty.py").write_text(
        "import pathlib, scipy.special\n"
        "def load():\n"
        "    mark = pathlib.Path(__file__).with_suffix('.loaded')\n"
        "    slope = 3 if mark.exists() else 1\n"
        "    mark.touch()\n"
        "    return lambda table: scipy.special.expit(slope * table['x0'].to_numpy())\n"
    )
    with pytest.raises(LeakgaugeError, match="otherwise when it is served"):
        leakgauge.audit(f"{tmp_path}/shifty.py:load", out=tmp_path / "out", **halves(TABLE))
    assert not (tmp_path / "out/references").exists()


def test_non_members_of_a_class_that_the_model_lacks_are_counted_and_left_out(tmp_path):
    table = TABLE.assign(label=np.r_[TABLE["label"][:-2], 2, 2])
    model = fit_first_half(DecisionTreeClassifier(), table)
    made = leakgauge.audit(model, out=tmp_path, **halves(table), **QUICK)
    assert (made.figures["non_members"], made.figures["checks"]["records_left_out"]) == (298, 2)
    assert "2 non-members were left out" in made.page.read_text()
    assert len(read_scores(tmp_path / "runs/rmia/scores.csv")) == 598
