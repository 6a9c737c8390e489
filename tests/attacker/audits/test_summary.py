"""An audit's short summary and its typed fields say what its page says, and never less."""

import re
import shutil
import subprocess
import sys
from dataclasses import fields

import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import leakgauge
from audited import audited
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(noise=2)
FOREST = fit_first_half(RandomForestClassifier(20, random_state=0), TABLE)
LINEAR = fit_first_half(LogisticRegression(), TABLE)
QUICK = {"pairs": 2, "methods": ["lira"], **halves(TABLE)}


def words(report):
    return " ".join(report.summary.split())


def test_a_leak_is_told_in_a_few_lines_and_in_fields(tmp_path):
    report = leakgauge.audit(FOREST, out=tmp_path, fail_above="5%", **QUICK | {"methods": None})
    finding = report.figures["finding"]
    assert isinstance(report, leakgauge.AuditReport) and isinstance(report, leakgauge.Report)
    assert (report.severity, report.passed, report.leakage_detected) == ("high", False, True)
    assert (report.members, report.non_members, report.fpr) == (300, 300, 0.01)
    assert report.identified == finding["identified"] > 30
    assert report.falsely_flagged == finding["false_accusations"] <= 3
    assert report.queries == finding["queries"] and report.auc > 0.8
    assert report.gate_failures == report.figures["gate_failures"]
    assert report.upper_bound is None and report.doubts == report.weaknesses == []

    lines = report.summary.splitlines()
    assert lines[0] == "Severity: high." and 5 <= len(lines) <= 12
    for expected in (
        f"With {report.queries:,} queries",
        f"{report.identified} of the 300 training records",
        "false-positive rate held to 1%",
        "raised an alarm at query",
        "An attacker who tried to hide",
        f"The release gate failed: {report.gate_failures[0]}.",
        "Next: Retrain",
    ):
        assert expected in words(report)
    assert "What was not tested" in report.text and "What was not tested" not in report.summary


@pytest.mark.parametrize(("gate", "passed"), [(None, None), ("2%", True)])
def test_no_detection_comes_with_its_upper_bound(tmp_path, gate, passed):
    report = leakgauge.audit(LINEAR, out=tmp_path, fail_above=gate, **QUICK)
    assert (report.severity, report.identified) == ("not detected", 0)
    assert report.passed is passed and report.gate_failures == []
    bound = words(report).partition("could still identify up to ")[2].partition("%")[0]
    assert 0 <= float(bound) - 100 * report.upper_bound < 0.1
    assert "does not show that the model is private" in words(report)
    assert ("is not ruled out" in words(report)) == bool(gate)


def misread(table):
    return expit(table["x5"].to_numpy())


def drifted():
    later = TABLE.copy()
    later.loc[300:, "x0"] -= 2 * later["label"][300:] - 1
    return later


SWAPPED = {"members": TABLE[300:], "non_members": TABLE[:300]}
CANNOT_PASS = {
    "misread": (misread, {"epochs": 2}, "inputs may be in the wrong form"),
    "swapped": (FOREST, SWAPPED, "may be swapped"),
    "confounded": (LINEAR, halves(drifted()), "with no access to the model"),
    "weak": (LINEAR, {"pairs": 0, "methods": None}, "It trained no references"),
    "cut short": (LINEAR, {"budget": 20}, "No run scored more than"),
}


@pytest.mark.parametrize("case", CANNOT_PASS)
def test_a_gate_that_cannot_be_judged_is_not_passed_and_the_summary_says_why(tmp_path, case):
    model, settings, cause = CANNOT_PASS[case]
    with pytest.raises(leakgauge.Inconclusive) as raised:
        leakgauge.audit(model, out=tmp_path, fail_above="90%", **QUICK | settings)
    report = raised.value.report
    assert isinstance(report, leakgauge.AuditReport) and report.passed is False
    assert report.gate_failures[0].startswith("not judged")
    assert "cannot be judged" in words(report)
    for caveat in (cause, *report.doubts, *report.weaknesses):
        assert caveat in words(report)
    if report.leakage_detected is None:
        assert report.summary.startswith("Severity: inconclusive.")
        assert report.identified is None and report.upper_bound is None


def test_a_weakness_that_was_accepted_is_still_in_the_summary(tmp_path):
    settings = QUICK | {"pairs": 0, "methods": None, "fail_above": "90%"}
    report = leakgauge.audit(LINEAR, out=tmp_path, accept_weak=True, **settings)
    assert report.passed and "passed its gate only by --accept-weak" in words(report)
    assert report.weaknesses[0] in words(report)


def test_the_summary_names_the_policy_and_the_records_that_it_left_unscored(tmp_path):
    config = tmp_path / "service.toml"
    config.write_text("[limits]\nquota = 60")
    summary = words(audited(FOREST, tmp_path, config=config, **QUICK).report)
    assert "The policy that was tested: a quota" in summary
    assert "60 of the 600 records, so the model may leak far more" in summary


def test_an_accepted_pass_that_a_quota_explains_says_so_and_still_advises_retraining(tmp_path):
    config = tmp_path / "service.toml"
    config.write_text("[limits]\nquota = 60")
    report = leakgauge.audit(
        FOREST, out=tmp_path / "out", config=config, fail_above="25%", accept_weak=True, **QUICK
    )
    assert report.passed
    assert "shows only what one client could find" in words(report)
    assert "Retrain so that the model memorises less" in words(report)


def test_a_broken_claim_of_privacy_is_in_the_summary_with_no_gate_too(tmp_path):
    report = leakgauge.audit(FOREST, out=tmp_path, epsilon=0.1, canaries=0, **QUICK)
    assert "the claimed ε = 0.1 does not hold" in words(report)


@pytest.mark.parametrize("function", ["audit", "harden"])
def test_nothing_in_a_dry_run_reads_as_a_clean_result(tmp_path, function):
    report = getattr(leakgauge, function)(FOREST, out=tmp_path / "out", dry_run=True, **QUICK)
    assert report.summary == report.text and "Expect" in report.summary
    assert report.passed is False and report.severity == "not audited"
    for field in fields(report):
        value = getattr(report, field.name)
        if field.name not in ("passed", "figures"):
            assert value is None or value, f"{field.name} is zero or empty"


def test_catching_an_inconclusive_audit_imports_no_analysis():
    code = "import sys; from leakgauge import Inconclusive; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_each_limit_that_is_not_ruled_out_is_named_and_compare_repeats_the_groups_bound(tmp_path):
    gates = {"fail_above": "2%", "fail_above_group": "3%", "accept_weak": True}
    report = leakgauge.audit(LINEAR, out=tmp_path / "a", **gates, **QUICK)
    assert report.passed
    assert "is not ruled out, for a limit of 2%" in words(report)
    bound = re.search(
        r"up to ([\d.]+%) in a group is not ruled out, for a limit of 3%", words(report)
    )
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    compared = leakgauge.compare([tmp_path / "a", tmp_path / "b"], out=tmp_path / "changes")
    assert f"In a single class or group, up to {bound[1]} might" in words(compared)
