"""The officer's summary of a comparison, for every kind of outcome, on made-up audits."""

import itertools
import json
import random
import shutil

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier

import leakgauge
from helpers import ROOT, strict_json
from leakgauge.audits.judge.groups import POOLED
from leakgauge.comparisons.brief import brief_of
from leakgauge.comparisons.series import AuditSeries
from leakgauge.comparisons.stored import Figures, StoredAudit
from leakgauge.evaluation.conformal import Identified, supported_aim
from officers import assert_fit_for_an_officer, first_screen, stored_brief, whole_sheet
from one_process import one_process
from owners import fit_first_half, halves, noisy_table

LONG = "糖尿病" * 40


def share(value, margin=0.02, aim=0.01):
    ends = {"low": max(0, value - margin), "high": min(1, value + margin)}
    return {"run": "lira", "aim": aim, "tpr": {"value": value, **ends}}


def leaking(overall=0.05, rare=0.05, name="1", margin=0.02, aim=0.01):
    """The keys of report.json for a model that leaks so much, overall and in a rare class."""
    worst = {"name": name, "own_threshold": share(rare, margin, aim)}
    return {
        "finding": share(overall),
        "groups": {"class": [{"name": "0", "own_threshold": share(0.05)}, worst]},
        "worst_group": {"by": "class", **worst},
        "severity": "high" if max(overall, rare) > 0.11 else "moderate",
    }


def reciting(members, items=0, patterns=0):
    counts = {"members": members, "non_members": 0}
    tested = {"members_tested": 1000, "non_members_tested": 1000}
    held = {"of_members": 100_000, "unexplained": items, "patterns": patterns}
    found = {"tested": True, "detected": bool(members or items), "items": held}
    return {"recitation": counts | tested | found}


def of_model(digit, day):
    model = f"model-{digit}.cbm (SHA-256 {str(digit) * 64})"
    return {"provenance": {"model": model, "finished": f"2027-01-{day:02}T10:00:00+00:00"}}


def own_words(**words):
    return {"brief": {"who": "Anyone.", "caution": "", "coverage": [], "identity": {}} | words}


UNDETECTED = {
    "leakage_detected": False,
    "finding": None,
    "upper_bound": {"share": 0.031, "aim": 0.01},
    "worst_group": None,
    "severity": "not detected",
}
INCONCLUSIVE = UNDETECTED | {
    "leakage_detected": None,
    "upper_bound": None,
    "severity": "inconclusive",
}
ACCEPTED_AS_WEAK = {"weaknesses": ["Give --pairs 2."], "weakness_accepted": True}
BROKEN_GUARANTEE = {
    "guarantee": {"claimed_epsilon": 1, "delta": 1e-5, "lower_bound": 3, "records_bound": None}
    | {"violated": True, "canaries": 100, "guesses": 50, "right": 50}
}


def document(changes):
    return {
        "leakage_detected": True,
        "confounded": False,
        "members": 5000,
        "non_members": 5000,
        "upper_bound": None,
        "aim": 0.01,
        "auc": {"value": 0.6, "low": 0.59, "high": 0.61},
        "checks": {"accuracy": {"non_members": 0.9}},
        "references": {"matched": True, "count": 16},
        "runs": [{"name": "lira"}],
        "provenance": {},
        "policy": "full scores",
        **leaking(),
        **changes,
    }


def series_of(*changes):
    """Audits that are each only a report.json, under a gate."""
    audits = [
        StoredAudit(f"v{number}", ROOT, stored, Figures.checked(stored), None)
        for number, stored in enumerate(map(document, changes))
    ]
    return AuditSeries.of(audits, has_gate=True)


def brief(*changes):
    return brief_of(series_of(*changes))


