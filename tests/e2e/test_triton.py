"""A real Triton server, queried directly and through the proxy, over gRPC and REST."""

import os
import signal

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

import leakgauge
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from servers import real
from servers.scripted import WEIGHTS, scores, write_records

PORTS = """
input {{ name: "x" data_type: TYPE_FP32 dims: 3 }}
output {{ name: "logits" data_type: TYPE_{} dims: 3 label_filename: "labels.txt" }}
output {{ name: "embedding" data_type: TYPE_FP32 dims: 3 }}
"""
CONFIGS = {
    "eight": "max_batch_size: 8" + PORTS.format("FP32"),
    "rowless": PORTS.format("FP32"),
    "half": "max_batch_size: 64" + PORTS.format("FP16"),
}
CLIENTS = {"grpc": tritonclient.grpc, "http": tritonclient.http}
both = pytest.mark.parametrize("transport", CLIENTS)


@pytest.fixture(scope="module")
def triton(tmp_path_factory):
    with real.triton(WEIGHTS, CONFIGS, tmp_path_factory.mktemp("triton")) as running:
        yield running


def address(triton, transport, name):
    host = triton[1][transport]
    return f"{host}/{name}" if transport == "grpc" else f"http://{host}/v2/models/{name}/infer"


@pytest.fixture
def proxy(triton, serve, tmp_path):
    def start(transport, name):
        write_records(members := tmp_path / "members.csv")
        config = {
            "upstream": {"address": address(triton, transport, name)},
            "members": str(members),
        }
        served = open_served(None, ServiceConfig.checked(config | {"table": {"label": "label"}}))
        running = serve(served.model, served.training_set, http="127.0.0.1:0")
        return {"grpc": running.address, "http": running.http_url.removeprefix("http://")}

    return start


@both
@pytest.mark.parametrize(("name", "requests"), [("eight", 8), ("rowless", 60), ("half", 1)])
def test_it_is_attacked_directly(triton, tmp_path, transport, name, requests):
    x = write_records(data := tmp_path / "data.csv")
    given = {"method": "loss", "data": data, "label": "label", "out": tmp_path / "run"}
    run = leakgauge.attack(address(triton, transport, name), **given)
    assert (run.cost.queries, run.cost.requests, run.cost.refusals) == (60, requests, 0)
    expected = scores(x, 2 * WEIGHTS).max(axis=1)  # the latest version's
    np.testing.assert_allclose(np.exp(run.scores[np.argsort(run.ids)]), expected, 1e-5)


@both
@pytest.mark.parametrize("name", CONFIGS)
def test_its_clients_work_unchanged_through_the_proxy(triton, proxy, transport, name):
    def ask(module, host):
        rows = np.float32([[1, 0, 0.25], [0, 1, 0.5]])[0 if name == "rowless" else slice(None)]
        tensor = module.InferInput("x", rows.shape, "FP32").set_data_from_numpy(rows)
        as_json = {"as_json": True} if module is tritonclient.grpc else {}
        with module.InferenceServerClient(host) as client:
            said = client.get_model_metadata(name, **as_json)
            config = client.get_model_config(name, **as_json)
            found = [said["versions"], said["inputs"], said["outputs"][0]]
            found += [
                config.get("config", config)["input"][0][key] for key in ("dims", "data_type")
            ]
            for version, count in [("", 0), ("1", 0), ("", 2 * (name != "half"))]:
                wanted = [module.InferRequestedOutput("logits", class_count=count)]
                reply = client.infer(name, [tensor], version, wanted).as_numpy("logits")
                found += [reply.dtype, reply.tolist()]
            if module is tritonclient.grpc:
                request = module.service_pb2.ModelInferRequest(model_name=name)
                typed = request.inputs.add(name="x", datatype="FP32", shape=rows.shape)
                typed.contents.fp32_contents.extend(rows.ravel())
                request.outputs.add(name="logits")
                found += client._client_stub.ModelInfer(request).raw_output_contents
        return found

    fronts = proxy(transport, name)
    for kind, module in CLIENTS.items():
        assert ask(module, fronts[kind]) == ask(module, triton[1][kind])


def test_what_is_not_offered_is_refused_by_name(proxy):
    fronts = proxy("http", "eight")
    for kind, module in CLIENTS.items():
        tensor = module.InferInput("x", (20, 3), "FP32").set_data_from_numpy(np.ones((20, 3), "f4"))
        with module.InferenceServerClient(fronts[kind]) as client:
            reply = client.infer("eight", [tensor])
            assert reply.as_numpy("logits").shape == (20, 3) and reply.as_numpy("embedding") is None
            with pytest.raises(
                InferenceServerException, match=r"does not offer .*(ModelStatistics|stats)"
            ):
                client.get_inference_statistics("eight")
            with pytest.raises(InferenceServerException, match="shared_memory_region"):
                client.infer("eight", [tensor.set_shared_memory("region", 240)])
    with tritonclient.grpc.InferenceServerClient(fronts["grpc"]) as client:
        assert client.is_model_ready("eight", "1") and not client.is_model_ready("eight", "../half")


def test_ready_follows_it(triton, proxy):
    def readiness():
        for fronts in proxies:
            for kind, module in CLIENTS.items():
                with module.InferenceServerClient(fronts[kind]) as client:
                    assert client.is_server_live()
                    yield from (client.is_server_ready(), client.is_model_ready("eight"))

    proxies = [proxy(transport, "eight") for transport in CLIENTS]
    assert all(readiness())
    os.killpg(triton[0].pid, signal.SIGKILL)
    triton[0].wait()
    assert not any(readiness())
