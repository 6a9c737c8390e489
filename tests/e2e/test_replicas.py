"""Two service processes and a real redis-server."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
import httpx
import pytest
import redis

import leakgauge
from e2e.processes import eventually, free_port, own_channel, score, service, started
from leakgauge.targets import BudgetedTarget
from leakgauge_models.data import load_data
from leakgauge_proto import calls
from leakgauge_service.frontends.operator_calls import Operator
from sending import send

pytestmark = pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")


@contextmanager
def redis_server(port, folder):
    def answers():
        with suppress(redis.ConnectionError), redis.Redis.from_url(url) as client:
            return client.ping()

    url, flags = f"redis://127.0.0.1:{port}/0", ("--bind", "127.0.0.1", "--save", "")
    with started("redis-server", "--port", port, *flags, cwd=folder, stdout=subprocess.DEVNULL):
        eventually(answers)
        yield url


def test_a_service_is_not_ready_while_the_redis_of_its_quotas_is_away(world, serve, tmp_path):
    def status(service):
        return httpx.get(f"{service.http_url}/v2/health/ready").status_code

    port = free_port()
    with redis_server(port, tmp_path) as url:
        limited = serve(world.target, http="127.0.0.1:0", limits={"redis": url, "quota": 10})
        unlimited = serve(world.target, http="127.0.0.1:0", limits={"redis": url})
        assert status(limited) == 200
    assert (status(limited), status(unlimited)) == (503, 200)
    with redis_server(port, tmp_path):
        assert status(limited) == 200


def test_replicas_share_limits_and_outlive_redis(world, tmp_path):
    (config := tmp_path / "service.toml").write_text(
        '[limits.clients]\nracer = { quota = 1000 }\nhasty = { rate = "10/hour" }\n'
    )
    port = free_port()
    with ExitStack() as stack:
        with redis_server(port, tmp_path) as url:
            channels = []
            for log in ("one", "two"):
                replica = service(world.target, tmp_path / log, "--config", config, "--redis", url)
                channels.append(stack.enter_context(own_channel(stack.enter_context(replica)[1])))
            with ThreadPoolExecutor(8) as threads:
                errors = threads.map(lambda c: score(c, 7, "racer").exception(), channels * 100)
                assert [*errors].count(None) == 142
            assert score(channels[0], 8, "hasty").exception() is None
            trailers = dict(score(channels[1], 3, "hasty").exception().trailing_metadata())
            assert 3_500_000 < int(trailers[calls.PUSHBACK_TRAILER]) <= 3_600_010
            assert score(channels[1], 2, "hasty").exception() is None

        assert score(channels[0], 1, "racer").code() == grpc.StatusCode.UNAVAILABLE
        assert score(channels[0], 1, "unlimited").exception() is None

        with redis_server(port, tmp_path), redis.Redis.from_url(url) as empty:
            eventually(lambda: empty.hlen("leakgauge:spent:racer") == 2)
            for channel in channels:
                assert score(channel, 7, "racer").details() == "the quota has 6 queries left"


@pytest.mark.usefixtures("noiseless_block")
def test_replicas_share_the_monitors_counts_and_blocks(world, serve, tmp_path):
    members, port = load_data(world.target / "members.npz").inputs(), free_port()
    enforce = {"clients": {name: {"training_records": True} for name in ("prober", "racer")}}

    def ask(replica, rows, client="prober"):
        with leakgauge.RemoteTarget(replica.address, client=client, wait=0) as remote:
            target = BudgetedTarget(remote)
            target.ask("score", members[rows])
            return target.queries, [
                alarm.rule for alarm in remote.exposure(target.traffic.run).alarms
            ]

    with redis_server(port, tmp_path) as url:
        one, two = (serve(world.target, limits={"redis": url}, enforce=enforce) for _ in range(2))
        assert [ask(one, [0, 1, 2], "a"), ask(two, [3, 4, 5, 6], "b")] == [
            (3, []),
            (4, ["all-clients"]),
        ]
        assert [ask(one, slice(4)), ask(two, slice(4, 8))] == [(4, []), (4, ["training-records"])]
        assert ask(one, slice(8, 100))[0] == 24 and ask(two, [200])[0] == 0
        Operator(two.address, None, False, None).lift("prober")
        # The other replica knows that these were matched, though it saw only four of them.
        assert ask(two, slice(32))[0] == 32 and not one.core.monitor.blocks()
        with redis.Redis.from_url(url) as shared:
            snapshot = shared.get("leakgauge:counts:prober")
            assert ask(one, slice(32, 100))[0] == 32
            shared.set("leakgauge:counts:prober", snapshot)  # as after a crash: that is no lift
        assert ask(one, [200])[0] == 0 and ask(two, [200])[0] == 0
        with ThreadPoolExecutor(8) as threads:
            asked = threads.map(lambda n: ask((one, two)[n % 2], [n], "racer")[0], range(80))
            assert sum(asked) == 32
    assert ask(one, slice(10), "unenforced") == (10, ["training-records"])
    with redis_server(port, tmp_path):
        three = serve(world.target, limits={"redis": url}, enforce=enforce)
        eventually(lambda: [*three.core.monitor.blocks()] == ["prober", "racer"])
        assert ask(three, [300])[0] == 0
        Operator(three.address, None, False, None).lift("racer")
    assert ask(three, [301], "racer")[0] == 0  # it cannot be counted, so it is not answered


@pytest.mark.usefixtures("noiseless_block")
def test_a_dry_run_is_shared_by_replicas_and_refuses_nobody_without_redis(world, serve, tmp_path):
    members = load_data(world.target / "members.npz").inputs()
    settings = {"enforce": {"training_records": True, "dry_run": True}, "http": "127.0.0.1:0"}

    def answered(replica, rows):
        with leakgauge.RemoteTarget(replica.address, client="prober", wait=0) as remote:
            target = BudgetedTarget(remote)
            target.ask("score", members[rows])
            return target.queries

    with redis_server(free_port(), tmp_path) as url:
        one, two = (serve(world.target, limits={"redis": url}, **settings) for _ in range(2))
        assert (answered(one, slice(20)), answered(two, slice(20, 40))) == (20, 20)
        assert [*one.core.monitor.dry_run_blocks()] == ["prober"]
    assert answered(one, slice(40, 100)) == 60
    assert httpx.get(f"{one.http_url}/v2/health/ready").status_code == 200


def test_a_replicas_live_page_has_the_others_blocks_and_exposure(world, serve, tmp_path):
    def figures(replica):
        headers = {"Authorization": f"Bearer {replica.secret_file.read_text()}"}
        return httpx.get(f"{replica.page_url}figures", headers=headers).json()

    settings = {"enforce": {"training_records": True}, "monitor": {"risk": str(world.refs)}}
    with redis_server(free_port(), tmp_path) as url:
        one, two = (serve(world.target, limits={"redis": url}, **settings) for _ in range(2))
        answered = send(one, load_data(world.target / "members.npz").inputs(), "probe")
        (here,), (there,) = figures(one)["clients"], figures(two)["clients"]
        assert (here["queries"], there["queries"]) == (answered, 0)
        assert there["block"] == here["block"] is not None
        assert there["members_exposed"] == here["members_exposed"] > 0
        assert figures(two)["service"]["has_replicas"]
    assert figures(two)["service"]["is_redis_away"]
