import threading
from contextlib import ExitStack

import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from e2e.processes import eventually, own_channel
from helpers import Linear
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.prediction_pb2_grpc import PredictionServiceStub
from leakgauge_proto.tensors import encode

KEY = "k" * 16


@pytest.mark.parametrize(
    "method",
    [
        "/grpc.health.v1.Health/Check",
        "/grpc.health.v1.Health/Watch",
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
        "/inference.GRPCInferenceService/ModelReady",
        "/inference.GRPCInferenceService/ServerLive",
        "/leakgauge.v1.PredictionService/Score",
    ],
)
def test_calls_with_no_key_and_no_message_do_not_starve_a_client_with_a_key(serve, method):
    running = serve(Linear([1.0]), keys=[{"client": "app", "key": KEY, "scopes": ["score"]}])
    finished = threading.Event()

    def silence():
        finished.wait(60)
        yield from ()

    with ExitStack() as stack:
        channels = [stack.enter_context(own_channel(running.address)) for _ in range(11)]
        stack.callback(finished.set)
        idle = [each.stream_unary(method).future(silence()) for each in channels[1:] * 16]
        eventually(lambda: sum(call.done() for call in idle) >= 128, 10)
        request = wire.ScoreRequest(inputs=encode(np.zeros((1, 1), np.float32)))
        reply = PredictionServiceStub(channels[0]).Score(
            request, 10, [("authorization", f"Bearer {KEY}")]
        )
        assert reply.ByteSize()
        health = health_pb2_grpc.HealthStub(channels[0]).Check(health_pb2.HealthCheckRequest(), 10)
        assert health.status == health.SERVING
