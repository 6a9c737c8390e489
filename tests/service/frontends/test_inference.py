import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import skops.io
import tritonclient.grpc as triton
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

import leakgauge
from e2e.processes import eventually
from helpers import Linear, counter
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, open_runtime
from leakgauge_models.runtimes.upstream import UpstreamRuntime
from leakgauge_proto import inference
from leakgauge_proto.tensors import MalformedTensor
from leakgauge_service.log.query_log import read_entries
from owners import features, patients, triton_inputs

ROWS = np.array([[1, 0], [0, 1], [0.25, 0.5]], np.float32)
KEY = "a-key-for-labels-only"


def infer(address, outputs=(), rows=ROWS, name="m", **options):
    wanted = [triton.InferRequestedOutput(each) for each in outputs]
    with triton.InferenceServerClient(address) as client:
        return client.infer(name, triton_inputs({"input": rows}), outputs=wanted, **options)


def test_tritonclient_is_answered_counted_and_limited(serve):
    running = serve(Linear([2.0, -2.0]), name="m", limits={"rate": "6/hour"})
    with triton.InferenceServerClient(running.address) as client:
        assert client.is_server_ready() and client.is_model_ready("m")
        assert not client.is_model_ready("other")
        assert client.get_model_metadata("m").inputs[0].shape == [-1, 2]
    reply = infer(running.address, request_id="r1")
    assert reply.get_response().id == "r1"
    np.testing.assert_allclose(
        reply.as_numpy("predict_proba")[:, 0], [0.8808, 0.1192, 0.3775], 1e-3
    )
    assert infer(running.address, ["predict"]).as_numpy("predict").ravel().tolist() == [
        *(b"a", b"b", b"b")
    ]
    with pytest.raises(InferenceServerException, match=r"RESOURCE_EXHAUSTED.*retry in"):
        infer(running.address)
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        infer(running.address, name="other")
    for endpoint in ("score", "label"):
        assert counter(running.metrics_url, "leakgauge_queries_total", endpoint=endpoint) == 3
    outcomes = [entry["outcome"] for entry in read_entries(running.core.log.path)]
    assert outcomes == ["ok", "ok", "ok", "rate_limited", "no_such_model"]


def test_keys_scopes_and_disclosure_apply(serve):
    keys = [{"client": "c", "key": KEY, "scopes": ["label"]}]
    address = serve(Linear([2.0, -2.0]), keys=keys).address
    with pytest.raises(InferenceServerException, match="UNAUTHENTICATED"):
        infer(address)
    headers = {"authorization": f"Bearer {KEY}"}
    assert infer(address, headers=headers).as_numpy("predict_proba") is None
    with pytest.raises(InferenceServerException, match="PERMISSION_DENIED"):
        infer(address, ["predict", "predict_proba"], headers=headers)
    address = serve(Linear([2.0, -2.0]), disclosure={"top_k": 1, "decimals": 1}).address
    shown = infer(address).as_numpy("predict_proba")
    np.testing.assert_array_equal(shown, np.float32([[0.9, 0], [0, 0.9], [0, 0.6]]))


def test_typed_contents_are_answered_in_kind_and_bad_ones_refused(serve):
    with grpc.insecure_channel(serve(Linear([2.0, -2.0])).address) as channel:
        stub, request = (
            service_pb2_grpc.GRPCInferenceServiceStub(channel),
            service_pb2.ModelInferRequest(),
        )
        tensor = request.inputs.add(name="x", datatype="INT32", shape=[1, 2])
        tensor.contents.int_contents.extend([1, 1])
        reply = stub.ModelInfer(request)
        assert reply.outputs[0].contents.fp32_contents == [0.5, 0.5]
        assert not reply.raw_output_contents
        for shape in ([2, 2], [-1, 2], [2, 1]):
            tensor.shape[:] = shape
            with pytest.raises(grpc.RpcError) as refused:
                stub.ModelInfer(request)
            assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_text_columns_reach_a_pipeline_intact(serve, clinic):
    path, table = clinic / "model.skops", features(patients())[:50]
    model = ModelAdapter(open_runtime(path, ModelOptions()), ModelOptions(), None)
    with triton.InferenceServerClient(serve(model).address) as client:
        reply = client.infer("m", triton_inputs(table[table.columns[::-1]]))
    original = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    np.testing.assert_allclose(reply.as_numpy("predict_proba"), original.predict_proba(table), 1e-6)


