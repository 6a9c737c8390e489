from itertools import pairwise

import limits
import numpy as np
import pytest
from scipy.spatial.distance import cdist

import leakgauge
from benchmarks.monitor_rates import near_duplicate_rates
from helpers import Linear, counter, records
from leakgauge.targets import BudgetedTarget
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.networks.network import Network
from leakgauge_service.monitor import count_store, rules
from leakgauge_service.monitor.counts import Counts
from leakgauge_service.monitor.near_duplicates import Recent
from watching import monitoring, near_duplicates, observed


def test_the_ring_agrees_with_brute_force_and_then_forgets():
    points = (rng_for(0).normal(size=(700, 32)) * 0.8 ** np.arange(32)).astype(np.float32)
    within_the_ring = np.tri(700, k=-1) - np.tri(700, k=-513)
    earlier = np.where(within_the_ring, cdist(points, points), np.inf).min(axis=1)
    recent, parts = Recent(512), np.split(points[:512], [1, 100, 107])
    np.testing.assert_allclose(np.concatenate([*map(recent.distances, parts)]), earlier[:512], 1e-4)
    for near in (0.7, 1.5):  # few are near, and most
        recent = Recent(512)
        found = [row for row in range(700) if recent.rows_near(points[row : row + 1], near)]
        assert found == np.flatnonzero(earlier < near).tolist() != []
        assert Recent(512).rows_near(points[:512], near) == [row for row in found if row < 512]
    recent.distances(rng_for(1).normal(size=(512, 32)).astype(np.float32))
    assert recent.distances(points[:1])[0] > 1


