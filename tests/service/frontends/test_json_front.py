"""The front before an upstream that speaks JSON of its own."""

from functools import partial

import httpx
import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from helpers import counter
from leakgauge import InferenceTarget, LeakgaugeError
from leakgauge.targets import BudgetedTarget
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import read_entries
from leakgauge_service.models.loading import open_served
from proxies import PREDICT, start_proxy
from servers.scripted import CLASSES, predictions, scores, scripted, write_records

ROWS = [[1, 0, 0], [0, 1, 0.5]]


@pytest.fixture
def proxy(serve, tmp_path):
    """Starts a proxy, and gives it and a client of its HTTP front."""

    def start(url, model={}, upstream={}, **config):  # noqa: B006
        start.members = write_records(members := tmp_path / "members.csv")
        return start_proxy(serve, url, members, model, upstream, **config)

    return start


def talkative(request, body):
    """Gives the scores in five more ways, any of which would undo a policy."""
    shares = scores(body["data"]["rows"])
    rows = [
        {"p": dict(zip(CLASSES[::-1], p[::-1], strict=True)), "label": CLASSES[np.argmax(p)]}
        | {
            "confidence": max(p),
            "logits": np.log(p).tolist(),
            "runner_up": CLASSES[np.argsort(p)[1]],
        }
        for p in shares.tolist()
    ]
    request.reply(
        {"result": rows, "debug": str(shares), "sum": shares.sum()}, x_scores=shares[0, 0]
    )


def test_no_field_of_a_request_or_a_reply_escapes_the_policy(proxy, monkeypatch):
    monkeypatch.setenv("TOKEN", "t" * 1500)
    gateway = {
        "key": {"env": "TOKEN"},
        "headers": {"X-Team": {"env": "TOKEN"}, "Host": "model.test"},
    }
    options, policy = {"request": "data.rows", "response": "result.p"}, {"top_k": 1, "decimals": 2}
    with scripted(talkative) as server:
        _, client = proxy(f"{server.base}/api/score?code=7", options, gateway, disclosure=policy)
        asked = {"data": {"rows": ROWS}, "explain": True}
        reply = client.post("/api/score?debug=1", json=asked, headers={"x-debug": "1"})
        path, headers, body = server.seen[-1]
        before = len(server.seen)
        for route in ("/admin", "/api/score/../admin", "/v2/models/m/infer", "/api/score/"):
            assert client.post(route, json=asked).status_code == 404
        assert client.get("/api/score").status_code == 405 and len(server.seen) == before
    assert (path, body) == (
        "/api/score?code=7",
        {"data": {"rows": ROWS}},
    ) and "x-debug" not in headers
    assert [headers[n] for n in ("authorization", "x-team", "host")] == [
        f"Bearer {'t' * 1500}",
        "t" * 1500,
        "model.test",
    ]
    top = scores(ROWS).max(axis=1).round(2)
    assert reply.json() == {
        "result": [
            {"p": {"cat": top[0], "dog": 0, "eel": 0}, "label": "cat"},
            {"p": {"cat": 0, "dog": top[1], "eel": 0}, "label": "dog"},
        ]
    }
    assert "x-scores" not in reply.headers


def test_tensorflow_servings_forms_and_a_gateways_prefix(proxy):
    with scripted() as server:
        _, client = proxy(f"{server.base}/team{PREDICT}")
        by_name = [dict(zip("abc", row, strict=True)) for row in ROWS]
        for route, asked, key in [
            (PREDICT, {"instances": ROWS, "signature_name": "serving_default"}, "predictions"),
            (f"/team{PREDICT}", {"instances": by_name}, "predictions"),
            (PREDICT, {"inputs": {"x": ROWS}}, "outputs"),
            (
                PREDICT,
                {"inputs": dict(zip("abc", zip(*ROWS, strict=True), strict=True))},
                "outputs",
            ),
        ]:
            ((said, answers),) = client.post(route, json=asked).json().items()
            assert said == key and np.allclose(answers, scores(ROWS), 1e-12, 0)
        refused = client.post(PREDICT, json={"instances": ROWS, "signature_name": "features"})
        assert refused.json() == {"error": "signature_name is not supported"}


