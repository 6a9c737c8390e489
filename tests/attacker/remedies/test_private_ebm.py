"""The private EBM that `harden --epsilon` writes in place of a table's estimator or Booster."""

import json
import pickle
import subprocess
import sys
import zipfile

import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import skops.io
import xgboost
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge.audits.preparing import prepared
from leakgauge.remedies.audit_options import for_old_model
from leakgauge_models.runtimes.estimators.private_ebms import PrivateEbmRuntime
from leakgauge_models.training.privacy import Privacy
from owners import fit_first_half, halves, noisy_table, saved
from remedy_steps import harden_options, planned, rewritten, written

NUMBERS = noisy_table(1200, 3, noise=0.2)
X = NUMBERS.drop(columns="label")


def clients(rows=1200):
    """The chance of "late" rises with income, in the south, and where the age is missing."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "town": random.choice(["north", "south", None], rows),
            "income": random.normal(50, 10, rows).round(1),
            "joined": pd.Timestamp("2020") + pd.to_timedelta(random.integers(900, size=rows), "D"),
            "age": np.where(random.random(rows) < 0.3, np.nan, random.integers(20, 70, rows)),
            "is_new": random.random(rows) < 0.5,
            "note": [f"note {number}" for number in range(rows)],
        }
    )
    score = (table["income"] - 55) / 5 + 2 * (table["town"] == "south") + 2 * table["age"].isna()
    chance = expit(score - 1).to_numpy()
    return table.assign(label=np.where(random.random(rows) < chance, "late", "good")), chance


CLIENTS, CHANCE = clients()


def load(file):
    return skops.io.load(file, trusted=["numpy.dtype"])


def clients_model(table):
    text = OneHotEncoder(handle_unknown="ignore"), ["town", "note"]
    encoding = make_column_transformer(text, (SimpleImputer(), ["income", "age"]))
    return fit_first_half(make_pipeline(encoding, DecisionTreeClassifier(random_state=0)), table)


def private_file(model, table, folder, epsilon=8, write=rewritten):
    folder.mkdir(exist_ok=True)
    with planned(model, halves(table), folder, epsilon=epsilon) as (plan, options):
        (option, *_) = (ladder[0] for ladder in plan.ladders if ladder[0].is_private)
        return write(plan, options, option)


@pytest.fixture(scope="module")
def clients_file(tmp_path_factory):
    return private_file(clients_model(CLIENTS), CLIENTS, tmp_path_factory.mktemp("clients"))


def test_it_takes_the_owners_columns_and_learns_the_true_chances(clients_file):
    model, x = load(clients_file), CLIENTS[600:].drop(columns="label")
    assert list(model.feature_names_in_) == list(x.columns)
    assert model.classes_.tolist() == ["good", "late"]
    chances = model.predict_proba(x)[:, 1]
    assert np.abs(chances - CHANCE[600:]).mean() < 0.12  # a constant is off by 0.29
    assert (model.predict(x) == np.where(chances > 0.5, "late", "good")).all()
    odd = x[:2].assign(town=["new town", None], income=[1e20, np.nan])
    assert np.isfinite(model.predict_proba(odd)).all()
    # A text that is not listed counts as a missing one, which pandas may hold as a float.
    alone = [model.predict_proba(x[:1].assign(town=[cell])) for cell in ("new town", np.nan)]
    assert np.array_equal(*alone)


def test_it_reads_the_other_types_of_pandas(tmp_path):
    label = NUMBERS["label"]
    is_missing = np.arange(len(label)) % 5 == 0
    table = pd.DataFrame(
        {
            "category": label.map({0: "a", 1: "b"}).astype("category"),
            "string": label.map({0: "a", 1: "b"}).astype("string").mask(is_missing),
            "nullable": label.astype("Int64").mask(is_missing),
            "long": 2**60 + 2**55 * label,
            "interval": pd.cut(X["x0"], 3),
            "label": label,
        }
    )
    encoding = make_column_transformer((OneHotEncoder(), ["category", "long"]))
    owners = fit_first_half(make_pipeline(encoding, LogisticRegression()), table)
    model = load(private_file(owners, table, tmp_path))
    assert model[0].transform(table.drop(columns="label")).shape == (1200, 4)  # with no interval
    assert (model.predict(table.drop(columns="label")) == label).all()


def test_it_loads_with_neither_leakgauge_nor_interpret(clients_file):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['leakgauge_models', 'interpret']));"
        "sys.modules['sklearn.externals.array_api_compat.torch'] = None;"  # which is slow to import
        f"import skops.io; skops.io.load({str(clients_file)!r}, trusted=['numpy.dtype'])"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_only_the_noisy_scores_depend_on_the_members(clients_file, tmp_path):
    planted = CLIENTS.copy()
    planted.loc[0, ["town", "income"]] = "Only-Her-Village", 987654321.5
    planted.loc[1:20, "town"] = "Village-Of-Members"
    planted.loc[1:300, "income"] += 1000
    file = private_file(clients_model(planted), planted, tmp_path, write=written)
    with zipfile.ZipFile(file) as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    assert b"north" in contents
    for text in "Village", "987654321", "note 1":
        assert text.encode() not in contents and text.encode("utf-32-le") not in contents
    for dtype in np.float32, np.float64:
        assert dtype(987654321.5).tobytes() not in contents

    def all_but_scores(path):
        model = load(path)
        note = json.loads(vars(model).pop("leakgauge_private_ebm_"))
        del note["scores"], model[-1].coef_, model[-1].intercept_
        return joblib.hash(model), note

    assert all_but_scores(file) == all_but_scores(clients_file)


def test_a_written_models_noise_is_not_repeatable_and_a_references_is(tmp_path):
    owners = fit_first_half(LogisticRegression(), NUMBERS)
    with planned(owners, halves(NUMBERS), tmp_path, epsilon=1) as (plan, options):
        option, records = plan.ladders[0][0], plan.audit.setup.records
        first, second = (load(written(plan, options, option))[-1].coef_ for _ in "12")
        # As it reaches a worker.
        trainer = pickle.loads(pickle.dumps(option.applied_to(plan.trainer)))
        references = [
            trainer.fit(records.candidates, records.member, np.random.default_rng(0), lambda: None)
            for _ in "12"
        ]
    assert np.abs(first - second).mean() > 0.01
    assert np.array_equal(*(trained.signals["logits"] for trained in references))
    assert trainer.calibration_floor is None


def test_a_later_audit_trains_like_references_and_tests_the_claim(clients_file, tmp_path):
    for files in halves(CLIENTS), {"members": CLIENTS[:600]}:
        options, _ = harden_options(model=clients_file, out=tmp_path, **files)
        with prepared(for_old_model(options)) as audit:
            assert audit.setup.claim == Privacy(epsilon=8)
            source = (audit.setup.deployed or audit.setup).source
            assert source.model_type == "a Pipeline that holds a private EBM"
            assert "private EBMs at ε = 8" in str(audit.setup.references)
    with pytest.raises(LeakgaugeError, match="already a private EBM, at ε = 8"):
        leakgauge.harden(clients_file, out=tmp_path, epsilon=9, **halves(CLIENTS))


def test_a_model_that_was_fitted_again_makes_no_claim(clients_file):
    model = load(clients_file)
    assert isinstance(opened(model).runtime, PrivateEbmRuntime)
    fit_first_half(model, CLIENTS)
    assert not isinstance(opened(model).runtime, PrivateEbmRuntime)


def test_a_booster_keeps_its_numbers_for_classes_and_its_labels(tmp_path):
    table = NUMBERS.assign(label=np.array(["a", "b", "c"])[np.digitize(X["x0"], [-0.5, 0.5])])
    codes = table["label"].map({"a": 0, "b": 1, "c": 2})
    xgboost.XGBClassifier(n_estimators=3).fit(X[:600], codes[:600]).save_model(tmp_path / "m.json")
    file = private_file(tmp_path / "m.json", table, tmp_path)
    assert file.name == "model.skops"
    assert (load(file).predict(X[600:]) == codes[600:]).mean() > 0.8
    options, _ = harden_options(model=file, out=tmp_path / "later", **halves(table))
    with prepared(for_old_model(options)) as audit:
        assert audit.setup.description.spec.classes == ("a", "b", "c")


@pytest.mark.parametrize("kind", ["bare matrix", "lightgbm", "true and false"])
def test_other_classifiers_give_their_own_classes(kind, tmp_path):
    table = NUMBERS.assign(label=NUMBERS["label"] == 1) if kind == "true and false" else NUMBERS
    x, y = X.to_numpy() if kind == "bare matrix" else X, table["label"].to_numpy()
    if kind == "lightgbm":
        settings = {"objective": "binary", "verbose": -1}
        owners = lightgbm.train(settings, lightgbm.Dataset(x[:600], y[:600]), 3)
    else:
        owners = LogisticRegression().fit(x[:600], y[:600])
    predicted = load(private_file(owners, table, tmp_path)).predict(x[600:])
    assert predicted.dtype == y.dtype and (predicted == y[600:]).mean() > 0.85


def test_a_regressor_keeps_to_the_non_members_range(tmp_path):
    table = NUMBERS.assign(label=1000 + 10 * X["x0"] + 5 * X["x1"])
    owners = fit_first_half(LinearRegression(), table)  # which has no setting to tighten
    table.loc[0, "label"] = 1e6
    model = load(private_file(owners, table, tmp_path))
    assert r2_score(table["label"][600:], model.predict(X[600:])) > 0.8
    low, width = model[-1].intercepts_[1].item(), model[-1].coefs_[1].item()
    assert 968 <= low < low + width <= 1032 and low % 4 == width % 4 == 0


def test_what_would_void_the_guarantee_is_refused_before_any_work(tmp_path, monkeypatch):
    out = tmp_path / "out"
    lone_class = NUMBERS.assign(label=[2, *NUMBERS["label"][1:]])
    lone_word = CLIENTS.assign(town=["unknown", *map(str, np.arange(1199) % 3)])
    texts = pd.DataFrame({"text": CLIENTS["note"], "label": CLIENTS["label"]})
    of_texts = make_pipeline(CountVectorizer(), LogisticRegression())
    of_texts.fit(texts["text"][:600], texts["label"][:600])
    plain = fit_first_half(LogisticRegression(), NUMBERS)
    for model, files, message in [
        (plain, {"members": NUMBERS[:600]}, "taken from the non-members, and there are 0"),
        (fit_first_half(LogisticRegression(), lone_class), halves(lone_class), "lists its classes"),
        (clients_model(lone_word), halves(lone_word), "'town' is text only because"),
        (of_texts, halves(texts), "needs a table"),
    ]:
        with pytest.raises(LeakgaugeError, match=message):
            leakgauge.harden(model, out=out, epsilon=1, **files)
    monkeypatch.setitem(sys.modules, "interpret.privacy", None)
    with pytest.raises(LeakgaugeError, match=r"pip install '\.\[interpret\]'"):
        leakgauge.harden(plain, out=out, epsilon=1, **halves(NUMBERS))
    assert not out.exists()


@pytest.mark.long
def test_harden_prefers_it_and_says_that_it_is_another_type_of_model(tmp_path):
    model = saved(clients_model(CLIENTS), tmp_path / "model.joblib")
    report = leakgauge.harden(
        model,
        **halves(CLIENTS, tmp_path, ".parquet"),
        model_options={"allow_pickle": True},
        out=tmp_path / "out",
        epsilon=8,
        max_accuracy_drop="5%",
        pairs=2,
        methods=["loss", "lira"],
        workers=1,
    )
    assert report.model.name == "model.skops"
    assert report.figures["chosen"].startswith("private EBM, epsilon=8")
    guarantee = report.figures["guarantee"]
    assert guarantee["canaries"] == 1000 and guarantee["lower_bound"] < guarantee["claimed_epsilon"]
    page = report.page.read_text()
    assert "another type of model" in page and "DP-SGD" not in page
    assert "It ignores 2 of the 6 columns" in page
    assert list((tmp_path / "out/after/references").rglob("*.skops"))
    assert not [file for file in (tmp_path / "out").rglob("*") if file.suffix == ".pkl"]
