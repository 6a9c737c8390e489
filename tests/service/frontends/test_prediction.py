import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import grpc
import numpy as np
import pytest
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from scipy.special import expit

from helpers import Linear, counter, fetch
from leakgauge import LeakgaugeError
from leakgauge_proto import calls
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.prediction_pb2_grpc import PredictionServiceStub
from leakgauge_proto.tensors import decode, encode
from leakgauge_service.log.query_log import read_entries

Code = grpc.StatusCode
KEYS = [
    {"client": "app", "key": "a" * 16, "scopes": ["label"]},
    {"client": "owner", "key": "o" * 16, "scopes": ["score", "operator"]},
]


def model():
    return Linear(np.ones((1, 2, 2)), -1)


def rows(count, value=0.5):
    return encode(np.full((count, 1, 2, 2), value, np.float32))


def channel(service):
    return grpc.insecure_channel(service.address, [("grpc.enable_http_proxy", 0)])


def stub(service):
    return PredictionServiceStub(channel(service))


def score(service, count, **headers):
    metadata = [(f"x-leakgauge-{name}", value) for name, value in headers.items()]
    return stub(service).Score(wire.ScoreRequest(inputs=rows(count)), metadata=metadata)


def refused(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value


def outcomes(service):
    return [entry["outcome"] for entry in read_entries(service.core.log.path)]


def test_the_model_endpoints(serve):
    service = serve(model())
    scores = decode(score(service, 2).probabilities, wire.DTYPE_FLOAT32, "")
    np.testing.assert_allclose(scores, [expit([1, -1])] * 2, rtol=1e-6)
    label = stub(service).Label(wire.LabelRequest(inputs=rows(1, 0)))
    assert decode(label.labels, wire.DTYPE_INT64, "").tolist() == [1]
    assert [field.name for field in label.DESCRIPTOR.fields] == ["labels", "blocked"]
    asked = wire.GradientRequest(inputs=rows(1), labels=encode(np.array([0])))
    assert (decode(stub(service).Gradient(asked).gradient, wire.DTYPE_FLOAT32, "") == -1).all()


def test_health_and_reflection(serve):
    opened = channel(serve(model()))
    asked = health_pb2.HealthCheckRequest(service=calls.SERVICE)
    assert health_pb2_grpc.HealthStub(opened).Check(asked).status == 1
    assert calls.SERVICE in ProtoReflectionDescriptorDatabase(opened).get_services()


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (None, "dtype float32"),
        (encode(np.ones((1, 1, 2, 2), int)), "dtype float32"),
        (encode(np.ones((1, 4))), "shape [rows, 1, 2, 2]"),
        (wire.Tensor(dtype=1, shape=[-1, 1, 2, 2], data=bytes(16)), "negative dimension"),
        (wire.Tensor(dtype=1, shape=[2, 1, 2, 2], data=bytes(16)), "disagrees"),
        (rows(0), "empty"),
        (rows(1, np.nan), "NaN"),
        (rows(1, 217), "[0, 1]"),
    ],
)
def test_a_bad_batch_is_refused_logged_and_counted(serve, tensor, cause):
    service = serve(linear := model())
    before = linear.rows_seen
    error = refused(stub(service).Score, wire.ScoreRequest(inputs=tensor))
    assert error.code() == Code.INVALID_ARGUMENT
    assert cause in error.details() and "217" not in error.details()
    assert linear.rows_seen == before
    score(service, 1)
    assert outcomes(service) == ["invalid", "ok"]
    assert counter(service.metrics_url, "leakgauge_requests_total", outcome="invalid") == 1
    assert counter(service.metrics_url, "leakgauge_queries_total") == 1


def test_bad_labels_names_and_bytes(serve):
    service = serve(model())
    asked = wire.GradientRequest(inputs=rows(1), labels=encode(np.array([2])))
    assert "labels must lie in [0, 1]" in refused(stub(service).Gradient, asked).details()
    raw = channel(service).unary_unary(f"/{calls.SERVICE}/Score")
    assert "not a ScoreRequest" in refused(raw, b"\xff\xff\xff").details()
    assert "name" in refused(score, service, 1, client='=cmd"}').details()
    assert outcomes(service) == ["invalid"] * 3


@pytest.mark.parametrize(
    ("count", "outcome"), [(11, "too_large"), (100, "too_large"), (100_000, "unreadable")]
)
def test_an_oversized_request_has_no_hint_and_is_logged(serve, count, outcome):
    service = serve(model(), limits={"max_rows": 10, "max_bytes": 1024})
    error = refused(score, service, count)
    assert error.code() == Code.RESOURCE_EXHAUSTED
    assert calls.PUSHBACK_TRAILER not in dict(error.trailing_metadata())
    serve.stop_all()
    assert outcomes(service) == [outcome]


def test_keys_and_scopes(serve):
    service = serve(model(), keys=KEYS, endpoints=["score", "label"])
    app, asked = [("authorization", f"Bearer {'a' * 16}")], wire.ScoreRequest(inputs=rows(1))
    wrong = [("authorization", f"Bearer {'b' * 16}")]
    assert refused(score, service, 1).code() == Code.UNAUTHENTICATED
    assert refused(stub(service).Score, asked, metadata=wrong).code() == Code.UNAUTHENTICATED
    assert refused(stub(service).Score, asked, metadata=app).code() == Code.PERMISSION_DENIED
    exposure = refused(stub(service).Exposure, wire.ExposureRequest(), metadata=app)
    assert exposure.code() == Code.PERMISSION_DENIED
    gradient = refused(stub(service).Gradient, wire.GradientRequest(), metadata=app)
    assert gradient.code() == Code.UNIMPLEMENTED
    posing = [*app, ("x-leakgauge-client", "owner")]
    described = stub(service).Describe(wire.DescribeRequest(), metadata=posing)
    assert (described.client, described.endpoints) == ("app", ["label"])


