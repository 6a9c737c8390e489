import base64
import gzip
import ssl
import subprocess
import sys
import time
from email.utils import formatdate
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import leakgauge
from helpers import command, strict_json
from leakgauge import LeakgaugeError
from leakgauge.targets.remote import retry
from leakgauge_proto.calls import without_secrets
from servers.real import certificate
from servers.scripted import CLASSES, Handler, predictions, scores, scripted, write_records


@pytest.fixture
def attack(tmp_path):
    """Runs `loss` on 60 records, in requests of 20, and checks each score against the model."""
    x = write_records(tmp_path / "data.csv")

    def run(url, options={}, budget=None, **access):  # noqa: B006
        given = {
            "method": "loss",
            "data": tmp_path / "data.csv",
            "label": "label",
            "budget": budget,
        }
        with leakgauge.InferenceTarget(url, model_options={"batch": 20} | options, **access) as to:
            made = leakgauge.attack(to, out=tmp_path / "run", overwrite=True, **given)
        rows = [int(name[2:]) for name in made.ids]
        np.testing.assert_allclose(np.exp(made.scores), scores(x[rows]).max(axis=1), 1e-5)
        return made

    return run


@pytest.fixture
def waits(monkeypatch):
    """Records the client's waits, on a clock that skips them."""
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: time.monotonic() + sum(slept))
    monkeypatch.setattr(retry, "time", clock)
    return slept


def ranked(row):
    return np.argsort(row)[::-1].tolist()


def by_name(rows):
    return [dict(zip(CLASSES[::-1], row[::-1], strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("response", "written"),
    [
        ("result.scores", lambda p: {"result": {"scores": p}, "model": "m"}),
        ("$.result[*].p", lambda p: {"result": [{"p": row, "n": 1} for row in p]}),
        ("result.p", lambda p: {"result": [{"p": row} for row in p]}),
        ("out[0].data", lambda p: {"out": [{"data": p}]}),
        ("result", lambda p: {"result": [{"label": "x", "probabilities": row} for row in p]}),
        ("result", lambda p: {"result": {"label": ["x"] * len(p), "scores": p}}),
        ("result", lambda p: {"result": by_name(p)}),
        ("result", lambda p: {"result": [{"label": "x", "scores": row} for row in by_name(p)]}),
        (".", lambda p: p),
        (".", lambda p: [{f"p_{CLASSES[n]}": row[n] for n in ranked(row)} for row in p]),
        (".", lambda p: [{str(n): row[n] for n in ranked(row)} for row in p]),
        (
            ".",
            lambda p: [[{"label": CLASSES[n], "score": row[n]} for n in ranked(row)] for row in p],
        ),
        (
            "score",
            lambda p: [
                [{"label": f"LABEL_{n}", "score": row[n]} for n in ranked(row)] for row in p
            ],
        ),
        (
            ".",
            lambda p: [
                {"classes": [CLASSES[n] for n in ranked(r)], "scores": sorted(r)[::-1]} for r in p
            ],
        ),
        ("p", lambda p: {"classes": CLASSES[::-1], "p": [row[::-1] for row in p]}),
        (".", lambda p: [{"ranking": ranked(row), "probabilities": row} for row in p]),
    ],
)
def test_any_plain_endpoint_by_two_options(attack, response, written):
    with scripted(lambda _, body: written(scores(body["data"]["rows"]).tolist())) as server:
        run = attack(f"{server.base}/score", {"request": "data.rows", "response": response})
    assert (run.cost.queries, run.cost.requests, len(server.seen)) == (60, 3, 3)


def test_rows_go_by_name_to_a_server_that_refuses_lists(attack):
    def answer(request, body):
        if not isinstance(body["instances"][0], dict):
            return request.reply({}, 422)
        return predictions(
            request, {"instances": [[*map(r.get, "abc")] for r in body["instances"]]}
        )

    with scripted(answer) as server:
        cost = attack(server.url).cost
        assert (cost.queries, cost.requests, cost.refusals, server.answered) == (60, 4, 1, 60)
        assert attack(server.url, {"rows": "objects"}).cost.refusals == 0


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (b"<html>", "malformed reply: the body is not JSON"),
        (b"[" * 5000, "nested 200 deep"),
        ({"scores": [1]}, "no answer for each row at predictions. Its keys are 'scores'"),
        ({"predictions": [[0.5, 0.25, 0.25]]}, r"shape \(1, 3\) for 20 rows"),
        ({"predictions": [[1, 0, 0], [1]] * 10}, "no answer for each row"),
        ({"predictions": ["cat"] * 20}, "gives labels, and not scores. Give --outputs labels"),
        ({"predictions": [[None] * 3] * 20}, "NaN"),
        ({"predictions": [{"label": n % 2, "score": 0.9} for n in range(20)]}, "the confidence in"),
        ({"predictions": [{"x": 0.5, "y": 0.5}, {"y": 0.5, "x": 0.5}] * 10}, "in no fixed order"),
    ],
)
def test_a_reply_that_cannot_be_read_is_explained_and_counted(attack, reply, said):
    with scripted(lambda *_: reply) as server, pytest.raises(LeakgaugeError, match=said) as error:
        attack(server.url)
    assert "Up to 20 queries may have been charged" in str(error.value)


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


