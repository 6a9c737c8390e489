"""What a proxy says of the fields of its upstream's replies, and which of them it lets through."""

import itertools
import json
import random
import re
import tomllib
import uuid
from contextlib import ExitStack

import httpx
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

import leakgauge
from helpers import counter, opened
from leakgauge import LeakgaugeError
from leakgauge.audits.sources.own_service import read_policy
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from proxies import PREDICT
from servers.scripted import CLASSES, scores, scripted, write_records

PLAIN = {"request": "rows", "response": "result.p"}
# With so few digits, a row's scores are the same in a batch of any size.
ROWS = ((np.random.default_rng(1).normal(0, 32, (40, 3)).round() + 0.5) / 32).tolist()
LABEL_ONLY = {"label_only": True}


class Proxy:
    """A proxy before a scripted upstream, and a client of each."""

    def __init__(self, running, server, path, client):
        self.running, self.server, self._path, self._client = running, server, path, client
        self.notes = "\n".join(running.core.upstream_notes)

    def post(self, body, **options):
        return self._client.post(self.running.http_url + self._path, json=body, **options)

    def ask(self, rows):
        reply = self.post({"rows": rows})
        assert reply.is_success, reply.text
        return reply.json()

    def direct(self, body):
        return self._client.post(self.server.base + self._path, json=body).json()

    def assert_equal_replies(self, body):
        """Compares them as text, in which 1, 1.0 and true differ, and NaN equals itself."""
        ours, theirs = self.post(body).json(), self.direct(body)
        assert json.dumps(ours, sort_keys=True) == json.dumps(theirs, sort_keys=True)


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


def cells(row):
    return [row[name] for name in "abc"] if isinstance(row, dict) else row


def reasons(row):
    tests = {"LOW_A": row[0] < 0, "HIGH_B": row[1] > 1, "R12": row[2] * 8 % 1 < 0.5}
    return [code for code, applies in tests.items() if applies]


def decision(p):
    return "approve" if p[0] > 0.8 else "refer" if p[0] > 0.3 else "decline"


def upstream(of_row=lambda row, p: {}, of_reply=lambda shares: {}):
    """An endpoint with these further fields for each row, and for the whole reply."""

    def answer(request, body):
        rows = [cells(row) for row in body["rows"]]
        shares = scores(rows)
        pairs = zip(rows, shares.tolist(), strict=True)
        result = [{"p": p, "label": CLASSES[np.argmax(p)]} | of_row(row, p) for row, p in pairs]
        return {"result": result} | of_reply(shares)

    return answer


LENDER = upstream(
    lambda row, p: {"decision": decision(p), "reasons": reasons(row), "confidence": max(p)},
    lambda shares: {"meta": {"version": "1.4", "request_id": str(uuid.uuid4())}},
)


def pasted(notes):
    return tomllib.loads(re.search("pass_fields = .*", notes)[0])["pass_fields"]


def column(reply, key):
    return [row.get(key) for row in reply["result"]]


# Naming what is withheld.


def test_withheld_fields_are_named_with_a_line_that_passes_them(proxy):
    notes = proxy(LENDER).notes
    every = ["result.decision", "result.reasons", "result.confidence"]
    assert pasted(notes) == [*every, "meta.version", "meta.request_id"]
    assert not any(value in notes for value in ("approve", "LOW_A", "1.4"))

    passing = proxy(LENDER, pasted(notes))
    assert passing.notes == ""
    assert passing.ask(ROWS)["result"] == passing.direct({"rows": ROWS})["result"]


def test_under_a_policy_the_line_has_only_what_is_safe(proxy):
    notes = proxy(LENDER, disclosure=LABEL_ONLY).notes
    assert pasted(notes) == ["result.decision", "result.reasons", "meta.version", "meta.request_id"]
    assert "could undo the disclosure policy (label_only = true): result.confidence\n" in notes