def test_a_training_record_sent_as_text_is_still_matched(proxy):
    with scripted() as server:
        running, client = proxy(server.url)
        spelt = [[f"{a:e}", f" {b}", c] for a, b, c in proxy.members.tolist()]
        assert client.post(PREDICT, json={"instances": spelt}).is_success
    assert counter(running.metrics_url, "leakgauge_training_record_hits_total") == 60


def test_an_upstream_that_is_strict_busy_rude_or_down(proxy):
    def answer(request, body):
        if status != 200:
            return request.reply({"error": "Traceback: /secret"}, status, retry_after=7)
        if len(body.get("instances", ())) > 5:
            return request.reply({}, 413)
        return predictions(request, body)

    status = 200
    with scripted(answer) as server:
        running, client = proxy(server.url, limits={"quota": 100})
        reply = client.post(PREDICT, json={"instances": ROWS * 20}).json()
        np.testing.assert_allclose(reply["predictions"], scores(ROWS * 20))
        for status, ours in [
            (429, 503),
            (503, 503),
            (504, 503),
            (400, 400),
            (401, 500),
            (500, 500),
        ]:
            reply = client.post(PREDICT, json={"instances": ROWS})
            assert reply.status_code == ours and "secret" not in reply.text
            assert reply.headers.get("retry-after") == ("7" if status in (429, 503) else None)
        assert client.get("/v1/models/m").json()["ready"]
        server.answer = lambda request, body: request.hang_up()
    assert client.post(PREDICT, json={"instances": ROWS}).status_code == 503
    assert client.get("/v1/models/m").status_code == 503
    assert running.core.allowances.quota_remaining("anonymous") == 60
    assert [*read_entries(running.core.log.path)][-1]["outcome"] == "upstream_away"


CELLS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
KEYS = st.sampled_from(["a", "b", "c", "columns", "data"])
DOCUMENTS = st.recursive(
    CELLS | KEYS,
    lambda each: st.lists(each, max_size=3) | st.dictionaries(KEYS, each),
    max_leaves=9,
)


@pytest.mark.parametrize("model", [{}, {"shape": 3, "classes": CLASSES}])
def test_any_body_is_answered_or_refused_as_the_callers_fault(serve, proxy, model):
    def answer(request, body):
        rows = body.get("inputs") or body["dataframe_split"]["data"]
        return {"predictions": [[0.5, 0.25, 0.25]] * len(rows)}

    @settings(max_examples=150, suppress_health_check=[HealthCheck.too_slow])
    @given(st.sampled_from(["dataframe_split", "dataframe_records", "inputs"]), DOCUMENTS)
    def check(key, value):
        assert client.post("/invocations", json={key: value}).status_code in (200, 400)

    with scripted(answer) as server:
        config = {"upstream": {"address": f"{server.base}/invocations"}, "model": model}
        if model:
            bare = open_served(None, ServiceConfig.checked(config)).model
            client = httpx.Client(base_url=serve(bare, http="127.0.0.1:0").http_url)
        else:
            client = proxy(config["upstream"]["address"])[1]
        assert client.post("/invocations", json={"inputs": ROWS}).is_success
        assert (
            "params" in client.post("/invocations", json={"inputs": ROWS, "params": {"k": 1}}).text
        )
        check()


def test_scores_in_another_order_than_the_classes_are_refused_at_start(proxy):
    def backwards(request, body):
        return {
            "classes": CLASSES[::-1],
            "predictions": scores(body.get("instances") or body["inputs"])[:, ::-1].tolist(),
        }

    with scripted(backwards) as server:
        with pytest.raises(LeakgaugeError, match="give it with --classes"):
            proxy(server.url)
        reply = proxy(server.url, {"classes": CLASSES[::-1]})[1].post(
            PREDICT, json={"instances": ROWS}
        )
    np.testing.assert_allclose(reply.json()["predictions"], scores(ROWS)[:, ::-1])


def as_mlflow(request, body):
    return {"predictions": [[0.5, 0.25, 0.25]] * len(body["dataframe_split"]["data"])}


def post_csv(client, text):
    return client.post("/invocations", content=text, headers={"content-type": "text/csv"})