OUTCOMES = {
    "Leakage rose": (
        [{}, leaking(0.3, 0.4)],
        ("grave", "failed"),
        ["30.0% of the records that trained the model, up from 5.0%", "“moderate” to “high”"],
    ),
    "Leakage rose in a group": (
        [{}, leaking(rare=0.6) | {"about": {"class_names": {"1": "Has diabetes"}}}],
        ("grave", "failed"),
        ["In one group", "60.0%", "up from 5.0%", "“Has diabetes”", "Hold the release"],
    ),
    "Leakage rose: the model repeats more data": (
        [reciting(0), reciting(0, items=1)],
        ("grave", "failed"),
        ["gave out 1 of the personal details", "up from 0"],
    ),
    "Leakage rose in an earlier release": (
        [UNDETECTED, leaking(0.3), UNDETECTED],
        ("concerning", "failed"),
        ["why leakage rose then"],
    ),
    "Leakage fell": (
        [leaking(0.3), {}],
        ("concerning", "passed"),
        ["5.0% of the records that trained the model, down from 30.0%"],
    ),
    "Leakage fell, but is still high": (
        [leaking(0.6), leaking(0.3)],
        ("grave", "passed"),
        ["still “high”", "only for a rise", "and any earlier one"],
    ),
    "No rise found, but leakage is high": (
        [leaking(0.3, 0.4, margin=0.1)] * 2,
        ("grave", "passed"),
        # Newcombe's range for two independent figures: the root of twice the squared margin.
        ["up to 3 percentage points (15 in a group)", "class “1”, 40.0%"],
    ),
    "No rise in leakage found": ([UNDETECTED] * 2, ("mild", "passed"), ["at most 3.1%"]),
    "Cannot tell whether leakage rose": (
        [{}, INCONCLUSIVE],
        ("unknown", "not judged"),
        ["is not known", "The latest audit reached no conclusion.", "Do not sign off"],
    ),
}


@pytest.mark.parametrize("verdict", OUTCOMES)
def test_each_outcome_has_its_verdict_tone_gate_and_figures(verdict):
    audits, (tone, gate), expected = OUTCOMES[verdict]
    made = brief(*audits)
    assert (made.verdict, made.tone, made.gate.outcome) == (verdict, tone, gate)
    assert [text for text in expected if text not in first_screen(made)] == []
    assert_fit_for_an_officer(made)


def test_a_rise_in_the_auc_alone_is_put_in_plain_words():
    made = brief({}, {"auc": {"value": 0.7, "low": 0.69, "high": 0.71}})
    assert made.verdict == "Leakage rose" and "70% of the time, up from 60%" in made.how_bad


def test_a_group_that_rose_is_named_as_its_audit_names_it_unless_that_speaks_of_another():
    own = "In the group whose age is over 70, 60.0% were picked out."
    assert brief({}, leaking(rare=0.6) | own_words(who=own)).who == own
    assert "class “1”" in brief({}, leaking(rare=0.6) | own_words(who="Anyone.")).who


def test_a_fall_that_a_weaker_audit_found_is_not_shown():
    made = brief(leaking(0.3), {"references": {"matched": True, "count": 2}})
    assert made.verdict == "Cannot tell whether leakage rose" and "tested less" in made.caution
    assert "30.0%" not in whole_sheet(made) and "“high”" not in whole_sheet(made)


def test_one_model_that_seems_to_leak_less_is_no_pass_unless_its_defences_changed():
    earlier, later = leaking(0.3) | of_model(1, day=2), UNDETECTED | of_model(1, day=9)
    made = brief(earlier, later)
    assert (made.verdict, made.gate.outcome) == ("Cannot tell whether leakage rose", "not judged")
    assert "may have missed the earlier leak" in made.caution
    assert brief(earlier, later | {"policy": "labels only"}).gate.outcome == "passed"
    assert brief(earlier, UNDETECTED | of_model(2, day=9)).gate.outcome == "passed"


def test_a_pass_on_a_weak_audit_does_not_look_mild():
    made = brief(*[UNDETECTED | ACCEPTED_AS_WEAK] * 2)
    assert (made.gate.outcome, made.tone) == ("passed", "unknown")
    assert "weak" in made.caution and made.coverage[0].extent == "partly tested"


def test_small_rises_that_add_up_are_pointed_out():
    made = brief(*(leaking(0.05 + step / 100) for step in range(20)))
    assert made.gate.outcome == "passed" and "crept up from “moderate”" in made.caution
    assert "The first picked out 5.0%" in whole_sheet(made) and "24.0%" in made.how_bad


