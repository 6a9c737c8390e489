"""What 3125eab stored is opened, resumed and reused: nothing is trained or paid for again."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import leakgauge
from helpers import strict_json
from released import examples
from released.reading import keys, logged, models, newer_libraries, service_command, table

STORED = Path(__file__).with_name("format-1")
SERVICE = {"limits": {"max_rows": 10, "quota": 5000}, "monitor": {"training_records": "10/hour"}}


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


@pytest.fixture
def running(serve):
    return serve(Path("target"), log=Path("log/queries.sqlite"), **SERVICE)


def paid(client):
    return sum(entry["rows"] for entry in logged() if entry["client"] == client)


def assert_same_scores(path, stored, score="score"):
    now, before = table(path), table(STORED / stored)
    assert [*now][: len(before)] == [*before]
    scores = [dict(zip(t["id"], map(float, t[score]), strict=True)) for t in (now, before)]
    assert scores[0] == pytest.approx(scores[1], rel=1e-3, abs=1e-4)


def assert_keys_kept(path, stored=None):
    assert keys(strict_json(STORED / (stored or path))) - keys(strict_json(path)) == set()


def test_the_examples_name_no_folder_of_the_machine_that_made_them():
    files = [path for path in STORED.rglob("*") if path.is_file()]
    absolute = re.compile(rb"""["' ]/(home|opt|root|tmp|usr|work)/|site-packages""")
    assert len(files) > 150 and not [path for path in files if absolute.search(path.read_bytes())]


@pytest.mark.parametrize("name", examples.TARGETS)
def test_a_target_is_kept_and_a_new_one_has_the_same_files(name):
    before = models(name)
    service_command("train", *examples.TARGETS[name], "--out", name)
    assert models(name) == before
    service_command("train", *examples.TARGETS[name], "--out", "new")
    assert table("new/membership.csv") == table(f"{name}/membership.csv")
    assert {p.name for p in Path(name).iterdir()} <= {p.name for p in Path("new").iterdir()}
    for file in ("target.json", "recipe.json"):
        assert_keys_kept(f"new/{file}", f"{name}/{file}")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("refs-recipe", "target"),
        ("refs-table", "target-table"),
        pytest.param("refs-like", None, marks=newer_libraries),
        pytest.param("refs-forest", "target", marks=newer_libraries),
        pytest.param("refs-net", "target", marks=newer_libraries),
    ],
)
def test_references_are_kept_and_can_be_searched(name, target):
    before = models(name)
    leakgauge.rank(**examples.REFERENCES[name], out=name)
    assert models(name) == before
    assert_same_scores(f"{name}/ranking.csv", f"{name}/ranking.csv")
    assert_keys_kept(f"{name}/references.json")
    if target is not None:
        given = {"method": "label-walk", "references": name, "top": 20, "fpr": "20%"}
        run = leakgauge.attack(leakgauge.LocalTarget(target), **given, out="run")
        assert len(run.ids) == 20 and run.flagged is not None


def test_finished_runs_give_the_same_report():
    made = leakgauge.report(
        [*examples.FINISHED], truth="target/membership.csv", out="report", price=1
    )
    stored = strict_json(STORED / "report/report.json")
    assert keys(stored) - keys(strict_json("report/report.json")) == {"/runs[]/flagged_ids"}
    flagged = [*zip(*table("report/flagged.csv").values(), strict=True)]
    for now, before in zip(made.figures["runs"], stored["runs"], strict=True):
        ids = [record for run, record in flagged if run == now["name"]]
        assert ids == (before["flagged_ids"] or [])
        assert before["cost"].items() <= now["cost"].items()
        assert now["leakage"]["auc"] == pytest.approx(before["leakage"]["auc"])


@pytest.mark.parametrize("name", examples.FINISHED)
def test_a_run_made_again_has_the_same_columns_and_keys(running, name):
    with pytest.raises(leakgauge.LeakgaugeError, match="holds a run already"):
        leakgauge.attack(running.address, **examples.FINISHED[name], out=name)
    leakgauge.attack(running.address, **examples.FINISHED[name], out=name, overwrite=True)
    assert_keys_kept(f"{name}/run.json")
    assert set(table(STORED / name / "scores.csv")) <= set(table(f"{name}/scores.csv"))
    assert all((Path(name) / path.name).exists() for path in (STORED / name).iterdir())


