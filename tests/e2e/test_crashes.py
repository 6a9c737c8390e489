"""Real processes that are killed, flooded or left without a disk."""

import resource
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pandas as pd
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import leakgauge
from e2e.processes import eventually, free_port, own_channel, score, service, started
from helpers import BIN, counter, strict_json
from leakgauge_proto import calls
from leakgauge_service.log.query_log import read_entries
from servers.scripted import scripted, write_records

SEARCH = {"method": "imia-simba", "top": 20, "options": {"iterations": 100}}
SLOW, REQUEST_ROWS = ("--rate-limit", "1000/second"), 20


def logged(log):
    return sum(entry["rows"] for entry in read_entries(log) if entry["outcome"] == "ok")


def test_a_killed_client_goes_on_and_a_second_method_reuses_replies(world, tmp_path):
    log, out = tmp_path / "log", tmp_path / "run"
    with service(world.target, log, *SLOW) as (_, address, _):
        flags = "--method", "imia-simba", "--top", 20, "--iterations", 100, "--data", world.data
        line = BIN / "leakgauge", "attack", "--target", address, *flags, "--out", out
        with started(*line):
            eventually(lambda: logged(log) > 900)
        assert not (out / "run.json").exists()
        with started(*line) as again:
            assert "Going on with the interrupted run" in again.communicate()[1]
        paid, cost = logged(log), strict_json(out / "run.json")["cost"]
        unbroken = leakgauge.attack(address, data=world.data, out=tmp_path / "whole", **SEARCH)
        # The client's second run meets its alarm sooner, which changes the pace and nothing else.
        tables = (pd.read_csv(each / "scores.csv") for each in (out, unbroken.path))
        pd.testing.assert_frame_equal(*(table.drop(columns="decided_at") for table in tables))
        assert cost["queries"] <= paid <= cost["queries"] + cost["unconfirmed_queries"]
        assert cost["unconfirmed_queries"] <= REQUEST_ROWS and not [*out.glob("journal*")]

        given = {"references": world.refs, "top": 200}
        first = leakgauge.attack(address, method="lira", out=tmp_path / "lira", **given)
        paid = logged(log)
        leakgauge.attack(address, method="rmia", reuse=first.path, out=tmp_path / "rmia", **given)
        assert logged(log) == paid


@pytest.mark.long
def test_a_killed_service_comes_back_and_another_model_is_noticed(world, tmp_path):
    log, address = tmp_path / "log", f"127.0.0.1:{free_port()}"
    same = "--listen", address, "--quota", 50_000, *SLOW

    def attack(name):
        return leakgauge.attack(address, data=world.data, out=tmp_path / name, **SEARCH)

    with ThreadPoolExecutor(1) as thread:
        with service(world.target, log, *same):
            broken = thread.submit(attack, "broken")
            eventually(lambda: logged(log) > 900)
        with service(world.target, log, *same), leakgauge.RemoteTarget(address) as remote:
            run = broken.result()
            assert run.exposure.queries == logged(log) == 50_000 - remote.describe().quota_remaining
            assert 0 <= logged(log) - run.cost.queries <= run.cost.unconfirmed_queries
            report = leakgauge.report([run.path], out=tmp_path / "report")
            assert "in flight at an interruption" in report.page.read_text()
            np.testing.assert_allclose(run.scores, attack("whole").scores, atol=1e-4)
            before, swapped = logged(log), thread.submit(attack, "swapped")
            eventually(lambda: logged(log) > before + 100)
        before = logged(log)
        with service(world.stranger, log, *same):
            with pytest.raises(leakgauge.LeakgaugeError, match="another model or policy is served"):
                swapped.result()
            with pytest.raises(leakgauge.LeakgaugeError, match="queried another model"):
                attack("swapped")
            assert logged(log) == before


@pytest.fixture(scope="module")
def shared_service(world, tmp_path_factory):
    log = tmp_path_factory.mktemp("crashes") / "log"
    with service(world.target, log, "--quota", 1000) as running:
        yield log, *running


def test_eight_racing_clients_never_overspend_a_quota(shared_service):
    log, _, address, _ = shared_service
    channels, before = [own_channel(address) for _ in range(8)], logged(log)
    racing = [score(channel, 7, "racer") for _ in range(25) for channel in channels]
    while busy := [c for c in racing if "in progress" in (c.details() or "")]:
        racing = [c for c in racing if c not in busy] + [
            score(channels[0], 7, "racer") for _ in busy
        ]
    assert sum(call.exception() is None for call in racing) * 7 == logged(log) - before == 994


def test_a_flood_starves_neither_another_client_nor_the_health_check(shared_service):
    """Its calls never send their message, so each would hold a thread for good."""
    _, _, address, metrics = shared_service
    channels, release = [own_channel(address) for _ in range(12)], threading.Event()

    def never():
        release.wait(60)
        yield b"not a message"

    path, name = f"/{calls.SERVICE}/Score", [(calls.CLIENT_HEADER, "flood")]
    stalled = [c.stream_unary(path).future(never(), 60, name) for c in channels for _ in range(16)]
    bad = [channels[0].unary_unary(path).future(b"\xff", 60, name) for _ in range(2500)]
    eventually(lambda: counter(metrics, "leakgauge_requests_total", outcome="too_many_calls") > 150)
    with own_channel(address) as other:
        assert score(other, 3, "other").result().probabilities.shape == [3, 10]
        health = health_pb2_grpc.HealthStub(other).Check(health_pb2.HealthCheckRequest(), 60)
    assert health.status == health.SERVING and sum(not call.done() for call in stalled) == 32
    release.set()
    assert all(call.exception() for call in [*stalled, *bad])


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_with_a_full_disk_nothing_is_answered_until_there_is_room(shared_service):
    log, process, address, _ = shared_service
    before, unlimited = logged(log), resource.RLIM_INFINITY
    with own_channel(address) as channel:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, unlimited))
        refusal = score(channel, 5).exception()
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
        assert refusal.details() == "the query log cannot be written" and logged(log) == before
        assert score(channel, 1000).exception() is None and logged(log) == before + 1000


def test_a_proxy_before_a_url_announces_its_front_and_ends_on_sigterm(tmp_path):
    write_records(members := tmp_path / "members.csv")
    flags = "--http", "127.0.0.1:0", "--members", members, "--label", "label", "--header", "A: b"
    with (
        scripted() as upstream,
        service(f"--upstream={upstream.url}", tmp_path / "log", *flags) as (process, _, _),
    ):
        url = process.stdout.readline().split()[-1]
        assert httpx.post(f"{url}/v1/models/m:predict", json={"instances": [[1, 0, 0]]}).is_success
        process.terminate()
        assert process.wait(60) == 0
    assert logged(tmp_path / "log") == 1 and upstream.seen[-1][1]["a"] == "b"
