import numpy as np
import pytest
from scipy.spatial.distance import cdist

import leakgauge
from benchmarks.monitor_rates import measure
from helpers import Linear, records
from leakgauge.targets import BudgetedTarget
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_models.networks.network import Network
from leakgauge_service.config import MonitorConfig
from leakgauge_service.log.query_log import Entry
from leakgauge_service.monitor import rules
from leakgauge_service.monitor.near_duplicates import Recent
from leakgauge_service.monitor.rules import Monitor, Window


def test_the_ring_agrees_with_brute_force_and_then_forgets():
    points = rng_for(0).normal(size=(300, 32)).astype(np.float32)
    recent = Recent(512)
    found = np.concatenate([recent.add(part) for part in np.split(points, [1, 100, 107])])
    earlier = np.where(np.tri(300, k=-1), cdist(points, points), np.inf)
    np.testing.assert_allclose(found, earlier.min(axis=1), rtol=1e-4)
    recent.add(rng_for(1).normal(size=(512, 32)).astype(np.float32))
    assert recent.add(points[:1])[0] > 1


def test_a_window_names_the_row_that_passes_it_once_for_each_run():
    window, mask = Window(maximum=5, seconds=60), np.array([1, 0, 1, 1], bool)
    assert window.add(mask, 0, "a") is None
    assert window.add(mask, 1, "a") == 4
    assert window.add(mask, 2, "a") is None
    assert window.add(mask, 3, "b") == 1
    assert window.add(mask, 100, "a") is None
    assert window.add(mask, 101, "a") == 4


def test_searches_are_flagged_and_ordinary_images_are_not():
    images = load_data("fashion-mnist")
    network = Network("mlp", images.spec)
    held_out = images.take(slice(5000, None))
    held_out.y[:] = network.logits_of(held_out).argmax(axis=1)
    _, rates = measure(network, images.take(slice(5000)), held_out, searched=300)
    total, flagged = rates.pop("ordinary")
    assert flagged <= 0.001 * total
    assert all(lasting > 50 and hits >= 0.99 * lasting for lasting, hits in rates.values())


def test_tables_are_compared_within_each_features_range():
    table = rng_for(0).random((3000, 12)) * 10.0 ** np.arange(-3, 9)
    training, fresh = records(table[:2000]), table[2000:].astype(np.float32)
    monitor = Monitor(MonitorConfig(), training.spec, training)
    assert monitor.observe(Entry("score", 0, "a"), fresh)["near-duplicates"].mean() <= 0.002
    assert monitor.observe(Entry("score", 0, "a"), fresh * 1.01)["near-duplicates"].all()
    hits = monitor.observe(Entry("score", 0, "b"), table[1990:2010].astype(np.float32))
    assert hits["training-records"].tolist() == [True] * 10 + [False] * 10


def test_the_number_of_watched_clients_is_bounded(monkeypatch):
    monkeypatch.setattr(rules, "MAX_CLIENTS", 3)
    monitor = Monitor(MonitorConfig(volume="1/hour"), Linear([1.0]).spec, None)
    for number in range(10):
        monitor.observe(Entry("score", 0, f"c{number}"), np.zeros((1, 1), np.float32))
    assert list(monitor._clients) == ["c7", "c8", "c9"]


def test_the_training_set_changes_no_reply(world, serve):
    off = {"training_records": False, "near_duplicates": False}
    replies = []
    for service in (serve(world.target), serve(world.target, monitor=off)):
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
def test_which_rule_catches_which_client(world, serve, tmp_path, settings, expected):
    service = serve(world.target, monitor={"volume": "500/hour"})
    run = leakgauge.attack(service.address, references=world.refs, out=tmp_path / "r", **settings)
    alarms = {alarm.rule: alarm.query_number for alarm in run.exposure.alarms}
    assert list(alarms) == expected
    if settings["method"] == "lira":
        places = np.flatnonzero(world.member(run.ids)) + 1
        assert run.exposure.training_record_hits == len(places)
        assert (alarms["training-records"], alarms.get("volume", 501)) == (places[50], 501)
