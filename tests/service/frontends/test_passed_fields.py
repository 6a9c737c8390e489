"""A client gets the upstream's own reply through a proxy that passes its fields."""

import itertools
import random

import numpy as np
import pytest

from helpers import counter
from passing import (
    LABEL_ONLY,
    LENDER,
    PLAIN,
    ROWS,
    cells,
    column,
    pasted,
    reasons,
    upstream,
)
from proxies import PREDICT
from servers.scripted import CLASSES, scores


def by_column(request, body):
    shares = scores([cells(row) for row in body["rows"]])
    return {
        "classes": CLASSES,
        "probabilities": shares.tolist(),
        "label": [int(n) if n else None for n in shares.argmax(axis=1)],
        "index": list(range(len(shares))),
        "count": len(shares),
        "model": {"version": 2**70, "cut": 0.1, "trained": None, "drift": float("nan")},
    }


def bare_list(request, body):
    shares = scores([cells(row) for row in body]).tolist()
    return [
        {"scores": dict(zip(CLASSES[::-1], p[::-1], strict=True)), "row": place}
        | ({"reasons": reasons(cells(body[place]))} if p[0] < 0.5 else {})
        for place, p in enumerate(shares)
    ]


def sorted_scores(request, body):
    def ranked(p):
        return [{"label": CLASSES[at], "score": p[at]} for at in np.argsort(p)[::-1]]

    return [ranked(p) for p in scores(body["rows"]).tolist()]


def tuple_of_outputs(request, body):
    return [scores(body["rows"]).tolist(), [reasons(row) for row in body["rows"]], "v7"]


@pytest.mark.parametrize("batch", [None, 3])
@pytest.mark.parametrize(
    ("answer", "request_path", "response"),
    [
        (by_column, "rows", "probabilities"),
        (bare_list, ".", "scores"),
        (sorted_scores, "rows", "score"),
        (tuple_of_outputs, "rows", "[0]"),
    ],
)
def test_all_gives_equal_replies(proxy, answer, request_path, response, batch):
    started = proxy(answer, "all", {"request": request_path, "response": response, "batch": batch})
    for count in (1, 2, 3, 6, 40):
        rows = ROWS[:count]
        started.assert_equal_replies({"rows": rows} if request_path == "rows" else rows)


def test_a_lone_score_and_a_regressor_keep_their_digits(proxy, tmp_path):
    def answer(request, body):
        shares = scores(body["rows"])[:, 0].tolist()
        result = [
            {"p": 1 if p > 0.99 else p, "a": row[0]}
            for p, row in zip(shares, body["rows"], strict=True)
        ]
        return {"result": result}

    for model in ({"classes": "no,yes"}, {"task": "regression"}):
        started = proxy(answer, "all", PLAIN | model)
        started.assert_equal_replies({"rows": ROWS})
        # Such a reply has the proxy ask about a training record, which must stay out of it.
        assert started.ask([[9.5, 0.5, 0.5]]) == {"result": [{"p": 1, "a": 9.5}]}


@pytest.mark.parametrize("style", ["in its key", "bare", "by column"])
def test_a_lone_record_gets_the_reply_to_a_lone_record(proxy, style):
    def answer(request, body):
        rows = body["rows"]
        is_lone = isinstance(rows, dict) or not isinstance(rows[0], list | dict)
        result = LENDER(request, {"rows": [rows] if is_lone else rows})["result"]
        if style == "by column":
            columns = {key: [row[key] for row in result] for key in result[0]}
            return {"result": result[0] if is_lone else columns}
        if is_lone and style == "bare":
            return result[0]
        return {"result": result[0] if is_lone else result, "version": 3}

    record = dict(zip("abc", ROWS[0], strict=True))
    started = proxy(answer, "all")
    for rows in (record, ROWS[0], [record], ROWS[:3]):
        started.assert_equal_replies({"rows": rows})
    assert counter(started.running.metrics_url, "leakgauge_queries_total") == 6

    reply = proxy(answer, ["result.reasons"], disclosure=LABEL_ONLY).ask(record)
    best = scores(ROWS[:1]).argmax()
    expected = {"p": np.eye(3)[best].tolist(), "label": CLASSES[best], "reasons": reasons(ROWS[0])}
    assert reply == (expected if style == "bare" else {"result": expected})
    if style == "bare":
        noisy = proxy(answer, ["version"], disclosure={"noise": 1})
        assert "version" not in noisy.ask(record) and noisy.ask([record])["version"] == 3


