"""What an audit leaves for a notebook and a pull request: `risks`, its display and summary.md."""

import stat

import nbformat
import pandas as pd
import pytest
from nbclient import NotebookClient
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge import LeakgaugeError
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(noise=2)
FOREST = fit_first_half(RandomForestClassifier(10, random_state=0), TABLE)
QUICK = {"pairs": 0, "methods": ["loss"], **halves(TABLE)}


def test_risks_have_each_record_under_the_id_that_it_was_given(tmp_path):
    ids = ["007", "NA", "=1+1", "-5", "'x", "患者", *(f"p{n}" for n in range(len(TABLE) - 6))]
    given = QUICK | halves(TABLE.assign(who=ids)) | {"id": "who", "pairs": 2, "methods": ["lira"]}
    report = leakgauge.audit(FOREST, out=tmp_path, **given)
    risks = report.risks
    assert sorted(risks["id"]) == sorted(ids)
    assert set(risks[risks["member"]]["id"]) == set(ids[: len(TABLE) // 2])
    assert (risks["member"] & risks["flagged"]).sum() == report.identified > 0
    pd.testing.assert_series_equal(risks["risk"], pd.read_csv(tmp_path / "risk.csv")["risk"])


def test_a_result_never_gives_the_risks_of_a_later_audit(tmp_path):
    first = leakgauge.audit(FOREST, out=tmp_path, **QUICK)
    second = leakgauge.audit(FOREST, out=tmp_path, fpr="5%", **QUICK)
    assert len(second.risks) == len(TABLE)
    with pytest.raises(LeakgaugeError, match="that of a later audit"):
        _ = first.risks
    with pytest.raises(LeakgaugeError, match="dry run"):
        _ = leakgauge.audit(FOREST, out=tmp_path, dry_run=True, **QUICK).risks


def test_the_summary_is_short_and_as_readable_as_the_page(tmp_path):
    report = leakgauge.audit(FOREST, out=tmp_path, **QUICK)
    summary = tmp_path / "summary.md"
    assert f"Severity: {report.severity}" in summary.read_text()
    assert len(summary.read_text().partition("<details>")[0].split()) < 300
    assert stat.S_IMODE(summary.stat().st_mode) == stat.S_IMODE(report.page.stat().st_mode)


@pytest.mark.parametrize("is_used_folder", [False, True])
def test_a_summary_that_the_user_wrote_is_never_replaced(tmp_path, is_used_folder):
    if is_used_folder:
        leakgauge.audit(FOREST, out=tmp_path, **QUICK)
    (tmp_path / "summary.md").write_text("My notes")
    with pytest.raises(LeakgaugeError, match=r"summary\.md is not from an audit"):
        leakgauge.audit(FOREST, out=tmp_path, **QUICK)
    assert (tmp_path / "summary.md").read_text() == "My notes"


AUDITING_CELL = """
import leakgauge
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier

table = load_breast_cancer(as_frame=True).frame
train, test = table[::2], table[1::2]
model = RandomForestClassifier(10).fit(train.drop(columns="target"), train["target"])
result = leakgauge.audit(
    model, members=train, non_members=test, label="target", pairs=0, methods="loss", out="out"
)
result
"""


def test_a_notebook_shows_the_summary_and_the_risks(tmp_path):
    cells = [AUDITING_CELL, "result.risks", "len(repr(result))"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    result, risks, length = (cell.outputs[-1].data for cell in notebook.cells)
    assert result["text/markdown"] == (tmp_path / "out/summary.md").read_text()
    assert result["text/plain"].startswith("Severity: ")
    assert "<th>flagged</th>" in risks["text/html"] and "569 rows" in risks["text/html"]
    assert int(length["text/plain"]) < 1500
