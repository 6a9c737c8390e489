"""Limits, outages and lost replies over HTTP, and what each costs."""

import gzip
import subprocess
import sys
import time
from email.utils import formatdate
from itertools import count

import numpy as np
import pytest

import leakgauge
from helpers import strict_json
from leakgauge import LeakgaugeError
from servers.scripted import Handler, predictions, scripted, write_records


def test_an_unknown_path_or_a_closed_port_is_refused_at_once(attack, waits):
    with scripted() as server, pytest.raises(LeakgaugeError, match="request=KEY"):
        attack(f"{server.base}/score")
    with pytest.raises(LeakgaugeError, match="Cannot connect"):
        attack(server.url)
    assert not waits and not server.seen


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_honoured(attack, waits, status, as_date):
    def answer(request, body):
        if len(request.server.seen) != 2:
            return predictions(request, body)
        return request.reply(
            {}, status, retry_after=formatdate(time.time() + 90, usegmt=True) if as_date else 90
        )

    with scripted(answer) as server:
        cost = attack(server.url).cost
    assert waits == [pytest.approx(90, abs=1)] and cost.seconds_waited == waits[0]
    assert (cost.queries, cost.refusals, cost.unconfirmed_queries) == (60, 1, 0)


@pytest.mark.parametrize(("status", "after"), [(429, 1), (429, "soon"), (503, 0), (429, "1e18")])
def test_a_server_that_refuses_for_good_ends_the_run_and_it_goes_on(
    attack, waits, tmp_path, status, after
):
    def answer(request, body):
        if request.server.answered < 20:
            return predictions(request, body)
        return request.reply({}, status, retry_after=after)

    with scripted(answer) as server:
        with pytest.raises(LeakgaugeError, match=f"(?s)gave {status}.*same command goes on"):
            attack(server.url)
        assert sum(waits) < 100
        server.answer = predictions
        cost = attack(server.url).cost
    assert (cost.queries, cost.setup_queries, cost.unconfirmed_queries) == (server.answered, 16, 0)


def test_a_batch_is_split_on_413_and_within_a_budget(attack):
    def answer(request, body):
        return (
            predictions(request, body)
            if len(body["instances"]) <= limit
            else request.reply({}, 413)
        )

    limit = 7
    with scripted(answer) as server:
        run = attack(server.url, budget=43)
        assert (len(run.ids), run.cost.queries, server.answered, run.cost.refusals) == (
            43,
            43,
            43,
            2,
        )
        limit = 0
        with pytest.raises(LeakgaugeError, match="gave 413"):
            attack(server.url)


@pytest.mark.parametrize(
    "lose",
    [
        lambda request: request.hang_up(),
        lambda request: request.reply({}, 504),
        lambda request: request.reply({}, 524),
        lambda request: (request.reply(b"{", content_length=99), request.hang_up()),
    ],
)
def test_a_lost_reply_is_unconfirmed_and_counts_against_the_budget(attack, waits, lose):
    def answer(request, body):
        if len(body["instances"]) > 10:
            return request.reply({}, 413)
        document = predictions(request, body)
        return document if request.server.answered != 30 else (lose(request), None)[1]

    with scripted(answer) as server:
        cost = attack(server.url, budget=50).cost
    assert (cost.queries, cost.unconfirmed_queries, server.answered) == (40, 10, 50)


def test_replies_that_are_always_lost_end_the_run(attack, waits, tmp_path):
    def answer(request, body):
        document = predictions(request, body)
        return document if request.server.answered == 20 else request.hang_up()

    with scripted(answer) as server, pytest.raises(LeakgaugeError, match="broke off"):
        attack(server.url)
    cost = strict_json(tmp_path / "run/run.json")["cost"]
    assert (cost["queries"], cost["unconfirmed_queries"], server.answered) == (20, 80, 100)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nx: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_reply_that_drips_is_ended_at_the_deadline(attack, start):
    def answer(request, body):
        request.wfile.write(start)
        while True:
            request.wfile.write(b"x")
            time.sleep(0.01)

    with (
        scripted(answer) as server,
        pytest.raises(LeakgaugeError, match=r"no whole reply in 0\.2 s"),
    ):
        attack(server.url, {"timeout": 0.2}, wait=0)


def test_a_replys_size_is_capped_even_when_packed(attack):
    def endless(request, body):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in count():
            request.wfile.write(b" " * 2**20)

    def packed(request, body):
        request.reply(gzip.compress(b" " * 65 * 2**20, 1), content_encoding="gzip")

    for answer in (endless, packed):
        with scripted(answer) as server, pytest.raises(LeakgaugeError, match="more than 64 MiB"):
            attack(server.url)


def test_a_loss_after_limits_is_retried_though_get_fails(attack, waits, monkeypatch):
    def answer(request, body):
        if len(request.server.seen) <= 4:
            return request.reply({}, 429) if len(request.server.seen) < 4 else request.hang_up()
        return predictions(request, body)

    monkeypatch.setattr(Handler, "do_GET", lambda request: request.reply({}, 500))
    with scripted(answer) as server:
        cost = attack(
            f"{server.base}/score", {"request": "instances", "response": "predictions"}
        ).cost
    assert (cost.queries, cost.refusals, cost.unconfirmed_queries) == (60, 3, 20)


def test_a_key_that_expires_stops_an_audit_which_then_goes_on(tmp_path):
    def answer(request, body):
        return request.reply({}, 401) if server.answered > stop else predictions(request, body)

    files = {name: tmp_path / f"{name}.csv" for name in ("members", "non_members")}
    for seed, path in enumerate(files.values()):
        write_records(path, 60, seed)
    given = {"label": "label", "pairs": 0, "methods": ["loss", "label-walk"], **files}
    with scripted(answer) as server:
        stop = 200
        with pytest.raises(LeakgaugeError, match="gave 401"):
            leakgauge.audit(server.url, out=tmp_path / "out", **given)
        stop = np.inf
        figures = leakgauge.audit(server.url, out=tmp_path / "out", **given).figures
    assert not figures["not_run"] and figures["runs"][-1]["cost"]["recheck_queries"] == 16


def test_a_program_that_never_closes_its_target_still_ends():
    program = "import leakgauge; kept = leakgauge.InferenceTarget('http://127.0.0.1:1/invocations')"
    assert subprocess.run([sys.executable, "-c", program], timeout=120).returncode == 0
