import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binom
from typer.testing import CliRunner

import leakgauge
from leakgauge.targets import BudgetedTarget
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import load_data
from leakgauge_service.cli import app
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import Entry, open_log
from leakgauge_service.refusals import Outcome

DAY = 86_400


def suggest(*arguments):
    return CliRunner().invoke(app, ["suggest", *map(str, arguments)], catch_exceptions=False).stdout


def settings(*arguments):
    return tomllib.loads(suggest(*arguments))


def in_words(text):
    return " ".join(text.replace("#", "").split())


def request(client, rows, matches=0, day=0.0, **fields):
    return Entry(
        "score", day * DAY, client, rows=rows, training_record_near_matches=matches, **fields
    )


def log_of(path, entries):
    with open_log(path) as log:
        for entry in entries:
            log.append(entry)
    return path


@pytest.mark.usefixtures("noiseless_block")
def test_the_pasted_settings_let_an_honest_client_through_and_not_an_attacker(
    world, serve, tmp_path
):
    members = load_data(world.target / "members.npz").inputs()
    others = load_data(world.auxiliary).inputs()

    def with_returning(records):
        """Gives queries of which every fifth is one of these training records."""
        queries = np.resize(others, (5 * len(records), *others.shape[1:]))
        queries[::5] = records
        queries[1::50] = others[0]  # someone who keeps coming back
        return queries

    def send(service, client, inputs):
        with leakgauge.RemoteTarget(service.address, client=client, wait=0) as remote:
            target = BudgetedTarget(remote)
            target.ask("score", inputs)
            return target.queries, remote.exposure(target.traffic.run).alarms

    own = '[limits]\nquota = 2000\n[monitor]\nnear_distance = 0.01\nnear_duplicates = "9/hour"\n'
    own += "[enforce]\ntraining_records = true\nnear_duplicates = true\n"
    log = tmp_path / "queries.sqlite"
    trial = serve(world.target, log=log, **tomllib.loads(own + "dry_run = true"))
    send(trial, "clinic.eu", with_returning(members[:200]))
    send(trial, "prober", members[:100])
    assert [*trial.core.monitor.dry_run_blocks()] == ["clinic.eu", "prober"]
    pasted = suggest(log)
    serve.stop_all()

    assert "prober sent 100 queries" in pasted and "looks like an attack" in in_words(pasted)
    service = serve(world.target, log=log, **tomllib.loads(own + pasted))
    queries, alarms = send(service, "clinic.eu", with_returning(members[200:]))
    assert (queries, [alarm.rule for alarm in alarms]) == (1500, ["near-duplicates"])
    assert send(service, "prober", members[100:])[0] <= 64


def test_a_quota_is_what_was_spent_and_the_days_to_come_at_twice_the_pace(tmp_path):
    entries = [request("daily", 1000, 1, day, tokens=20_000) for day in range(10)]
    entries += [
        request("daily", 500, day=10, outcome=Outcome.TIMED_OUT),
        request("daily", 9999, day=10, outcome=Outcome.RATE_LIMITED),
        request("new", 100, day=9.99),
        Entry("blocks", 10 * DAY, "operator"),
        request("", 5, day=10, outcome=Outcome.UNAUTHENTICATED),
    ]
    log = log_of(tmp_path / "log", entries)
    assert settings(log)["limits"]["clients"] == {
        "daily": {"quota": 71_000, "token_quota": 1_400_000},  # 10,500 + 2 × 30 × 1,000
        "new": {"quota": 6100},
    }
    assert settings(log, "--days", 1)["limits"]["clients"]["new"] == {"quota": 300}
    assert in_words(suggest(log)).count("it may need a larger quota") == 1


def test_a_quota_counts_every_replica_once_and_what_retention_removed(tmp_path):
    one = log_of(tmp_path / "one", [request("shop", 4000), request("shop", 100, day=5)])
    two = log_of(tmp_path / "two", [request("shop", 200, day=5)])
    with open_log(one) as log:
        log.forget_some(before=DAY)
    quota = settings(one, two, one, "--days", 1)["limits"]["clients"]["shop"]["quota"]
    assert quota == 4300 + 2 * 300


@pytest.mark.parametrize(
    ("queries", "matches", "expected"),
    [
        (3, 3, None),
        (100, 1, None),
        (1000, 2, "0.5%"),
        (1000, 8, "1%"),
        (380, 19, "10%"),
        (4000, 400, "15%"),
    ],
)
def test_doubt_raises_a_share_only_for_a_client_that_clearly_matches_more(
    tmp_path, queries, matches, expected
):
    suggested = settings(log_of(tmp_path / "log", [request("shop", queries, matches)]))
    if expected is None:
        assert "monitor" not in suggested
    else:
        assert suggested["monitor"]["clients"] == {"shop": {"honest_share": expected}}
    if matches > 10:
        share = ServiceConfig.checked(suggested).monitor.clients["shop"].honest_share
        assert binom.cdf(matches, queries, share) < 0.01


def test_a_share_allows_for_a_burst_but_not_for_chance(tmp_path):
    by_chance = np.random.default_rng(0).binomial(1000, 0.003, 500).tolist()
    entries = [request("steady", 1000, matches) for matches in by_chance]
    entries += [request("monthly", 1000, matches) for matches in [0] * 29 + [150]]
    clients = settings(log_of(tmp_path / "log", entries))["monitor"]["clients"]
    assert clients == {"monthly": {"honest_share": "15%"}, "steady": {"honest_share": "0.5%"}}


@pytest.mark.parametrize(
    ("entries", "sign"),
    [
        ([request("x", 32, 23, block="training-records")], "were training records"),
        ([request("x", 1000)] * 99 + [request("x", 1000, 480)], "were training records"),
        ([request("x", 100, 28)], "were training records"),
        ([request("x", 5000, 5, near_duplicates=4900)], "nearly repeated"),
        ([request("x", 1000, 6, alarms={"risky-records": 900})], "easiest to identify"),
    ],
)
def test_what_looks_like_an_attack_gets_only_comments(tmp_path, entries, sign):
    returning = request("shop", 1000, 100, alarms={"training-records": 80})
    printed = suggest(log_of(tmp_path / "log", [*entries, returning]))
    assert sign in in_words(printed) and '# [limits.clients."x"]' in printed
    assert [[*table["clients"]] for table in tomllib.loads(printed).values()] == [["shop"]] * 2


def test_the_comments_do_not_say_whether_a_few_queries_matched(tmp_path):
    def printed(matches):
        entries = [request("curious", 1, matches), request("shop", 1000, 3)]
        return suggest(log_of(tmp_path / f"log-{matches}", entries))

    assert printed(0) == printed(1)


def test_a_log_with_no_match_or_no_query_is_no_ground_for_a_share(tmp_path):
    printed = suggest(log_of(tmp_path / "log", [request("shop", 5000)]))
    assert "monitor" not in tomllib.loads(printed) and "training set" in in_words(printed)
    with pytest.raises(LeakgaugeError, match="No query has been answered"):
        suggest(log_of(tmp_path / "empty", []))
    with pytest.raises(LeakgaugeError, match="There is no log"):
        suggest(tmp_path / "missing")


@pytest.mark.parametrize("release", ["format-1", "format-1-further"])
def test_a_released_log_gets_suggestions(tmp_path, release):
    stored = Path(__file__).parents[2] / "released" / release / "log"
    printed = suggest(shutil.copytree(stored, tmp_path / "log") / "queries.sqlite")
    assert "quota = " in printed
    ServiceConfig.checked(tomllib.loads(printed))
