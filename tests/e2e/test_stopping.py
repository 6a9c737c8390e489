"""SIGTERM ends the service, and every call is in its log, whatever the model is doing."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from e2e.processes import eventually, free_port, service
from leakgauge_proto import calls
from leakgauge_service.log.query_log import read_entries

MODEL = """
import pathlib, time, torch

class Sleepy(torch.nn.Module):
    def forward(self, rows):
        if (seconds := rows[0, 0].item() - 1000) > 0:
            pathlib.Path(f"began-{seconds:g}").touch()
            time.sleep(seconds)
        return torch.cat([rows, -rows], 1)
"""


@pytest.mark.long
def test_a_call_that_ends_one_that_is_stopped_and_one_that_is_stuck(tmp_path):
    (tmp_path / "sleepy.py").write_text(MODEL)
    http, log = f"127.0.0.1:{free_port()}", tmp_path / "log"
    flags = "--http", http, "--model-option", "shape=1", "--model-option", "batch=1"

    def post(client, rows, seconds):
        tensor = {
            "name": "x",
            "datatype": "FP32",
            "shape": [rows, 1],
            "data": [1000 + seconds] * rows,
        }
        url, headers = f"http://{http}/v2/models/m/infer", {calls.CLIENT_HEADER: client}
        return httpx.post(url, json={"inputs": [tensor]}, headers=headers, timeout=90).status_code

    with (
        ThreadPoolExecutor() as threads,
        service("sleepy:Sleepy", log, *flags, cwd=tmp_path) as (process, *_),
    ):
        work = {"brief": (1, 5), "long": (4000, 0.5), "stuck": (1, 3600)}
        replies = {name: threads.submit(post, name, *each) for name, each in work.items()}
        eventually(lambda: len([*tmp_path.glob("began-*")]) == 3)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    assert (replies["brief"].result(), replies["long"].result()) == (200, 503)
    logged = {each["client"]: (each["outcome"], each["rows"]) for each in read_entries(log)}
    assert logged == {"brief": ("ok", 1), "long": ("stopping", 4000), "stuck": ("stopping", 1)}