@given(
    arrays.arrays(st.sampled_from(["?", "i1", "u2", "i8", "u8", "f4", "f8"]), (2, 3)), st.booleans()
)
def test_tensors_survive_both_forms(array, raw):
    request = inference.message("ModelInferRequest")()
    inference.add_tensor(request.inputs, request.raw_input_contents if raw else None, "x", array)
    found = inference.read_tensors(request.inputs, request.raw_input_contents)["x"]
    np.testing.assert_array_equal(found, array, strict=True)


@given(st.binary(max_size=24), st.sampled_from(["BYTES", "FP32", "BOOL", "BF16", "FP8"]))
def test_any_bytes_give_a_tensor_or_a_refusal(raw, datatype):
    request = inference.message("ModelInferRequest")(raw_input_contents=[raw])
    request.inputs.add(name="x", datatype=datatype, shape=[2])
    try:
        assert inference.read_tensors(request.inputs, request.raw_input_contents)["x"].shape == (2,)
    except MalformedTensor as error:
        assert len(str(error)) < 150


class Moody(service_pb2_grpc.GRPCInferenceServiceServicer):
    """An upstream on tritonclient's own stubs, with a lone logit and an embedding."""

    mood, deadline, woken = "well", None, threading.Event()

    def ModelMetadata(self, request, context):
        said = service_pb2.ModelMetadataResponse()
        said.inputs.add(name="x", datatype="FP32", shape=[-1, 2])
        said.outputs.add(name="embedding", datatype="FP32", shape=[-1, 2])
        said.outputs.add(name="logit", datatype="FP32", shape=[-1])
        return said

    def ModelInfer(self, request, context):
        self.deadline = context.time_remaining()
        if self.mood == "rude":
            context.abort(grpc.StatusCode.INTERNAL, "Traceback: /secret/path")
        if self.mood == "slow":
            self.woken.wait(30)
        rows = np.frombuffer(request.raw_input_contents[0], "<f4").reshape(-1, 2)
        logits = 3 * rows[:, 0] - 1
        logits, kind = (
            ((logits > 0).astype("<i8"), "INT64") if self.mood == "terse" else (logits, "FP32")
        )
        reply = service_pb2.ModelInferResponse(
            raw_output_contents=[rows.tobytes(), logits.tobytes()]
        )
        reply.outputs.add(name="embedding", datatype="FP32", shape=rows.shape)
        reply.outputs.add(name="logit", datatype=kind, shape=logits.shape)
        return reply


def test_an_upstream_that_is_rude_terse_slow_or_down(serve):
    upstream, server = Moody(), grpc.server(ThreadPoolExecutor(2))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(upstream, server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}/m"
    server.start()
    model = ModelAdapter(UpstreamRuntime(address, ModelOptions()), ModelOptions(), None)
    running = serve(model, limits={"quota": 9})
    reply = infer(running.address, client_timeout=20)
    assert reply.as_numpy("logit").tolist() == [2, -1, -0.25] and 0 < upstream.deadline <= 21
    assert reply.as_numpy("embedding") is None
    for upstream.mood, said in [
        ("rude", "INTERNAL. the upstream failed$"),
        ("terse", "labels where scores were asked"),
        ("slow", "DEADLINE_EXCEEDED"),
    ]:
        with pytest.raises(InferenceServerException, match=said):
            infer(running.address, client_timeout=2 if upstream.mood == "slow" else 20)
    eventually(lambda: [*read_entries(running.core.log.path)][-1]["outcome"] == "timed_out")
    upstream.woken.set()
    server.stop(0).wait()
    with pytest.raises(InferenceServerException, match=r"UNAVAILABLE. the upstream cannot be"):
        infer(running.address)
    with leakgauge.RemoteTarget(running.address) as remote:
        # The answered request is charged, and so is the one whose caller did not wait.
        assert remote.describe().quota_remaining == 3


