"""What an audit pays: each Score reply once, also when it is interrupted."""

from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from helpers import opened, strict_json
from leakgauge import LeakgaugeError, RemoteTarget
from leakgauge_models.data import load_data
from leakgauge_models.tasks import Classification
from leakgauge_service.log.query_log import read_entries
from owners import fit_first_half, halves, noisy_table, saved

pytestmark = pytest.mark.usefixtures("in_process")
# A few records are equal, and a run that was alone would send each of them.
TABLE = noisy_table(160).take([*range(78), 0, 1, *range(80, 160)])
FOREST = fit_first_half(RandomForestClassifier(5, random_state=0), TABLE)
ROWS = 25  # in a request
SERVICE = {"limits": {"max_rows": ROWS}, "monitor": {"training_records": "30/hour"}}
# 10 members for the order of classes, and 10 records twice more for repeatability.
CHECKS = 30
ONE_QUERY = ["learned-top", "learned", "lira", "rmia", "loss"]


@pytest.fixture
def given(tmp_path):
    like = saved(FOREST, tmp_path / "forest.skops")
    return {"like": like, "pairs": 2, "fpr": "10%", "top": 30, **halves(TABLE, tmp_path)}


@pytest.fixture
def start(given, serve):
    members = load_data(given["members"])
    return lambda **config: serve(opened(FOREST, members), members, **SERVICE | config)


def paid(log):
    """Answered queries, by endpoint."""
    totals = Counter()
    for entry in read_entries(getattr(log, "path", log)):
        totals[entry["endpoint"]] += entry["rows"] * (entry["outcome"] == "ok")
    return totals


@contextmanager
def interrupted(after):
    """Ctrl-C comes once the service has answered that many requests, with the reply unread."""
    request, numbers = RemoteTarget.request, count(1)

    def counted(self, *asked):
        pending = request(self, *asked)

        def finish():
            reply = pending()
            if next(numbers) == after:
                raise KeyboardInterrupt
            return reply

        return finish

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RemoteTarget, "request", counted)
        yield


def test_each_reply_is_paid_for_once_and_each_run_is_reported_as_if_alone(start, given, tmp_path):
    running, out = start(), tmp_path / "out"
    forecast = leakgauge.audit(running.address, out=out, dry_run=True, methods="rmia", **given)
    assert f"Expect {160 + CHECKS} queries" in forecast.text
    figures = leakgauge.audit(running.address, out=out, **given).figures
    assert paid(running.core.log)["score"] == 160 + CHECKS
    assert figures["checks"]["accuracy"]["queries"] == CHECKS
    for run in figures["runs"][:5]:
        same = {name: run["settings"][name] for name in ("method", "top", "fpr")}
        with RemoteTarget(running.address, client=run["name"]) as target:
            path = tmp_path / run["name"]
            alone = leakgauge.attack(target, references=out / "references", out=path, **same)
        assert (path / "scores.csv").read_text() == (
            out / "runs" / path.name / "scores.csv"
        ).read_text()
        assert run["exposure"] == alone.exposure.model_dump(mode="json")
        for name in ("queries", "requests", "reused_replies"):
            assert run["cost"][name] == getattr(alone.cost, name)
    assert [bool(run["first_alarm"]) for run in figures["runs"][:5]] == [False] + [True] * 4


# In the first check, the first run, the second, the later checks and the search.
@pytest.mark.parametrize(
    "after", [1, 2, 6, *(pytest.param(n, marks=pytest.mark.long) for n in (11, 14))]
)
def test_an_interrupted_audit_pays_again_only_for_what_was_in_flight(start, given, tmp_path, after):
    whole, broken = start(), start()
    expected = leakgauge.audit(whole.address, out=tmp_path / "whole", **given).figures
    with interrupted(after):
        leakgauge.audit(broken.address, out=tmp_path / "out", **given)
    figures = leakgauge.audit(broken.address, out=tmp_path / "out", **given).figures
    assert 0 < paid(broken.core.log).total() - paid(whole.core.log).total() <= ROWS
    assert (figures["finding"], figures["auc"]) == (expected["finding"], expected["auc"])
    assert (tmp_path / "out/risk.csv").read_text() == (tmp_path / "whole/risk.csv").read_text()
    assert not [*(tmp_path / "out").glob("**/*.sqlite*")]
    warnings = set(figures["checks"]["warnings"]) - set(expected["checks"]["warnings"])
    assert [warning.split(".")[0] for warning in warnings] == [
        "The audit was interrupted and went on"
    ]


