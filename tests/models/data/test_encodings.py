"""Text files in the encodings that Excel and Windows write."""

import gzip

import pandas as pd
import pytest

from leakgauge import LeakgaugeError
from leakgauge_models.data import TableOptions, TableSchema, load_data, sheets
from leakgauge_models.data.membership import read_membership
from leakgauge_models.data.tables import read_sheet
from leakgauge_models.inputs import TEXT_INPUT

TABLE = pd.DataFrame({"id": ["é", "b"], "Größe": [1.5, 2], "town": ["Köln €", "Åre"]})
TABLE["label"] = ["sí", "no"]
FORMS = {
    "a.csv": TABLE.to_csv(index=False, lineterminator="\r\n"),
    "a.txt": TABLE.to_csv(index=False, lineterminator="\r\n", sep="\t"),
    "a.jsonl": TABLE.to_json(orient="records", lines=True, force_ascii=False),
}
MARK = "\ufeff"


def saved(path, content):
    path.write_bytes(content)
    return path


def require_the_table(data):
    assert (data.ids.tolist(), data.columns) == (["é", "b"], ("Größe", "town"))
    assert data.x.tolist() == [[1.5, "Köln €"], [2.0, "Åre"]]
    assert [data.classes[y] for y in data.y] == ["sí", "no"]


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_a_byte_order_mark_decides_whatever_encoding_is_named(tmp_path, name, encoding):
    path = saved(tmp_path / name, (MARK + FORMS[name]).encode(encoding))
    require_the_table(load_data(path))
    require_the_table(load_data(path, TableOptions(encoding="windows-1252")))


@pytest.mark.parametrize("name", FORMS)
def test_windows_1252_is_read_with_the_flag_that_its_refusal_names(tmp_path, name):
    path = saved(tmp_path / name, FORMS[name].encode("cp1252"))
    with pytest.raises(LeakgaugeError, match="--encoding windows-1252"):
        load_data(path)
    require_the_table(load_data(path, TableOptions(encoding="windows-1252")))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_pandas_reads_a_packed_file_in_the_same_encoding(tmp_path, encoding):
    path = saved(tmp_path / "a.csv.gz", gzip.compress(FORMS["a.csv"].encode(encoding)))
    options = TableOptions(encoding="cp1252")
    pd.testing.assert_frame_equal(read_sheet(path, options).as_pandas(options), TABLE)


@pytest.mark.parametrize(
    ("content", "encoding", "cause"),
    [
        (FORMS["a.csv"].encode(), "ascii", "not ascii text. Give another --encoding"),
        (FORMS["a.csv"].encode(), "utf-16", "not utf-16 text"),
        (FORMS["a.csv"].encode("utf-16")[:-1], None, "that its byte-order mark states"),
        (b"", "excel", "encoding: give the name of a text encoding"),
        (b"", "base64", "encoding: give the name of a text encoding"),
    ],
    ids=["ascii", "no mark", "cut short", "unknown", "not for text"],
)
def test_a_wrong_encoding_is_refused(tmp_path, content, encoding, cause):
    with pytest.raises(LeakgaugeError, match=cause):
        load_data(saved(tmp_path / "a.csv", content), TableOptions.of(None, None, {}, encoding))


def test_cells_are_counted_in_the_text_and_not_in_its_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_CELLS", 10)
    text = "\u2c2c" * 20  # in UTF-16, each of its bytes is that of a comma
    path = saved(tmp_path / "a.csv", f"town,label\n{text},a\n".encode("utf-16"))
    assert load_data(path).x.tolist() == [[text]]


def test_a_membership_file_is_read_likewise(tmp_path):
    text, truth = "id,member\r\né,1\r\nb,0\r\n", {"é": True, "b": False}
    assert read_membership(saved(tmp_path / "a.csv", text.encode("utf-16"))) == truth
    assert read_membership(saved(tmp_path / "a.csv", text.encode("cp1252")), "cp1252") == truth


def test_a_windows_line_break_inside_a_cell_reaches_the_model(tmp_path):
    path = saved(tmp_path / "a.csv", b'text,label\r\n"one\r\ntwo",a\r\nthree,b\r\n')
    texts = pd.read_csv(path)["text"].tolist()
    assert load_data(path, None, TableSchema(columns=TEXT_INPUT)).texts == texts
    assert load_data(path).x[:, 0].tolist() == texts
    assert read_sheet(path, TableOptions()).as_pandas(TableOptions())["text"].tolist() == texts