def test_mlflow_and_tensorflow_serving(proxy):
    def mlflow(request, body):
        frame = body.get("dataframe_split")
        rows = body.get("dataframe_records") or [
            dict(zip(frame["columns"], row, strict=True)) for row in frame["data"]
        ]
        result = LENDER(request, {"rows": rows})["result"]
        return {
            "predictions": [
                one | {"id": row.get("id")} for one, row in zip(result, rows, strict=True)
            ]
        }

    started = proxy(mlflow, "all", {"output": "p"}, "/invocations")
    records = [dict(zip("abc", row, strict=True), id=at) for at, row in enumerate(ROWS)]
    started.assert_equal_replies({"dataframe_records": records})
    frame = {"columns": list(records[0]), "data": [list(row.values()) for row in records]}
    started.assert_equal_replies({"dataframe_split": frame})

    def tensorflow(request, body):
        result = LENDER(request, {"rows": body.get("instances") or body["inputs"]})["result"]
        if "instances" in body:
            return {"predictions": result}
        return {"outputs": {key: [row[key] for row in result] for key in result[0]}}

    assert "predictions.reasons" in pasted(proxy(tensorflow, (), {"output": "p"}, PREDICT).notes)
    started = proxy(tensorflow, "all", {"output": "p"}, PREDICT)
    for key in ("instances", "inputs"):
        started.assert_equal_replies({key: ROWS})


def random_value(draw, depth=0):
    kind = draw.randrange(8 if depth < 3 else 6)
    if kind == 6:
        return [random_value(draw, depth + 1) for _ in range(draw.randrange(4))]
    if kind == 7:
        keys = draw.sample(["a", "b.c", "", "é", "7", "*"], draw.randrange(4))
        return {key: random_value(draw, depth + 1) for key in keys}
    number = draw.random() * 10 ** draw.randint(-30, 30)
    return [None, draw.random() < 0.5, draw.randint(-(2**65), 2**65), number, 2.0, "naïve\n"][kind]


@pytest.mark.parametrize("seed", range(8))
def test_all_gives_equal_replies_of_random_shapes(proxy, seed):
    draw = random.Random(seed)
    outer = draw.sample(["data", "out", "v1"], draw.randint(1, 3))
    beside = {key: {"about": random_value(draw)} for key in outer}
    is_by_column = draw.random() < 0.5

    def of_row(row):
        own = random.Random(str([seed, *row]))
        fields = {key: random_value(own) for key in "xyz" if is_by_column or own.random() < 0.7}
        return {"p": scores([row])[0].tolist()} | fields

    def answer(request, body):
        node = [of_row(row) for row in body["rows"]]
        if is_by_column:
            node = {key: [row[key] for row in node] for key in node[0]}
        for key in reversed(outer):
            node = {key: node} | beside[key]
        return node

    model = {
        "request": "rows",
        "response": ".".join([*outer, "p"]),
        "batch": draw.choice([None, 2, 3]),
    }
    started = proxy(answer, "all", model)
    for count in (1, 2, 3, 4, 6, 19):
        started.assert_equal_replies({"rows": draw.sample(ROWS, count)})


