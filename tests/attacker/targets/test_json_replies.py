"""How rows are written for a JSON endpoint, and how its replies are read."""

import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge import LeakgaugeError
from servers.scripted import CLASSES, predictions, scores, scripted, write_records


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
