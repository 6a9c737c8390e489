"""What fails, passes or stops the gate, on audits whose scores are made up."""

from contextlib import nullcontext

import numpy as np
import pytest
from scipy.stats import norm

import leakgauge
from leakgauge import LeakgaugeError
from simulations import audit_of_scores

SIZE, RARE = 1000, 64
MEMBER = np.arange(2 * SIZE) < SIZE
LABELS = 1 * (np.arange(2 * SIZE) % SIZE < RARE)
LONG = "x" * 80


def scores(rare_shift):
    """Normal scores. In the rare class they are evenly spread, so that its counts are known."""
    made = np.random.default_rng(0).normal(size=2 * SIZE) + MEMBER
    spread = norm.ppf((np.arange(RARE) + 0.5) / RARE)
    made[LABELS == 1] = np.r_[spread + rare_shift, spread]
    return made


@pytest.fixture
def compared(tmp_path):
    def compare(earlier=None, later=None, shifts=(1.8, 1.8)):
        for name, shift, more in zip(("old", "new"), shifts, (earlier, later), strict=True):
            given = {"classes": ["usual", "rare"], "folder": tmp_path / name} | (more or {})
            audit_of_scores(scores(shift), MEMBER, LABELS, **given)
        both = [tmp_path / "old", tmp_path / "new"]
        return leakgauge.compare(both, out=tmp_path / "out", fail_on_rise=True)

    return compare


def test_a_class_that_goes_from_17_to_all_64_is_in_the_headline_and_fails(compared):
    figures = compared(shifts=(1.8, 4.9)).figures
    rare = figures["steps"][0]["leakage"][-1]
    assert (64 * rare["before"]["value"], 64 * rare["after"]["value"]) == (17, 64)
    expected = "class “rare” at a 1.6% false-positive rate rose from 26.6% to 100.0%, by more"
    assert rare["direction"] == "rose" and expected in figures["headline"][1]
    assert any(expected in each for each in figures["gate_failures"])
    assert compared(shifts=(4.9, 1.8)).figures["steps"][0]["leakage"][-1]["direction"] == "fell"


def words(report):
    return " ".join(report.summary.split())


def test_the_fields_and_the_summary_give_a_rise(compared):
    report = compared(later={"severity": "high"}, shifts=(1.8, 4.9))
    assert isinstance(report, leakgauge.ComparisonReport)
    assert (report.passed, report.leakage_rose, report.severity) == (False, True, "high")
    assert report.gate_failures == report.rises == report.figures["gate_failures"]
    assert report.summary.startswith("Leakage rose.\nThe release gate failed")
    assert "rose from 26.6% to 100.0%." in words(report) and "───" not in report.summary


def test_a_pass_still_says_how_badly_the_model_leaks_and_what_was_left_open(compared):
    report = compared({"severity": "high"}, {"severity": "high"}, shifts=(1.8, 1.85))
    assert (report.passed, report.leakage_rose, report.gate_failures) == (True, False, [])
    assert "The severity of new is “high”" in words(report)
    assert "too few records to tell" in words(report)


def test_a_doubt_passes_no_gate_and_is_in_the_summary_with_no_gate_too(compared, tmp_path):
    with pytest.raises(leakgauge.Inconclusive) as raised:
        compared(later={"doubts": ["Its scaler is missing."]})
    assert raised.value.report.passed is False
    report = leakgauge.compare([tmp_path / "old", tmp_path / "new"], out=tmp_path / "out")
    assert (report.passed, report.leakage_rose, report.gate_failures) == (None, None, [])
    assert report.cautions[0] in words(report) and "Its scaler is missing." in words(report)


def test_a_test_without_power_does_not_say_within_chance(compared):
    made = compared(shifts=(1.8, 1.85))
    rare = made.figures["steps"][0]["leakage"][-1]
    assert rare["direction"] == "too few records to tell" and rare["change"]["high"] > 0.1
    assert made.figures["steps"][0]["accuracy"][0]["direction"] == "within chance"
    assert (
        "too few records to tell. The change in members identified in"
        in made.figures["headline"][0]
    )


