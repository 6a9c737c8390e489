"""The fixtures of the tests of passed fields."""

from contextlib import ExitStack

import httpx
import pytest

from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from passing import PLAIN, Proxy
from servers.scripted import scripted, write_records


@pytest.fixture(scope="module")
def client():
    with httpx.Client(timeout=20) as client:
        yield client


@pytest.fixture
def proxy(serve, tmp_path, client):
    write_records(members := tmp_path / "members.csv")
    with ExitStack() as stack:

        def start(answer, fields=(), model=PLAIN, path="/score", **config):
            server = stack.enter_context(scripted(answer))
            settings = {
                "members": str(members),
                "table": {"label": "label"},
                "http": "127.0.0.1:0",
                "upstream": {"address": server.base + path, "pass_fields": fields},
            } | config
            served = open_served(None, ServiceConfig.checked(settings | {"model": model}))
            return Proxy(serve(served.model, served.training_set, **settings), server, path, client)

        yield start
