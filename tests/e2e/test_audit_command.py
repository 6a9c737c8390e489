import pandas as pd
import pytest
from sklearn.tree import DecisionTreeClassifier

from helpers import command, strict_json
from leakgauge.cli import main
from owners import fit_first_half, halves, noisy_table, saved


def test_a_random_forest_pipeline_on_a_csv_with_text_columns(clinic, tmp_path):
    files = "--members", clinic / "train.csv", "--non-members", clinic / "test.csv"
    given = "--label", "outcome", "--id", "patient", "--by", "sex", "--pairs", 4, "--fpr", "2%"
    model, gate = clinic / "model.skops", ("--fail-above", "5%")
    done = command(
        "leakgauge", "audit", model, *files, *given, *gate, "--out", tmp_path, check=False
    )
    assert done.returncode == 3, done.stderr
    assert done.stderr.index("Expect") < done.stderr.index("Training 8 references")

    figures, page = strict_json(tmp_path / "report.json"), (tmp_path / "index.html").read_text()
    finding, risk = figures["finding"], pd.read_csv(tmp_path / "risk.csv")
    members = set(pd.read_csv(clinic / "train.csv")["patient"])
    flagged = set(risk[risk["flagged"] == 1]["id"])
    assert (len(flagged & members), len(flagged - members)) == (
        finding["identified"],
        finding["false_accusations"],
    )
    assert f"at least {finding['identified']} of 221 training records were identified" in page
    assert figures["auc"]["low"] > 0.75 and figures["checks"]["warnings"] == []
    assert [group["name"] for group in figures["groups"]["column"]] == ["=1+1", "Group Ü"]
    for run in figures["runs"]:
        assert run["cost"]["queries"] == run["exposure"]["queries"]
    (lira,) = (run for run in figures["runs"] if run["name"] == "lira")
    assert lira["exposure"]["training_record_hits"] == 221
    words = page.split("<img")[0] + "".join(
        part.partition(">")[2] for part in page.split("<img")[1:]
    )
    shared = words + (tmp_path / "report.json").read_text()
    assert not any(name in shared for name in members) and str(clinic) not in shared
    assert "<script>" not in page


@pytest.mark.long
def test_a_model_that_prints_under_a_policy_that_fails_the_auc_gate(tmp_path):
    table = noisy_table(200)
    files = halves(table, tmp_path)
    saved(fit_first_half(DecisionTreeClassifier(), table), tmp_path / "tree.joblib")
    (tmp_path / "chatty.py").write_text(
        "import joblib, os\n"
        "print('importing')\n"
        "def load():\n"
        "    os.write(1, b'loading, from C\\n')\n"
        "    return joblib.load('tree.joblib')\n"
    )
    (tmp_path / "service.toml").write_text("[disclosure]\ndecimals = 1")
    given = "--members", files["members"], "--non-members", files["non_members"], "--out", "report"
    given += "--pairs", 2, "--workers", 1, "--method", "rmia", "--config", "service.toml"
    line = "leakgauge", "audit", "chatty.py:load", *given, "--fail-above-auc", 0.55
    done = command(*line, check=False, cwd=tmp_path)
    assert done.returncode == 3, done.stderr
    figures = strict_json(tmp_path / "report/report.json")
    assert figures["gate_failures"] == [f"the AUC is {figures['auc']['value']:.3f}, above 0.55"]
    assert "The policy that was tested: decimals = 1." in done.stdout


def test_an_inconclusive_audit_shows_its_page_and_exits_1(
    tmp_path, in_process, monkeypatch, capsys
):
    table = noisy_table(200)
    model = saved(fit_first_half(DecisionTreeClassifier(), table), tmp_path / "tree.skops")
    files = halves(table.assign(x5=table["x5"] + 9 * (table.index >= 100)), tmp_path)
    given = "--members", files["members"], "--non-members", files["non_members"], "--pairs", 2
    given += "--method", "rmia", "--fail-above", "90%", "--out", tmp_path / "report"
    monkeypatch.setattr("sys.argv", ["leakgauge", "audit", str(model), *map(str, given)])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    # Python prints an exit code that is text, and exits with 1.
    with pytest.raises(SystemExit, match=r"^Error: The release gate cannot be judged"):
        main()
    assert "This audit is inconclusive" in capsys.readouterr().out
