"""The officer's summary of an audit: plain, short, and never milder than the audit."""

import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from audited import Audited, audited
from leakgauge.audits import runner
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.options import GateLimits
from leakgauge.audits.write.brief import brief_of
from leakgauge.reports.about import About
from leakgauge.reports.brief import FIRST_SCREEN_CHARACTERS, REST_OF_SHEET_CHARACTERS
from leakgauge_models.runtimes import Remark
from leakgauge_models.training.privacy import Privacy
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
    inputs = table.drop(columns=[LONG_COLUMN, "patient"], errors="ignore")
    return fit_first_half(RandomForestClassifier(20, random_state=0), inputs)


def linear(table=TABLE):
    return fit_first_half(LogisticRegression(), table)


def with_rare_class(size):
    """Two classes that are easy to predict, and a rare one that a forest can only memorise."""
    table = noisy_table(1200, noise=0.05)
    label = np.array(["common", "usual"], object)[table["label"]]
    label[:size] = label[600 : 600 + size] = "seldom"
    return table.assign(label=label)


def high(folder):
    return forest(TABLE), TABLE, {"about": ABOUT, "fail_above": "5%", "methods": None}


def not_detected(folder):
    return linear(), TABLE, {"fail_above": "2%", "fail_above_group": "3%"}


def by_auc_alone(folder):
    tree = fit_first_half(DecisionTreeClassifier(max_depth=7, random_state=0), TABLE)
    return tree, TABLE, {"methods": ["loss"], "pairs": 0}


def in_a_group(folder):
    table = with_rare_class(30)
    table[LONG_COLUMN] = np.where(table["label"] == "seldom", LONG_VALUE, "other")
    return forest(table), table, {"by": LONG_COLUMN, "pairs": 4, "methods": ["rmia"]}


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


def first_screen(brief):
    gate = brief.gate.reason if brief.gate else ""
    return [brief.verdict, gate, brief.how_bad, brief.caution, brief.who, brief.first_step]


def rest_of_sheet(brief):
    paragraphs = [text for texts in brief.sections.values() for text in texts]
    return [*brief.sections, *paragraphs, brief.not_tested, brief.terms]


def words(brief):
    return " ".join([*first_screen(brief), *rest_of_sheet(brief)])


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
        assert sum(map(len, first_screen(brief))) <= FIRST_SCREEN_CHARACTERS
        assert sum(map(len, rest_of_sheet(brief))) <= REST_OF_SHEET_CHARACTERS
        text = " ".join([brief.heading, words(brief), *brief.facts, *brief.facts.values()])
        assert JARGON.search(text) is None
        assert not re.search("safe|anonym|complian|lawful", text, re.IGNORECASE)
        assert brief.verdict.startswith(f"Severity: {result.severity}")
        if result.severity in ("low", "not detected"):
            assert re.search(r"[Uu]p to [\d.]+%", brief.how_bad)
        if result.weaknesses:
            assert "The audit is weak" in words(brief)
        if result.doubts:
            assert f"Checks found {len(result.doubts)} sign" in words(brief)
        if result.policy:
            assert "holds only behind" in words(brief)
        if result.weaknesses or result.doubts or result.severity == "inconclusive":
            assert brief.caution and brief.tone != "mild" and "tested" not in extents(brief)
            assert brief.first_step.startswith(("Hold", "Do not sign", "Limit who"))
        if result.decision is not None:
            assert (brief.gate.outcome == "passed") == (not result.decision.failures)
