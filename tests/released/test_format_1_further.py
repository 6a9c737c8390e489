"""What e16b563 stored of hardening, comparisons, texts and blocks opens whole, and is reused."""

import json
import re
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import leakgauge
from helpers import opened, strict_json
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.references import ReferenceFolder, References
from leakgauge.runs.folder import read_run
from leakgauge_models.data import load_data
from leakgauge_models.data.schema import UNLABELLED_TEXTS
from leakgauge_service.config import ServiceConfig
from released import further_examples as examples
from released.reading import keys, logged, models, newer_libraries, service_command, table

STORED = Path(__file__).with_name("format-1-further")
pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))


@pytest.fixture
def running(serve):
    config = ServiceConfig.from_file(Path("service.toml"))
    tables = config.model_dump(include={"limits", "monitor", "enforce"}, exclude_unset=True)
    members = load_data("members.jsonl", schema=UNLABELLED_TEXTS)
    return serve(opened("tuned"), members, Path("log/queries.sqlite"), **tables)


def missing_keys(path):
    return keys(strict_json(STORED / path)) - keys(strict_json(path))


def test_the_examples_name_no_folder_of_the_machine_that_made_them():
    files = [path for path in STORED.rglob("*") if path.is_file()]
    absolute = re.compile(rb"""["' ]/(home|opt|root|tmp|usr|work)/|site-packages""")
    assert len(files) > 150 and not [path for path in files if absolute.search(path.read_bytes())]


@pytest.mark.parametrize("name", ["audit", "harden/before", "harden/after"])
def test_an_audits_outcomes_open_whole(name):
    outcomes = StoredAudit.read(Path(name), name).outcomes
    stored = load_file(f"{name}/outcomes.safetensors")
    assert outcomes.classes == ("0", "1") and len(outcomes.member) == 240
    assert stored.keys() <= {each.name for each in fields(outcomes)}
    for array, values in stored.items():
        np.testing.assert_array_equal(getattr(outcomes, array), values)


def test_stored_audits_are_paired_and_compared_as_before():
    (now,) = leakgauge.compare(["audit", "harden/after"], out="comparison").figures["steps"]
    (before,) = strict_json(STORED / "comparison/report.json")["steps"]
    assert now["paired"] == before["paired"] == 240
    for kind in ("leakage", "accuracy"):
        changes = ([each["change"]["value"] for each in step[kind]] for step in (now, before))
        assert next(changes) == pytest.approx(next(changes))
    assert missing_keys("comparison/report.json") == set()


@newer_libraries
def test_an_audit_made_again_keeps_its_references_and_pairs_with_the_stored_one():
    before = models("audit")
    leakgauge.audit(**examples.AUDIT, out="audit")
    assert models("audit") == before and missing_keys("audit/report.json") == set()
    assert table(STORED / "audit/risk.csv").keys() <= table("audit/risk.csv").keys()
    (step,) = leakgauge.compare([STORED / "audit", "audit"], out="again").figures["steps"]
    assert step["paired"] == 240
    assert [each["change"]["value"] for each in step["leakage"]] == [0] * 6


@newer_libraries
def test_hardening_again_trains_nothing_and_keeps_the_model(monkeypatch):
    # That release had no distillation, so its folder has no trial models of it.
    monkeypatch.setattr("leakgauge.remedies.distilling.of_model", lambda *_: [])

    def trained():
        files = [*Path("harden/trials/outputs").iterdir(), Path("harden/model.skops")]
        return models("harden") | {file: file.stat().st_mtime_ns for file in files}

    before = trained()
    made = leakgauge.harden(**examples.HARDEN, out="harden")
    assert trained() == before
    assert made.figures["settings"] == strict_json(STORED / "harden/report.json")["settings"]
    now, then = table("harden/options.csv"), table(STORED / "harden/options.csv")
    assert [*now][: len(then)] == [*then] and now["chosen"] == then["chosen"]
    assert made.figures["measures"]["ROC AUC"]["kept"] is True
    assert missing_keys("harden/report.json") == set()


def test_text_references_are_kept_and_their_models_give_their_stored_outputs():
    before = models("refs-text")
    leakgauge.rank(**examples.TEXT_REFERENCES, out="refs-text")
    assert models("refs-text") == before
    assert table("refs-text/ranking.csv")["id"] == table(STORED / "refs-text/ranking.csv")["id"]
    folder = ReferenceFolder(Path("refs-text"))
    for model in References.load(folder).models:
        outputs = model.load().predict(folder.candidates.inputs())
        losses = model.task.exact_loss(outputs, model.labels)
        np.testing.assert_allclose(losses, model.losses, rtol=1e-4)


def test_a_run_on_texts_keeps_its_tokens_and_its_replies_are_reused(running):
    stored = read_run(Path("run-text"))
    assert stored.tokens.sum() == stored.cost.tokens == stored.exposure.tokens > 0
    with leakgauge.RemoteTarget(running.address, client="exempt") as target:
        run = leakgauge.attack(target, **examples.TEXT_RUN, reuse="run-text", out="run")
    assert run.cost.reused_replies == 60
    np.testing.assert_allclose(run.scores, stored.scores, rtol=1e-3, atol=1e-4)


def test_a_blocked_run_is_reported_with_its_block():
    (run,) = leakgauge.report(["run-blocked"], out="report").figures["runs"]
    assert (run["stopped_by"], run["blocked_at"]) == ("block", 32)


def test_the_log_keeps_its_entries_its_tokens_and_its_blocks(running):
    before = [json.loads(line) for line in Path("log/entries.jsonl").read_text().splitlines()]
    for now, then in zip(logged(), before, strict=True):
        assert then.items() <= now.items()
    listed = service_command("blocks", "--target", running.address)
    assert "blocked" in listed.split() and "lifted" not in listed
    for client in ("exempt", "lifted"):
        spent = sum(entry["tokens"] for entry in before if entry["client"] == client)
        with leakgauge.RemoteTarget(running.address, client=client) as target:
            assert 0 < spent == examples.TOKEN_QUOTA - target.describe().token_quota_remaining
    with (
        leakgauge.RemoteTarget(running.address, client="blocked") as target,
        pytest.raises(leakgauge.LeakgaugeError, match="blocked"),
    ):
        leakgauge.attack(target, **examples.TEXT_RUN, out="run")
