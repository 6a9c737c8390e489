import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakgauge import LeakgaugeError
from leakgauge_models.common.escaping import as_text, from_text
from leakgauge_models.data.membership import members_among, read_membership, write_membership


@pytest.fixture
def read(tmp_path):
    def saved(content):
        (tmp_path / "m.csv").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return read_membership(tmp_path / "m.csv")

    return saved


@pytest.mark.parametrize(
    "text",
    [
        "id,member\n007,1\nb c,0\n",
        "id;member\n007;1E+00\nb c;0,000\n",
        "\ufeffID;Member\r\n007;TRUE\r\n;\r\nb c;FALSE",
        "Training set, March\n\nmember\tnote\tid\nyes\t\t007\nNo\tx\tb c\n\n",
        'sep=,\r"id", "member",\r"007", 1.0,\rid,member,\r b c ,0,\r',
    ],
)
def test_files_as_people_save_them(read, text):
    assert read(text) == {"007": True, "b c": False}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,member\na,1\na,0\n", "line 3: the id 'a' is repeated"),
        ("id,member\na,maybe\n", "line 2: member is 'maybe'"),
        ("id,member\na\n", "line 2: member is ''"),
        ("id,member\na,b,1\n", "more cells"),
        ("a,1\n", "no header"),
        ("id,member\n", "no records"),
        ("id,member\né,1\n".encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_file_names_its_fault(read, content, cause):
    with pytest.raises(LeakgaugeError, match=cause):
        read(content)


def test_a_missing_id_is_never_taken_for_a_non_member():
    with pytest.raises(LeakgaugeError, match="no row for the ids 'b'"):
        members_among(np.array(["a", "b"]), {"a": True}, "truth.csv")


def test_formulas_stay_text_and_read_back(tmp_path):
    ids = np.array(["=1+1", "'=1+1", "-5", 'a,"b"'])
    write_membership(tmp_path / "m.csv", ids, np.ones(4, bool))
    assert "\n'=1+1,1" in (tmp_path / "m.csv").read_text()
    assert list(read_membership(tmp_path / "m.csv")) == ids.tolist()


@given(st.text("'=+-@a", max_size=5))
def test_escaping_can_always_be_undone(cell):
    assert from_text(as_text(cell)) == cell
    assert not as_text(cell).startswith(tuple("=+-@"))