def test_names_are_escaped_and_a_maps_keys_are_not_given(proxy):
    def of_reply(shares):
        by_person = {f"person{number}": 1 for number in range(20)}
        return {"\x1b[2J\nServing": 1, "k" * 5000: 1, "seen": by_person, "to": {"a@b.test": 1}}

    notes = proxy(upstream(of_reply=of_reply)).notes
    assert notes.splitlines()[0].endswith(f'"\\u001b[2J\\nServing", "{"k" * 40}"…, seen, to')
    assert pasted(notes) == "all"


def test_a_later_field_is_named_once_and_names_are_bounded(proxy, caplog):
    later = {}
    started = proxy(upstream(lambda row, p: later))
    assert started.notes == ""
    later["reasons"] = ["SECRET"]
    for _ in range(2):
        assert column(started.ask(ROWS), "reasons") == [None] * 40
    (message,) = caplog.messages
    assert pasted(message) == ["result.reasons"] and "SECRET" not in message
    for number in range(3):
        later.update({f"key{number}_{key}": 1 for key in range(500)})
        started.ask(ROWS[:1])
    assert len(caplog.messages) == 65 and "will not be named" in caplog.text


def test_a_misspelt_path_gets_a_hint_and_an_unseen_one_passes(proxy):
    rare = upstream(lambda row, p: {"decision": "x"} | ({"why": [7]} if row[0] > 50 else {}))
    started = proxy(rare, ["result.decison", "decision", "$.result[*].why"])
    assert started.notes.count("Did you mean result.decision?") == 2
    assert started.notes.endswith("had the field result.why, which will pass if it comes")
    assert column(started.ask([[0, 0, 1], [99, 0, 0]]), "why") == [None, [7]]


@pytest.mark.parametrize("fields", ["decision", ["all"], [""], ["."], [1], True])
def test_a_bad_setting_is_refused(fields):
    with pytest.raises(LeakgaugeError, match=r'upstream.pass_fields: .*"all"'):
        ServiceConfig.checked({"upstream": {"pass_fields": fields}})


def test_the_setting_is_refused_where_it_would_do_nothing(proxy, serve, tmp_path):
    with pytest.raises(LeakgaugeError, match="needs --http"):
        proxy(LENDER, "all", http=None)
    rows = np.array(ROWS)
    own = opened(LogisticRegression().fit(rows, rows[:, 0] > 0))
    with pytest.raises(LeakgaugeError, match="is for a proxy"):
        serve(own, upstream={"pass_fields": ["decision"]})
    (config := tmp_path / "policy.toml").write_text('upstream.pass_fields = "all"')
    with pytest.raises(LeakgaugeError, match="not 'upstream'"):
        read_policy(config)


# Equal replies.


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


# Keeping the policy.

HARMFUL = {
    "logits": lambda row, p: np.log(p).tolist(),
    "confidence": lambda row, p: max(p),
    "sentence": lambda row, p: f"We are {max(p):.0%} sure",
    "points": lambda row, p: round(850 * p[0]),
    "shap": lambda row, p: {"a": p[0] - row[1], "b": row[1]},
    "as_key": lambda row, p: {f"p{round(p[0] * 1000)}": True},
    "band": lambda row, p: "ABCDEFGHIJ"[min(9, int(max(p) * 10))],
    "stars": lambda row, p: ["star"] * int(p[1] * 10),
    "among_reasons": lambda row, p: [*reasons(row)[:1], "BAND_" + "ABCDEFGHIJK"[int(p[0] * 10)]],
    "ranking": lambda row, p: [CLASSES[at] for at in np.argsort(p)],
    "second": lambda row, p: int(np.argsort(p)[1]),
    "second_in_code": lambda row, p: "XYZ"[np.argsort(p)[1]],
}
TALKATIVE = upstream(
    lambda row, p: {name: made(row, p) for name, made in HARMFUL.items()},
    lambda shares: {"sure": bool(shares.max() > 0.9), "tag": f"{hash(shares.tobytes()):016x}"},
)


