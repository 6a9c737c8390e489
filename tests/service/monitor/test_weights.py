"""How risks weigh matches, with risks that are made up so that every figure is known."""

import random

import numpy as np
import pytest

from helpers import records
from leakgauge_models.common import LeakgaugeError, rng_for
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import Entry, open_log, read_entries
from leakgauge_service.monitor import Design, Monitor, sequential
from leakgauge_service.monitor.sequential import BLOCK
from watching import honest_clients, monitoring, observed, risks_of

ENFORCE = {"training_records": True}
QUIET = {"near_duplicates": False}
MEMBERS = records(rng_for(0, "members").normal(size=(4000, 6)))
# As for a network that memorises: one record in eight is exposed, and the others are not.
RISK = np.where(np.arange(4000) % 8 == 0, 0.95, 0.01)
RISKS = risks_of(MEMBERS, RISK)
RISKY, HARMLESS = MEMBERS.x[RISK > 0.5], MEMBERS.x[RISK < 0.5]


def among_strangers(matches, every, seed=0):
    """Queries of which each so-manyth is the next of `matches`."""
    queries = rng_for(seed, "strangers").normal(size=(every * len(matches), 6)).astype("f4")
    queries[every - 1 :: every] = matches
    return queries


def returning(count, seed=0):
    """The queries of a client, a tenth of which are members that are drawn at random."""
    return among_strangers(rng_for(seed, "returning").permutation(MEMBERS.x)[:count], 10, seed)


def watching(risks=RISKS, enforce=None, **monitor):
    tables = {"monitor": QUIET | monitor, "enforce": enforce or {}}
    return monitoring(MEMBERS.spec, MEMBERS, risks=risks, **tables)


def test_members_exposed_is_the_sum_of_the_risks_of_first_matches():
    with watching() as monitor:
        first = observed(monitor, np.concatenate([RISKY[:3], HARMLESS[:5], RISKY[:3] + 1]))
        again = observed(monitor, np.concatenate([RISKY[:4], RISKY[:4]]))
        observed(monitor, RISKY[:1], "b")
        observed(monitor, RISKY[:1] + 1, "c")
        assert (first.members_exposed, again.members_exposed) == (2.9, 0.95)
        assert monitor.members_exposed() == {"a": 3.85, "b": 0.95, "c": 0}
    with watching(risks=None) as monitor:
        assert observed(monitor, RISKY).members_exposed == 0
        assert monitor.members_exposed() is None and "risky-records" not in monitor.design.rules


def test_a_record_with_no_known_risk_counts_as_a_whole_member():
    with watching(risks_of(MEMBERS.take(slice(10, None)), RISK[10:])) as monitor:
        assert observed(monitor, MEMBERS.x[:11]).members_exposed == 10.01


def test_probes_under_cover_of_99_raise_the_alarm_only_with_risks():
    # Half of an attacker's probes are members.
    queries = among_strangers(RISKY[:30], every=200)
    with watching(risks=None) as monitor:
        assert not observed(monitor, queries).alarms
    with watching() as monitor:
        alarms = observed(monitor, queries).alarms
    assert alarms.keys() == {"training-records", "risky-records"}
    assert max(alarms.values()) <= 15 * 200


@pytest.mark.usefixtures("noiseless_block")
def test_harmless_members_cannot_cancel_risky_ones():
    diluted = HARMLESS[:2000].copy()
    diluted[7::8] = RISKY[:250]
    with watching(enforce=ENFORCE) as monitor:
        plain = observed(monitor, among_strangers(RISKY[:250], every=8), "plain")
        hidden = observed(monitor, diluted, "hidden")
    assert plain.block and hidden.block and hidden.rows <= plain.rows
    assert hidden.alarms["training-records"] <= plain.alarms["training-records"]


def test_records_that_were_matched_slowly_raise_the_alarm_when_they_are_asked_again():
    with watching() as monitor:
        # Too few to be noticed. Under noise, each repeat would then tell the client more.
        assert not observed(monitor, among_strangers(RISKY[:3], every=5000)).alarms
        repeats = [observed(monitor, RISKY[:3]) for _ in range(3)]
        assert {rule for entry in repeats for rule in entry.alarms} == {"training-records"}
        assert monitor.members_exposed() == {"a": 2.85}


def test_returning_customers_are_told_from_a_ranking_and_a_share_of_their_own_quiets_them():
    with watching() as monitor:
        assert observed(monitor, returning(1000)).alarms.keys() == {"training-records"}
    with watching(clients={"shop": {"honest_share": "10%"}}) as monitor:
        # A stranger's queries come between, and meet the sums that the shop has added to.
        for number, part in enumerate(np.split(returning(1000), 200)):
            assert not observed(monitor, part, "shop").alarms
            assert not observed(monitor, part[:1], f"stranger{number}").alarms
        # Its key is still no use to someone who ranks, and the others keep the usual share.
        stolen = observed(monitor, among_strangers(RISKY[::-1][:40], every=200), "shop")
        assert stolen.alarms.keys() == {"risky-records"}
        assert "training-records" in observed(monitor, returning(300), "other").alarms


@pytest.mark.usefixtures("noiseless_block")
def test_a_share_of_its_own_holds_for_one_clients_alarm_and_block_without_risks():
    with watching(None, ENFORCE, clients={"shop": {"honest_share": 0.1}}) as monitor:
        shop, other = (observed(monitor, returning(1000), name) for name in ("shop", "other"))
        assert (shop.alarms, shop.block, shop.rows) == ({}, "", 10_000)
        assert (other.alarms.keys(), other.block) == ({"training-records"}, "training-records")
        assert observed(monitor, MEMBERS.x[:200], "shop").block
        # The test over all clients still sees an attack that is spread over many names.
        spread = [observed(monitor, MEMBERS.x[[n]], f"key{n}").alarms for n in range(12)]
        assert {"all-clients": 1} in spread


