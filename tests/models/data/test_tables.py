import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import TableOptions, TableSchema, load_data, sheets
from leakgauge_models.inputs import cells
from leakgauge_models.tasks import ModelSpec
from leakgauge_proto.tables import decode_table, encode_table
from owners import features, patients

CLEAN = "id,pay,town,outcome\n007,1234.5,NA,yes\nb,,Köln,no\nc,-0.25,,yes\n"


def load(tmp_path, text, wanted=None, /, **options):
    (path := tmp_path / "people.csv").write_bytes(text.encode())
    return load_data(path, TableOptions(**{"label": "outcome", **options}), wanted)


def test_a_clean_file(tmp_path):
    data = load(tmp_path, CLEAN)
    assert (data.columns, data.classes) == (("pay", "town"), ("no", "yes"))
    assert (data.ids.tolist(), data.y.tolist()) == (["007", "b", "c"], [1, 0, 1])
    assert data.x[:, 1].tolist() == ["NA", "Köln", None]
    np.testing.assert_array_equal(cells.numbers(data.x)[:, 0], [1234.5, np.nan, -0.25])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("-0.25", "(0.25)"),
        CLEAN.replace("-0.25", "0.25-"),
        CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace("0.25", "0,25"),
        CLEAN.replace("1234.5", '"1,234.50"').replace("b,,", "b,N/A,"),
        "sep=;\nPayroll outcome, 2026\n\n" + CLEAN.replace(",", ";") + ";;;\n\n",
        CLEAN.replace("id,pay,town,outcome", " ID , Pay,TOWN,Outcome").replace("\n", ",\n"),
        ",id,pay,town,outcome\n0,007,1234.5,NA,yes\n1,b,,Köln,no\n2,c,-0.25,,yes",
    ],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, text):
    clean = load(tmp_path, CLEAN)
    assert load(tmp_path, text, TableSchema(columns=clean.columns)).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (CLEAN + "b,1,x,no\n", "column 'id', row 5: the id 'b' is repeated from row 3"),
        (CLEAN + "d,1,x,YES\n", "row 5: the label 'YES' is 'yes' elsewhere"),
        (CLEAN + "d,1,x,n\u00e9\ne,1,x,ne\u0301\n", "row 6: .* another form of its accents"),
        (CLEAN + "d,1,x\n", "row 5: it has 3 cells"),
        (CLEAN + "d,1,x,y,no\n", "row 5: it has 5 cells"),
        (CLEAN + 'd,1,"x,no\n', "not valid CSV"),
        (CLEAN + "d,1e999,x,no\n", "column 'pay', row 5: the number is infinite"),
        (CLEAN.replace("town", "pay"), "two columns named 'pay'"),
        (CLEAN.replace("outcome", "result"), "--label. The first row has 'id', 'pay'"),
        ("pay;outcome\n1,234;a\n5;b\n", "column 'pay', row 2: '1,234' may have a decimal"),
        (
            "pay,outcome\n" + "".join(f"{n},a\n" for n in range(20)) + "?,b\n",
            "row 22: '\\?' is not",
        ),
        ("pay,outcome\n", "no records"),
    ],
)
def test_a_fault_is_named_by_file_column_and_row(tmp_path, text, said):
    with pytest.raises(LeakgaugeError, match=f"people.csv.*{said}"):
        load(tmp_path, text)


def test_options_settle_what_a_file_cannot(tmp_path):
    text = "pay;zip;outcome\n1,234;01;a\n?;02;b\n"
    data = load(tmp_path, text, decimal=",", missing=["?"], text=["ZIP"])
    assert data.x[0].tolist() == [1.234, "01"] and np.isnan(data.x[1, 0])
    assert load(tmp_path, text, decimal=".", missing=["?"]).x[0].tolist() == [1234, 1]


def test_a_models_categories_settle_spelling_and_missing_marks(tmp_path):
    wanted = TableSchema(categories={"town": {"KÖLN", "Bonn"}, "pay": {"1234.5"}})
    assert load(tmp_path, CLEAN, wanted).x.T.tolist() == [
        ["1234.5", None, "-0.25"],
        [None, "KÖLN", None],
    ]


@pytest.mark.parametrize("labels", [("0", "1"), ("0.0", "1.0"), ("FALSE", "True")])
def test_labels_match_however_they_were_saved(tmp_path, labels):
    assert load(tmp_path, "a,outcome\n1,{}\n2,{}\n".format(*labels)).classes == ("0", "1")


def test_parquet_csv_and_the_stored_form_agree_with_pandas(tmp_path):
    table, options = patients(), TableOptions(label="outcome", id="patient")
    table.to_csv(tmp_path / "a.csv", index=False)
    table.astype({"sex": "category"}).to_parquet(tmp_path / "a.parquet")
    (data := load_data(tmp_path / "a.csv", options)).save(tmp_path / "a.npz")
    for name in ("a.parquet", "a.npz"):
        assert load_data(tmp_path / name, options).fingerprint == data.fingerprint
    expected = features(table).fillna(np.nan)
    pd.testing.assert_frame_equal(cells.to_frame(data.x, data.columns), expected, check_dtype=False)


def test_too_many_cells_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_CELLS", 8)
    with pytest.raises(LeakgaugeError, match="limit of 8 cells"):
        load(tmp_path, CLEAN)


@pytest.mark.parametrize("cell", ["12", '"1,2"'])
def test_too_many_cells_are_refused_before_they_are_parsed(tmp_path, monkeypatch, cell):
    monkeypatch.setattr(sheets, "MAX_CELLS", 1_000_000)
    (path := tmp_path / "a.csv").write_text("a,label\n" + f"{cell},{cell}\n" * 510_000)
    tracemalloc.start()
    try:
        with pytest.raises(LeakgaugeError, match="limit of 1,000,000 cells"):
            load_data(path)
        assert tracemalloc.get_traced_memory()[1] < 30e6  # as strings, they take 90 MB
    finally:
        tracemalloc.stop()


@given(st.lists(st.tuples(st.floats(), st.none() | st.text()), min_size=1))
def test_cells_cross_the_wire_intact_and_within_their_bound(rows):
    sent = np.array(rows, object)
    table = encode_table(sent, ["n", "t"])
    got = decode_table(type(table).FromString(table.SerializeToString()), ["t", "n"])
    assert got[:, 0].tolist() == sent[:, 1].tolist()
    np.testing.assert_array_equal(got[:, 1].astype(float), sent[:, 0].astype(float))
    kind = ModelSpec(shape=(2,), classes=(), columns=("a", "b")).kind
    assert table.ByteSize() <= kind.row_bytes(sent).sum() + 48
