"""The officer's summary of an audit: plain, short, and never milder than the audit."""

import hashlib
import json
import re
from dataclasses import asdict, replace
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from audited import Audited, audited
from leakgauge.audits import runner
from leakgauge.audits.judge import severity
from leakgauge.audits.judge.group_titles import title_by_value
from leakgauge.audits.judge.groups import MISSING, POOLED
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import Verdict
from leakgauge.audits.options import GateLimits
from leakgauge.audits.write.page.brief import brief_of
from leakgauge.audits.write.page.numbers import down, up
from leakgauge.reports.about import About
from leakgauge_models.data import load_data
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, Remark, runtime_of
from leakgauge_models.training.privacy import Privacy
from officers import assert_fit_for_an_officer, whole_sheet
from one_process import one_process
from owners import fit_first_half, halves, noisy_table, saved
from simulations import visits

TABLE = noisy_table(noise=2)
QUICK = {"pairs": 2, "methods": ["lira"]}
ABOUT = {
    "purpose": "Predicts which patients will get worse",
    "owner": "Clinical data team",
    "membership_reveals": "that the person is treated for diabetes",
    "class_names": {"0": "stable patients", "1": "worsening patients"},
}
LONG_COLUMN, LONG_VALUE = "c" * 150, "v" * 150
JARGON = re.compile(
    r"--\w|\w_\w|\.csv|\.json|ε|\b(AUC|ROC|FPR|TPR|references?|quantile|epsilon|lira|rmia|loss|"
    r"calibrated|confounded|recipe|threshold|members?|runs?|logits?|tokens?|endpoint)\b",
    re.IGNORECASE,
)


def forest(table):
    inputs = table.drop(columns="patient", errors="ignore")
    return fit_first_half(RandomForestClassifier(20, random_state=0), inputs)


def linear():
    return fit_first_half(LogisticRegression(), TABLE)


def with_rare_class(size):
    """Two classes that are easy to predict, and a rare one that a forest can only memorise."""
    table = noisy_table(1200, noise=0.05)
    label = np.array(["common", "usual"], object)[table["label"]]
    label[:size] = label[600 : 600 + size] = "seldom"
    return table.assign(label=label)


def high(folder):
    return forest(TABLE), TABLE, {"about": ABOUT, "fail_above": "5%", "methods": None}


def not_detected(folder):
    table = TABLE.assign(**{LONG_COLUMN: [f"{LONG_VALUE}{row % 3}" for row in TABLE.index]})
    return linear(), table, {"by": LONG_COLUMN, "fail_above": "2%", "fail_above_group": "3%"}


def by_auc_alone(folder):
    tree = fit_first_half(DecisionTreeClassifier(max_depth=7, random_state=0), TABLE)
    return tree, TABLE, {"methods": ["loss"], "pairs": 0}


def in_a_group(folder):
    table = with_rare_class(30)
    return forest(table), table, {"pairs": 4, "methods": ["rmia"]}


def in_an_unnamed_group(folder):
    table = with_rare_class(15)
    about = {"class_names": {"seldom": "Huntington's disease"}}
    return forest(table), table, {"about": about, "pairs": 4, "methods": ["rmia"]}


def misread(folder):
    return lambda table: expit(table["x5"].to_numpy()), TABLE, {"pairs": 0, "methods": ["loss"]}


def swapped(folder):
    return forest(TABLE), TABLE[::-1], {}


def confounded(folder):
    table = TABLE.assign(x5=TABLE["x5"] + 0.7 * (TABLE.index >= 300))
    return forest(table), table, {"fpr": "5%"}


def behind_a_quota(folder):
    (folder / "service.toml").write_text("[limits]\nquota = 200\n[disclosure]\ndecimals = 1")
    return linear(), TABLE, {"config": folder / "service.toml"}


def of_a_recipe(folder):
    return forest(TABLE), TABLE, {"non_members": None}


def of_persons(folder):
    table = visits(np.random.default_rng(0), 300, 3)
    return forest(table), table, {"person": "patient"}


def regression(folder):
    table = TABLE.assign(label=(40 + 9 * np.random.default_rng(0).normal(size=600)).round())
    model = fit_first_half(RandomForestRegressor(20, random_state=0), table)
    return model, table.rename(columns={"label": "stay"}), {"label": "stay"}