# What each does to the earlier audit and to the later, and the words that must then appear.
CAVEATS = [
    ({}, {"doubts": ["Check --label."]}, "may have misread"),
    (INCONCLUSIVE, {}, "reached no conclusion"),
    ({}, {"confounded": True}, "differs in kind"),
    ({}, {"weaknesses": ["Give --pairs 2."]}, "a weak one"),
    ({}, {"members": 100}, "tested less"),
    ({"finding": share(0.05, aim=0.001), "aim": 0.001}, {}, "did not measure leakage alike"),
    ({}, {"share_scored": 0.5, "weaknesses": []}, "did not test every record"),
    ({}, reciting(999, items=99_999), "which the audit before did not test"),
    (reciting(999, items=99_998), reciting(999, items=99_999), "More personal details"),
    ({}, {"unnamed_group_is_worst": True, "severity": "high"}, "too small to name"),
    ({}, BROKEN_GUARANTEE, "does not hold"),
    ({}, {"recipe_audit": {"members": 1}}, "stand-in"),
    ({}, {"policy": "labels only"}, "limits on the model's answers changed"),
    ({"policy": "labels only"}, {"policy": "labels only"}, "With full access"),
    ({}, {"runs": [{"name": "lira"}, {"name": "rmia"}]}, "different attacks"),
    ({}, {"finding": share(0.05) | {"knows_part_of_training_set": True}}, "already knows part"),
    (leaking(name="other"), {}, "Some groups could not be compared"),
    (leaking(margin=0.4), leaking(rare=0.3, margin=0.4), "went from 5.0% to 30.0%"),
    ({"severity": "low"}, {}, "higher severity may be a real rise"),
    (of_model(1, day=9), of_model(2, day=2), "is the older one"),
    (of_model(1, day=2), of_model(1, day=9), "very same model"),
    ({}, own_words(caution="Training was guessed."), "audit says: “Training was guessed.”"),
    ({}, {}, "Only the audits' totals"),
]


@pytest.mark.parametrize(("earlier", "later", "expected"), CAVEATS, ids=[c[2] for c in CAVEATS])
def test_each_caveat_is_in_the_summary(earlier, later, expected):
    made = brief(earlier, later)
    assert expected in whole_sheet(made) and made.caution
    assert_fit_for_an_officer(made)


def test_any_mix_of_outcome_and_caveats_fits_with_long_names_and_many_audits():
    choose = random.Random(0)
    about = {"about": {"class_names": {LONG: "p" * 100}}}
    outcomes = [audits for audits, _, _ in OUTCOMES.values()]
    outcomes += [[leaking(name=LONG) | about, leaking(1, 1, LONG) | about]]
    outcomes += [[leaking(1, 1, LONG, margin=0.9) | about] * 2]
    outcomes += [[{}, {"auc": {"value": 1, "low": 0.99, "high": 1}}]]
    own = own_words(who="W" * 165 + ".", caution="C" * 105 + ".")
    outcomes += [[audit | own for audit in audits] for audits in outcomes]
    sizes = [*[1, 2, 3, 6] * 4, *[len(CAVEATS)] * 6]
    for (*first, earlier, later), size in itertools.product(outcomes, sizes):
        for to_earlier, to_later, _ in choose.sample(CAVEATS, size):
            earlier, later = earlier | to_earlier, later | to_later
        first = choose.choice([first, [INCONCLUSIVE, *[UNDETECTED] * 17]])
        unit = {"unit": choose.choice(["records", "persons"])}
        audits = [audit | unit for audit in (*first, earlier, later)]
        assert_fit_for_an_officer(brief(*audits))


def test_a_group_that_an_earlier_audit_pooled_is_not_named(tmp_path):
    names = {"about": {"class_names": {"kuru": "Laughing sickness"}}}
    later = leaking(rare=0.4, name="kuru") | names | own_words(who="Kuru.", caution="Kuru.")
    report = compared(tmp_path, leaking(name=POOLED), later)
    shared = report.page.read_text() + (tmp_path / "out/report.json").read_text()
    assert "kuru" not in shared.lower() and "Laughing" not in shared
    assert "40.0%" in report.figures["brief"]["who"]


def compared(folder, *changes):
    files = [folder / f"v{number}.json" for number in range(len(changes))]
    for file, changed in zip(files, changes, strict=True):
        file.write_text(json.dumps(document(changed)))
    return leakgauge.compare(files, out=folder / "out")


