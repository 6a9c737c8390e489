"""Calls that need no key: health, reflection and readiness.

gRPC gives a call a thread before its message has come, so callers who send nothing could hold
every thread. Only a few such calls are kept open, and a new one ends the oldest.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

# Well below the server's threads, and below its calls in progress. A watcher holds no thread.
MAX_WITH_A_THREAD = 32
MAX_WATCHERS = 1024


class OpenCalls:
    """A bounded set of calls. One that does not fit cancels the oldest."""

    def __init__(self, maximum: int) -> None:
        self._maximum = maximum
        self._lock = threading.Lock()
        self._open: dict[grpc.ServicerContext, None] = {}

    def add(self, context: grpc.ServicerContext) -> None:
        with self._lock:
            self._open[context] = None
            if len(self._open) <= self._maximum:
                return
            oldest = next(iter(self._open))
            del self._open[oldest]
        oldest.cancel()

    def remove(self, context: grpc.ServicerContext) -> None:
        with self._lock:
            self._open.pop(context, None)

    @contextmanager
    def holding(self, context: grpc.ServicerContext) -> Iterator[None]:
        self.add(context)
        try:
            yield
        finally:
            self.remove(context)


def health_handler(servicer: Any, waiting: OpenCalls) -> grpc.GenericRpcHandler:
    """Serves health checks, as streams: a unary method waits for its message unseen."""
    watchers = OpenCalls(MAX_WATCHERS)

    def first(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
        with waiting.holding(context):
            request = next(requests, None)
            if request is None:
                context.abort(grpc.StatusCode.INVALID_ARGUMENT, "no whole message arrived")
            return request

    def check(requests: Iterator[Any], context: grpc.ServicerContext) -> Any:
        return servicer.Check(first(requests, context), context)

    def watch(requests: Iterator[Any], context: Any, send: Callable[[Any], None]) -> Any:
        request = first(requests, context)
        watchers.add(context)
        if not context.add_callback(partial(watchers.remove, context)):
            watchers.remove(context)
        # Sending waits for the caller to read.
        with waiting.holding(context):
            return servicer.Watch(request, context, send)

    watch.experimental_non_blocking = True  # type: ignore[attr-defined]
    read = health_pb2.HealthCheckRequest.FromString
    methods = {
        "Check": grpc.stream_unary_rpc_method_handler(check, read, _serialised),
        "Watch": grpc.stream_stream_rpc_method_handler(watch, read, _serialised),
    }
    return grpc.method_handlers_generic_handler(health.SERVICE_NAME, methods)


def reflection_handler(services: list[str], waiting: OpenCalls) -> grpc.GenericRpcHandler:
    servicer = reflection.ReflectionServicer([*services, reflection.SERVICE_NAME])

    def describe(requests: Iterator[Any], context: grpc.ServicerContext) -> Iterator[Any]:
        with waiting.holding(context):
            yield from servicer.ServerReflectionInfo(requests, context)

    read = reflection_pb2.ServerReflectionRequest.FromString
    method = grpc.stream_stream_rpc_method_handler(describe, read, _serialised)
    return grpc.method_handlers_generic_handler(
        reflection.SERVICE_NAME, {"ServerReflectionInfo": method}
    )


def _serialised(message: Any) -> bytes:
    return bytes(message.SerializeToString())