def saved_predictions(folder):
    table = TABLE.assign(id=range(600))
    scores = linear().predict_proba(TABLE.drop(columns="label"))
    table[["id"]].assign(**{"0": scores[:, 0], "1": scores[:, 1]}).to_csv(
        folder / "scores.csv", index=False
    )
    given = {"predictions": folder / "scores.csv", "id": "id", "pairs": 0, "methods": None}
    return None, table, given


TABLE_CASES = [
    high,
    not_detected,
    by_auc_alone,
    in_a_group,
    in_an_unnamed_group,
    misread,
    swapped,
    confounded,
    behind_a_quota,
    of_a_recipe,
    of_persons,
    regression,
    saved_predictions,
]
CHAT_CASES = ["tuned", "base"]


class Made(NamedTuple):
    audit: Audited
    result: AuditResult

    @property
    def brief(self):
        return brief_of(self.result)


def audit_with_result(model, out, **given):
    with one_process(), patch.object(runner, "write_audit", wraps=runner.write_audit) as writing:
        return Made(audited(model, out, **given), writing.call_args.args[0])


@pytest.fixture(scope="module")
def made(request, tmp_path_factory):
    """Audits each case once, when a test first asks for it."""

    @cache
    def make(case):
        folder = tmp_path_factory.mktemp("brief")
        if case in CHAT_CASES:
            chat = request.getfixturevalue("chat")
            files = {"members": chat / "members.jsonl", "non_members": chat / "others.jsonl"}
            return audit_with_result(chat / case, folder, **files, methods=["reply-text"], pairs=0)
        model, table, given = case(folder)
        if given.get("pairs") != 0:
            # Judging again opens the references' model, and an object's copy goes with its audit.
            model = saved(model, folder / "model.skops")
        return audit_with_result(model, folder / "out", **halves(table) | QUICK | given)

    return make


def changed(result, **options):
    """The same measurements, judged with other options."""
    setup = replace(result.setup, options=replace(result.setup.options, **options))
    return replace(result, setup=setup)


def extents(brief):
    return [row.extent for row in brief.coverage[:2]]


def variants(result):
    """The result as it is, with each kind of gate, and with all that can lengthen its summary."""
    yield result
    for gate in (GateLimits(0.0, 0.0, 0.5), GateLimits(0.015, 0.015), GateLimits(0.999)):
        for accept_weak in (False, True):
            yield changed(result, gate=gate, accept_weak=accept_weak)
    classes = result.service.spec.classes
    about = About(
        membership_reveals="r" * 200,
        class_names={name: f"{number}{'n' * 99}" for number, name in enumerate(classes)},
    )
    for epsilon in (0.001, 50):
        longest = changed(
            result,
            about=about,
            claim=Privacy(epsilon=epsilon),
            gate=GateLimits(0.015, 0.015),
            accept_weak=True,
        )
        limited = replace(longest.service, quota_remaining=10**6)
        notes = [*result.remarks, Remark("A note.")]
        yield replace(longest, service=limited, remarks=notes, shared=1)
        doubts = [Remark("A doubt.", is_doubt=True)] * 12
        yield replace(longest, service=limited, remarks=[*notes, *doubts])


@pytest.mark.parametrize("case", [*TABLE_CASES, *CHAT_CASES])
def test_every_summary_is_plain_fits_its_sheet_and_reassures_only_with_reason(made, case):
    for result in variants(made(case).result):
        brief = brief_of(result)
        assert_fit_for_an_officer(brief)
        text = " ".join([whole_sheet(brief), *brief.facts, *brief.facts.values()])
        assert JARGON.search(text) is None
        assert brief.verdict.startswith(f"Severity: {result.severity}")
        if result.severity in ("low", "not detected"):
            assert re.search(r"[Uu]p to [\d.]+%", brief.how_bad)
        if result.weaknesses:
            assert "the audit is weak" in whole_sheet(brief).lower()
        if result.doubts:
            assert f"Checks found {len(result.doubts)} sign" in whole_sheet(brief)
        if result.policy:
            assert "holds only behind" in whole_sheet(brief)
        if result.weaknesses or result.doubts or result.severity == "inconclusive":
            assert brief.caution and brief.tone != "mild" and "tested" not in extents(brief)
            assert brief.first_step.startswith(("Hold", "Do not sign", "Limit who"))
        if result.decision is not None:
            assert (brief.gate.outcome == "passed") == (not result.decision.failures)


