"""An audit's test of the monitor and the block."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from helpers import opened
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.training import ExternalRecipe
from leakgauge_service.log.query_log import read_entries
from owners import fit_first_half, halves

pytestmark = pytest.mark.usefixtures("in_process", "noiseless_block")
TABLE = pd.DataFrame(rng_for(0).normal(size=(800, 8))).add_prefix("x")
TABLE["label"] = 1 * (TABLE.x0 + rng_for(1).normal(0, 2, 800) > 0)
FOREST = fit_first_half(RandomForestClassifier(10, random_state=0), TABLE)


@pytest.fixture
def audit(tmp_path):
    def run(config="", model=FOREST, **given):
        (file := tmp_path / "config.toml").write_text(config)
        usual = {
            "pairs": 3,
            "fpr": "10%",
            "config": file if config else None,
            **halves(TABLE, tmp_path),
        }
        return leakgauge.audit(model, **{**usual, **given}, out=tmp_path / "out")

    return run


def test_the_best_attacker_is_given_for_the_alarm_and_for_the_block(audit, tmp_path):
    made = audit()
    careful, out = made.figures["careful_attacker"], tmp_path / "out"
    by_name = {each["run"].removeprefix("careful-"): each for each in careful["attackers"]}
    for name in ("plain", "light-disguise"):
        alarm, block = by_name[name]["before_alarm"], by_name[name]["before_block"]
        assert alarm["stopped"] and alarm["identified"] <= 10
        assert block["stopped"] and block["identified"] <= 40 and block["queries"] <= 64
    best = careful["before_block"]
    assert (
        not best["stopped"] and best["identified"] > by_name["plain"]["before_block"]["identified"]
    )
    assert f"{best['identified']} in {best['queries']:,} queries without setting off" in " ".join(
        made.text.split()
    )
    assert "Careful attackers" in made.page.read_text()
    # The finding is of the model, which no block hid.
    assert not any(run["blocked_at"] or "careful" in run["name"] for run in made.figures["runs"])

    ordinary = {*load_data(out / "service/ordinary.npz").ids}
    assert len(ordinary) == careful["calibrating_non_members"] == 400 - careful["ordinary_queries"]
    assert all(name.startswith("non-members/") for name in ordinary)
    for run in out.glob("runs/careful-*"):
        assert not ordinary & {*pd.read_csv(run / "scores.csv").id}
    assert careful["ordinary_alarms"] == [] and careful["ordinary_match_rate"]["value"] < 0.02


def test_a_crafted_disguise_gets_through_and_the_audit_says_so(audit, monkeypatch):
    loads, load = [], ExternalRecipe.load_model
    monkeypatch.setattr(
        ExternalRecipe, "load_model", lambda *given: loads.append(given[1]) or load(*given)
    )
    made = audit()
    careful = made.figures["careful_attacker"]
    by_name = {each["run"]: each for each in careful["attackers"]}
    crafted, found = careful["crafted"], careful["crafted"]["before_block"]
    assert crafted == by_name["careful-crafted"] and "careful-blend" in by_name
    assert not crafted["before_alarm"]["stopped"] and not found["stopped"]
    assert crafted["matched_queries"] < 0.02 * found["queries"]
    # Cover alters no record, so it finds all that plain queries would.
    assert found["identified"] >= by_name["careful-cover"]["before_block"]["identified"] / 2 > 15
    (noticed,) = made.figures["summary"]["Would you have noticed?"]
    assert noticed.startswith("Not if the attacker took care.")
    claim = f"{found['identified']} in (only )?{found['queries']} queries,? without setting off"
    assert re.search(claim, noticed) and re.search(claim, " ".join(made.summary.split()))
    assert len(loads) == len(set(loads)) == 6


def test_references_that_cannot_be_stored_are_trained_again_to_craft_on(audit, tmp_path):
    lightgbm = pytest.importorskip("lightgbm")
    booster = lightgbm.LGBMClassifier(n_estimators=40, min_child_samples=3, n_jobs=1, verbose=-1)
    config = "[enforce]\ntraining_records = true"
    made = audit(config, fit_first_half(booster, TABLE), methods=["lira"], pairs=5)
    assert {file.suffix for file in tmp_path.glob("out/references/models/*")} == {".safetensors"}
    attackers = made.figures["careful_attacker"]["attackers"]
    found = {each["run"]: each["before_alarm"] for each in attackers}
    assert "careful-blend" in found and not found["careful-crafted"]["stopped"]
    assert found["careful-crafted"]["identified"] >= found["careful-cover"]["identified"] / 2 > 10


def test_the_crafted_disguise_knows_the_owners_radius_and_a_dry_run_stops_nobody(audit):
    config = "[monitor]\nmatch_radius = 0.5\n[enforce]\ntraining_records = true\ndry_run = true"
    made = audit(config, methods=["lira"])
    careful = made.figures["careful_attacker"]
    assert careful["crafted"]["disguise"] == "crafted,radius=0.5"
    assert not careful["crafted"]["before_alarm"]["stopped"]
    assert careful["attackers"][0]["before_block"]["stopped"]
    assert "a dry run, which stops nobody" in " ".join(made.summary.split())


def test_noise_is_averaged_away_and_the_owners_block_is_the_one_tested(audit):
    config = "[disclosure]\nnoise = 2\n[enforce]\nnear_duplicates = true\n[limits]\nquota = 20_000"
    figures = audit(config, methods=["lira"]).figures
    runs = {run["name"]: run for run in figures["runs"]}
    assert [*runs] == ["lira-top", "lira", "lira-repeats"] and figures["finding"][
        "run"
    ] == "lira-repeats"
    assert runs["lira-repeats"]["cost"]["queries"] == 16 * 800
    careful = {
        each["run"]: each["before_block"] for each in figures["careful_attacker"]["attackers"]
    }
    assert careful["careful-repeats"]["stopped"] and not careful["careful-plain"]["stopped"]


def test_few_non_members_leave_exact_matches_and_the_page_says_so(audit):
    made = audit(
        non_members=TABLE[400:550], methods=["lira"], config="[enforce]\ntraining_records = true"
    )
    assert made.figures["careful_attacker"]["calibrating_non_members"] == 0
    assert "knew only exact copies" in made.page.read_text()


def test_an_endpoint_that_would_block_the_audit_is_sent_nothing(audit, serve, tmp_path):
    members = load_data(halves(TABLE, tmp_path)["members"])
    enforce = {"training_records": True, "clients": {"own": {"training_records": False}}}
    service = serve(opened(FOREST, members), members, enforce=enforce, disclosure={"noise": 0.5})
    with pytest.raises(leakgauge.LeakgaugeError, match=r"Exempt its key.*\[enforce.clients\]"):
        audit(model=service.address, pairs=0)
    assert not np.any([entry["rows"] for entry in read_entries(service.core.log.path)])
    made = audit(model=service.address, pairs=0, client="own", methods=["loss"])
    assert [run["cost"]["queries"] for run in made.figures["runs"]] == [800, 4 * 800]
    assert made.figures["careful_attacker"]["before_block"] is None
    assert "No disguise crafted to evade it was tried" in " ".join(made.summary.split())
