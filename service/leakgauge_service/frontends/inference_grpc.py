"""The Open Inference Protocol over gRPC."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import grpc

from leakgauge_proto.inference import SERVICE, message
from leakgauge_service.frontends.grpc_calls import Body, Headers, Method, receive, service_handler
from leakgauge_service.frontends.inference import InferenceService
from leakgauge_service.frontends.keyless_calls import OpenCalls

# Triton's further calls, which would reach past the policy, or manage the server.
_REFUSED = (
    "ModelStreamInfer",
    "ModelStatistics",
    "TraceSetting",
    "LogSettings",
    "RepositoryIndex",
    "RepositoryModelLoad",
    "RepositoryModelUnload",
    "SystemSharedMemoryStatus",
    "SystemSharedMemoryRegister",
    "SystemSharedMemoryUnregister",
    "CudaSharedMemoryStatus",
    "CudaSharedMemoryRegister",
    "CudaSharedMemoryUnregister",
)


def inference_handlers(
    service: InferenceService, keyless: OpenCalls
) -> list[grpc.GenericRpcHandler]:
    def read(body: Body, name: str) -> Any:
        return receive(body, message(name), service.core.work)

    def keyed(method: Callable[..., Any], name: str) -> Method:
        return lambda body, headers: method(headers, partial(read, body, name))

    def model_ready(body: Body, headers: Headers) -> Any:
        request = read(body, "ModelName")
        return message("Flag")(value=service.is_model_ready(request.name, request.version))

    # Like the health check, the first three need no key and are not logged.
    methods: dict[str, Method] = {
        "ServerLive": lambda body, headers: message("Flag")(value=True),
        "ServerReady": lambda body, headers: message("Flag")(value=service.is_ready()),
        "ModelReady": model_ready,
        "ServerMetadata": keyed(service.server_metadata, "Nothing"),
        "ModelMetadata": keyed(service.model_metadata, "ModelName"),
        "ModelConfig": keyed(service.model_config, "ModelName"),
        "ModelInfer": keyed(service.infer, "ModelInferRequest"),
    }
    refused: dict[str, Any] = {
        name: grpc.stream_stream_rpc_method_handler(partial(_refuse, name)) for name in _REFUSED
    }
    return [
        service_handler(SERVICE, methods, {"ModelReady": keyless}),
        grpc.method_handlers_generic_handler(SERVICE, refused),
    ]


def _refuse(name: str, requests: Iterator[Any], context: grpc.ServicerContext) -> NoReturn:
    context.abort(grpc.StatusCode.UNIMPLEMENTED, f"leakgauge does not offer {name}")