@pytest.mark.parametrize(
    ("highest", "severity", "passes"),
    [(3.6, "high", False), (2.75, "high", True), (2.75, "moderate", False)],
)
def test_a_large_rise_that_cannot_be_told_from_chance_is_no_pass(
    tmp_path, highest, severity, passes
):
    """The earlier threshold was set by one non-member who scored unusually high."""
    later, earlier = scores(2.6), scores(2.6)
    earlier[SIZE + RARE - 1] = highest
    both = [tmp_path / "old", tmp_path / "new"]
    for made, folder, word in zip((earlier, later), both, (severity, "high"), strict=True):
        audit_of_scores(made, MEMBER, LABELS, classes=["a", "b"], folder=folder, severity=word)
    with nullcontext() if passes else pytest.raises(LeakgaugeError, match="too few records"):
        made = leakgauge.compare(both, out=tmp_path / "out", fail_on_rise=True)
        assert made.figures["gate_failures"] == []


WEAK = {
    "stated": {"weaknesses": ["It had no references."], "weakness_accepted": False},
    "no references": {"references": {"matched": False, "count": 0}},
    "unlike references": {"references": {"matched": False, "count": 16}},
    "cut short": {"share_scored": 0.5},
}


@pytest.mark.parametrize("weak", WEAK.values(), ids=WEAK)
def test_a_weak_audit_cannot_pass_even_after_one_as_weak_and_can_fail(weak, compared):
    with pytest.raises(LeakgaugeError, match=r"new is a weak audit\. It .*--accept-weak") as error:
        compared(weak, weak)
    assert error.value.report.figures["gate_failures"] == ["not judged: new is a weak audit"]
    assert "rose" in compared(weak, weak, (1.8, 4.9)).figures["gate_failures"][0]


def test_a_pass_on_an_accepted_weakness_says_so_first(compared):
    accepted = WEAK["stated"] | {"weakness_accepted": True}
    made = compared(accepted, accepted)
    first = "The release gate passed on a weak audit, which --accept-weak accepted."
    assert made.figures["gate_failures"] == [] and made.text.split("\n\n")[1].startswith(first)
    assert made.figures["headline"][0].startswith(f"{first} new may miss a rise. It had no ref")


def test_a_limit_that_was_the_policy_under_test_is_no_weakness(compared):
    limited = {"share_scored": 0.5, "weaknesses": [], "weakness_accepted": True}
    made = compared(limited, limited)
    assert made.figures["headline"][0].startswith("The release gate passed.")


def test_a_finding_that_did_not_beat_chance_is_no_finding(compared):
    finding = {"run": "rmia", "aim": 0.01, "tpr": {"value": 0.01}, "beats_chance": False}
    earlier = {"finding": finding, "runs": [{"name": "lira"}, {"name": "rmia"}]}
    assert compared(earlier).figures["gate_failures"] == []
    with pytest.raises(LeakgaugeError, match="weaker audit"):
        compared(earlier | {"finding": finding | {"beats_chance": True}})


def test_a_group_too_small_to_name_is_mentioned_and_stops_a_pass_if_severity_rose(compared):
    later = {"unnamed_group_is_worst": True, "severity": "high"}
    assert (
        "In new, a group too small to name is far more" in compared(later, later).page.read_text()
    )
    with pytest.raises(LeakgaugeError, match=r"too small to compare.*--fail-above-group"):
        compared({"severity": "low"}, later)


@pytest.mark.parametrize("order", [1, -1])
def test_a_name_that_an_earlier_release_cut_is_matched(order, compared):
    cut, whole = {"classes": ["usual", LONG]}, {"classes": ["usual", f"{LONG} and more"]}
    made = compared(*[cut, whole][::order], shifts=(1.8, 4.9))
    rare = made.figures["steps"][0]["leakage"][-1]
    assert (rare["group"], rare["direction"]) == (f"{LONG} and more", "rose")
    assert LONG not in made.text and "…" in made.text


@pytest.mark.parametrize("names", [[f"{LONG} a", f"{LONG} b"], [LONG, f"{LONG} b"]])
def test_a_cut_name_that_could_be_either_of_two_is_not(names, compared):
    (step,) = compared({"classes": ["usual", LONG]}, {"classes": names}).figures["steps"]
    assert [each["group"] for each in step["leakage"]] == [None, None]
    assert "were not compared: 4" in step["cautions"][0]
