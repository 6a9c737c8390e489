"""A passed field must not undo the disclosure policy, or mislead an audit."""

import re
import uuid

import httpx
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from passing import LABEL_ONLY, LENDER, PLAIN, ROWS, column, reasons, upstream
from servers.scripted import CLASSES, scripted, write_records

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