def test_a_high_leak_gives_its_counts_the_owners_words_and_the_files_hash(made):
    audit, result = made(high)
    brief, finding = brief_of(result), audit.figures["finding"]
    assert audit.figures["brief"] == asdict(brief)
    assert (brief.verdict, brief.tone, brief.gate.outcome) == ("Severity: high", "grave", "failed")
    assert f"picked out {finding['identified']} of those 300 records" in brief.how_bad
    assert f"wrongly picked {finding['false_accusations']} of 300 others" in brief.how_bad
    assert brief.first_step.startswith("Hold the release") and not brief.caution
    assert ABOUT["membership_reveals"] in brief.sections["What this means for people"][0]
    assert brief.facts["Owner"] == ABOUT["owner"] and brief.facts["Release limit"].startswith("5%")
    assert extents(brief) == ["tested", "not tested"]
    file = result.setup.options.model.model
    assert brief.identity == {
        "Model's SHA-256": hashlib.sha256(file.read_bytes()).hexdigest(),
        "Records' fingerprint": audit.figures["provenance"]["records fingerprint"],
    }
    assert all(text in audit.page for text in (brief.how_bad, brief.who, brief.first_step))


def test_a_lax_gate_does_not_soften_a_high_leak(made):
    brief = brief_of(changed(made(high).result, gate=GateLimits(0.99)))
    assert (brief.gate.outcome, brief.tone) == ("passed", "grave")
    assert "allows this leak" in brief.gate.reason and brief.first_step.startswith("Hold")


def test_no_detection_gives_its_bound_and_what_a_pass_leaves_open(made):
    audit, brief = made(not_detected).audit, made(not_detected).brief
    bound = up(audit.figures["upper_bound"]["share"])
    assert f"no proof of privacy: up to {bound}" in brief.how_bad
    assert brief.gate.outcome == "passed" and f"up to {bound} (limit 2%)" in brief.caution
    in_group = up(max(group["upper_bound"] for group in audit.figures["groups"]["column"]))
    assert "the group whose ccc" in brief.who and f"up to {in_group} might be picked" in brief.who
    assert brief.tone == "mild" and brief.first_step.startswith("Before you sign")


@pytest.mark.parametrize(
    ("accept_weak", "outcome", "reason"),
    [(False, "not judged", "not a pass"), (True, "passed", "a weak audit was accepted")],
)
def test_a_weak_audit_says_so_beside_its_gate(made, accept_weak, outcome, reason):
    result = changed(made(saved_predictions).result, gate=GateLimits(0.5), accept_weak=accept_weak)
    brief = brief_of(result)
    assert brief.gate.outcome == outcome and reason in brief.gate.reason
    assert brief.verdict == "Severity: not detected, in a weak audit"
    assert brief.caution.startswith("The audit is weak") and "stronger audit" in brief.first_step


@pytest.mark.parametrize(
    ("case", "cautions"),
    [
        (misread, ["Checks found 1 sign", "The audit is weak"]),
        (swapped, ["may have been swapped"]),
        (confounded, ["differs in kind"]),
        (behind_a_quota, ["ran out of queries", "Only 200 of 600 records", "holds only behind"]),
        (of_a_recipe, ["The real one may leak more"]),
    ],
)
def test_the_gravest_caution_is_on_the_first_screen_and_none_is_lost(made, case, cautions):
    brief = made(case).brief
    assert cautions[0] in brief.caution and all(text in whole_sheet(brief) for text in cautions)
    assert extents(brief) == ["partly tested", "not tested"]


def test_a_broken_claim_of_privacy_is_on_the_first_screen(made):
    result = changed(made(high).result, claim=Privacy(epsilon=0.1), gate=GateLimits(0.99))
    brief = brief_of(result)
    assert "(differential privacy) does not hold" in brief.caution
    assert brief.gate.reason == "A claimed guarantee does not hold."


