"""KServe's own REST app and gRPC servicer, on loopback: its launcher binds every address.

Run in KServe's environment, with a pickled estimator, the HTTP port and the gRPC port.
"""

import asyncio
import sys

import grpc
import joblib
import kserve
import uvicorn
from kserve.model_server import app
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.grpc import grpc_predict_v2_pb2_grpc, interceptors, servicer
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.server import RESTServer
from kserve.utils.utils import get_predict_input, get_predict_response


class Estimator(kserve.Model):
    def __init__(self, path):
        super().__init__("clinic")
        self.estimator, self.ready = joblib.load(path), True

    def predict(self, payload, headers=None):
        scores = self.estimator.predict_proba(get_predict_input(payload))
        return get_predict_response(payload, scores, self.name)


async def main(path, http_port, grpc_port):
    (models := kserve.ModelRepository()).update(Estimator(path))
    parts = DataPlane(models), ModelRepositoryExtension(models)
    server = grpc.aio.server(interceptors=[interceptors.ExceptionToStatusInterceptor()])
    grpc_predict_v2_pb2_grpc.add_GRPCInferenceServiceServicer_to_server(
        servicer.InferenceServicer(*parts), server
    )
    server.add_insecure_port(f"127.0.0.1:{grpc_port}")
    await server.start()
    RESTServer("kserve.model_server:app", *parts, int(http_port)).create_application()
    await uvicorn.Server(uvicorn.Config(app, "127.0.0.1", int(http_port))).serve()


asyncio.run(main(*sys.argv[1:]))