@pytest.mark.parametrize("share", [0.005, 0.1])
def test_honest_clients_stay_within_the_false_alarm_rate_under_weights(share):
    with watching(enforce=ENFORCE, honest_share=share, false_alarm_rate=0.2) as monitor:
        alarmed, blocked, _ = honest_clients(monitor.design, share, 100, rng_for(0))
    assert alarmed <= 10 and blocked <= 10


def test_a_tenth_of_returning_customers_is_not_blocked_with_risks_and_is_without():
    def blocked(risks):
        with watching(risks, ENFORCE) as monitor:
            return honest_clients(monitor.design, 0.1, 300, rng_for(0), queries=10_000)[1]

    assert blocked(RISKS) <= 15 and blocked(None) == 300
    # A forest's members are riskier, and get more room.
    assert blocked(risks_of(MEMBERS, np.where(RISK > 0.5, 0.95, 0.18))) <= 15
    assert blocked(risks_of(MEMBERS, np.full(len(MEMBERS), 0.7))) <= 20


def test_a_small_share_of_its_own_leaves_a_client_the_room_that_others_have():
    leaky = risks_of(MEMBERS, np.full(len(MEMBERS), 0.6))
    with watching(leaky, ENFORCE, clients={"clean": {"honest_share": 0.005}}) as monitor:
        own, usual = (monitor.design.share_tests(name).noisy for name in ("clean", "other"))
        assert (own.slack, own.limit) == (usual.slack, usual.limit)
        assert observed(monitor, MEMBERS.x[:200], "other").rows <= 64


def test_the_blocks_thresholds_are_the_same_for_any_training_set():
    def thresholds(members):
        tables = {"monitor": {"honest_share": 0.1}, "enforce": ENFORCE}
        with monitoring(MEMBERS.spec, members, risks=RISKS, **tables) as monitor:
            test = monitor.design.share_tests("a").noisy
        return test.slack, test.limit

    assert thresholds(records(RISKY[:400])) == thresholds(records(HARMLESS[:400]))


def test_a_query_that_matches_several_records_adds_only_the_highest_risk_to_the_block(monkeypatch):
    counts = []
    monkeypatch.setattr(sequential.NoisyTest, "advance", lambda _, __, n: counts.append(n) or 0.0)
    twins = records(np.concatenate([RISKY[:1] + np.float32(n * 1e-3) for n in range(3)]))
    ordinary = records(rng_for(0, "ordinary").normal(size=(500, 6)))
    risks = risks_of(twins, [0.5, 0.75, 0.25])
    queries = np.concatenate([twins.x, np.full((BLOCK - 3, 6), 50, "f4")])
    with monitoring(twins.spec, twins, ordinary, risks, monitor=QUIET, enforce=ENFORCE) as monitor:
        assert observed(monitor, queries).members_exposed == 1.5
    assert counts == [0.75]


def test_a_request_makes_the_same_writes_whether_it_matches_or_not(tmp_path):
    def writes(client, query):
        statements = []
        log._database.set_trace_callback(statements.append)
        log.append(observed(monitor, query, client))
        return [statement.partition(" VALUES")[0].partition("=")[0] for statement in statements]

    config = ServiceConfig()
    with open_log(tmp_path / "log") as log:
        design = Design(config.monitor, config.enforce, MEMBERS.spec, MEMBERS, None, RISKS)
        monitor = Monitor(design, log)
        assert writes("a", RISKY[:1]) == writes("b", RISKY[:1] + 1)
        assert len({len(counts) for _, counts in log.all_counts()}) == 1


def test_totals_outlive_a_lift_retention_and_restarts_with_and_without_risks(tmp_path, monkeypatch):
    monkeypatch.setattr(sequential, "_random", random.Random(0))
    config = ServiceConfig.checked({"monitor": QUIET, "enforce": ENFORCE})

    def after_restart(risks, queries):
        with open_log(tmp_path / "log") as log:
            design = Design(config.monitor, config.enforce, MEMBERS.spec, MEMBERS, None, risks)
            monitor = Monitor(design, log)
            while log.forget_some(before=1):
                pass
            monitor.lift(lifting := Entry("lift", 0.0), "a")
            log.append(lifting)
            before = monitor.members_exposed()
            log.append(entry := observed(monitor, queries))
            return before, entry.block, monitor.members_exposed()

    # What was matched before there were risks counts too, since it is no first match again.
    assert after_restart(None, RISKY[:4]) == (None, "", None)
    blocked = after_restart(RISKS, RISKY[:28])
    assert blocked == ({"a": 3.8}, "training-records", {"a": 26.6})
    assert [entry["members_exposed"] for entry in read_entries(tmp_path / "log")] == [0, 22.8]
    assert after_restart(None, RISKY[:1] + 1) == (None, "", None)
    assert after_restart(RISKS, RISKY[:29]) == ({"a": 26.6}, "", {"a": 27.55})


@pytest.mark.parametrize(
    ("monitor", "message"),
    [
        ({"clients": {"nobody": {"honest_share": "10%"}}}, "monitor.clients names 'nobody'"),
        ({"clients": {"shop": {"honest_share": "100%"}}}, "honest_share"),
        ({"clients": {"shop": {"share": 0.1}}}, "share"),
        ({"risk": "report", "training_records": False}, "monitor.risk needs"),
    ],
)
def test_bad_settings_are_named(monitor, message):
    keys = [{"client": "shop", "key": "the-example-key-of-shop", "scopes": ["score"]}]
    with pytest.raises(LeakgaugeError, match=message):
        ServiceConfig.checked({"monitor": monitor, "keys": keys})
