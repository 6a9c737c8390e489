"""A model's own decisions are served, and not the classes with the highest scores."""

import httpx
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from helpers import opened
from leakgauge import LeakgaugeError, RemoteTarget
from leakgauge.targets import BudgetedTarget
from leakgauge_models.data import load_data
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, caller_process, runtime_of
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from proxies import PREDICT, start_proxy
from servers.scripted import scripted

THRESHOLD = 0.2
# No member lies between the threshold and a half, so no test prediction shows the threshold.
MEMBERS = pd.DataFrame(
    {"risk": [0.05, 0.1, 0.8, 0.9] * 10, "label": ["no", "no", "yes", "yes"] * 10}
)
RISKS, DECISIONS = [0.1, 0.3, 0.45, 0.7], ["no", "yes", "yes", "yes"]


@pytest.fixture
def members(tmp_path):
    MEMBERS.to_csv(path := tmp_path / "members.csv", index=False)
    return path


def risks_in(body):
    return [row[0] for row in body.get("instances") or body["inputs"]]


def deciding(request, body):
    rows = [
        {"label": "yes" if risk > THRESHOLD else "no", "scores": [1 - risk, risk]}
        | {"class_id": int(risk > 0.5)}
        for risk in risks_in(body)
    ]
    return {"predictions": rows}


def answers(client, risks=RISKS):
    reply = client.post(PREDICT, json={"instances": [[risk] for risk in risks]})
    return pd.DataFrame(reply.json()["predictions"])


def over_grpc(service, endpoint, like, values=RISKS):
    with RemoteTarget(service.address) as target:
        target.describe(like)
        inputs = np.array(values, object)[:, None]
        return BudgetedTarget(target).ask(endpoint, inputs)[0]


@pytest.mark.parametrize("policy", [{}, {"decimals": 1}, {"top_k": 1}, {"temperature": 3}])
def test_each_of_an_upstreams_labels_is_passed_on(serve, members, policy):
    with scripted(deciding) as server:
        running, client = start_proxy(serve, server.url, members, disclosure=policy)
        before = len(server.seen)
        served = answers(client)
        assert len(server.seen) == before + 1
        assert over_grpc(running, "label", load_data(members)).tolist() == [0, 1, 1, 1]
    assert served["label"].tolist() == DECISIONS
    assert served["class_id"].tolist() == [0, 0, 0, 1]


def test_under_label_only_the_scores_show_the_upstreams_decision(serve, members):
    with scripted(deciding) as server:
        running, client = start_proxy(serve, server.url, members, disclosure={"label_only": True})
        served, scores = answers(client), over_grpc(running, "score", load_data(members))
    assert served["label"].tolist() == DECISIONS
    assert served["scores"].tolist() == scores.tolist() == [[1, 0], [0, 1], [0, 1], [0, 1]]


def test_a_decision_is_known_under_any_name_by_how_it_follows_the_score(serve, tmp_path):
    members = tmp_path / "members.csv"
    pd.concat([MEMBERS, MEMBERS.assign(risk=0.3)[:10]]).to_csv(members, index=False)

    def answer(request, body):
        rows = [
            {"score": risk, "is_sick": risk > THRESHOLD, "leaf": int(risk in (0.1, 0.9))}
            for risk in risks_in(body)
        ]
        return {"predictions": rows}

    with scripted(answer) as server:
        _, client = start_proxy(serve, server.url, members, disclosure={"label_only": True})
        served = answers(client)
    assert served.to_dict("list") == {"score": [0, 1, 1, 1], "is_sick": [False, True, True, True]}


def test_noise_still_moves_the_label(serve, members):
    with scripted(deciding) as server:
        _, client = start_proxy(serve, server.url, members, disclosure={"noise": 5})
        served = answers(client, [0.3] * 200)
    assert 40 < (served["label"] == "yes").sum() < 160
    assert served["label"].tolist() == [["no", "yes"][np.argmax(p)] for p in served["scores"]]


def test_a_decision_that_is_no_class_is_not_replaced_by_one(serve, members):
    with scripted(deciding) as server:
        _, client = start_proxy(serve, server.url, members)
        row = {"label": "refer", "scores": [0.6, 0.4], "class_id": 0}
        server.answer = lambda request, body: {"predictions": [row]}
        assert client.post(PREDICT, json={"instances": [[0.4]]}).status_code == 500


@pytest.fixture
def estimator():
    tuned = FixedThresholdClassifier(LogisticRegression(), threshold=THRESHOLD)
    return make_pipeline(StandardScaler(), tuned).fit(MEMBERS[["risk"]], MEMBERS["label"])


