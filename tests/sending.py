"""A client that sends records to a running service."""

from e2e.processes import own_channel
from leakgauge_proto import calls
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.channels import bearer
from leakgauge_proto.prediction_pb2_grpc import PredictionServiceStub
from leakgauge_proto.tensors import encode


def send(service, inputs, client="anonymous", key=None):
    """Asks for scores in one request, and gives how many rows were answered."""
    headers = [(calls.CLIENT_HEADER, client), *bearer(key)]
    with own_channel(service.address) as channel:
        request = wire.ScoreRequest(inputs=encode(inputs))
        return PredictionServiceStub(channel).Score(request, 60, headers).probabilities.shape[0]