@pytest.mark.parametrize(
    "config",
    [{"disclosure": LABEL_ONLY}, {"disclosure": {"top_k": 1}}, {"endpoints": ["label"]}],
    ids=str,
)
def test_what_would_undo_the_policy_is_refused_at_start(proxy, config):
    paths = [*(f"result.{name}" for name in HARMFUL), "sure", "tag", "result.p", "result"]
    with pytest.raises(LeakgaugeError, match="would undo") as refusal:
        proxy(TALKATIVE, paths, **config)
    assert re.findall(r"Leave out (\S+):", str(refusal.value)) == paths


def test_a_fields_place_in_a_list_is_judged_too(proxy):
    def of_row(row, p):
        return {"classes": [{"second": True} if share == sorted(p)[1] else {} for share in p]}

    with pytest.raises(LeakgaugeError, match="which of the hidden classes"):
        proxy(upstream(of_row), ["result.classes.second"], disclosure=LABEL_ONLY)


@pytest.mark.parametrize(
    "policy", [LABEL_ONLY, {"top_k": 2}, {"decimals": 3}, {"noise": 1}, {"temperature": 2}]
)
def test_all_is_refused_under_any_policy(policy):
    with pytest.raises(LeakgaugeError, match="would pass the exact scores"):
        ServiceConfig.checked({"upstream": {"pass_fields": "all"}, "disclosure": policy})


@pytest.mark.parametrize("policy", [LABEL_ONLY, {"top_k": 1}, {"decimals": 1}], ids=str)
def test_a_decision_and_reasons_pass_beside_the_disclosed_scores(proxy, policy):
    listed = ["result.decision", "result.reasons", "meta.version", "meta.request_id"]
    started = proxy(LENDER, listed, PLAIN | {"batch": 16}, disclosure=policy)
    plain = proxy(LENDER, disclosure=policy)
    for rows in np.random.default_rng(2).normal(0, 1, (10, 40, 3)).tolist():
        reply, direct = started.ask(rows), started.direct({"rows": rows})
        for key in ("decision", "reasons"):
            assert column(reply, key) == column(direct, key)
        assert column(reply, "p") == column(plain.ask(rows), "p")
        assert set(reply["result"][0]) == {"p", "label", "decision", "reasons"}
        assert reply["meta"]["version"] == "1.4" and uuid.UUID(reply["meta"]["request_id"])


def test_under_noise_only_what_owes_nothing_to_the_row_passes(proxy):
    noise = {"noise": 1}
    paths = ["result.decision", "result.reasons", "result.label", "result.unseen"]
    with pytest.raises(LeakgaugeError, match="no noise") as refusal:
        proxy(LENDER, paths, disclosure=noise)
    assert re.findall(r"Leave out (\S+):", str(refusal.value)) == paths

    def answer(request, body):
        echo = {"trace_id": body["trace_id"]} if "trace_id" in body else {}
        return LENDER(request, body) | echo | {"count": len(body["rows"])}

    started = proxy(
        answer, ["meta.version", "meta.request_id", "trace_id", "count"], disclosure=noise
    )
    reply = started.post({"rows": ROWS, "trace_id": "mine"}).json()
    assert (reply["meta"]["version"], reply["trace_id"], reply["count"]) == ("1.4", "mine", 40)
    assert "request_id" in reply["meta"] and not started.running.core.passes_row_fields


@pytest.mark.parametrize(
    ("name", "most_shown"),
    [
        *((name, 0) for name in ("confidence", "sentence", "points", "shap", "ranking", "second")),
        ("as_key", 13),
        ("band", 99),
        ("second_in_code", 99),
    ],
)
def test_a_field_that_turns_harmful_is_withheld_from_every_row_for_good(
    proxy, caplog, name, most_shown
):
    def made(row, p):
        return "fine"

    started = proxy(
        upstream(lambda row, p: {"note": made(row, p)}), ["result.note"], disclosure=LABEL_ONLY
    )
    assert column(started.ask(ROWS), "note") == ["fine"] * 40
    harmless, made = made, HARMFUL[name]
    shown = []
    for rows in np.random.default_rng(3).normal(0, 0.7, (30, 4, 3)).tolist():
        notes = column(started.ask(rows), "note")
        assert notes.count(None) in (0, 4)
        shown += notes
    assert set(shown[most_shown:]) == {None}
    made = harmless
    assert column(started.ask(ROWS), "note") == [None] * 40
    assert caplog.text.count("result.note is withheld until the service restarts") == 1