GRID = np.linspace(0, 1, 41).tolist()


def own_columns(estimator):
    frame = pd.DataFrame({"risk": GRID})
    own = (estimator.predict(frame) == "yes").astype(int).tolist()
    assert own != estimator.predict_proba(frame).argmax(axis=1).tolist()
    return own


def test_a_served_estimator_keeps_its_threshold_also_behind_a_proxy(serve, members, estimator):
    data = load_data(members)
    hosted = serve(opened(estimator, data), http="127.0.0.1:0")
    addresses = f"{hosted.address}/m", f"{hosted.http_url}/v2/models/m/infer"
    tensor = {"name": "risk", "datatype": "FP64", "shape": [len(GRID), 1], "data": GRID}
    for running in (hosted, *(start_proxy(serve, each, members)[0] for each in addresses)):
        assert over_grpc(running, "label", data, GRID).tolist() == own_columns(estimator)
        reply = httpx.post(f"{running.http_url}/v2/models/m/infer", json={"inputs": [tensor]})
        labels = {each["name"]: each["data"] for each in reply.json()["outputs"]}["predict"]
        assert labels == estimator.predict(pd.DataFrame({"risk": GRID})).tolist()


def test_so_does_one_that_stays_in_its_owners_process(serve, members, estimator, monkeypatch):
    data = load_data(members)
    with caller_process.answering_service(runtime_of(estimator, ModelOptions())) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        runtime = caller_process.CallerProcessRuntime()
        try:
            running = serve(ModelAdapter(runtime, ModelOptions(), data))
            labels = over_grpc(running, "label", data, GRID)
        finally:
            runtime._connection.close()
    assert labels.tolist() == own_columns(estimator)


def test_an_onnx_graph_keeps_its_threshold(serve, members, tmp_path):
    import onnx

    graph = f"""
        <ir_version: 8, opset_import: ["": 17]>
        decide (float[N, 1] risk) => (int64[N, 1] label, float[N, 1] probability) {{
            probability = Identity(risk)
            threshold = Constant <value = float {{{THRESHOLD}}}> ()
            is_above = Greater(risk, threshold)
            label = Cast <to = 7> (is_above)
        }}
    """
    onnx.save(onnx.parser.parse_model(graph), path := tmp_path / "model.onnx")
    data = load_data(members)
    assert over_grpc(serve(opened(path, data)), "label", data).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("policy", [{}, {"decimals": 2}])
@pytest.mark.parametrize("label_type", [int, float])
@pytest.mark.parametrize("scores_of", [lambda risk: risk, lambda risk: [1 - risk, risk]])
def test_labels_in_place_of_scores_are_an_error(serve, members, scores_of, label_type, policy):
    def giving(answer_of):
        return lambda request, body: {"predictions": [*map(answer_of, risks_in(body))]}

    with scripted(giving(scores_of)) as server:
        _, client = start_proxy(serve, server.url, members, disclosure=policy)
        server.answer = giving(lambda risk: label_type(risk > 0.5))
        for _ in range(2):
            reply = client.post(PREDICT, json={"instances": [[0.1], [0.7]]})
            assert reply.status_code == 500 and "where it gave" in reply.json()["error"]
        server.answer = giving(scores_of)
        assert client.post(PREDICT, json={"instances": [[0.1]]}).is_success


def test_a_probability_that_is_written_as_a_whole_number_is_still_served(serve, members):
    def as_javascript_writes(request, body):
        return {"predictions": [int(risk) if risk % 1 == 0 else risk for risk in risks_in(body)]}

    with scripted(as_javascript_writes) as server:
        _, client = start_proxy(serve, server.url, members)
        reply = client.post(PREDICT, json={"instances": [[1], [0]]})
    assert reply.json() == {"predictions": [1.0, 0.0]}


def test_a_guessed_order_of_classes_that_the_members_refute_is_refused(tmp_path):
    tiers = np.arange(300) % 3
    table = pd.DataFrame({"x": tiers, "label": np.array(["low", "mid", "high"])[tiers]})
    table.to_csv(members := tmp_path / "members.csv", index=False)
    (code := tmp_path / "model.py").write_text(
        "import numpy as np\n"
        "def load():\n"
        "    return lambda rows: -5.0 * (np.asarray(rows, float) - np.arange(3)) ** 2\n"
    )

    def served(**options):
        config = ServiceConfig.checked({"members": str(members), "model": options})
        return open_served(f"{code}:load", config).model

    with pytest.raises(LeakgaugeError, match="give --classes low,mid,high"):
        served()
    assert served(classes="low,mid,high").spec.classes == ("low", "mid", "high")
