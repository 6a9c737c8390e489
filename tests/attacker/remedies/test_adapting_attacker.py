"""Whole hardenings, for what they show of canaries and of queries near each record."""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from audited import Audited
from helpers import strict_json
from leakgauge.evaluation.intervals import Measured
from leakgauge.remedies import runner, trials
from leakgauge.remedies.canary_findings import CanaryFindings, Exposure
from leakgauge.remedies.wording import lead
from one_process import one_process
from owners import fit_first_half, halves, noisy_table, saved
from remedy_steps import planned, written

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(scope="module")
def hardened(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("adapting"), noisy_table(600, 3)
    own = fit_first_half(RandomForestClassifier(8, random_state=0), table)
    model, out = saved(own, folder / "model.skops"), folder / "safe"
    given = {"pairs": 2, "methods": ["rmia"], "max_accuracy_drop": "30%", **halves(table, folder)}
    results, write_page = [], runner.write_page
    with one_process(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "write_page", lambda *a: results.append(a[0]) or write_page(*a))
        report = leakgauge.harden(model, out=out, **given)
    return SimpleNamespace(model=model, out=out, given=given, report=report, result=results[0])


def again(hardened, tmp_path, **changes):
    out = shutil.copytree(hardened.out, tmp_path / "safe")
    return out, leakgauge.harden(hardened.model, out=out, **hardened.given | changes)


def test_both_audits_query_near_each_record_whatever_the_methods(hardened):
    for name in ("before", "after"):
        runs = strict_json(hardened.out / name / "report.json")["runs"]
        assert "nearby" in [run["name"] for run in runs]
    assert "audits differ" not in " ".join(hardened.report.text.split())


def test_the_canaries_figure_stands_beside_the_mean(hardened):
    report, canaries = hardened.report, hardened.report.figures["canaries"]
    before, after = report.canaries_identified_before, report.canaries_identified
    assert before > 0.5 and before > after
    assert before == max(kind["value"] for kind in canaries["before"]["kinds"].values())
    assert after == canaries["after"]["identified"]["value"] and canaries["count"] == 72
    for text in (report.summary, Audited(report).page):
        assert f"{before:.0%} were identified before and {after:.0%} (" in " ".join(text.split())


def test_a_second_run_keeps_the_canaries_models(hardened, tmp_path, monkeypatch):
    monkeypatch.setattr(trials, "_fit", None)
    _, report = again(hardened, tmp_path)
    assert report.figures["canaries"] == hardened.report.figures["canaries"]


def test_fewer_canaries_replace_the_stale_models(hardened, tmp_path):
    out, report = again(hardened, tmp_path, canaries=40)
    old, new = ({f.name for f in o.glob("trials/canaries/outputs/*")} for o in (hardened.out, out))
    assert report.figures["canaries"]["count"] == 36 and len(new) == 12 and not old & new


def test_the_page_says_that_canaries_are_off_and_that_the_budget_had_no_room(hardened, tmp_path):
    out, report = again(hardened, tmp_path, canaries=0, budget=3000)
    assert report.canaries_identified is None and not list(out.glob("trials/canaries/*"))
    assert "were tested, since --canaries is 0" in " ".join(report.summary.split())
    assert "5,400 further queries do not fit in the budget" in report.page.read_text()
    assert report.weaknesses == []


@pytest.mark.parametrize(
    ("share", "beats_chance", "warns"),
    [(0.9, True, True), (0.9, False, False), (0.02, True, False)],
)
def test_canaries_that_stay_exposed_deny_a_clean_bill(hardened, share, beats_chance, warns):
    kinds = (Exposure("repeated", Measured(value=share, low=0, high=1), 0.01, beats_chance),)
    result = replace(hardened.result, canaries=CanaryFindings(count=72, before=kinds, after=kinds))
    text = " ".join(lead.paragraphs(result))
    assert ("An unusual or repeated record can still be identified" in text) == warns
    assert not (warns and "no stronger remedy" in text)
    assert ("the canaries show little" in text) == (not beats_chance)


def test_a_later_audit_queries_near_the_records_only_of_a_distilled_model(hardened, tmp_path):
    files = {name: hardened.given[name] for name in ("members", "non_members")}
    with planned(hardened.model, files, tmp_path) as (plan, options):
        distilling = next(ladder[0] for ladder in plan.ladders if ladder[0].distillation)
        distilled = written(plan, options, distilling)
    for model, is_planned in ((hardened.model, False), (distilled, True)):
        forecast = leakgauge.audit(model, out=tmp_path / "audit", dry_run=True, **files).text
        assert ("nearby" in forecast) == is_planned
