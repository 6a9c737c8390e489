"""A record is a first match once for each model, and once more when the block comes into force."""

import sqlite3
import threading
from contextlib import closing, nullcontext

import numpy as np
import pytest
from redis import Redis

import leakgauge
from e2e.processes import free_port
from e2e.test_replicas import redis_server
from helpers import records
from leakgauge.targets import BudgetedTarget
from leakgauge_models.common import rng_for
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import open_log
from leakgauge_service.models.loading import open_served
from leakgauge_service.monitor import Design, Monitor, sequential
from leakgauge_service.server import upstream_watch
from servers.scripted import WEIGHTS, predictions, scores, scripted, write_records
from watching import observed, risks_of

MEMBERS = records(rng_for(0, "members").normal(size=(200, 6)))
STRANGERS = rng_for(0, "strangers").normal(size=(64, 6)).astype("f4")
RISKS = risks_of(MEMBERS, np.full(len(MEMBERS), 0.5))
BLOCK = {"training_records": True}
DRY_RUN = BLOCK | {"dry_run": True}


@pytest.fixture
def counts(monkeypatch):
    """What each group of 32 queries adds to the block's sum. Nobody is blocked."""
    added = []
    monkeypatch.setattr(sequential.NoisyTest, "advance", lambda _, __, n: added.append(n) or 0.0)
    return added


def restarted_and_asked(path, model, enforce, queries=MEMBERS.x[:32], risks=RISKS, redis=None):
    """Gives the request's log entry, and the monitor."""
    config = ServiceConfig.checked({"monitor": {"near_duplicates": False}, "enforce": enforce})
    design = Design(config.monitor, config.enforce, MEMBERS.spec, MEMBERS, None, risks, model)
    with open_log(path) as log:
        monitor = Monitor(design, log, redis)
        log.append(entry := observed(monitor, queries))
    return entry, monitor


@pytest.fixture(params=["one log", "replicas"])
def stores(request, tmp_path):
    """Gives the log and any Redis for each start. Every replica has a new log."""
    is_shared = request.param == "replicas"
    with redis_server(free_port(), tmp_path) if is_shared else nullcontext() as url:
        redis = Redis.from_url(url) if is_shared else None
        yield ((tmp_path / f"log{start * is_shared}", redis) for start in range(100))


def test_a_record_counts_once_for_each_model_and_once_more_under_the_block(stores, counts):
    totals = []
    for model, enforce in [
        ("old", DRY_RUN),
        ("old", DRY_RUN),
        ("old", BLOCK),
        ("old", BLOCK),
        ("new", BLOCK),
        ("new", BLOCK),
        ("old", BLOCK),
    ]:
        path, redis = next(stores)
        _, monitor = restarted_and_asked(path, model, enforce, redis=redis)
        totals.append(monitor.members_exposed()["a"])
    assert counts == [16, 0, 16, 0, 16, 0, 0]
    assert totals == [16, 16, 32, 32, 48, 48, 48]
    assert monitor.earlier_exposure >= 16


def test_stored_matches_with_no_salt_stay_with_the_first_model_under_the_block(stores, counts):
    path, redis = next(stores)
    hashes = risks_of(MEMBERS.take(slice(20)), np.zeros(20)).hashes
    if redis is not None:
        redis.sadd("leakgauge:matched:a", *hashes.tolist())
    else:
        with open_log(path) as log:
            names = np.frombuffer(log.fingerprints(hashes[:, None]), np.int64).tolist()
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("DROP TABLE first_model")
            database.executemany("INSERT INTO matched VALUES ('a', ?, 0)", zip(names))

    for model, enforce in [("trial", DRY_RUN), ("old", BLOCK), ("new", BLOCK), ("old", BLOCK)]:
        path, redis = next(stores)
        restarted_and_asked(path, model, enforce, risks=None, redis=redis)
    assert counts == [32, 12, 32, 0]


