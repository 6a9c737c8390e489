"""The ceiling: grpcio, and a reply that costs nothing. Prints its port."""

import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

handler = grpc.unary_unary_rpc_method_handler(lambda request, _: bytes(len(request) // 78))
routes = grpc.method_handlers_generic_handler("bare", {"Score": handler})
server = grpc.server(ThreadPoolExecutor(4), [routes])
print(server.add_insecure_port("127.0.0.1:0"), flush=True)
server.start()
sys.stdin.read()
