"""Rows that are no records are left out and counted, and the others keep their numbers."""

import pandas as pd
import pytest

from leakgauge import LeakgaugeError
from leakgauge_models.data import TableOptions, TableSchema, load_data

GAPS = pd.DataFrame({"x": [1.5, 2.5, 3.5, 4.5, 5.5], "label": ["a", None, "b", None, "a"]})
WRITERS = {
    "a.csv": lambda path: GAPS.to_csv(path, index=False),
    "a.xlsx": lambda path: GAPS.to_excel(path, index=False),
    "a.jsonl": lambda path: GAPS.to_json(path, orient="records", lines=True),
    "a.parquet": lambda path: GAPS.assign(label=[0, None, 1, None, 0]).to_parquet(path),
}
MEASUREMENTS = [f"{number}.5" for number in range(25)]


def load(tmp_path, text, schema=None, /, **options):
    (path := tmp_path / "a.csv").write_text(text)
    return load_data(path, TableOptions(**options), schema)


@pytest.mark.parametrize("name", WRITERS)
def test_rows_with_no_label_are_left_out_and_counted(tmp_path, capsys, name):
    if name.endswith("xlsx"):
        pytest.importorskip("openpyxl")
    WRITERS[name](tmp_path / name)
    data = load_data(tmp_path / name)
    assert (data.ids.tolist(), data.x[:, 0].tolist()) == (["0", "2", "4"], [1.5, 3.5, 5.5])
    assert data.y.tolist() == [0, 1, 0]
    assert capsys.readouterr().err == f"In {name}, 2 rows have no label, and were left out.\n"


@pytest.mark.parametrize(
    ("labels", "missing", "left_out"),
    [
        (["0", "1", "NA", "null"], [], ["NA", "null"]),
        (["EU", "NA", "None"], [], []),
        (["EU", "NA", "None"], ["NA"], ["NA"]),
        (["a", "b", "#DIV/0!", " "], [], ["#DIV/0!", " "]),
        (["0", "1", "?", "NA"], ["?"], ["?", "NA"]),
        (["-1", "1"], ["-1"], []),
        ([*MEASUREMENTS, "-999.0"], ["-999"], ["-999.0"]),
    ],
)
def test_which_labels_are_missing(tmp_path, labels, missing, left_out):
    rows = "".join(f"{row},{label}\n" for row, label in enumerate(labels))
    data = load(tmp_path, f"x,label\n{rows}", missing=missing)
    assert data.x[:, 0].tolist() == [n for n, label in enumerate(labels) if label not in left_out]


def test_a_class_of_the_model_is_not_missing(tmp_path):
    assert len(load(tmp_path, "x,label\n1,a\n2,nan\n", TableSchema(classes=["a", "nan"]))) == 2


def test_a_later_fault_is_named_by_its_own_row(tmp_path):
    with pytest.raises(LeakgaugeError, match="row 5: the id 'b' is repeated from row 4"):
        load(tmp_path, "id,x,label\na,1,\na,1,\nb,2,y\nb,3,n\n")


def test_a_table_with_no_label_at_all_is_refused(tmp_path):
    with pytest.raises(LeakgaugeError, match="no label in any row"):
        load(tmp_path, "x,label\n1,\n2,\n")


def test_a_row_of_units_does_not_make_numbers_text(tmp_path):
    data = load(tmp_path, "id,weight,label\n,kg,\na,70,yes\nb,80,no\n")
    assert data.x.tolist() == [[70.0], [80.0]]


@pytest.mark.parametrize("totals", ["Total,150,4.0", "Grand Total:,,2", "Total,150,"])
def test_a_last_row_of_totals_is_no_record(tmp_path, capsys, totals):
    data = load(tmp_path, f"id,weight,label\na,70,1.5\nb,80,2.5\n{totals}\n")
    assert (data.ids.tolist(), data.classes) == (["a", "b"], ("1.5", "2.5"))
    assert "the last row holds totals" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("loss,label\ntotal,a\npartial,b\ntotal,a\n", {}),
        ("label,x\nnone,1\npartial,2\ntotal,3\n", {}),
        ("text,label\none,a\ntwo,b\ntotal,a\n", {"input": "text"}),
    ],
)
def test_the_word_total_may_be_a_value(tmp_path, text, options):
    assert len(load(tmp_path, text, **options)) == 3


def test_blank_texts_are_counted_on_standard_error(tmp_path, capsys):
    load(tmp_path, "text,label\none,a\n,b\n ,a\n", input="text")
    assert "2 rows have a blank text" in capsys.readouterr().err