def test_codes_that_no_test_showed_pass_under_a_policy(proxy):
    rare = upstream(lambda row, p: {"reasons": reasons(row)} if row[2] > 50 else {})
    started = proxy(rare, ["result.reasons"], disclosure=LABEL_ONLY)
    rows = [[*row[:2], row[2] + 60 * (at % 2)] for at, row in enumerate(ROWS)]
    assert column(started.ask(rows), "reasons") == column(started.direct({"rows": rows}), "reasons")


def test_many_rare_codes_keep_passing_under_a_policy(proxy):
    def rare_reasons(row, p):
        return {"reasons": [f"RARE_{row[2]:.0f}"] if row[2] > 50 else reasons(row)}

    started = proxy(upstream(rare_reasons), ["result.reasons"], disclosure=LABEL_ONLY)
    for number in range(30):
        rows = [[*ROWS[number][:2], 60 + number], *ROWS]
        assert column(started.ask(rows), "reasons")[0] == [f"RARE_{60 + number}"]


def test_a_forests_tied_scores_neither_hide_bands_nor_make_reasons_look_like_them(serve, tmp_path):
    x, y = load_digits(return_X_y=True)
    forest = RandomForestClassifier(10, random_state=0).fit(x[:900], y[:900])
    pd.DataFrame(x[:900]).add_prefix("c").assign(label=y[:900]).to_csv(
        tmp_path / "digits.csv", index=False
    )

    def answer(request, body):
        rows = np.array(
            [list(row.values()) if isinstance(row, dict) else row for row in body["rows"]]
        )
        pairs = zip(rows, forest.predict_proba(rows).tolist(), strict=True)
        result = [
            {
                "p": p,
                "reasons": [f"R{at}" for at in np.argsort(-row[18:30], kind="stable")[:3]],
                "band": "ABCDEFGHIJK"[round(max(p) * 10)],
            }
            for row, p in pairs
        ]
        return {"result": result}

    with scripted(answer) as server, httpx.Client() as client:
        upstream = {"address": f"{server.base}/score", "pass_fields": ["result.reasons"]}
        settings = {"upstream": upstream, "disclosure": LABEL_ONLY, "http": "127.0.0.1:0"}
        data = {"members": str(tmp_path / "digits.csv"), "table": {"label": "label"}}
        model = open_served(None, ServiceConfig.checked(settings | data | {"model": PLAIN})).model
        running = serve(model, **settings)
        assert running.core.upstream_notes[1].endswith("(label_only = true): result.band")
        for rows in np.array_split(x[900:], 20):
            reply = client.post(f"{running.http_url}/score", json={"rows": rows.tolist()}).json()
            assert None not in column(reply, "reasons")


@pytest.mark.parametrize("front", ["gRPC", "HTTP", "Open Inference"])
def test_an_audit_doubts_a_proxy_that_passes_fields_of_rows(proxy, tmp_path, front):
    write_records(others := tmp_path / "others.csv", seed=1)

    def doubts(fields):
        running = proxy(LENDER, fields).running
        address, options = {
            "gRPC": (running.address, {}),
            "HTTP": (f"{running.http_url}/score", PLAIN),
            "Open Inference": (f"{running.address}/m", {}),
        }[front]
        report = leakgauge.audit(
            address,
            members=tmp_path / "members.csv",
            non_members=others,
            label="label",
            model_options=options,
            methods=["loss"],
            pairs=0,
            out=tmp_path / fields[0],
        )
        return [doubt for doubt in report.doubts if "pass_fields" in doubt]

    assert doubts(["result.reasons"])
    assert not doubts(["meta.version", "meta.request_id"])