def test_csv_is_read_as_mlflow_reads_it_and_only_up_to_the_limit(proxy):
    with scripted(as_mlflow) as server:
        post = partial(post_csv, proxy(f"{server.base}/invocations")[1])
        assert post("c,id,b,a\n0.1,x,n/a,tall\n").is_success
        np.testing.assert_equal(
            server.seen[-1][2]["dataframe_split"]["data"], [["tall", np.nan, 0.1]]
        )
        assert post("a,b,c\n" + "1,2,3\n" * 5000 + '"').status_code == 413
        assert [post(each).status_code for each in ("", "a," * 10**6, b"a,b,c\n\xff,1,1")] == [
            400
        ] * 3


@pytest.mark.parametrize("kind", ["labels", "regression", "images"])
def test_other_models_give_the_same_directly_and_through_both_fronts(serve, tmp_path, kind):
    def model(x):
        shares = scores(x.reshape(len(x), -1)[:, :3])
        return {"labels": np.array(CLASSES)[shares.argmax(axis=1)], "regression": shares[:, 0]}.get(
            kind, shares
        )

    x = np.random.default_rng(0).random((40, 1, 4, 4) if kind == "images" else (40, 3), np.float32)
    y = x[:, 0].astype(float) if kind == "regression" else np.array(CLASSES)[np.arange(40) % 3]
    np.savez(data := tmp_path / "data.npz", x=x, y=y, channels_first=True)
    options = {"outputs": "labels"} if kind == "labels" else {}
    endpoint = "label" if kind == "labels" else "score"
    expected = scores(x).argmax(axis=1) if kind == "labels" else model(x).reshape(40, -1)
    with scripted(
        lambda _, body: {"predictions": model(np.array(body["inputs"])).tolist()}
    ) as server:
        url = f"{server.base}/invocations"
        config = {"upstream": {"address": url}, "members": str(data), "model": options}
        served = open_served(None, ServiceConfig.checked(config))
        running = serve(served.model, served.training_set, http="127.0.0.1:0")
        for address in (url, f"{running.http_url}/invocations", f"{running.address}/m"):
            with InferenceTarget(address, model_options=options) as target:
                said = target.describe(served.training_set)
                (reply,) = BudgetedTarget(target, None, said).ask(endpoint, x)
            np.testing.assert_allclose(reply, expected, 1e-5)
    assert counter(running.metrics_url, "leakgauge_training_record_hits_total") == 80


@pytest.mark.parametrize("commas", [2, 200_000, 4_000_000])
def test_a_csv_row_with_more_cells_than_its_header_is_refused(proxy, commas):
    with scripted(as_mlflow) as server:
        post = partial(post_csv, proxy(f"{server.base}/invocations")[1])
        before = len(server.seen)
        reply = post("a,b,c\n1,2,3" + "," * commas)
        assert reply.status_code == 400 and "its header 3" in reply.json()["error"]
        assert post("a,b,c\n1,2\n").status_code == 400 and len(server.seen) == before
        assert post("\ufeffa,b,c\r\n1,2,3,\r\n\r\n4,5,6,\r\n").is_success
    assert server.seen[-1][2]["dataframe_split"]["data"] == [[1, 2, 3], [4, 5, 6]]


def test_the_columns_that_an_upstream_takes_can_be_named(serve, tmp_path):
    rows = write_records(members := tmp_path / "members.csv")
    pd.read_csv(members).assign(ward="north", visit=7).to_csv(members, index=False)

    def by_name(request, body):
        given = body.get("instances", [[]])
        if not isinstance(given[0], dict):
            return request.reply({}, 400)
        return {"predictions": scores([[row[name] for name in "abc"] for row in given]).tolist()}

    asked = {"instances": [dict(zip("abc", row, strict=True)) for row in rows[:5].tolist()]}
    with scripted(by_name) as server:
        unnamed = start_proxy(serve, server.url, members)[1].post(PREDICT, json=asked)
        running, client = start_proxy(serve, server.url, members, {"columns": "a,b,c"})
        reply = client.post(PREDICT, json=asked)
    assert "--model-option columns=" in unnamed.json()["error"]
    np.testing.assert_allclose(reply.json()["predictions"], scores(rows[:5]))
    assert server.seen[-1][2] == asked
    assert counter(running.metrics_url, "leakgauge_training_record_hits_total") == 5
