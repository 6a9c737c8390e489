"""An error of a model or an upstream may repeat a record. Nothing that we print does."""

import base64
import json

import numpy as np
import pytest

from helpers import Linear
from leakgauge import LeakgaugeError
from proxies import PREDICT, start_proxy
from servers.scripted import scripted

RECORD = {"name": "Zelda Quibble", "ward": "Überdosis\nHIV", "weight": 71.625}
TRACES = ("zelda", "quib", "berdosis", "hiv", "71", "625")
ECHOES = {
    "json": lambda body: json.dumps({"detail": "unknown category", "input": body}),
    "repr": lambda body: f"ValueError: unknown category in {body!r}",
    "cut short": lambda body: "unknown category: ZELDA Quib... 7.1625e+01",
    "base64": lambda body: f"unknown category {base64.b64encode(repr(body).encode()).decode()}",
}


@pytest.fixture
def members(tmp_path):
    row = '"{name}","{ward}",{weight}'.format(**RECORD)
    (path := tmp_path / "members.csv").write_text(f"name,ward,weight,label\n{row},a\n{row},b\n")
    return path


def answering(request, body):
    return {"predictions": [[0.25, 0.75]] * len(body.get("instances") or body["inputs"]["name"])}


def echoing(form, status):
    return lambda request, body: request.reply(ECHOES[form](body).encode(), status)


@pytest.mark.parametrize("status", [400, 422, 500, 503])
def test_a_running_service_prints_an_upstreams_status_alone(serve, members, caplog, status):
    with scripted(answering) as server:
        _, client = start_proxy(serve, server.url, members)
        server.answer = echoing("json", status)
        caplog.clear()
        reply = client.post(PREDICT, json={"instances": [RECORD]})
    (message,) = [each.getMessage() for each in caplog.records if each.levelname == "ERROR"]
    assert f"(it gave {status})" in message and "category" not in message
    assert not [trace for trace in TRACES if trace in f"{message}{reply.text}".lower()]


@pytest.mark.parametrize("form", ECHOES)
def test_an_error_at_start_keeps_the_servers_own_words_and_loses_the_records(serve, members, form):
    with scripted(echoing(form, 400)) as server, pytest.raises(LeakgaugeError) as failure:
        start_proxy(serve, server.url, members)
    message = str(failure.value).replace(server.url, "")
    assert "gave 400" in message and "unknown category" in message
    assert not [trace for trace in TRACES if trace in message.lower()]
    assert max(map(len, message.split())) < 20


def test_a_models_own_error_is_named_by_its_type_and_place(serve, caplog):
    import httpx

    class Failing(Linear):
        def predict(self, inputs):
            if inputs.any():
                raise KeyError(f"no such patient: {inputs}")
            return np.zeros((len(inputs), 2))

    running = serve(Failing([1.0]), http="127.0.0.1:0")
    tensor = {"name": "x", "datatype": "FP32", "shape": [1, 1], "data": [71.625]}
    reply = httpx.post(f"{running.http_url}/v2/models/m/infer", json={"inputs": [tensor]})
    assert reply.status_code == 500 and "KeyError" in caplog.text and __file__ in caplog.text
    assert "71.625" not in caplog.text + reply.text