def test_a_redirect_is_followed_only_on_the_same_server(attack):
    def answer(request, body):
        if request.path == "/moved":
            return predictions(request, body)
        return request.reply({}, 307, location=to)

    with scripted(answer) as server, scripted() as other:
        to = "/moved"
        assert attack(server.url).cost.queries == server.answered == 60
        for to in (f"{other.url}?token=hunter2", server.url):  # noqa: B007
            with pytest.raises(
                LeakgaugeError, match=r"redirects to http://127.*:predict, which is not"
            ):
                attack(server.url, api_key="a-secret")
        assert not other.seen


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (
            "https://me:p%40ss@Host:8443/v1/models/m:predict?sig=a#b",
            "https://host:8443/v1/models/m:predict",
        ),
        ("http://host/hooks/sk_9fK2mQ7xLp0aZ4/score", "http://host/hooks/***/score"),
        (
            "http://host/v2/models/resnet50finetuned2/infer",
            "http://host/v2/models/resnet50finetuned2/infer",
        ),
        (
            "http://host/k/xK3_9fQ2-Lm8Zp_4Tn7Vb/predict-sentiment",
            "http://host/k/***/predict-sentiment",
        ),
        ("http://host/qwertyuiopasdfghjklz/invocations", "http://host/***/invocations"),
        ("http://me:12/a?b@host/invocations", "the URL"),
        ("http://me:pa/ss@host/invocations", "the URL"),
        ("http://me:12/ss@host/invocations", "the URL"),
        ("http://me:12?ss@host/invocations", "the URL"),
        ("me:pass@host:80/m", "host:80/m"),
    ],
)
def test_an_address_is_shown_without_its_secrets(url, shown):
    assert without_secrets(url) == shown


def test_no_secret_reaches_a_file_or_a_message(tmp_path, monkeypatch):
    def answer(request, body):
        if is_rude:
            return request.reply(
                {"error": f"{request.path} {[*request.headers.values()][-4:]}"}, 403
            )
        return predictions(request, body)

    secrets = ["pass-hunter2", "t" * 1500, "9fK2mQ7xLp0aZ4", "from-the-environment"]
    monkeypatch.setenv("TEAM", secrets[3])
    for seed, name in enumerate(["members", "non_members"]):
        write_records(tmp_path / f"{name}.csv", 120, seed)
    files = {name: tmp_path / f"{name}.csv" for name in ("members", "non_members")}
    given = {"label": "label", "pairs": 0, "methods": ["loss"], "headers": ["X-Team: a ${TEAM}"]}
    with scripted(answer) as server:
        url = server.url.replace("//", f"//me:{secrets[0]}@").replace("/v1", f"/{secrets[2]}/v1")
        url, is_rude = f"{url}?token={secrets[1]}==", False
        said = leakgauge.audit(url, out=tmp_path / "out", **files, **given).text
        path, headers, _ = server.seen[-1]
        assert secrets[1] in path and headers["x-team"] == f"a {secrets[3]}"
        assert headers["authorization"] == f"Basic {base64.b64encode(b'me:pass-hunter2').decode()}"
        is_rude, flags = True, ["--header", "X-Team: $TEAM", "--method", "loss", "--label", "label"]
        more = "--data", files["members"], "--out", tmp_path / "out/run"
        said += command("leakgauge", "attack", "--target", url, *flags, *more, check=False).stderr
    assert (
        "gave 403" in said and f"{server.base}/***/v1" in (tmp_path / "out/index.html").read_text()
    )
    stored = b"".join(each.read_bytes() for each in tmp_path.glob("out/**/*") if each.is_file())
    assert not [each for each in secrets if each[:20].encode() in stored + said.encode()]


