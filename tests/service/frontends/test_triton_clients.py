"""Triton's ways, on a stand-in that needs no install. It has BF16, which `make servers` lacks."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import ml_dtypes
import numpy as np
import pytest
import tritonclient.grpc as triton
from hypothesis import given
from hypothesis.extra import numpy as arrays
from scipy.special import softmax
from tritonclient.grpc import service_pb2, service_pb2_grpc

import leakgauge
from leakgauge_proto import inference
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from servers.real import certificate
from servers.scripted import WEIGHTS, write_records

TOKEN = "t" * 1500


class StandIn(service_pb2_grpc.GRPCInferenceServiceServicer):
    def __init__(self, max_batch_size):
        self.max_batch_size, self.shape = max_batch_size, [-1, 3] if max_batch_size else [3]

    def ModelMetadata(self, request, context):
        self.headers = dict(context.invocation_metadata())
        said = service_pb2.ModelMetadataResponse()
        said.inputs.add(name="x", datatype="BF16", shape=self.shape)
        said.outputs.add(name="logits", datatype="BF16", shape=self.shape)
        return said

    def ModelConfig(self, request, context):
        return service_pb2.ModelConfigResponse(config={"max_batch_size": self.max_batch_size})

    def ModelInfer(self, request, context):
        (tensor,) = request.inputs
        fits = len(tensor.shape) == len(self.shape) and tensor.shape[0] <= (
            self.max_batch_size or 3
        )
        if not fits or tensor.datatype != "BF16":
            context.abort(grpc.StatusCode.INVALID_ARGUMENT, "unexpected shape or datatype")
        x = np.frombuffer(request.raw_input_contents[0], ml_dtypes.bfloat16).reshape(tensor.shape)
        reply = service_pb2.ModelInferResponse(raw_output_contents=[logits_of(x).tobytes()])
        reply.outputs.add(name="logits", datatype="BF16", shape=tensor.shape)
        return reply


def logits_of(x):
    return (x.astype(float) @ WEIGHTS).astype(ml_dtypes.bfloat16)


@contextmanager
def running(servicer, credentials=None):
    server = grpc.server(ThreadPoolExecutor(2))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(servicer, server)
    bind = (
        (lambda at: server.add_secure_port(at, credentials))
        if credentials
        else server.add_insecure_port
    )
    port = bind("127.0.0.1:0")
    server.start()
    try:
        yield server, f"127.0.0.1:{port}/m"
    finally:
        server.stop(0).wait()


@given(arrays.arrays("f4", 8))
def test_bfloat16_is_rounded_as_ml_dtypes_rounds_it(values):
    request = inference.message("ModelInferRequest")()
    inference.add_tensor(request.inputs, request.raw_input_contents, "x", values, "BF16")
    found = inference.read_tensors(request.inputs, request.raw_input_contents)["x"]
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(found, values.astype(ml_dtypes.bfloat16).astype("f4"))


@pytest.mark.parametrize(("max_batch_size", "requests"), [(8, 8), (0, 60)])
def test_its_batches_and_types_directly_and_through_the_proxy(
    serve, tmp_path, max_batch_size, requests
):
    x = write_records(data := tmp_path / "data.csv")
    with running(StandIn(max_batch_size)) as (server, address):
        run = leakgauge.attack(address, method="loss", data=data, label="label", out=tmp_path)
        expected = softmax(logits_of(x).astype(float), axis=1).max(axis=1)
        np.testing.assert_allclose(np.exp(run.scores[np.argsort(run.ids)]), expected, 1e-5)
        assert run.cost.requests == requests
        config = {
            "upstream": {"address": address},
            "members": str(data),
            "table": {"label": "label"},
        }
        front = serve(open_served(None, ServiceConfig.checked(config)).model).address
        rows = np.float32(x[:20] if max_batch_size else x[0])
        request = service_pb2.ModelInferRequest(model_name="m")
        typed = request.inputs.add(name="x", datatype="FP32", shape=rows.shape)
        typed.contents.fp32_contents.extend(rows.ravel())
        with triton.InferenceServerClient(front) as client:
            reply = client._client_stub.ModelInfer(request)
            assert (reply.outputs[0].datatype, reply.outputs[0].shape) == ("BF16", [*rows.shape])
            assert reply.raw_output_contents == [logits_of(rows).tobytes()]
            assert client.is_server_ready() and client.is_model_ready("m")
            server.stop(0).wait()
            assert not (client.is_server_ready() or client.is_model_ready("m"))


def test_an_upstream_behind_a_gateway(tmp_path, monkeypatch):
    own, theirs = certificate(tmp_path, "client"), certificate(tmp_path, "server")
    pair = [file.read_bytes() for file in theirs[::-1]]
    write_records(tmp_path / "data.csv")
    monkeypatch.setenv("TOKEN", TOKEN)
    with running(
        upstream := StandIn(8), grpc.ssl_server_credentials([pair], own[0].read_bytes(), True)
    ) as (_, address):
        text = f"""
            members = "data.csv"
            table.label = "label"
            [upstream]
            address = "{address}"
            key = {{ env = "TOKEN" }}
            headers = {{ X-Team = "blue" }}
            ca_certificate = "server.crt"
        """
        (file := tmp_path / "service.toml").write_text(text)
        with pytest.raises(leakgauge.LeakgaugeError, match="UNAVAILABLE"):
            open_served(None, ServiceConfig.from_file(file))
        file.write_text(text + 'client_certificate = "client.crt"\nclient_key = "client.key"')
        assert open_served(None, ServiceConfig.from_file(file)).model.spec.shape == (3,)
        (tmp_path / "both.pem").write_bytes(b"".join(each.read_bytes() for each in own))
        file.write_text(text + 'client_certificate = "both.pem"')
        assert open_served(None, ServiceConfig.from_file(file)).model.spec.shape == (3,)
    assert (upstream.headers["authorization"], upstream.headers["x-team"]) == (
        f"Bearer {TOKEN}",
        "blue",
    )
