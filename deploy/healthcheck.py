"""Exits 0 if the service at the given HOST:PORT, without TLS, says that it is serving."""

import sys

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

with grpc.insecure_channel(sys.argv[1], [("grpc.enable_http_proxy", 0)]) as channel:
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=3)
sys.exit(reply.status != health_pb2.HealthCheckResponse.SERVING)
