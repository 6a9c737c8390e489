import json
import os
import signal
import sys
from pathlib import Path

import pytest

from e2e import manual
from e2e.processes import eventually, started, working_in
from helpers import BIN, ROOT, command, strict_json
from officers import assert_fit_for_an_officer, stored_brief, whole_sheet
from page_faults import faults_of
from privacy import open_to_others

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
# CI names an environment that has the built wheel, and no extra.
INSTALLED = Path(os.environ.get("WHEEL_BIN", BIN))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The demo's folder, and what it printed."""
    tmp_path = tmp_path_factory.mktemp("demo")
    out = tmp_path / "leakgauge-demo"
    # As after an earlier demo, and an attack of the user's own beside it.
    for name in (".leakgauge-demo", "runs/lgr-top/run.json", "runs/mine/run.json"):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (out / name).write_text("earlier")
    return out, command(INSTALLED / "leakgauge", "demo", cwd=tmp_path).stdout


def test_the_demo_meets_its_figures(finished):
    out, printed = finished
    guide = manual.blocks_of(ROOT / "docs/guides/attack.md")
    (demo,) = (block for block in guide if block.text == "make demo\n")
    assert manual.first_misquote(demo.quoted_output, printed) is None
    assert (out / "runs/mine/run.json").read_text() == "earlier"
    planted = {".leakgauge-demo", "runs/mine", "runs/mine/run.json", "runs", "runs/lgr-top"}
    assert set(open_to_others(out)) <= planted
    runs = {run["name"]: run for run in strict_json(out / "report.json")["runs"]}
    auc = {name: run["leakage"]["auc"]["value"] for name, run in runs.items()}
    assert auc["lgr-top"] >= 0.95 and auc["random-top"] == pytest.approx(0.70, abs=0.04)
    assert min(auc["imia-simba"], auc["imia-pgd"]) >= 0.90
    for name, least in {"imia-simba": 80, "imia-pgd": 200}.items():  # below any of five seeds
        assert runs[name]["leakage"]["flags"]["members_found"] >= least
    log = command("leakgauge-service", "log", out / "target/queries.sqlite", "--format", "jsonl")
    entries = [json.loads(line) for line in log.stdout.splitlines()]
    for name, run in runs.items():
        # The interval, since other processors round differently and so train other models.
        assert run["leakage"]["flags"]["fpr"]["low"] <= 0.02
        logged = sum(e["rows"] for e in entries if (e["client"], e["outcome"]) == (name, "ok"))
        assert run["cost"]["queries"] == run["exposure"]["queries"] == logged
    assert runs["query-all"]["leakage"]["flags"]["fpr"]["value"] <= 0.02
    rules = {name: [a["rule"] for a in run["exposure"]["alarms"]] for name, run in runs.items()}
    assert rules["lgr-top"] == ["training-records"] and "volume" in rules["query-all"]
    for name in ("lgr-top", "disguised"):
        assert runs[name]["leakage"]["flags"]["found_before_first_alarm"] <= 10
    # The block's noise is not seeded, so it may come a block or two late.
    assert runs["blocked"]["blocked_at"] <= 160 and "was blocked after" in " ".join(printed.split())
    crafted, plain = (runs[name]["leakage"]["flags"] for name in ("crafted", "lgr-top"))
    assert crafted["members_found"] >= plain["members_found"] / 2
    assert runs["crafted"]["exposure"]["training_record_near_matches"] < 0.02 * 2000
    assert rules["crafted"] == [] and "a disguise crafted to evade" in " ".join(printed.split())
    assert printed.rstrip().endswith("leakgauge-demo/index.html")
    assert "lgr-top" in (out / "index.html").read_text()
    brief = stored_brief(strict_json(out / "report.json"))
    assert_fit_for_an_officer(brief)
    assert f"picked out {plain['members_found']} of the 5,000 pictures" in brief.how_bad
    assert "No person is at risk" in brief.who and "Fashion-MNIST" in whole_sheet(brief)
    assert f"picked out {crafted['members_found']}, and raised no alarm" in whole_sheet(brief)
    assert not [name for name in runs if "-" in name and name in whole_sheet(brief)]
    eventually(lambda: not working_in(out.parent), 10)


def test_its_page_fits_a_phone_a_desktop_and_paper(finished, browser):
    out, _ = finished
    assert faults_of(browser, out / "index.html") == []


@pytest.fixture
def interruptible():
    """A shell's background job ignores Ctrl-C, and its children would inherit that."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@needs_proc
@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "terminate"])
def test_an_interrupted_demo_leaves_no_process(tmp_path, number):
    with started(BIN / "leakgauge", "demo", cwd=tmp_path) as demo:
        eventually(lambda: any("LokyProcess" in each for each in working_in(tmp_path)))
        (os.killpg if number == signal.SIGINT else os.kill)(demo.pid, number)
        _, errors = demo.communicate(timeout=60)
    assert demo.returncode and "Traceback" not in errors
    eventually(lambda: not working_in(tmp_path), 10)


def test_the_demo_leaves_a_users_folder_alone(tmp_path):
    (tmp_path / "target").mkdir()
    done = command("leakgauge", "demo", "--out", tmp_path, check=False)
    assert "did not make" in done.stderr and (tmp_path / "target").exists()
