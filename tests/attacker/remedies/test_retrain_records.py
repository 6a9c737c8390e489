"""retrain.py reads each form of records just as harden did."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from owners import TEXT, features, halves, patients
from retrain_cases import INPUTS, TABLE, TIGHT, X, Y, assert_same_answers, linear
from retrain_steps import hardened, require_tidy, run_here

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_table_is_read_with_all_its_options(tmp_path):
    table = patients().assign(household=lambda own: np.arange(len(own)) // 4, site="north")
    text = make_pipeline(SimpleImputer(strategy="constant", fill_value="?"), OneHotEncoder())
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    own = make_pipeline(make_column_transformer((text, TEXT), remainder=numbers), linear())
    x = features(table).drop(columns=["household", "site"])
    own.fit(x[:220], table["outcome"][:220])
    files = {"members": tmp_path / "in.csv", "non_members": tmp_path / "out.csv"}
    for file, part in zip(files.values(), (table[:220], table[220:]), strict=True):
        part.to_csv(file, index=False, sep=";", decimal=",", na_rep="?!", encoding="cp1252")
    reading = {
        "label": "outcome",
        "id": "patient",
        "person": "household",
        "by": "site",
        "encoding": "windows-1252",
        "table_options": {"missing": "?!", "decimal": ","},
    }
    settings = {"logisticregression__C": 0.01}
    with hardened(own, files, tmp_path / "safer", settings, **reading) as written:
        run_here(written.script)
    assert_same_answers(written, x)
    require_tidy(written.script)


@pytest.mark.parametrize("labels", [Y, Y == 1], ids=["plain calls", "steps"])
def test_columns_that_the_model_does_not_name_keep_their_order(labels, tmp_path):
    table = TABLE.assign(group=np.arange(len(TABLE)) % 2)
    own, files = linear().fit(X.to_numpy(), labels), halves(table, tmp_path)
    table[:200][table.columns[::-1]].to_csv(reversed_file := tmp_path / "next.csv", index=False)
    with hardened(own, files, tmp_path / "safer", TIGHT, by="group") as written:
        run_here(written.script, reversed_file)
    assert_same_answers(written, INPUTS.to_numpy())


def test_categories_keep_their_type_in_a_csv_file(tmp_path):
    table = TABLE.assign(x1=pd.Categorical(np.where(TABLE["x0"] > 0.5, "high", "low")))
    x = table.drop(columns="label")
    own = HistGradientBoostingClassifier(max_iter=5).fit(x[:200], Y)
    with hardened(own, halves(table, tmp_path), tmp_path / "safer", {"max_depth": 2}) as written:
        run_here(written.script)
    assert_same_answers(written, x)


@pytest.mark.parametrize("oversampled", ["members", "non_members"])
def test_repeated_rows_are_left_out_if_harden_left_them_out(oversampled, tmp_path, capsys):
    parts = halves(TABLE)
    parts["members"] = pd.concat([parts["members"], TABLE[:2]])
    parts[oversampled] = pd.concat([parts[oversampled], *[parts[oversampled][:30]] * 3])
    for name, part in parts.items():
        part.to_csv(tmp_path / f"{name}.csv", index=False)
    files = {name: tmp_path / f"{name}.csv" for name in parts}
    with hardened(linear().fit(X, Y), files, tmp_path / "safer", TIGHT) as written:
        run_here(written.script)
    assert_same_answers(written, INPUTS)
    assert f"on {200 if oversampled == 'members' else 202} records" in capsys.readouterr().out


@pytest.mark.parametrize("labels", [Y, Y == 1], ids=["plain calls", "steps"])
def test_texts(labels, tmp_path):
    texts = [f"note {round(a)} and{round(b)}" for a, b in zip(10 * TABLE.x0, TABLE.x1, strict=True)]
    table = pd.DataFrame({"said": texts, "label": TABLE["label"]})
    own = make_pipeline(TfidfVectorizer(), linear()).fit(texts[:200], labels)
    files, settings = halves(table, tmp_path), {"logisticregression__C": 0.1}
    with hardened(own, files, tmp_path / "safer", settings, input="said") as written:
        run_here(written.script)
    assert_same_answers(written, texts)


@pytest.mark.parametrize("form", ["npz", "folder"])
def test_images_are_scaled_as_the_model_takes_them(form, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (120, 5, 5, 3), np.uint8)
    labels = (images[:, 0, 1, 2] > 127).astype(int)
    files = {"members": tmp_path / "in.npz", "non_members": tmp_path / "out.npz"}
    for file, rows in zip(files.values(), (slice(60), slice(60, None)), strict=True):
        if form == "npz":
            np.savez(file, x=images[rows], y=labels[rows])
            continue
        for number in range(len(images))[rows]:
            (folder := file / str(labels[number])).mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[number]).save(folder / f"{number}.png")
    flat = images.reshape(len(images), -1).astype(float)
    own = make_pipeline(StandardScaler(), linear()).fit(flat[:60], labels[:60])
    scaling = {"model_options": {"pixels": 255, "channels_last": True}}
    with hardened(own, files, tmp_path / "safer", {"logisticregression__C": 0.1}, **scaling) as w:
        run_here(w.script)
    assert_same_answers(w, flat)


def test_a_users_text_stays_text(tmp_path):
    odd = '"""\'\n{{ 1 }} \\ \u202e # ' + "); raise SystemExit(9) " * 4
    table = TABLE.rename(columns={"x1": odd + "x", "label": odd + "y"})
    table[odd + "y"] = table[odd + "y"].map({0: odd + "a", 1: odd + "b"})
    (folder := tmp_path / odd).mkdir()
    x, y = table.drop(columns=odd + "y"), table[odd + "y"]
    own = linear().fit(x[:200].to_numpy(), y[:200])
    weights = {"class_weight": {odd + "a": 1.0, odd + "b": 3.0}}
    files = halves(table, folder, ".parquet")
    with hardened(own, files, tmp_path / "safer", weights, label=odd + "y") as w:
        run_here(w.script)
    assert_same_answers(w, x.to_numpy())
