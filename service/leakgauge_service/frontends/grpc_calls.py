"""What both gRPC fronts do with a call: read its bytes, and turn a refusal into a status."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any, NoReturn

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2

from leakgauge_models.common.jobs import Job, working_on
from leakgauge_proto import calls
from leakgauge_service.frontends.keyless_calls import OpenCalls
from leakgauge_service.limits.work import WorkLimits
from leakgauge_service.refusals import Outcome, Refusal

_STATUS = {
    Outcome.UNAUTHENTICATED: grpc.StatusCode.UNAUTHENTICATED,
    Outcome.FORBIDDEN: grpc.StatusCode.PERMISSION_DENIED,
    Outcome.BLOCKED: grpc.StatusCode.PERMISSION_DENIED,
    Outcome.CLOSED: grpc.StatusCode.UNIMPLEMENTED,
    Outcome.INVALID: grpc.StatusCode.INVALID_ARGUMENT,
    Outcome.UNREADABLE: grpc.StatusCode.INVALID_ARGUMENT,
    Outcome.NO_SUCH_MODEL: grpc.StatusCode.NOT_FOUND,
    Outcome.TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Outcome.RATE_LIMITED: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Outcome.OVER_RATE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Outcome.QUOTA_SPENT: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Outcome.TOO_MANY_CALLS: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Outcome.LIMITS_AWAY: grpc.StatusCode.UNAVAILABLE,
    Outcome.OTHER_MODEL: grpc.StatusCode.FAILED_PRECONDITION,
    Outcome.MODEL_FAILED: grpc.StatusCode.INTERNAL,
    Outcome.UPSTREAM_AWAY: grpc.StatusCode.UNAVAILABLE,
    Outcome.UPSTREAM_SLOW: grpc.StatusCode.DEADLINE_EXCEEDED,
    Outcome.LOG_FAILED: grpc.StatusCode.UNAVAILABLE,
    Outcome.STOPPING: grpc.StatusCode.UNAVAILABLE,
    Outcome.ABANDONED: grpc.StatusCode.CANCELLED,
    Outcome.TIMED_OUT: grpc.StatusCode.DEADLINE_EXCEEDED,
}
Body = Iterator[bytes]
Headers = Mapping[str, str]
Method = Callable[[Body, Headers], Any]


def service_handler(
    service: str, methods: Mapping[str, Method], keyless: Mapping[str, OpenCalls] = {}
) -> grpc.GenericRpcHandler:
    """Builds a service's handler. `keyless` has the methods open to all, with their limits."""
    # Handlers take a stream of raw bytes, which on the wire is the same as a unary call. A unary
    # one never runs for an oversized or undecodable message, so it could not log that.

    def handler(method: Method, limit: OpenCalls | None) -> "grpc.RpcMethodHandler[bytes, bytes]":
        def handle(body: Body, context: grpc.ServicerContext) -> bytes:
            metadata = context.invocation_metadata()
            headers = {name: value for name, value in metadata if isinstance(value, str)}
            job = Job(has_left=lambda: not context.is_active())
            job.end_within(context.time_remaining())
            counted = limit.holding(context) if limit else nullcontext()
            try:
                with working_on(job), counted:
                    reply = method(body, headers)
                return bytes(reply.SerializeToString())
            except Refusal as refusal:
                _abort(context, refusal)
            finally:
                # The callback comes once the reply has gone out.
                if not context.add_callback(job.held.close):
                    job.held.close()

        return grpc.stream_unary_rpc_method_handler(handle)

    handlers = {name: handler(method, keyless.get(name)) for name, method in methods.items()}
    return grpc.method_handlers_generic_handler(service, handlers)


def receive(body: Body, request_type: Any, limits: WorkLimits) -> Any:
    """Reads a call's one message, within the limit on its size."""
    try:
        message = next(body)
    except (StopIteration, grpc.RpcError):
        raise Refusal(Outcome.UNREADABLE, "no whole message arrived") from None
    if len(message) > limits.max_bytes:
        raise Refusal(
            Outcome.TOO_LARGE, f"a request may have {limits.max_bytes} bytes, not {len(message)}"
        )
    limits.wait_for_bytes(len(message))
    try:
        return request_type.FromString(message)
    except DecodeError:
        raise Refusal(Outcome.INVALID, f"the message is not a {request_type.__name__}") from None


def _abort(context: grpc.ServicerContext, refusal: Refusal) -> NoReturn:
    """Ends a call with a refusal's status, its outcome and any hint of when to retry."""
    code = _STATUS[refusal.outcome]
    status = status_pb2.Status(code=code.value[0], message=str(refusal))
    reason = error_details_pb2.ErrorInfo(reason=refusal.outcome.upper(), domain="leakgauge")
    status.details.add().Pack(reason)
    trailers: list[tuple[str, str | bytes]] = []
    if refusal.retry_seconds is not None:
        milliseconds = math.ceil(refusal.retry_seconds * 1000)
        hint = error_details_pb2.RetryInfo()
        hint.retry_delay.FromMilliseconds(milliseconds)
        status.details.add().Pack(hint)
        trailers.append((calls.PUSHBACK_TRAILER, str(milliseconds)))
    # Set together and followed by abort(): abort_with_status() would drop the pushback.
    context.set_trailing_metadata((*trailers, (calls.STATUS_TRAILER, status.SerializeToString())))
    context.abort(code, str(refusal))
