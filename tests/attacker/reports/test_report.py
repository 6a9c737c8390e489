import json
import re
from dataclasses import replace

import numpy as np
import pytest

import leakgauge
from helpers import strict_json
from leakgauge import LeakgaugeError, LocalTarget
from leakgauge_models.data.membership import write_membership


@pytest.fixture
def attack(world, tmp_path):
    def run(name="run", target=None, **settings):
        source = {} if "data" in settings else {"references": world.refs}
        given = {"method": "lira", "fpr": "5%", "top": 300, **source, **settings}
        return leakgauge.attack(target or LocalTarget(world.target), out=tmp_path / name, **given)

    return run


def test_the_report_gives_what_the_run_and_the_truth_say(world, serve, attack, tmp_path):
    run = attack(target=serve(world.target).address)
    report = leakgauge.report([run.path], truth=world.truth, price=2, out=tmp_path / "out")
    (shown,) = strict_json(tmp_path / "out" / "report.json")["runs"]
    member, flags = world.member(run.ids), shown["leakage"]["flags"]
    found = (run.flagged & member).sum()
    assert (flags["members_found"], flags["recall_of_all"]["value"]) == (found, found / 500)
    assert flags["fpr"]["value"] == run.flagged[~member].mean()
    assert (
        flags["found_before_first_alarm"]
        == (run.flagged & member)[: shown["first_alarm"] - 1].sum()
    )
    assert shown["cost"]["money"] == 0.6 and shown["exposure"]["queries"] == 300
    assert shown["leakage"]["paper_protocol"]["tpr_at_fpr"]["0.1%"]["value"] is None
    assert f"identified {found} of the 500" in " ".join(report.text.split())
    page = report.page.read_text()
    assert page.count("<figure>") == 2 and not re.search("https?://", page)


def test_without_the_truth(attack, tmp_path):
    run = attack()
    report = leakgauge.report([run], out=tmp_path / "out")
    (shown,) = report.figures["runs"]
    assert shown["leakage"] is None and report.figures["leakage_detected"] is None
    assert shown["flagged"] == run.flagged.sum() > 0
    assert "Exposure was not observed" in report.text


@pytest.mark.parametrize("with_truth", [False, True])
def test_ids_are_only_in_a_private_file(world, attack, tmp_path, with_truth):
    ids = np.array([f"patient-{number}" for number in range(6)])
    replace(world.candidates.take(slice(6)), ids=ids).save(tmp_path / "named.npz")
    write_membership(truth := tmp_path / "truth.csv", ids, np.arange(6) < 3)
    run = attack(method="loss", data=tmp_path / "named.npz", threshold=-1e9)
    report = leakgauge.report([run], truth=truth if with_truth else None, out=tmp_path / "out")
    shared = report.page.read_text() + (tmp_path / "out/report.json").read_text() + report.text
    assert "patient-" not in shared and "flagged.csv" in report.text
    private = tmp_path / "out/flagged.csv"
    assert private.read_text().split() == ["run,id", *(f"run,{each}" for each in run.ids)]
    assert private.stat().st_mode & 0o777 == 0o600


def test_a_recipes_classes_are_not_shown(attack, tmp_path):
    manifest = attack().path / "run.json"
    stored = strict_json(manifest)
    stored["references"]["recipe"] = {
        "kind": "like",
        "name": "model.skops",
        "fingerprint": "0",
        "pixels": {},
        "meanings": [["0", "common"], ["1", "kuru"]],
        "reading": {"classes": ["common", "kuru"]},
    }
    manifest.write_text(json.dumps(stored))
    leakgauge.report([manifest.parent], out=tmp_path / "out")
    assert "kuru" not in (tmp_path / "out/report.json").read_text()


def test_a_model_that_saw_no_candidate_shows_no_leakage(world, attack, tmp_path):
    stranger, truth = LocalTarget(world.stranger), tmp_path / "truth.csv"
    truth.write_text(world.truth.read_text())
    methods = ["lira", "loss", "rmia", "attack-r", "softmax", "entropy", "lira-offline"]
    runs = [attack(method, stranger, method=method) for method in methods]
    report = leakgauge.report(runs, truth=truth, out=tmp_path / "out")
    assert report.figures["leakage_detected"] is False
    assert "does not show that the model is private" in report.figures["headline"][0]
    with pytest.raises(LeakgaugeError, match="queried another model"):
        leakgauge.report(runs, truth=world.truth, out=tmp_path / "out")


def test_one_class_and_a_capped_selection_are_explained(world, attack, tmp_path):
    write_membership(tmp_path / "all.csv", world.candidates.ids, np.ones(1000, bool))
    report = leakgauge.report([attack(top=5000)], truth=tmp_path / "all.csv", out=tmp_path / "out")
    (shown,) = strict_json(tmp_path / "out" / "report.json")["runs"]
    assert shown["leakage"]["auc"]["reason"] == "the selection has no non-member"
    assert "capped at the 1,000 candidates" in report.text and "undefined" in report.text


def test_users_text_stays_text(world, attack, tmp_path):
    ids = np.array(["<script>alert(1)</script>", "=1+1", "[red]$x", "d"])
    replace(world.candidates.take(slice(4)), ids=ids).save(tmp_path / "odd.npz")
    write_membership(tmp_path / "odd.csv", ids, np.arange(4) < 2)
    run = attack(r"_<b>[bold]$\frac$", method="loss", data=tmp_path / "odd.npz", threshold=-1e9)
    report = leakgauge.report([run], truth=tmp_path / "odd.csv", out=tmp_path / "out")
    assert sorted(run.ids) == sorted(ids) and "'=1+1," in (run.path / "scores.csv").read_text()
    page = report.page.read_text()
    assert "<script>" not in page and "<b>" not in page and "&lt;b&gt;" in page
    assert ",'=1+1\n" in (tmp_path / "out/flagged.csv").read_text()
    assert "[bold]" in report.text


def test_a_cut_run_is_never_half_read(attack, tmp_path):
    scores = attack().path / "scores.csv"
    scores.write_text("".join(scores.read_text().splitlines(keepends=True)[:-5]))
    with pytest.raises(LeakgaugeError, match=r"scores\.csv was cut short"):
        leakgauge.report([scores.parent], out=tmp_path / "out")


def test_the_best_run_is_one_that_kept_its_aim(world, attack, tmp_path):
    """As in an audit. Going by members found would name the run that accuses more freely."""
    careful, free = attack("careful", top=None), attack("free", top=None, fpr="20%")
    manifest = free.path / "run.json"
    manifest.write_text(manifest.read_text().replace('"fpr": 0.2', '"fpr": 0.1'))
    figures = leakgauge.report([careful, free], truth=world.truth, out=tmp_path / "out").figures
    first, second = (run["leakage"]["flags"] for run in figures["runs"])
    assert first["members_found"] < second["members_found"] and 0.12 < second["fpr"]["low"] < 0.2
    assert figures["headline"][0].startswith("The run careful identified")


def test_the_truth_may_be_in_another_encoding(world, attack, tmp_path):
    (truth := tmp_path / "truth.csv").write_text(f"Café\n{world.truth.read_text()}", "cp1252")
    run = attack()
    with pytest.raises(LeakgaugeError, match="--encoding windows-1252"):
        leakgauge.report([run], truth=truth, out=tmp_path / "out")
    report = leakgauge.report([run], truth=truth, encoding="windows-1252", out=tmp_path / "out")
    assert report.figures["runs"][0]["leakage"] is not None