def test_a_rate_counts_queries_and_hints_when_the_whole_request_fits(serve):
    service = serve(model(), limits={"rate": "10/hour", "quota": 100})
    score(service, 8)
    trailers = dict(refused(score, service, 3).trailing_metadata())
    hint = error_details_pb2.RetryInfo()
    assert status_pb2.Status.FromString(trailers[calls.STATUS_TRAILER]).details[1].Unpack(hint)
    assert 3500 < hint.retry_delay.seconds <= 3600
    assert int(trailers[calls.PUSHBACK_TRAILER]) == hint.retry_delay.ToMilliseconds()
    assert "never pass" in refused(score, service, 11).details()
    score(service, 2)
    score(service, 10, client="another")
    assert stub(service).Describe(wire.DescribeRequest()).limits.quota_remaining == 90


def test_racing_callers_never_overspend_a_quota_and_it_survives_a_restart(serve, tmp_path):
    service = serve(model(), log=tmp_path / "log", limits={"quota": 100})
    with ThreadPoolExecutor(8) as threads:
        errors = [f.exception() for f in [threads.submit(score, service, 7) for _ in range(40)]]
    assert errors.count(None) == 14
    serve.stop_all()
    service = serve(model(), log=tmp_path / "log", limits={"quota": 100})
    error = refused(score, service, 3)
    assert "2 queries left" in error.details()
    assert calls.PUSHBACK_TRAILER not in dict(error.trailing_metadata())


def test_a_failing_model_tells_the_caller_nothing_and_costs_no_quota(serve):
    service = serve(linear := model(), limits={"quota": 5})
    linear.weights = "secret"
    error = refused(score, service, 5)
    assert (error.code(), error.details()) == (Code.INTERNAL, "the service failed on this request")
    assert service.core.allowances.quota_remaining("anonymous") == 5


def test_nothing_is_answered_unlogged(serve):
    service = serve(model())
    with sqlite3.connect(service.core.log.path) as database:
        database.execute("DROP TABLE requests")
    assert refused(score, service, 1).code() == Code.UNAVAILABLE
    assert counter(service.metrics_url, "leakgauge_queries_total") == 0


def test_the_log_holds_keyed_fingerprints_and_no_input(serve):
    marks = []
    for service in (serve(model()), serve(model())):
        score(service, 2)
        with sqlite3.connect(service.core.log.path) as database:
            marks += database.execute("SELECT fingerprints FROM requests").fetchone()
        assert service.core.log.path.stat().st_mode & 0o077 == 0
    assert len(marks[0]) == 16 and marks[0][:8] == marks[0][8:] and marks[0] != marks[1]


def test_made_up_names_do_not_grow_the_metrics(serve):
    service = serve(model())
    for number in range(150):
        score(service, 1, client=f"c{number}")
    assert fetch(service.metrics_url).count("leakgauge_queries_total{") == 101
    assert counter(service.metrics_url, "leakgauge_queries_total") == 150


def test_metrics_behind_a_token(serve):
    service = serve(model(), metrics_token="t" * 16)
    with pytest.raises(HTTPError, match="401"):
        fetch(service.metrics_url)
    assert "leakgauge_queries" in fetch(service.metrics_url, Authorization=f"Bearer {'t' * 16}")


def test_a_port_or_log_in_use_is_refused(serve):
    service = serve(model())
    with pytest.raises(LeakgaugeError, match="in use"):
        serve(model(), listen=service.address)
    with pytest.raises(LeakgaugeError, match="Another service"):
        serve(model(), log=service.core.log.path)


def test_stopping_turns_health_off_and_drains_calls(serve):
    service = serve(linear := model())
    entered, release, logits = threading.Event(), threading.Event(), linear.predict
    linear.predict = lambda inputs: (entered.set(), release.wait(20), logits(inputs))[-1]
    health = health_pb2_grpc.HealthStub(channel(service)).Watch(health_pb2.HealthCheckRequest())
    assert next(health).status == health_pb2.HealthCheckResponse.SERVING
    with ThreadPoolExecutor(2) as threads:
        call = threads.submit(score, service, 3)
        assert entered.wait(20)
        threads.submit(serve.stop_all)
        assert next(health).status == health_pb2.HealthCheckResponse.NOT_SERVING
        health.cancel()
        release.set()
    assert call.result().probabilities.shape == [3, 2]
    assert outcomes(service) == ["ok"]


def test_a_disclosure_policy_closes_the_gradient_endpoint(serve):
    service = serve(model(), disclosure={"decimals": 1})
    scores = decode(score(service, 1).probabilities, wire.DTYPE_FLOAT32, "")
    np.testing.assert_allclose(scores, [[0.7, 0.3]])
    assert refused(stub(service).Gradient, wire.GradientRequest()).code() == Code.UNIMPLEMENTED