def test_ids_are_echoed_though_the_upstream_never_sees_them(proxy, caplog):
    def answer(request, body):
        rows = body["rows"]
        ids = [row.get("id") if isinstance(row, dict) else None for row in rows]
        result = [
            {"p": scores([cells(row)])[0].tolist(), "id": one}
            for row, one in zip(rows, ids, strict=True)
        ]
        return {
            "result": result,
            "request_id": body.get("request_id"),
            "note": f"for {body.get('meta', {}).get('traceId')}",
            "ids": body.get("ids"),
        }

    started = proxy(answer, "all", PLAIN | {"batch": 2})
    rows = [
        dict(zip("abc", row, strict=True), id=f"patient {at}") for at, row in enumerate(ROWS[:5])
    ]
    beside = {"request_id": 77, "meta": {"traceId": "patient trace"}, "ids": [5, 4, 3, 2, 1]}
    started.assert_equal_replies({"rows": rows} | beside)

    del started.server.seen[:]
    for _ in range(2):
        started.post(
            {"rows": [rows[0] | {"A": 9}], "explain": True, "x": {"id": 1}} | beside | {"ids": [1]}
        )
    sent = started.server.seen[0][2]
    assert "patient" not in str(sent) and sent["request_id"] != 77
    assert set(sent) == {"rows", *beside} and set(sent["rows"][0]) == {"a", "b", "c", "id"}
    assert [message.split()[5] for message in caplog.messages] == ["explain,", "x.id,", "rows.A,"]


def test_a_field_that_cannot_be_joined_is_null_and_not_wrong(proxy, caplog):
    numbers = itertools.count()

    def of_reply(shares):
        cats = np.flatnonzero(shares[:, 0] > 0.5).tolist()
        by_place = {str(place): "cat" for place in cats}
        return {
            "cats": cats,
            "by_place": by_place,
            "mean": shares[:, 0].mean(),
            "id": next(numbers),
        }

    def strict(request, body):
        if len(body["rows"]) > 4:
            return request.reply({}, 413)
        return upstream(lambda row, p: {"row": row}, of_reply)(request, body)

    reply = proxy(strict, "all").ask(ROWS)
    assert column(reply, "row") == ROWS and isinstance(reply["id"], int)
    assert [reply[key] for key in ("cats", "by_place", "mean")] == [None] * 3
    assert caplog.text.count("cannot be joined") == 3


def test_a_reply_past_the_limit_is_refused_and_charged(proxy):
    wordy = upstream(lambda row, p: {"embedding": [0] * 100})
    started = proxy(wordy, "all", limits={"max_values": 1000, "quota": 100})
    assert len(started.ask(ROWS[:5])["result"]) == 5
    refused = started.post({"rows": ROWS[:10]})
    assert refused.status_code == 413 and "limits.max_values" in refused.text
    assert started.running.core.allowances.quota_remaining("anonymous") == 85


def test_a_blocked_request_shows_no_field(proxy):
    started = proxy(
        LENDER,
        "all",
        monitor={"near_duplicates": "3/hour", "near_distance": 0.5},
        enforce={"near_duplicates": True},
    )
    refused = started.post({"rows": [[1 + step / 1e4, 0, 0] for step in range(40)]})
    assert refused.status_code == 403 and list(refused.json()) == ["error"]


def test_a_key_for_labels_gets_no_field_that_could_hold_a_score(proxy):
    keys = [{"client": scope, "key": scope * 4, "scopes": [scope]} for scope in ("score", "label")]
    started = proxy(LENDER, "all", keys=keys)
    assert "so not 'label'" in started.notes
    replies = {
        scope: started.post({"rows": [[1, 0, 0]]}, headers={"authorization": f"Bearer {scope * 4}"})
        for scope in ("score", "label")
    }
    assert replies["label"].json() == {"result": [{"label": "cat"}]}
    assert "confidence" in replies["score"].text


@pytest.mark.parametrize("is_by_column", [False, True])
def test_the_labels_of_as_many_rows_as_classes_do_not_reorder_the_scores(proxy, is_by_column):
    def answer(request, body):
        result = upstream()(request, body)["result"]
        columns = {key: [row[key] for row in result] for key in ("p", "label")}
        return {"result": columns if is_by_column else result}

    rows = [[0, 1, 0], [0, 0, -2], [1, 0, 0]]
    assert scores(rows).argmax(axis=1).tolist() == [1, 2, 0]
    result = proxy(answer).ask(rows)["result"]
    np.testing.assert_allclose(
        result["p"] if is_by_column else [r["p"] for r in result], scores(rows)
    )


def test_a_name_that_only_some_rows_have_is_just_a_field(proxy):
    named = upstream(lambda row, p: {"name": "x"} if row[0] > 0 else {})
    proxy(named, "all").assert_equal_replies({"rows": [[1, 0, 0], [-1, 0, 0]]})
