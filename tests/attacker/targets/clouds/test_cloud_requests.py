"""The clouds' containers, limits and errors. `attack` checks each score against the model."""

import json
from itertools import chain, cycle, repeat

import numpy as np
import pytest

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.targets import BudgetedTarget
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes.upstream.reply_forms import csv_answers
from leakgauge_proto.tensors import MalformedTensor
from servers import clouds
from servers.scripted import CLASSES, scores

each_cloud = pytest.mark.parametrize("cloud", clouds.FRONTS)


def scoring_script(wrap):
    """An owner's own script on Azure ML, which gives `wrap` of the scores."""
    return lambda headers, body: wrap(clouds.azure_container(scores)(headers, body))


def labels(rows):
    return np.argmax(rows, axis=1).tolist()


def selected_outputs(headers, body):
    """SageMaker's XGBoost, when it is set to give several outputs."""
    rows = clouds.xgboost_container(scores)(headers, body)["predictions"]
    made = [{"probability": max(row["score"]), "probabilities": row["score"]} for row in rows]
    return {"predictions": made}


CONTAINERS = {
    "xgboost": ("sagemaker", clouds.xgboost_container(scores)),
    "old xgboost": ("sagemaker", clouds.xgboost_container(scores, is_old=True)),
    "selected outputs": ("sagemaker", selected_outputs),
    "scikit-learn": ("sagemaker", clouds.sklearn_container(scores)),
    "mlflow": ("sagemaker", clouds.mlflow_container(scores)),
    "azure": ("azure", clouds.azure_container(scores)),
    "json in a string": ("azure", scoring_script(lambda rows: json.dumps({"result": rows}))),
    "labels beside scores": (
        "azure",
        scoring_script(lambda rows: {"predictions": labels(rows), "probabilities": rows}),
    ),
    "prebuilt": ("vertex", clouds.prebuilt_container(scores)),
    "automl": ("vertex", clouds.automl_container(scores, CLASSES)),
}


def ask(server, x, classes=CLASSES, endpoint="score", columns=None, **options):
    records = Dataset(x, np.zeros(len(x), int), np.arange(len(x)).astype(str), classes, columns)
    with leakgauge.InferenceTarget(server.url, model_options=server.options | options) as target:
        budgeted = BudgetedTarget(target, description=target.describe(records))
        (answers,) = budgeted.ask(endpoint, records.inputs())
    assert budgeted.failure is None
    return answers


@pytest.mark.parametrize("batch", [59, 3])  # which leave one row, and as many as there are classes
@pytest.mark.parametrize("name", CONTAINERS)
def test_each_container_gives_the_models_scores(name, batch, deploy, attack):
    server = deploy(*CONTAINERS[name])
    assert attack(server.url, server.options | {"batch": batch}).cost.queries == 60


def test_a_script_with_a_key_of_its_own_needs_only_that(deploy, attack):
    server = deploy("azure", lambda headers, body: scores(json.loads(body)["data"]).tolist())
    assert attack(server.url, server.options | {"request": "data"}).cost.queries == 60


def test_xgboosts_labels_are_floats(deploy):
    x = np.random.default_rng(0).normal(size=(30, 3)).astype("f4")
    container = clouds.xgboost_container(lambda rows: scores(rows).argmax(axis=1).astype(float))
    server = deploy("sagemaker", container)
    found = ask(server, x, ("0", "1", "2"), "label", outputs="labels")
    assert found.tolist() == labels(scores(x))


def test_an_automl_regressor_gives_its_value_and_not_a_bound(deploy):
    x = np.arange(12.0).reshape(6, 2)
    server = deploy("vertex", clouds.automl_container(lambda frame: frame.a - 2 * frame.b))
    found = ask(server, x, (), columns=("a", "b"), task="regression")
    assert found.ravel().tolist() == (x[:, 0] - 2 * x[:, 1]).tolist()


@pytest.mark.parametrize(
    ("body", "rows", "answers"),
    [
        (b"0.1,0.9", 2, [0.1, 0.9]),
        (b"0.1,0.9\n", 1, [[0.1, 0.9]]),
        (b"0.1\r\n1e-05\r\n", 2, [0.1, 1e-5]),
        (b"[0.1, 0.9]\n[1.0, 0.0]\n", 2, [[0.1, 0.9], [1, 0]]),
        (b'yes\n"no, never"\n', 2, ["yes", "no, never"]),
    ],
)
def test_csv_replies(body, rows, answers):
    assert csv_answers(body, rows) == answers


