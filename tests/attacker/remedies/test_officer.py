"""The summary with which harden's page opens, as a privacy officer reads it."""

import copy
import hashlib
import random
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from helpers import strict_json
from leakgauge.comparisons.stored import Figures
from leakgauge.evaluation.intervals import Measured
from leakgauge.remedies import runner
from leakgauge.remedies.canary_findings import CanaryFindings, Exposure
from leakgauge.remedies.officer.decision import first_step
from leakgauge.remedies.officer.sheet import brief_of
from leakgauge.remedies.officer.training import account_of
from leakgauge.remedies.options import Option
from leakgauge_models.training import CloneTrainer
from leakgauge_models.training.privacy import Privacy
from officers import assert_fit_for_an_officer, first_screen, stored_brief, whole_sheet
from one_process import one_process
from owners import fit_first_half, halves, noisy_table, saved
from remedy_steps import offer_only

# The longest that a settings file allows.
ILL = "Patients who fell ill " + "again and " * 7 + "were ill"
ABOUT = {
    "owner": "Claims team",
    "class_names": {"sick": ILL, "well": "Recovered", "rare": "Has kuru"},
}
REMEDY = {"min_samples_leaf": 25, "class_weight": {"well": 4, "sick": 1, "rare": 1, "mild": 1}}


@pytest.fixture(scope="module")
def hardened(tmp_path_factory):
    """A remedy that gives up on the class "sick". The class "rare" is of three people."""
    table, folder = noisy_table(800), tmp_path_factory.mktemp("officer")
    table["label"] = np.where(table["x0"] + table["label"] > 1, "sick", "well")
    table.loc[table.index % 400 < 40, "label"] = "mild"
    table.loc[table.index % 400 < 3, "label"] = "rare"
    own = fit_first_half(RandomForestClassifier(10, random_state=0), table)
    file, out = saved(own, folder / "own.skops"), folder / "out"

    def run(about):
        results, write_page = [], runner.write_page
        with one_process(), pytest.MonkeyPatch.context() as patch:
            offer_only(patch, lambda *_, **__: [[Option(REMEDY)]])
            patch.setattr(CloneTrainer, "calibration_floor", None)
            patch.setattr(runner, "write_page", lambda *a: results.append(a[0]) or write_page(*a))
            report = leakgauge.harden(
                file,
                **halves(table),
                out=out,
                pairs=2,
                methods=["rmia"],
                canaries=0,
                max_accuracy_drop="50%",
                cut_off="sick=0.5",
                about=about,
            )
        return report, results[0]

    # The owner adds her words to a finished folder, as she would after a first look at the page.
    run(None)
    report, result = run(ABOUT)
    return SimpleNamespace(report=report, result=result, file=file, out=out)


def with_figures(side, **changes):
    """Gives a function that changes an audit's report.json, but not its own summary."""

    def change(result):
        audit = getattr(result, side)
        document = audit.document | changes
        figures = Figures.checked(document, audit.folder)
        return replace(result, **{side: replace(audit, document=document, figures=figures)})

    return change


def after(**changes):
    return with_figures("after", **changes)


def before(**changes):
    return with_figures("before", **changes)


def with_search(result, **changes):
    """Changes what the search found. Its findings are properties, so this takes a subclass."""
    search = copy.copy(result.search)
    search.__class__ = type("Search", (type(search),), changes)
    return replace(result, search=search)


def no_model(result):
    return with_search(replace(result, after=None, model_file=None), chosen=None)


def no_remedy(result):
    return with_search(no_model(result), nearest=None)


def no_gain(result):
    return replace(result, after=replace(result.before, name="after", folder=result.after.folder))


def worse(result):
    return replace(result, before=replace(result.after, name="before"), after=no_gain(result).after)


def past_limits(result):
    limits = replace(result.goal.limits, accuracy_drop=0.001)
    return replace(result, goal=replace(result.goal, limits=limits))


def exposed_canaries(result):
    exposure = (Exposure("repeated", Measured(value=0.62, low=0.4, high=0.8), 0.01, True),)
    return replace(result, canaries=CanaryFindings(count=72, before=exposure, after=exposure))


def guarantee(violated):
    claim = {"claimed_epsilon": 8, "delta": 1e-5, "lower_bound": 9 if violated else 1}
    counts = {"records_bound": None, "canaries": 100, "guesses": 50, "right": 30}
    return after(guarantee=claim | counts | {"violated": violated})


def private(result):
    trainer = SimpleNamespace(privacy=Privacy(epsilon=8))
    option = Option({"epsilon": 8})
    object.__setattr__(option, "applied_to", lambda _: trainer)
    return guarantee(violated=False)(with_search(result, chosen=option))


