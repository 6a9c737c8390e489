"""Each command reads tables as spreadsheets save them, and says what it left out."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from typer.testing import CliRunner

import leakgauge
from leakgauge.cli import app
from owners import fit_first_half, halves, noisy_table, read_scores
from servers.scripted import CLASSES, scripted, write_records

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 0, "methods": ["loss"]}
TABLE = noisy_table(200, 3).rename(columns={"x0": "Größe"})
TABLE["label"] = TABLE["label"].map({0: "no", 1: "sí"})
FOREST = fit_first_half(RandomForestClassifier(10, random_state=0), TABLE)


def in_encoding(files, encoding):
    for path in files:
        path.write_bytes(path.read_text("utf-8").encode(encoding))


def words_of(report):
    return " ".join(report.text.split())


def test_an_audit_scores_the_same_in_any_encoding(tmp_path):
    table = TABLE.assign(id=[f"é{n}" for n in range(200)])
    outputs = pd.DataFrame(FOREST.predict_proba(TABLE.drop(columns="label")), columns=["no", "sí"])
    outputs.assign(id=table["id"]).to_csv(saved := tmp_path / "outputs.csv", index=False)
    files = halves(table, tmp_path)
    leakgauge.audit(FOREST, out=tmp_path / "plain", **files, **QUICK)
    in_encoding([files["members"], saved], "cp1252")
    in_encoding([files["non_members"]], "utf-16")
    for name, model in {"model": FOREST, "predictions": saved}.items():
        leakgauge.audit(**{name: model}, out=tmp_path / name, encoding="cp1252", **files, **QUICK)
        pd.testing.assert_series_equal(
            read_scores(tmp_path / name / "risk.csv"), read_scores(tmp_path / "plain/risk.csv")
        )


def test_harden_takes_the_encoding(tmp_path):
    in_encoding((files := halves(TABLE, tmp_path)).values(), "cp1252")
    assert leakgauge.harden(FOREST, out=tmp_path / "out", encoding="cp1252", dry_run=True, **files)


@pytest.mark.parametrize(
    "command",
    [
        "rank --arch mlp --epochs 1 --pairs 1 --workers 1 --out OUT",
        "attack --target URL --classes CLASSES --method loss --out OUT",
        "attack --target URL --classes CLASSES --method loss --dry-run",
        "traffic --target URL --classes CLASSES --queries 4 --per-second 1000",
    ],
)
def test_the_other_commands_take_the_flag_that_their_refusal_names(tmp_path, command):
    write_records(data := tmp_path / "records.csv", 20)
    data.write_bytes(data.read_text().replace("0-0001", "é").encode("cp1252"))
    with scripted() as server:
        values = {"OUT": str(tmp_path / "out"), "URL": server.url, "CLASSES": ",".join(CLASSES)}
        words = [*(values.get(word, word) for word in command.split()), "--data", str(data)]
        assert "--encoding windows-1252" in str(CliRunner().invoke(app, words).exception)
        assert CliRunner().invoke(app, [*words, "--encoding", "windows-1252"]).exception is None


def test_an_audit_counts_rows_with_no_label_and_keeps_the_others_numbers(tmp_path):
    table = TABLE.assign(ward=np.arange(200) % 2, who=np.arange(200))
    given = {"by": "ward", "person": "who", **QUICK}
    leakgauge.audit(FOREST, out=tmp_path / "whole", **halves(table, tmp_path), **given)
    gaps = table.assign(label=table["label"].mask(table.index.isin([0, 7, 50, 100, 133, 150])))
    report = leakgauge.audit(FOREST, out=tmp_path / "gaps", **halves(gaps, tmp_path), **given)
    whole, kept = (
        pd.read_csv(tmp_path / name / "risk.csv", index_col="person").sort_index()
        for name in ("whole", "gaps")
    )
    same = ["id", "member", "label", "score", "by"]
    pd.testing.assert_frame_equal(kept[same], whole.drop([0, 7, 50, 100, 133, 150])[same])
    for side in ("the members'", "the non-members'"):
        assert f"In {side} table, 3 rows have no label" in words_of(report)
    assert report.page.read_text().count("3 rows have no label") == 2


@pytest.mark.parametrize("source", ["model", "predictions"])
def test_a_class_that_looks_missing_is_audited(tmp_path, source):
    table = TABLE.assign(label=TABLE["label"].mask(TABLE.index % 10 == 0, "nan"))
    model = fit_first_half(RandomForestClassifier(10, random_state=0), table)
    outputs = pd.DataFrame(model.predict_proba(table.drop(columns="label")), columns=model.classes_)
    given = {"model": model, "predictions": outputs.assign(id=range(1, 201))}
    files = halves(table.assign(id=range(1, 201)), tmp_path)
    leakgauge.audit(**{source: given[source]}, out=tmp_path / "out", **files, **QUICK)
    assert len(read_scores(tmp_path / "out/risk.csv")) == 200


def test_an_audit_of_few_of_the_members_passes_no_gate(tmp_path):
    table = TABLE.assign(label=TABLE["label"].mask(TABLE.index % 3 == 0))
    given = {"fail_above": "99%", "accept_weak": True, **QUICK}
    with pytest.raises(leakgauge.LeakgaugeError, match="34% of the members have no label"):
        leakgauge.audit(FOREST, out=tmp_path, **halves(table), **given)