@pytest.mark.parametrize("cap", ["budget", "quota"])
@pytest.mark.parametrize("after", [1, 5])
def test_a_cap_holds_over_both_attempts(start, given, tmp_path, cap, after):
    key = {"client": "owner", "key": "k" * 16, "scopes": ["score", "label", "operator"]}
    limits = {"max_rows": ROWS, "quota": 120 if cap == "quota" else None}
    running = start(keys=[key], limits=limits)
    given |= {
        "api_key": key["key"],
        "budget": 120 if cap == "budget" else None,
        "out": tmp_path / "out",
    }
    with interrupted(after):
        leakgauge.audit(running.address, **given)
    runs = leakgauge.audit(running.address, **given).figures["runs"]
    assert paid(running.core.log).total() == 120
    assert [run["name"] for run in runs] == ONE_QUERY
    assert len({run["records"]["scored"] for run in runs[2:]}) == 1


def test_an_audit_that_ran_out_of_quota_uses_the_raised_one(start, given, tmp_path):
    given |= {"methods": ["loss"], "client": "owner", "out": tmp_path / "out"}
    with pytest.raises(LeakgaugeError, match="quota ran out"):
        leakgauge.audit(start(limits={"max_rows": ROWS, "quota": 0}).address, **given)
    raised = start(limits={"max_rows": ROWS, "quota": 1000})
    assert leakgauge.audit(raised.address, **given).figures["runs"][-1]["cost"]["queries"] == 160


def test_an_outage_during_a_search_ends_the_audit_and_keeps_its_replies(
    start, given, serve, tmp_path, monkeypatch
):
    given |= {"methods": ["loss", "label-walk"], "out": tmp_path / "out"}
    first, request, searched = start(), RemoteTarget.request, count(1)

    def failing(self, endpoint, *asked):
        if endpoint == "label" and next(searched) == 2:
            self._wait = 0
            serve.stop_all()
        return request(self, endpoint, *asked)

    with monkeypatch.context() as patch, pytest.raises(LeakgaugeError, match="goes on from there"):
        patch.setattr(RemoteTarget, "request", failing)
        leakgauge.audit(first.address, **given)
    second = start()
    assert leakgauge.audit(second.address, **given).figures["runs"][-1]["name"] == "label-walk"
    assert set(+paid(second.core.log)) == {"label"}


def test_a_run_that_the_budget_would_make_a_copy_is_left_out(start, given, tmp_path):
    running = start()
    runs = leakgauge.audit(running.address, budget=30, out=tmp_path / "out", **given).figures[
        "runs"
    ]
    assert [run["name"] for run in runs] == ["learned-top", "lira", "rmia", "loss"]
    assert paid(running.core.log).total() == 30


def test_quantile_costs_an_endpoint_no_query_of_its_own(start, given, tmp_path):
    given |= {"pairs": 0, "like": None}
    running = start()
    live = leakgauge.audit(running.address, out=tmp_path / "live", **given).figures["runs"][-1]
    assert paid(running.core.log)["score"] == 160 + CHECKS
    served = leakgauge.audit(FOREST, out=tmp_path / "served", **given).figures["runs"][-1]
    for run in (live, served):
        assert (run["name"], run["cost"]["queries"]) == ("quantile", 160)
        assert run["cost"]["setup_queries"] == 80
    assert live["leakage"]["auc"] == served["leakage"]["auc"]
    assert live["exposure"] is None and served["exposure"]["queries"] == 160
    cut = leakgauge.audit(start().address, budget=100, out=tmp_path / "cut", **given).figures
    assert cut["not_run"] == {"quantile": "the budget was spent"}