@pytest.mark.parametrize(
    ("header", "said"),
    [
        ("hunter2", "NAME: VALUE"),
        ("A: $NOT_SET_ANYWHERE", "NOT_SET_ANYWHERE, which is unset"),
        ("A: hunter2\r\nB: c", "printable ASCII"),
        ("Bearer hunter2: x", "header's name"),
        ("Content-Length: 1", "leakgauge's to set"),
    ],
)
def test_a_bad_header_is_refused_unrepeated(header, said):
    with pytest.raises(LeakgaugeError, match=said) as error:
        leakgauge.InferenceTarget("http://127.0.0.1:1/invocations", headers=[header])
    assert "hunter2" not in str(error.value)


def test_a_gateway_that_wants_a_certificate(attack, tmp_path):
    own, theirs = certificate(tmp_path, "client"), certificate(tmp_path, "server")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=own[0])
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(*theirs)
    shown = {"client_certificate": own[0], "client_key": own[1]}
    with scripted(tls=tls) as server:
        assert (
            attack(server.url, ca_certificate=theirs[0], api_key="k" * 1500, **shown).cost.queries
            == 60
        )
        assert server.seen[0][1]["authorization"] == f"Bearer {'k' * 1500}"
        for url, access, said in [
            (server.url, shown, "CERTIFICATE_VERIFY_FAILED"),
            (server.url, shown | {"client_key": theirs[1]}, "Cannot read .*client.crt and"),
            (server.url.replace("https", "http"), shown, "Write https://"),
        ]:
            with pytest.raises(LeakgaugeError, match=said):
                attack(url, **access)


def test_an_audit_warns_of_what_the_wire_may_have_changed(tmp_path):
    def inference(request, body):
        (rows, _), tensor = body["inputs"][0]["shape"], {"name": "p", "datatype": "FP64"}
        return {"outputs": [tensor | {"shape": [rows, 3], "data": [0.5, 0.25, 0.25] * rows}]}

    files = {name: tmp_path / f"{name}.csv" for name in ("members", "non_members")}
    for seed, path in enumerate(files.values()):
        write_records(path, 60, seed)
    given = {"label": "label", "pairs": 0, "methods": ["loss"], "out": tmp_path / "out", **files}
    with scripted() as server:
        assert "names no columns" in leakgauge.audit(server.url, **given).page.read_text()
        for path in files.values():
            pd.read_csv(path).assign(note=["text", None] * 30).to_csv(path, index=False)
        server.answer = inference
        page = leakgauge.audit(f"{server.base}/v2/models/m/infer", **given).page.read_text()
    assert "were sent as empty text" in page and "names no columns" not in page


@pytest.mark.parametrize("start", ["", "htp://", "http:/"])
def test_a_mistyped_url_shows_no_password(tmp_path, start):
    write_records(data := tmp_path / "data.csv")
    url, given = (
        f"{start}me:hunter2@127.0.0.1:1/invocations",
        {"label": "label", "out": tmp_path / "o"},
    )
    for call in (
        lambda: leakgauge.audit(url, members=data, non_members=data, **given),
        lambda: leakgauge.attack(url, method="loss", data=data, **given),
    ):
        with pytest.raises(LeakgaugeError, match="127") as error:
            call()
        assert "hunter2" not in str(error.value)


def test_a_confidence_is_noticed_even_one_row_at_a_time(tmp_path):
    def answer(request, body):
        return {
            "predictions": [{"animal": CLASSES[body["instances"][0][0] > 0], "confidence": 0.9}]
        }

    (data := tmp_path / "data.csv").write_text("a,b,label\n1,0,dog\n-1,0,cat\n2,0,dog\n-2,0,cat")
    with (
        scripted(answer) as server,
        leakgauge.InferenceTarget(server.url, model_options={"batch": 1}) as target,
        pytest.raises(LeakgaugeError, match=r"the confidence in predictions\.\*\.animal"),
    ):
        leakgauge.attack(target, method="loss", data=data, label="label", out=tmp_path / "run")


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