@pytest.mark.parametrize("body", [b"", b"0.1,0.2,0.3", b"1\n2\n3", b"\xff\n\xfe"])
def test_a_csv_reply_for_other_rows_is_refused(body):
    with pytest.raises(MalformedTensor):
        csv_answers(body, 2)


@each_cloud
def test_no_request_is_over_the_clouds_limit(cloud, deploy):
    x = np.random.default_rng(0).normal(size=(256, 900)).astype("f4")
    container = {
        "sagemaker": clouds.sklearn_container,
        "azure": clouds.azure_container,
        "vertex": clouds.prebuilt_container,
    }[cloud]
    server = deploy(cloud, container(lambda rows: scores(rows[:, :3])))
    np.testing.assert_allclose(ask(server, x), scores(x[:, :3]), atol=1e-6)
    sizes = [len(body) for *_, body in server.seen]
    assert max(sizes) <= server.max_bytes < sum(sizes)


@each_cloud
def test_a_refusal_for_size_halves_the_batch(cloud, deploy, attack):
    server = deploy(cloud)
    server.max_bytes = 300
    assert attack(server.url, server.options).cost.queries == 60
    assert server.answered >= 6


@each_cloud
@pytest.mark.parametrize("fault", ["throttle", "busy container"])
def test_throttling_is_waited_out_from_the_first_request(cloud, fault, deploy, attack, waits):
    server = deploy(cloud)

    def refuse_twice(request):
        if len(waits) == 2:
            return False
        if fault == "throttle" or cloud == "vertex":
            request.throttle()
        else:
            request.wrap_error(429, "Busy")
        return True

    server.before = refuse_twice
    assert attack(server.url, server.options).cost.queries == 60
    assert waits == [0.5, 1]


@pytest.mark.parametrize("cloud", ["sagemaker", "azure"])
def test_rows_that_timed_out_count_as_unconfirmed(cloud, deploy, attack, waits):
    server = deploy(cloud)
    late = []

    def time_out_once(request):
        if server.answered != 1 or late:
            return False
        late.append(request)
        if cloud == "azure":
            request.reply(b"upstream request timeout", 408)
        else:
            request.wrap_error(0, "Your invocation timed out")
        return True

    server.before = time_out_once
    cost = attack(server.url, server.options).cost
    assert (cost.queries, cost.unconfirmed_queries) == (60, 20)


def test_each_forms_refusal_is_shown_without_the_records(deploy, attack):
    def wrong_width(rows):
        raise ValueError("Feature size is not consistent")

    server = deploy("sagemaker", clouds.xgboost_container(wrong_width))
    with pytest.raises(LeakgaugeError, match=r"As CSV, it gave 424.*Feature size") as refused:
        attack(server.url, server.options)
    assert ".5" not in str(refused.value)


def test_an_endpoint_that_does_not_exist_is_asked_once(deploy, attack):
    server = deploy("sagemaker")

    def refuse(request):
        request.fail(400, "ValidationError", Message="Endpoint a of account 1 not found.")
        return True

    server.before = refuse
    with pytest.raises(LeakgaugeError, match="not found"):
        attack(server.url, server.options)
    assert len(server.seen) == 1


@each_cloud
def test_a_second_model_stops_the_run(cloud, deploy, attack):
    server = deploy(cloud)
    server.traffic = chain(["blue", "blue"], repeat("green"))
    with pytest.raises(LeakgaugeError, match=r"more than one model \('blue', 'green'\)"):
        attack(server.url, server.options)


def test_a_raw_prediction_names_its_model_in_a_header(deploy, attack):
    server = deploy("vertex")
    server.route = server.route.replace(":predict", ":rawPredict")
    server.traffic = cycle(["1", "2"])
    with pytest.raises(LeakgaugeError, match=r"more than one model \('1', '2'\)"):
        attack(server.base + server.route, server.options)


@pytest.mark.parametrize("cloud", ["sagemaker", "azure"])
def test_the_header_that_the_message_names_chooses_one_model(cloud, deploy, attack):
    server = deploy(cloud)
    server.traffic = cycle(["blue", "green"])
    with pytest.raises(LeakgaugeError) as stopped:
        attack(server.url, server.options)
    header = str(stopped.value).partition("--header '")[2].partition("'")[0]
    chosen = [header.replace("NAME", "green")]
    assert len(attack(server.url, server.options, headers=chosen).scores) == 60