def guarantee_missed(result):
    return replace(result, plan=replace(result.plan, privacy=Privacy(epsilon=8)))


def stronger_attacker(result):
    finding = result.before.document["finding"] | {"knows_part_of_training_set": True}
    return before(finding=finding)(result)


def changed(result, changes, columns_listed=()):
    for change in changes:
        result = change(result)
    result = replace(result)
    vars(result)["columns_listed"] = list(columns_listed)  # which is otherwise read from the file
    return result


def summary(hardened, *changes, columns_listed=()):
    result = changed(hardened.result, changes, columns_listed)
    brief = brief_of(result, account_of(result), hardened.out)
    assert_fit_for_an_officer(brief)
    return brief


LOW = after(severity="low", leakage_detected=True)
NOT_DETECTED = {"severity": "not detected", "leakage_detected": False, "worst_group": None}
INCONCLUSIVE = {"severity": "inconclusive", "leakage_detected": None}
WEAK = {"weaknesses": ["It was cut short by --budget."]}


def test_it_gives_the_figures_of_the_two_audits(hardened):
    brief = stored_brief(hardened.report.figures)
    old, new = (strict_json(hardened.out / name / "report.json") for name in ("before", "after"))
    assert_fit_for_an_officer(brief)
    assert brief.verdict == f"Severity: {new['severity']} for the new model, high for the old"
    assert f"old model, {old['finding']['tpr']['value']:.1%} were picked out" in brief.how_bad
    assert f"({old['worst_group']['share_identified']['value']:.1%} in one group)" in brief.how_bad
    assert brief.who == new["brief"]["who"] and brief.facts["Owner"] == "Claims team"
    accuracy = (audit["accuracy"]["overall"]["accuracy"]["value"] for audit in (new, old))
    assert "right {:.1%} of the time and the old {:.1%}".format(*accuracy) in whole_sheet(brief)
    assert "each answer rests on more records" in brief.sections["What was changed"][0]
    assert "as much as before, until they are replaced" in brief.sections["The old model"][0]


def test_the_hashes_are_those_of_the_two_files(hardened):
    files = {"New model's SHA-256": hardened.report.model, "Old model's SHA-256": hardened.file}
    expected = {
        label: hashlib.sha256(file.read_bytes()).hexdigest() for label, file in files.items()
    }
    assert stored_brief(hardened.report.figures).identity == expected


def test_classes_have_their_plain_names_and_a_small_one_has_none(hardened):
    (cost,) = stored_brief(hardened.report.figures).sections["What it cost"]
    assert "In class “Patients who fell ill a…" in cost and "accuracy fell from" in cost
    pages = [hardened.report.page, hardened.out / "before/index.html"]
    for text in (page.read_text() for page in pages):
        assert "Recovered" in text and "“sick”" not in text and "“well”" not in text
    for file in [*pages, hardened.out / "report.json", hardened.out / "summary.md"]:
        assert "kuru" not in file.read_text() and "“rare”" not in file.read_text()
    groups = {change["group"] for change in hardened.report.figures["comparison"]["accuracy"]}
    assert {"sick", "well"} <= groups


# The change, the tone, the gate's outcome, and what the first screen must then say.
OUTCOMES = {
    "better, at a cost": ([LOW], "mild", None, "Weigh the cost in quality"),
    "no leak seen": ([after(**NOT_DETECTED)], "mild", None, "no proof of privacy"),
    "moderate": ([after(severity="moderate")], "concerning", None, "weighed the harm"),
    "still high": ([after(severity="high")], "grave", None, "it still leaks badly"),
    "no gain": ([no_gain], "grave", None, "difference between the two models may be chance"),
    "no gain, little leak": ([no_gain, LOW], "mild", None, "no gain was shown"),
    "worse": ([worse], "grave", "failed", "the new model leaks more than the old"),
    "past limits": ([LOW, past_limits], "grave", "failed", "lost too much quality"),
    "gate passed": ([LOW, after(gate_failures=[])], "mild", "passed", "might be picked out"),
    "lax gate": ([after(gate_failures=[], severity="high")], "grave", "passed", "allows this leak"),
    "gate failed": ([after(gate_failures=["too many"])], "grave", "failed", "more than is allowed"),
    "gate not judged": (
        [LOW, after(gate_failures=["not judged: too few"])],
        "unknown",
        "not judged",
        "Do not sign off",
    ),
    "weak": ([LOW, after(**WEAK)], "unknown", "not judged", "low or worse for the new"),
    "weak and clean": (
        [after(**NOT_DETECTED, **WEAK)],
        "unknown",
        "not judged",
        "unknown for the new",
    ),
    "weak, accepted": (
        [LOW, after(**WEAK, weakness_accepted=True, gate_failures=[])],
        "unknown",
        "passed",
        "only because a weak audit was accepted",
    ),
    "inconclusive": ([after(**INCONCLUSIVE)], "unknown", "not judged", "It may be a lot"),
    "misread": ([LOW, after(doubts=["No scaler."])], "unknown", "not judged", "may have misread"),
    "old one weak": ([LOW, before(**WEAK)], "mild", None, "The old model may leak more"),
    "canaries": ([LOW, exposed_canaries], "concerning", None, "a trial picked out 62%"),
    "guarantee broken": ([LOW, guarantee(violated=True)], "grave", "failed", "does not hold"),
    "guarantee missed": ([LOW, guarantee_missed], "grave", "failed", "lacks the guarantee"),
    "recipe": ([LOW, after(recipe_audit={"a": 1})], "mild", None, "No real model was attacked"),
    "confounded": ([LOW, after(confounded=True)], "unknown", None, "blurs the result"),
    "too costly": ([no_model], "grave", "failed", "No new model was made. Severity: high"),
    "none needed": (
        [before(**NOT_DETECTED, finding=None), no_remedy],
        "unknown",
        "failed",
        "no proof of privacy",
    ),
    "earlier release": ([before(brief=None), no_model], "grave", "failed", "were picked out"),
}