def test_rounded_scores_do_not_change_the_label(serve):
    """Both round to 0.5, and the second class leads."""
    running = serve(Linear([0.0, -0.1]), disclosure={"decimals": 1})
    reply = infer(running.address, ["predict", "predict_proba"], rows=ROWS[1:2])
    assert reply.as_numpy("predict_proba").tolist() == [[0.5, 0.5]]
    assert reply.as_numpy("predict").tolist() == [[b"b"]]


class Versioned(service_pb2_grpc.GRPCInferenceServiceServicer):
    """Version 2, the default, has twice the slope. It also gives a label, and a leaf's number."""

    def ModelMetadata(self, request, context):
        said = service_pb2.ModelMetadataResponse(versions=["1", "2"])
        said.inputs.add(name="x", datatype="FP32", shape=[-1, 2])
        said.outputs.add(name="logit", datatype="FP32", shape=[-1])
        return said

    def ModelInfer(self, request, context):
        if (version := request.model_version or "2") not in ("1", "2"):
            context.abort(grpc.StatusCode.NOT_FOUND, "no such version")
        rows = np.frombuffer(request.raw_input_contents[0], "<f4").reshape(-1, 2)
        logits = int(version) * (3 * rows[:, 0] - 1)
        outputs = {"logit": logits, "verdict": logits > 0, "leaf": rows[:, 1] > 0}
        reply = service_pb2.ModelInferResponse(model_version=version)
        for name, values in outputs.items():
            kind, dtype = ("FP32", "<f4") if name == "logit" else ("INT64", "<i8")
            reply.outputs.add(name=name, datatype=kind, shape=values.shape)
            reply.raw_output_contents.append(values.astype(dtype).tobytes())
        return reply


@pytest.fixture
def proxy(serve):
    server = grpc.server(ThreadPoolExecutor(2))
    service_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(Versioned(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}/m"
    server.start()
    yield serve(
        ModelAdapter(UpstreamRuntime(address, ModelOptions()), ModelOptions(), None)
    ).address
    server.stop(0).wait()


def test_an_integer_output_that_is_not_the_label_is_withheld(proxy):
    reply = infer(proxy)
    assert reply.as_numpy("verdict").tolist() == [1, 0, 0] and reply.as_numpy("leaf") is None


def test_a_model_version_is_passed_on(proxy, serve):
    for asked, answered, logit in (("1", "1", 2), ("", "2", 4)):
        reply = infer(proxy, model_version=asked)
        assert (reply.get_response().model_version, reply.as_numpy("logit")[0]) == (answered, logit)
    with pytest.raises(InferenceServerException, match="NOT_FOUND"):
        infer(proxy, model_version="3")
    local = infer(serve(Linear([2.0, -2.0])).address, model_version="3")
    assert local.get_response().model_version == ""


@pytest.mark.parametrize("value", ["tall", 1e300, -np.inf])
def test_a_bad_value_in_a_column_of_numbers_is_the_callers_fault(serve, clinic, value):
    path, table = clinic / "model.skops", features(patients())[:2]
    model = ModelAdapter(open_runtime(path, ModelOptions()), ModelOptions(), None)
    with (
        triton.InferenceServerClient(serve(model).address) as client,
        pytest.raises(InferenceServerException, match="INVALID_ARGUMENT"),
    ):
        client.infer("m", triton_inputs(table.assign(bmi=value)))
