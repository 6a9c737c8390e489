"""A record is never taken for the header."""

import io

import pandas as pd
import pytest

from leakgauge import LeakgaugeError
from leakgauge_models.data import TableOptions, load_data

SHELLS = "M,0.455,0.365,15\nM,0.35,0.265,7\nF,0.53,0.42,9\nI,0.44,0.365,7\nF,0.33,0.255,9\n"


def load(path, text, label=None):
    if path.suffix == ".csv":
        path.write_text(text)
    else:
        pytest.importorskip("openpyxl")
        pd.read_csv(io.StringIO(text), header=None).to_excel(path, index=False, header=False)
    return load_data(path, TableOptions(label=label))


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize(
    ("text", "label"),
    [
        (SHELLS, None),
        (SHELLS, "rings"),
        (SHELLS, "15"),  # the first record's label
        (SHELLS, "7"),  # a later one's
        (SHELLS, "M"),
        ("61,Bonn,n\n45,Graz,y\n33,Bonn,n\n29,Graz,y\n", None),
        ("red,round,y\nred,flat,n\nblue,round,y\n", None),
        ("Bonn was dull,n\nGraz was not,y\nLima rained,n\nOslo shone,y\n", None),
        ("Bonn was dull,n\n,\nGraz was not,y\nLima rained,n\nOslo shone,y\n", None),
        ("2.5,2.5,1\n0.5,1.5,0\n0.5,2.5,1\n", "1"),
    ],
    ids=lambda each: str(each)[:6],
)
def test_a_file_with_no_header_is_told_so_and_is_not_quoted(tmp_path, name, text, label):
    with pytest.raises(LeakgaugeError, match=r"no header: .* names the columns") as refusal:
        load(tmp_path / name, text, label)
    assert "0.455" not in str(refusal.value) and "Bonn" not in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "label", "columns"),
    [
        ("0,1,2\n0.5,1.5,2\n0.7,1,1\n", "2", ("0", "1")),
        ("2,0,1\n2,1.5,2\n1,1,1\n", "2", ("0", "1")),
        ("land,2019,2020\nPeru,3,4\nMali,5,6\n", "2020", ("land", "2019")),
        ("400.5,401.5,label\n0.1,0.2,a\n0.3,0.4,b\n", None, ("400.5", "401.5")),
        ("age,1.5,y\n30,1,y\n40,2,n\n", None, ("age", "1.5")),
        ("town,y\nBonn,y\nGraz,n\n", None, ("town",)),
        ("Visits,\nExported,today\ntown,y\nBonn,y\nGraz,n\n", None, ("town",)),
    ],
)
def test_a_header_may_have_numbers_or_a_name_that_is_also_a_label(tmp_path, text, label, columns):
    data = load(tmp_path / "a.csv", text, label)
    assert (data.columns, len(data)) == (columns, 2)


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.xlsx", "a.parquet"])
def test_an_empty_file_is_called_empty(tmp_path, name):
    (tmp_path / name).touch()
    with pytest.raises(LeakgaugeError, match="is empty"):
        load_data(tmp_path / name)