def test_a_client_that_was_exempt_counts_again_when_the_block_holds_for_it(tmp_path, counts):
    exempt = BLOCK | {"clients": {"a": {"training_records": False}}}
    for enforce in (exempt, BLOCK, exempt, BLOCK):
        restarted_and_asked(tmp_path / "log", "model", enforce)
    assert counts == [16, 0]


@pytest.mark.usefixtures("noiseless_block")
def test_a_dry_run_comes_true_and_leaves_nothing_in_the_blocks_sum(tmp_path):
    def asked(path, enforce, queries):
        entry, _ = restarted_and_asked(tmp_path / path, "model", enforce, queries, risks=None)
        return entry.rows, entry.block

    assert asked("a", DRY_RUN, MEMBERS.x) == (200, "would block: training-records")
    assert asked("a", BLOCK, MEMBERS.x) == (32, "training-records")
    # Twelve matches stay under the limit, but would pass it if they counted twice.
    few = np.concatenate([MEMBERS.x[:12], STRANGERS[:20]])
    assert asked("b", DRY_RUN, few) == asked("b", BLOCK, few) == (32, "")


@pytest.fixture
def upstream():
    with scripted() as server:
        yield server


@pytest.fixture
def proxy(upstream, serve, tmp_path):
    """Restarts a proxy with the block on. `send_members` sends it 32 members."""
    inputs = write_records(members := tmp_path / "members.csv").astype(object)
    settings = {
        "members": str(members),
        "table": {"label": "label"},
        "upstream": {"address": upstream.url},
        "enforce": BLOCK,
    }

    def start():
        serve.stop_all()
        served = open_served(None, ServiceConfig.checked(settings))
        return serve(served.model, served.training_set, tmp_path / "log", **settings)

    def send_members(service):
        with leakgauge.RemoteTarget(service.address, client="a") as target:
            BudgetedTarget(target).ask("score", inputs[:32])

    start.send_members = send_members
    return start


def test_a_proxy_knows_a_new_upstream_alike_while_running_and_at_start(proxy, upstream, counts):
    proxy.send_members(service := proxy())
    upstream.weights = WEIGHTS * (1 + 1e-4)  # as rounding would
    service.upstream_watch.look()
    proxy.send_members(service)
    upstream.weights = 2 * WEIGHTS
    service.upstream_watch.look()
    proxy.send_members(service)
    proxy.send_members(proxy())
    upstream.weights = 3 * WEIGHTS
    proxy.send_members(proxy())
    assert counts == [32, 0, 32, 0, 32]


def test_an_upstream_that_is_noisy_or_down_is_the_same_model(proxy, upstream, counts, caplog):
    def noisy(request, body):
        rows = np.array(body["instances"])
        return {"predictions": scores(rows + random.normal(0, 0.1, rows.shape)).tolist()}

    random = np.random.default_rng(0)
    upstream.answer = noisy
    proxy.send_members(proxy())
    service = proxy()
    for answer in (noisy, lambda request, _: request.reply({}, 503), lambda r, _: r.hang_up()):
        upstream.answer = answer
        for _ in range(5):
            service.upstream_watch.look()
    upstream.answer = noisy
    proxy.send_members(service)
    assert counts == [32, 0] and "another model" not in caplog.text


def test_an_upstream_that_hangs_does_not_outlast_the_service(proxy, upstream, serve, monkeypatch):
    def hanging(request, body):
        is_asked.set()
        may_answer.wait()
        return predictions(request, body)

    is_asked, may_answer = threading.Event(), threading.Event()
    monkeypatch.setattr(upstream_watch, "_EVERY_SECONDS", 0.01)
    monkeypatch.setattr(upstream_watch, "_STOP_SECONDS", None)  # so that its thread must end
    try:
        proxy()
        upstream.answer = hanging
        assert is_asked.wait(30)
        serve.stop_all()
        assert not any(thread.name == "upstream watch" for thread in threading.enumerate())
    finally:
        may_answer.set()
