"""Two service processes and a real redis-server."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import grpc
import pytest
import redis

from e2e.processes import eventually, free_port, own_channel, score, service, started
from leakgauge_proto import calls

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