def test_a_finished_runs_replies_are_reused(running):
    with leakgauge.RemoteTarget(running.address, client="again") as target:
        run = leakgauge.attack(target, **examples.FINISHED["run-lira"], reuse="run-lira", out="run")
    assert (run.cost.queries, run.cost.reused_replies, paid("again")) == (0, 60, 0)
    assert_same_scores("run/scores.csv", "run-lira/scores.csv")


@pytest.mark.parametrize("name", examples.INTERRUPTED)
def test_an_interrupted_run_goes_on_and_pays_again_only_for_the_lost_reply(running, name):
    assert paid(name) == 10 * examples.REQUESTS_BEFORE_INTERRUPTION
    with leakgauge.RemoteTarget(running.address, client=name) as target:
        run = leakgauge.attack(target, **examples.INTERRUPTED[name], out=name)
    whole = name.replace("cut", "run")
    assert run.cost.unconfirmed_queries == 10
    assert paid(name) == run.exposure.queries == paid(whole) + 10
    assert_same_scores(f"{name}/scores.csv", f"{whole}/scores.csv")


def test_the_log_keeps_its_entries_its_quotas_and_its_key(running):
    before = logged()
    assert [entry["alarms"] for entry in before].count("training-records") >= 3
    # Brought up to date by the service, it reads as the stored file does without that.
    assert before == logged(shutil.copytree(STORED / "log", Path("stored")) / "queries.sqlite")
    assert all(e["training_record_near_matches"] == e["training_record_hits"] for e in before)
    with leakgauge.RemoteTarget(running.address, client="run-lira") as target:
        assert target.describe().quota_remaining == 5000 - 60
        leakgauge.attack(target, **examples.FINISHED["run-lira"], out="run")
    assert logged()[: len(before)] == before
    query = "SELECT fingerprints FROM requests WHERE client = 'run-lira' AND rows ORDER BY id"
    with closing(sqlite3.connect("log/queries.sqlite")) as database:
        marks = b"".join(row[0] for row in database.execute(query))
    first, second = np.frombuffer(marks, np.uint64).reshape(2, 60)
    assert sorted(first) == sorted(second)


@newer_libraries
def test_an_audit_keeps_its_references_and_finds_the_same():
    before = models("audit")
    made = leakgauge.audit(**examples.AUDIT, out="audit")
    assert models("audit") == before
    stored = strict_json(STORED / "audit/report.json")
    assert made.figures["attacker_threshold"] == stored["finding"]
    assert made.figures["gate_failures"] == []
    assert_same_scores("audit/risk.csv", "audit/risk.csv")
    assert table("audit/membership.csv") == table(STORED / "audit/membership.csv")
    assert_keys_kept("audit/report.json")


def test_a_study_trains_nothing_and_sends_nothing():
    before, services = models("study"), {*Path("study/work/services").iterdir()}
    made = leakgauge.study("study.toml", out="study")
    assert models("study") == before and {*Path("study/work/services").iterdir()} == services
    assert_keys_kept("study/report.json")
    assert "their alarms are those of its monitor" in made.text
    stored = strict_json(STORED / "study/report.json")["experiments"]
    for now, then in zip(made.figures["experiments"], stored, strict=True):
        means = ([figure["mean"] for figure in each["figures"]] for each in (now, then))
        assert next(means) == pytest.approx(next(means))


def test_a_studys_stored_replies_serve_a_new_method():
    text = Path("study.toml").read_text().replace('["lira", "imia-pgd"]', '["loss"]')
    Path("study.toml").write_text(text)
    services = {*Path("study/work/services").iterdir()}
    leakgauge.study("study.toml", out="study")
    (new,) = {*Path("study/work/services").iterdir()} - services
    assert sum(entry["rows"] for entry in logged(new / "queries.sqlite")) == 0
