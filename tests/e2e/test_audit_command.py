import pandas as pd

from helpers import command, strict_json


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
    assert figures["runs"][1]["exposure"]["training_record_hits"] == 221
    words = page.split("<img")[0] + "".join(
        part.partition(">")[2] for part in page.split("<img")[1:]
    )
    shared = words + (tmp_path / "report.json").read_text()
    assert not any(name in shared for name in members) and str(clinic) not in shared
    assert "<script>" not in page
