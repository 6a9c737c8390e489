"""The proxy signs in to a cloud, and the cloud's clients change only their address."""

import json
from itertools import cycle

import httpx
import numpy as np
import pytest

from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from servers import clouds
from servers.scripted import scores, write_records

ROWS = [[0.5, -1, 0.25], [1, 0, 2]]
CSV = "0.5,-1,0.25\n1,0,2\n"
FRAME = {"columns": ["a", "b", "c"], "index": [0, 1], "data": ROWS}
SCORES = scores(ROWS)


@pytest.fixture
def proxy(serve, tmp_path):
    write_records(tmp_path / "members.csv")

    def start(server, passed=(), **config):
        given = {"upstream": {"address": server.url, "pass_fields": passed}, "http": "127.0.0.1:0"}
        records = {"members": str(tmp_path / "members.csv"), "table": {"label": "label"}}
        served = open_served(
            None, ServiceConfig.checked(given | records | {"model": server.options})
        )
        running = serve(served.model, served.training_set, **given, **config)
        return running, httpx.Client(base_url=running.http_url, timeout=20)

    return start


def invoke(running, server, body, content_type, **more):
    """Calls the proxy with AWS's own client."""
    from botocore.session import Session

    client = Session().create_client(
        "sagemaker-runtime", "eu-west-1", endpoint_url=running.http_url
    )
    name = server.route.split("/")[2]
    reply = client.invoke_endpoint(EndpointName=name, Body=body, ContentType=content_type, **more)
    return reply["Body"].read().decode()


def test_an_aws_client_of_xgboost(deploy, proxy):
    server = deploy("sagemaker")
    running, _ = proxy(server)
    lines = invoke(running, server, CSV, "text/csv").splitlines()
    np.testing.assert_allclose(np.loadtxt(lines, delimiter=","), SCORES, 1e-5)
    reply = json.loads(invoke(running, server, CSV, "text/csv", Accept="application/json"))
    np.testing.assert_allclose([row["score"] for row in reply["predictions"]], SCORES, 1e-5)


def test_csv_replies_keep_to_the_policy(deploy, proxy):
    server = deploy("sagemaker")
    _, client = proxy(server, disclosure={"decimals": 1})
    headers = {"content-type": "text/csv"}
    lines = client.post(server.route, content=CSV, headers=headers).text.splitlines()
    assert np.loadtxt(lines, delimiter=",").tolist() == SCORES.round(1).tolist()
    refused = client.post(server.route, content="1,2\n", headers=headers)
    assert refused.status_code == 400
    assert "has 2 cells, and the model takes 3" in refused.text


@pytest.mark.parametrize(
    ("cloud", "container", "body", "key"),
    [
        ("sagemaker", clouds.sklearn_container, ROWS, None),
        ("sagemaker", clouds.mlflow_container, {"dataframe_split": FRAME}, "predictions"),
        ("azure", clouds.azure_container, {"input_data": FRAME}, None),
        ("azure", clouds.azure_container, {"input_data": ROWS}, None),
        ("vertex", clouds.prebuilt_container, {"instances": ROWS}, "predictions"),
    ],
)
@pytest.mark.parametrize("passed", [[], "all"])
def test_a_client_gets_the_clouds_own_form(cloud, container, body, key, passed, deploy, proxy):
    server = deploy(cloud, container(scores))
    _, client = proxy(server, passed)
    reply = client.post(server.route, json=body).raise_for_status().json()
    np.testing.assert_allclose(reply[key] if key else reply, SCORES, 1e-5)
    assert client.get("/health").status_code == 200


def test_a_scoring_scripts_json_stays_in_its_string(deploy, proxy):
    plain = clouds.azure_container(scores)
    server = deploy("azure", lambda *request: json.dumps({"result": plain(*request)}))
    _, client = proxy(server)
    reply = client.post("/score", json={"input_data": FRAME}).json()
    np.testing.assert_allclose(json.loads(reply)["result"], SCORES, 1e-5)


def test_vertexs_parameters_are_refused(deploy, proxy):
    server = deploy("vertex")
    _, client = proxy(server)
    reply = client.post(server.route, json={"instances": ROWS, "parameters": {"top": 1}})
    assert reply.status_code == 400
    assert "parameters is not supported" in reply.text


def test_a_proxy_serves_through_a_rollout_and_warns_once(deploy, proxy, caplog):
    server = deploy("azure")
    server.traffic = cycle(["blue", "green"])
    _, client = proxy(server)
    for _ in range(3):
        client.post("/score", json={"input_data": FRAME}).raise_for_status()
    assert caplog.text.count("more than one model") == 1


def test_callers_learn_nothing_of_the_proxys_credentials(deploy, proxy, accounts, caplog):
    server = deploy("vertex")
    _, client = proxy(server)
    accounts.end_all()
    accounts.is_refusing = True
    reply = client.post(server.route, json={"instances": ROWS})
    assert reply.status_code == 503
    assert "hush" not in reply.text + caplog.text
    accounts.is_refusing = False
    assert client.post(server.route, json={"instances": ROWS}).status_code == 200