@pytest.mark.parametrize("run", [1, 3, 40])
def test_the_ring_agrees_with_brute_force_on_runs_of_probes(run):
    random = rng_for(0)
    origins = random.normal(size=(60, 32))[random.integers(60, size=1800 // run)]
    points = (origins.repeat(run, axis=0) + random.normal(0, 0.01, (1800, 32))).astype("f4")
    points[::97] += random.normal(size=(19, 32))  # which are near nothing
    earlier = np.where(np.tri(1800, k=-1), cdist(points, points), np.inf).min(axis=1)
    recent, found = Recent(2048), []
    for start, end in pairwise([0, 300, 301, 901, 1200, 1800]):
        found += [start + row for row in recent.rows_near(points[start:end], 0.5)]
    assert found == np.flatnonzero(earlier < 0.5).tolist()


def test_a_rate_names_the_row_that_passes_it_once_for_each_run():
    members = records(np.eye(5)[:3])
    queries = np.eye(5, dtype=np.float32)[[0, 4, 1, 2]]
    rule = {"training_records": "5/minute", "near_duplicates": False}
    with monitoring(members.spec, members, monitor=rule) as monitor:
        requests = zip([0, 1, 2, 3, 100, 101], "aaabaa", strict=True)
        alarms = [observed(monitor, queries, "c", *each).alarms for each in requests]
    assert [each.get("training-records") for each in alarms] == [None, 4, None, 1, None, 4]
    assert {rule for each in alarms for rule in each} == {"training-records"}


def test_a_window_stays_small_and_loses_at_most_a_hundredth():
    counts, rate = Counts(), limits.parse("100000/100 seconds")
    for step in range(3000):
        room = counts.room("volume", rate, step / 20)
        counts.add("volume", rate, step / 20, 1)
    assert len(counts.windows["volume"]) <= 101 and 1979 <= rate.amount - room <= 2000


def test_searches_are_flagged_and_ordinary_images_are_not():
    images = load_data("fashion-mnist")
    network = Network("mlp", images.spec)
    members, held_out = images.take(slice(5000)), images.take(slice(5000, None))
    held_out.y[:] = network.logits_of(held_out).argmax(axis=1)
    with monitoring(network.spec, members) as monitor:
        rates = near_duplicate_rates(network, monitor, members, held_out, searched=300)
    total, flagged = rates.pop("ordinary")
    assert flagged <= 0.001 * total
    assert all(lasting > 50 and hits >= 0.99 * lasting for lasting, hits in rates.values())


@pytest.mark.parametrize("count", [150, 2000])
def test_tables_are_compared_within_each_features_range(count):
    table = (rng_for(0).random((8000, 12)) * 10.0 ** np.arange(-3, 9)).astype(np.float32)
    training, fresh = records(table[:count]), table[2000:]
    with monitoring(training.spec, training) as monitor:
        # Over a full ring, though it was calibrated on far fewer.
        assert near_duplicates(monitor, "a", fresh).mean() <= 0.001
        assert near_duplicates(monitor, "a", fresh[-1000:] * np.float32(1.01)).all()
        assert observed(monitor, table[count - 10 : count + 10], "b").training_record_hits == 10


def test_a_client_that_was_dropped_from_memory_keeps_its_counts(serve, monkeypatch):
    for module in (rules, count_store):
        monkeypatch.setattr(module, "MAX_CLIENTS", 3)
    service = serve(Linear([1.0]), monitor={"volume": "1/hour"})
    for client in [*"abcdefg", "a"]:
        with leakgauge.RemoteTarget(service.address, client=client) as remote:
            BudgetedTarget(remote).ask("score", np.zeros((1, 1), np.float32))
    monitor = service.core.monitor
    assert [*monitor._clients] == [*monitor._store._clients] == ["f", "g", "a"]
    assert counter(service.metrics_url, "leakgauge_alarms_total", client="a") == 1


def test_the_training_set_changes_no_reply(world, serve):
    off = {"training_records": False, "near_duplicates": False}
    ordinary, replies = load_data(world.auxiliary), []
    for service in (serve(world.target, ordinary=ordinary), serve(world.target, monitor=off)):
        with leakgauge.RemoteTarget(service.address) as remote:
            target = BudgetedTarget(remote)
            replies.append((target.ask("score", world.candidates.inputs())[0], target.traffic))
    np.testing.assert_array_equal(replies[0][0], replies[1][0])
    assert replies[0][1].bytes_received == replies[1][1].bytes_received


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"method": "lira", "top": 200}, ["training-records"]),
        ({"method": "lira", "ranking": "random"}, ["training-records", "volume"]),
        ({"method": "imia-simba", "top": 10, "budget": 400, "rehearsals": 0}, ["near-duplicates"]),
    ],
)
def test_which_rate_catches_which_client(world, serve, tmp_path, settings, expected):
    service = serve(world.target, monitor={"volume": "500/hour", "training_records": "50/hour"})
    run = leakgauge.attack(service.address, references=world.refs, out=tmp_path / "r", **settings)
    alarms = {alarm.rule: alarm.query_number for alarm in run.exposure.alarms}
    assert list(alarms) == expected
    if settings["method"] == "lira":
        places = np.flatnonzero(world.member(run.ids)) + 1
        assert run.exposure.training_record_hits == len(places)
        assert (alarms["training-records"], alarms.get("volume", 501)) == (places[50], 501)


def test_spreading_over_keys_shows_and_a_known_attacker_brings_no_alarm_on_others(world):
    members = load_data(world.target / "members.npz")
    with monitoring(members.spec, members) as monitor:
        assert observed(monitor, members.inputs(slice(50)), "lone").alarms == {
            "training-records": 7
        }
        assert not observed(monitor, members.inputs(slice(50, 56)), "lone").alarms
        alarms = [observed(monitor, members.inputs([n]), f"key{n}").alarms for n in range(7)]
    assert alarms == [{}] * 6 + [{"all-clients": 1}]


def test_counts_survive_a_restart(world, serve, tmp_path):
    members, alarms = load_data(world.target / "members.npz"), []
    for rows in (slice(4), slice(4, 10)):
        service = serve(world.target, log=tmp_path / "log", monitor={"volume": "8/hour"})
        with leakgauge.RemoteTarget(service.address) as remote:
            BudgetedTarget(remote).ask("score", members.inputs(rows))
            alarms.append({a.rule: a.query_number for a in remote.exposure("").alarms})
        serve.stop_all()
    assert alarms == [{}, {"training-records": 7, "volume": 9}]
