"""What harden says first, and how it exits, by what the new model's audit found."""

import json
import shutil

import pytest
from typer.testing import CliRunner

from helpers import ROOT, strict_json
from leakgauge.cli import app
from leakgauge.comparisons.stored import StoredAudit
from released.reading import newer_libraries

pytestmark = [pytest.mark.usefixtures("in_process"), newer_libraries]
STORED = ROOT / "tests/released/format-1-further"
LINE = (
    "harden model.skops --members members.csv --non-members non_members.csv --by ward --fpr 10% "
    "--method lira --pairs 2 --workers 1 --max-accuracy-drop 20% --out harden"
)
WEAKNESS = "It was cut short by --budget."


@pytest.fixture
def hardened(tmp_path, monkeypatch):
    """Runs the stored example again, with these in its audits' reports."""
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    # The example has no trial models of distillation, which would take most of each test's time.
    monkeypatch.setattr("leakgauge.remedies.distilling.of_model", lambda *_: [])
    read = StoredAudit.read

    def run(after=None, before=None, flags=""):
        def changed(folder, name):
            changes = {"before": before, "after": after}[name] or {}
            file = folder / "report.json"
            file.write_text(json.dumps(strict_json(file) | changes))
            return read(folder, name)

        monkeypatch.setattr(StoredAudit, "read", changed)
        ran = CliRunner().invoke(app, f"{LINE} {flags}".split())
        return ran, strict_json("harden/report.json")

    return run


def words(ran):
    return " ".join(ran.stdout.split())


def test_the_severities_and_the_worst_groups_are_the_audits_own(hardened):
    _, figures = hardened()
    audits = {name: strict_json(f"harden/{name}/report.json") for name in ("before", "after")}
    assert figures["severity"] == {name: each["severity"] for name, each in audits.items()}
    worst, headline = audits["before"]["worst_group"], " ".join(figures["headline"])
    assert figures["worst_group"]["before"]["before"] == worst["own_threshold"]["tpr"]
    share = worst["own_threshold"]["tpr"]["value"]
    assert f"“{worst['name']}”, with {share:.1%} (" in headline


def test_a_severity_that_is_still_high_comes_first_and_is_no_success(hardened, tmp_path):
    ran, figures = hardened({"severity": "high"}, {"severity": "high"})
    first = "The new model still leaks badly. The severity was “high” before, and is “high” after."
    assert figures["headline"][0] == first and ran.stdout.strip().startswith(first)
    assert f'<div class="headline"><p>{first}' in (tmp_path / "copy/harden/index.html").read_text()
    assert figures["severity"] == {"before": "high", "after": "high"}


@pytest.mark.parametrize(
    ("after", "reason", "remedy"),
    [
        ({"leakage_detected": None, "severity": "inconclusive"}, "inconclusive", "after/index"),
        ({"doubts": ["Its scaler is missing."], "severity": "low"}, "misread", "scaler is missing"),
        ({"weaknesses": [WEAKNESS], "severity": "not detected"}, "is weak", "--accept-weak"),
    ],
)
def test_an_audit_that_cannot_vouch_for_the_model_is_no_success(after, reason, remedy, hardened):
    ran, figures = hardened(after)
    (failure,) = figures["gate_failures"]
    assert ran.exit_code == 1 and failure.startswith("not judged") and reason in failure
    assert words(ran).startswith("It is not known whether the new model is safer.")
    assert "Do not release it yet" in figures["headline"][1] and remedy in figures["headline"][2]


def test_a_weak_audit_can_still_fail(hardened):
    ran, figures = hardened({"weaknesses": [WEAKNESS], "gate_failures": ["too many"]})
    assert ran.exit_code == 3 and figures["gate_failures"][0] == "too many"


def test_an_accepted_weakness_passes_and_is_named_at_the_top(hardened):
    ran, figures = hardened(
        {"weaknesses": [WEAKNESS], "weakness_accepted": True, "severity": "low"}
    )
    assert ran.exit_code == 0 and figures["weakness_accepted"]
    assert "--accept-weak accepted" in figures["headline"][1] and WEAKNESS in figures["headline"][1]


def test_no_named_group_is_called_the_worst_where_a_smaller_one_is(hardened):
    _, figures = hardened(before={"unnamed_group_is_worst": True})
    page = " ".join(figures["headline"])
    assert "Before, a group too small to name is far more exposed" in page
    assert "Before, the worst" not in page and "The worst group was" not in page
    assert figures["unnamed_group_is_worst"] == {"before": True, "after": False}


def test_a_finding_that_did_not_beat_chance_is_called_guessing(hardened):
    finding = {"run": "lira", "aim": 0.1, "tpr": {"value": 0.1}, "beats_chance": False}
    _, figures = hardened({"finding": finding})
    assert "no more than guessing would flag" in " ".join(figures["headline"])


@pytest.mark.parametrize(
    ("after", "caveat"),
    [
        ({"unnamed_group_is_worst": True}, "too small to name is far more exposed"),
        ({"upper_bound": {"share": 0.25, "aim": 0.1}}, "at most 25.0% of members"),
        ({"share_scored": 0.5}, "could not score every record"),
        ({"confounded": True}, "can be told apart without the model"),
        ({"policy": "labels only"}, "The policy that was tested: labels only."),
    ],
)
def test_what_is_printed_keeps_each_caveat_of_the_new_models_audit(hardened, after, caveat):
    ran, _ = hardened(after)
    assert caveat in words(ran)