def test_a_leak_that_only_the_auc_shows_gives_the_figure_behind_its_severity(made):
    audit, brief = made(by_auc_alone).audit, made(by_auc_alone).brief
    assert brief.verdict == "Severity: moderate"
    assert f"{audit.figures['auc']['value']:.1%} of the time" in brief.how_bad


def test_the_range_beside_a_severity_is_that_of_the_share_measured(made):
    audit, brief = made(in_a_group).audit, made(in_a_group).brief
    own = audit.figures["worst_group"]["own_threshold"]
    assert "30 of 30 were picked out (100.0%)" in brief.who
    tail = 0.025 / audit.figures["worst_group"]["groups_looked_at"] / len(audit.figures["runs"])
    assert own["tpr_at_threshold"]["low"] == pytest.approx(tail ** (1 / 30))
    assert own["tpr"]["low"] < 0.3 < 0.8 < own["tpr_at_threshold"]["low"]
    measured = f"{down(own['tpr_at_threshold']['low'])} to 100.0%"
    (meaning,) = brief.sections["What the severity means"]
    assert (
        f"wrongly picked 0 of 30 others, and with 95% confidence it picks out {measured}" in meaning
    )
    assert f"100.0% of members (95% range: {measured})" in audit.terminal
    assert f"true rate may be up to {up(own['highest_fpr'])}" in audit.terminal
    assert f"{down(own['tpr']['low'])} to 100.0%" in audit.page  # in the engineer's table


def test_a_small_group_is_warned_of_and_never_named(made):
    audit, brief = made(in_an_unnamed_group).audit, made(in_an_unnamed_group).brief
    assert brief.verdict == "Severity: high" and brief.who.startswith("A group too small to name")
    shared = audit.page + audit.terminal + json.dumps(audit.figures)
    assert "seldom" not in shared and "Huntington" not in shared


def test_plain_names_are_shown_and_the_real_values_are_stored(made):
    audit, result = made(high)
    assert [*audit.table("Leakage by class")] == [*ABOUT["class_names"].values()]
    name = ABOUT["class_names"][result.worst_group.name]
    assert f"class “{name}”" in audit.terminal
    assert not re.search("class “[01]”", audit.page + audit.terminal + audit.report.summary)
    assert [group["name"] for group in audit.figures["groups"]["class"]] == ["0", "1"]
    assert {*audit.risk["label"]} == {"0", "1"}


def test_a_range_of_numbers_is_named_in_words(made):
    audit, result = made(regression)
    stored = [group["name"] for group in audit.figures["groups"]["class"]]
    assert stored == ["1: up to 34", "2: over 34, up to 40", "3: over 40, up to 46", "4: over 46"]
    assert [result.title_of(group) for group in result.groups["class"]] == [
        f"the group whose stay is {span}"
        for span in ("at most 34", "over 34 and at most 40", "over 40 and at most 46", "over 46")
    ]


@pytest.mark.parametrize(
    ("name", "values", "title"),
    [
        ("1: up to 45.75", [3.0, np.nan], "the group whose age is at most 45"),
        ("1: up to 45.75", [3.5], "the group whose age is at most 45.75"),
        ("4: over -1.5e+06", [3.0], "the group whose age is over -1500000"),
        ("1: up to 5", ["1: up to 5"], "the group whose age is “1: up to 5”"),
        (MISSING, [3.0], "the group whose age is missing"),
        (POOLED, [3.0], "the group with the less common values of age"),
    ],
)
def test_titles_of_groups(made, name, values, title):
    group = replace(made(regression).result.groups["class"][0], name=name)
    assert title_by_value(group, "age", np.array(values, object), str) == title


@pytest.mark.parametrize(
    ("case", "names", "message"),
    [
        (in_a_group, {"Seldm": "x"}, "'Seldm', which is no class .* Did you mean 'seldom'"),
        (high, {"yes": "x"}, "Its classes are '0', '1'"),
        (high, {"0": "1"}, "2 classes would be called '1'"),
        (regression, {"0": "x"}, "this model has no class"),
    ],
)
def test_a_wrong_class_name_is_refused_before_any_work(tmp_path, case, names, message):
    model, table, given = case(tmp_path)
    given |= {"about": {"class_names": names}, "out": tmp_path / "out"}
    with pytest.raises(leakgauge.LeakgaugeError, match=message):
        leakgauge.audit(model, **halves(table), **given)
    assert not (tmp_path / "out").exists()