def test_the_page_has_the_latest_owners_words_and_both_hashes(tmp_path):
    about = {"purpose": "Flags <b>risk", "owner": "Claims team", "membership_reveals": "A claim"}
    earlier = of_model(1, day=2) | {"about": {"owner": "Former team"}}
    later = of_model(2, day=9) | {"about": about | {"key_of_a_later_release": 1}}
    report = compared(tmp_path, earlier, later)
    page = report.page.read_text()
    for text in ("Flags &lt;b&gt;risk", "Claims team", "A claim", "1" * 64, "2" * 64, "2027-01-09"):
        assert text in page
    assert "Former team" not in page and report.figures["brief"]["gate"] is None
    assert report.summary.startswith("No rise in leakage found. A rise of up to 3 percentage")


def test_audits_of_earlier_releases_get_a_summary_too(tmp_path):
    stored = ROOT / "tests/released/format-1-further/harden"
    shutil.copy(stored / "after/report.json", tmp_path / "last-release.json")
    audits = [ROOT / "tests/released/format-1/audit", tmp_path / "last-release.json"]
    audits.append(stored / "before")
    read = [StoredAudit.read(path, path.name) for path in audits]
    for some in itertools.permutations(read, 2):
        assert_fit_for_an_officer(brief_of(AuditSeries.of(some, has_gate=True)))
    made = leakgauge.compare(audits[1:], out=tmp_path / "out").figures["brief"]
    found = strict_json(stored / "before/report.json")["finding"]["tpr"]["value"]
    assert made["verdict"] == "Leakage rose" and f"{found:.1%}" in json.dumps(made)


def test_a_small_group_is_compared_though_its_non_members_grew_a_little():
    """Its false-positive rate is then no longer the same, which must not hide a rise."""
    series = series_of(leaking(rare=0.1, aim=1 / 41), leaking(rare=0.9, aim=1 / 46))
    assert series.rises and "2.5% false-positive rate" in series.rises[0]


def test_a_large_rise_in_a_group_that_cannot_be_compared_is_no_pass():
    series = series_of(leaking(rare=0.1, aim=1 / 31), leaking(rare=0.9, aim=1 / 91))
    assert series.leakage_rose is None and "from 10.0% to 90.0%" in series.gate_failures[0]


def test_a_slight_shift_in_the_rate_makes_no_false_rise():
    """One model, audited with 60 non-members of a group and then with 40."""
    draw = np.random.default_rng(0)

    def audit(non_members):
        member = np.arange(500 + non_members) < 500
        scores = draw.normal(size=len(member)) + 2 * member
        found = Identified(scores, member, supported_aim(0.01, non_members))
        group = {"name": "1", "own_threshold": {"aim": found.aim, "tpr": found.tpr.model_dump()}}
        return {"groups": {"class": [group]}}

    pairs = [series_of(audit(60), audit(40)) for _ in range(200)]
    assert not any(series.last_step.untested_groups for series in pairs)
    assert sum(bool(series.rises) for series in pairs) <= 0.025 * len(pairs)


def test_a_stored_report_and_a_new_audit_read_as_the_audits_own_page_does(tmp_path):
    """As in a pipeline, which keeps only the report.json of the last release."""
    table = noisy_table(600)
    models = {"old": LogisticRegression(), "new": KNeighborsClassifier(30, weights="distance")}
    about = {"owner": "Claims team", "class_names": {"0": "Paid", "1": "Refused"}}
    given = {"pairs": 0, "methods": ["loss"], "about": about, **halves(table)}
    with one_process():
        old, new = (
            leakgauge.audit(fit_first_half(model, table), out=tmp_path / name, **given)
            for name, model in models.items()
        )
    kept = shutil.copy(tmp_path / "old/report.json", tmp_path / "last-release.json")
    report = leakgauge.compare([kept, new], out=tmp_path / "out", fail_on_rise=True)
    made, own = stored_brief(report.figures), stored_brief(new.figures)
    assert_fit_for_an_officer(made)
    assert (made.verdict, made.gate.outcome) == ("Leakage rose", "failed")
    assert f"{new.figures['finding']['tpr']['value']:.1%}" in made.how_bad
    assert (made.who, made.coverage, made.facts["Owner"]) == (own.who, own.coverage, "Claims team")
    fingerprints = [audit.figures["provenance"]["model fingerprint"] for audit in (new, old)]
    assert list(made.identity.values()) == fingerprints