def test_an_audit_begun_with_other_usual_methods_goes_on_with_those(
    start, given, tmp_path, monkeypatch
):
    whole, broken = start(), start()
    fewer = replace(Classification.usual_methods, with_references=("lira", "rmia", "loss"))
    with monkeypatch.context() as patch:
        patch.setattr(Classification, "usual_methods", fewer)
        leakgauge.audit(whole.address, out=tmp_path / "whole", **given)
        with interrupted(6):
            leakgauge.audit(broken.address, out=tmp_path / "out", **given)
    runs = leakgauge.audit(broken.address, out=tmp_path / "out", **given).figures["runs"]
    assert [run["name"] for run in runs] == ["lira-top", "lira", "rmia", "loss", "label-walk"]
    assert paid(broken.core.log).total() - paid(whole.core.log).total() <= ROWS


@pytest.mark.parametrize("change", [{"methods": ["rmia"]}, {"top": 20}])
def test_other_methods_or_another_top_do_not_go_on_with_the_stored_plan(
    start, given, tmp_path, change
):
    running = start()
    with interrupted(6):
        leakgauge.audit(running.address, out=tmp_path / "out", **given)
    again, fresh = (
        leakgauge.audit(running.address, out=tmp_path / name, **given | change).figures["runs"]
        for name in ("out", "fresh")
    )
    costs = [[(run["name"], run["cost"]["queries"]) for run in runs] for runs in (again, fresh)]
    assert costs[0] == costs[1]


def test_a_finished_audit_or_another_one_starts_afresh(start, given, tmp_path):
    running = start()
    given |= {"methods": ["rmia"], "out": tmp_path / "out"}
    with interrupted(6):
        leakgauge.audit(running.address, **given)
    for _ in range(2):
        before = paid(running.core.log)["score"]
        runs = leakgauge.audit(running.address, **given | {"fpr": "20%"}).figures["runs"]
        assert paid(running.core.log)["score"] - before == 160 + CHECKS
        assert [run["settings"]["fpr"] for run in runs] == [0.2, 0.2]


@pytest.mark.parametrize(("after", "kept"), [(3, []), (5, ONE_QUERY)])
def test_an_audit_that_serves_the_model_keeps_its_finished_runs(given, tmp_path, after, kept):
    def marks(out):
        return {path.parent.name: strict_json(path) for path in out.glob("runs/*/run.json")}

    expected = leakgauge.audit(FOREST, out=tmp_path / "whole", **given).figures
    # The checks' client compares the service with the model.
    entries = read_entries(tmp_path / "whole/service/queries.sqlite")
    scored = (e for e in entries if e["endpoint"] == "score" and "careful" not in e["client"])
    assert sum(e["rows"] for e in scored if e["client"] != "ordinary") == 160 + 160
    with interrupted(after):
        leakgauge.audit(FOREST, out=tmp_path / "out", **given)
    before = marks(tmp_path / "out")
    figures = leakgauge.audit(FOREST, out=tmp_path / "out", **given).figures
    assert before and {n for n, run in marks(tmp_path / "out").items() if before.get(n) == run} == {
        *kept
    }
    for run, unbroken in zip(figures["runs"], expected["runs"], strict=True):
        assert (run["exposure"], run["leakage"]) == (unbroken["exposure"], unbroken["leakage"])


def test_another_model_in_memory_takes_none_of_the_interrupted_runs(given, tmp_path):
    with interrupted(5):
        leakgauge.audit(FOREST, out=tmp_path / "out", **given)
    other = fit_first_half(RandomForestClassifier(5, random_state=1), TABLE)
    for name in ("out", "alone"):
        leakgauge.audit(other, out=tmp_path / name, **given)
    pd.testing.assert_frame_equal(
        *(pd.read_csv(tmp_path / n / "risk.csv") for n in ("out", "alone"))
    )


@pytest.mark.parametrize(("rows", "trains"), [(600, False), (60, True)])
def test_an_endpoints_wrong_class_order_is_refused_early_where_a_few_members_show_it(
    serve, tmp_path, rows, trains
):
    table = noisy_table(rows, noise=0)
    files = halves(table, tmp_path)
    flipped = opened(lambda x: np.where(x["x0"] > 0, 0.1, 0.9), load_data(files["members"]))
    with pytest.raises(LeakgaugeError, match="--classes 1,0"):
        leakgauge.audit(serve(flipped).address, pairs=2, epochs=2, out=tmp_path / "out", **files)
    assert (tmp_path / "out/references").exists() == trains
    assert not (tmp_path / "out/checks.sqlite").exists()