def test_each_kind_of_model_has_an_honest_hash(made):
    of_object, of_saved, of_recipe = map(made, (by_auc_alone, saved_predictions, of_a_recipe))
    fingerprint = of_object.audit.figures["provenance"]["model fingerprint"]
    assert of_object.brief.identity["Model's fingerprint as loaded (no single file)"] == fingerprint
    scores = of_saved.result.setup.options.model.predictions.read_bytes()
    assert of_saved.brief.identity["Model's hash"].startswith("none")
    assert of_saved.brief.identity["Saved answers' SHA-256"] == hashlib.sha256(scores).hexdigest()
    real_model = of_recipe.result.setup.options.model.model.read_bytes()
    assert of_recipe.brief.identity["Model's SHA-256"] == hashlib.sha256(real_model).hexdigest()


def test_an_endpoint_has_no_hash(serve, tmp_path):
    options, data = ModelOptions(), load_data(halves(TABLE, tmp_path)["members"])
    address = serve(ModelAdapter(runtime_of(linear(), options), options, data), data).address
    brief = audit_with_result(address, tmp_path / "out", **halves(TABLE), pairs=0).brief
    assert brief.identity["Model's hash"].startswith("none")
    assert brief.facts["Access tested"].startswith("Queries to a running service")
    assert (
        "The service's monitor" in whole_sheet(brief) and JARGON.search(whole_sheet(brief)) is None
    )


def test_persons_are_counted_as_people(made):
    brief = made(of_persons).brief
    assert "of those 150 people" in brief.how_bad and brief.facts["Data"].startswith("150 people")


def test_what_a_language_model_gives_out_comes_first(made):
    audit, brief = made("tuned").audit, made("tuned").brief
    recitation = audit.figures["recitation"]
    assert f"at least {recitation['items']['unexplained']} personal details" in brief.how_bad
    assert f"text of {recitation['members']} of 48 records word for word" in brief.how_bad
    assert "personal details" in brief.who and "written replies" in brief.facts["Access tested"]
    assert extents(brief) == ["partly tested", "partly tested"]
    assert f"picked out {audit.figures['finding']['identified']} of those 48" in whole_sheet(brief)


def test_regurgitation_is_not_claimed_where_it_was_not_tested(made):
    result = made("base").result
    unanswered = [replace(reading, is_recited=None) for reading in result.recitation.readings]
    untested = replace(result.recitation, readings=unanswered, why_not_run="no reply")
    brief = brief_of(replace(result, recitation=untested))
    assert extents(brief)[1] == "not tested" and "repeating of text was not tested" in whole_sheet(
        brief
    )


@pytest.mark.parametrize("case", [high, by_auc_alone, in_a_group, of_a_recipe])
def test_a_low_leak_gives_its_upper_bound(made, monkeypatch, case):
    measured = made(case)
    # A low leak takes many thousands of records to detect, so the rule is moved instead.
    for limit in ("_HIGH_EXCESS", "_MODERATE_EXCESS", "_MODERATE_AUC"):
        monkeypatch.setattr(severity, limit, 2)
    result = replace(measured.result)
    runs = [run["at_finding_threshold"] for run in measured.audit.figures["runs"]]
    brief = brief_of(result)
    assert brief.verdict.startswith("Severity: low")
    assert f"up to {up(max(run['tpr']['high'] for run in runs))}" in brief.how_bad
    for variant in variants(result):
        assert_fit_for_an_officer(brief_of(variant))


def test_a_leak_in_a_group_alone_is_not_told_as_no_leak(made, monkeypatch):
    measured = made(in_a_group).result
    monkeypatch.setattr(Verdict, "best", None)
    monkeypatch.setattr(Verdict, "leaks", False)
    brief = brief_of(replace(measured, verdict=replace(measured.verdict)))
    assert brief.verdict == "Severity: high" and brief.how_bad.startswith("Within one group")
    assert brief.who == "In class “seldom”, 30 of 30 were picked out (100.0%)."
    assert_fit_for_an_officer(brief)