@pytest.mark.parametrize("outcome", OUTCOMES)
def test_the_first_screen_of_each_outcome(hardened, outcome):
    changes, tone, gate, words = OUTCOMES[outcome]
    brief = summary(hardened, *changes)
    assert (brief.tone, brief.gate and brief.gate.outcome) == (tone, gate)
    assert words in first_screen(brief)
    assert ("New model's SHA-256" in brief.identity) == ("for the new model" in brief.verdict)
    assert "Old model's SHA-256" in brief.identity


def test_only_a_sound_gain_at_no_clear_cost_is_advised_as_a_replacement(hardened):
    advised = set()
    for outcome, (changes, *_) in OUTCOMES.items():
        result = changed(hardened.result, changes)
        account = replace(account_of(result), changes_outcomes=False)
        if "replace the old model" in first_step(result, account):
            advised.add(outcome)
    assert advised == {"better, at a cost", "no leak seen", "gate passed", "old one weak", "recipe"}


def test_a_guarantee_is_explained_and_no_other_remedy_seems_to_have_one(hardened):
    (with_noise,) = summary(hardened, private).sections["What was changed"]
    assert "differential privacy" in with_noise and "called epsilon, is 8" in with_noise
    assert "no guarantee" not in with_noise and "no guarantee" in whole_sheet(summary(hardened))


def test_a_file_that_lists_values_is_the_first_thing_to_act_on(hardened):
    brief = summary(hardened, LOW, columns_listed=["street"])
    assert brief.tone == "concerning" and "can read values" in brief.caution
    assert "kept as private as the training data" in brief.first_step


CAVEATS = {
    "did not test every record": after(share_scored=0.5),
    "too small to name": after(unnamed_group_is_worst=True),
    "blurs the result": after(confounded=True),
    "stand-ins": after(recipe_audit={"a": 1}),
    "behind the tested limits": after(policy="labels only"),
    "The old model may leak more": before(doubts=["No scaler."]),
    "does not hold": guarantee(violated=True),
    "stay exposed": exposed_canaries,
    "was not reached": guarantee_missed,
    "already knew part": stronger_attacker,
    "more than the owner allows": past_limits,
}


def test_no_mix_of_caveats_loses_one_or_overfills_the_sheet(hardened):
    draw = random.Random(0)
    mixes = [list(CAVEATS), *(draw.sample(list(CAVEATS), 5) for _ in range(10))]
    for mix in mixes:
        brief = summary(hardened, LOW, *(CAVEATS[words] for words in mix), columns_listed=["a"])
        assert [words for words in mix if words not in whole_sheet(brief)] == []
        assert "until they are replaced" in whole_sheet(brief) and brief.tone != "mild"


def test_the_longest_name_of_a_group_fits_the_first_screen(hardened):
    name = "n" * 47
    title = f"the group whose {name} is “{name}”"
    who = f"No group stood out. In {title}, up to 100.0% might be picked out."
    stored = hardened.result.after.document["brief"] | {"who": who}
    for outcome in ("moderate", "gate passed", "weak, accepted", "misread"):
        changes, *_ = OUTCOMES[outcome]
        assert summary(hardened, after(brief=stored), before(**WEAK), *changes).who == who
