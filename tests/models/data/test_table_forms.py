"""A table reads the same from a workbook, JSON Lines, Feather and compressed CSV."""

import gzip

import pandas as pd
import pytest

from leakgauge import LeakgaugeError
from leakgauge_models.data import TableOptions, compressed, load_data
from owners import patients

TABLE = patients()[:40].drop(columns="note").replace("=1+1", "other")
OPTIONS = TableOptions(label="outcome", id="patient")
WRITERS = {
    "a.xlsx": lambda table, path: table.to_excel(path, index=False),
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.JSONL.gz": lambda table, path: table.to_json(path, orient="records", lines=True),
    "a.feather": lambda table, path: table.to_feather(path),
    "a.tsv.xz": lambda table, path: table.to_csv(path, sep="\t", index=False),
    **dict.fromkeys(["a.csv.gz", "a.csv.bz2", "a.csv.zip"], lambda t, p: t.to_csv(p, index=False)),
}


def read(path):
    data = load_data(path, OPTIONS)
    return pd.DataFrame(data.x, data.ids, data.columns).assign(
        label=[data.classes[y] for y in data.y]
    )


@pytest.fixture
def clean(tmp_path):
    pytest.importorskip("openpyxl")
    TABLE.to_csv(tmp_path / "clean.csv", index=False)
    return read(tmp_path / "clean.csv")


@pytest.mark.parametrize("name", WRITERS)
def test_each_form_gives_the_records_and_one_cut_short_is_refused(tmp_path, clean, name):
    WRITERS[name](TABLE, path := tmp_path / name)
    pd.testing.assert_frame_equal(read(path), clean)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(LeakgaugeError, match=name):
        read(path)


def test_a_workbook_may_have_notes_a_title_and_empty_rows(tmp_path, clean):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame(["Read me"]).to_excel(book, sheet_name="Notes", index=False, header=False)
        pd.DataFrame(["Visits"]).to_excel(book, sheet_name="Data", index=False, header=False)
        TABLE[:9].to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        TABLE[9:].to_excel(book, sheet_name="Data", index=False, startrow=14, startcol=1)
    pd.testing.assert_frame_equal(read(path), clean)
    with pd.ExcelWriter(path, mode="a") as book:
        TABLE.to_excel(book, sheet_name="More", index=False)
    with pytest.raises(LeakgaugeError, match=r"sheets 'Data'.* 'More'"):
        read(path)


def test_a_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(compressed, "MAX_BYTES", 2**20)
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(b"x,outcome\n" + b"1,2\n" * 2**20))
    with pytest.raises(LeakgaugeError, match="limit of 1 MiB"):
        read(path)
