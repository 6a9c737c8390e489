"""Starts a core and the listeners around it, and stops them in the right order."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc
import numpy as np
from grpc_health.v1 import health, health_pb2

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.tasks import Model
from leakgauge_proto import calls
from leakgauge_service.config import ServiceConfig
from leakgauge_service.core import Core
from leakgauge_service.frontends import keyless_calls
from leakgauge_service.frontends.inference import InferenceService
from leakgauge_service.frontends.inference_grpc import inference_handlers
from leakgauge_service.frontends.metrics import page_url, serving_metrics
from leakgauge_service.frontends.prediction import prediction_handler
from leakgauge_service.frontends.readiness import Readiness
from leakgauge_service.log.query_log import open_log
from leakgauge_service.monitor import Design
from leakgauge_service.monitor.id_columns import ignored_ids
from leakgauge_service.monitor.risks import load_risks
from leakgauge_service.monitor.upstream_probe import probe_for
from leakgauge_service.server.housekeeping import housekeeping
from leakgauge_service.server.operator_secret import linked_for_prometheus, secret_kept
from leakgauge_service.server.threads import HANDLER_THREADS, HandlerThreads
from leakgauge_service.server.upstream_watch import UpstreamWatch, watching_upstream

DRAIN_SECONDS = 30
_STOP_SECONDS = DRAIN_SECONDS + 2  # so that a call whose work is stopped can still be told so
_CALLS_A_CONNECTION = 16
_MAX_CALLS_WAITING = 2048
_MESSAGE_OVERHEAD_BYTES = 256


@dataclass(frozen=True)
class Running:
    """A service that is up, with the addresses that it bound."""

    address: str
    metrics_url: str
    page_url: str
    core: Core
    http_url: str | None = None
    secret_file: Path | None = None  # where it keeps the operator's secret, if it made one
    upstream_watch: UpstreamWatch | None = None


@contextmanager
def serving(
    model: Model,
    config: ServiceConfig,
    log: Path,
    training_set: Dataset | None = None,
    ordinary: Dataset | None = None,
) -> Iterator[Running]:
    """Serves for the block. Then health turns off, calls drain, and the log is closed."""
    _test_prediction(model, config)
    probe = probe_for(model, config)  # first, so that it sees a change during the risks' check
    risks = load_risks(config.monitor.risk, model, training_set)
    identity = model.fingerprint if probe is None else probe.identity(risks)
    ids = ignored_ids(model, training_set)
    design = Design(
        config.monitor, config.enforce, model.spec, training_set, ordinary, risks, identity, ids
    )
    with ExitStack() as stack:
        core = Core(model, config, stack.enter_context(open_log(log)), design)
        stack.enter_context(housekeeping(core))
        watch = None if probe is None else stack.enter_context(watching_upstream(core, probe))
        is_ready = Readiness(core)
        service = InferenceService(core, is_ready) if core.task.protocol == "inference" else None
        http = stack.enter_context(ExitStack())  # so that it ends last, having drained beside gRPC
        address = stack.enter_context(_serving_grpc(core, service))
        url = None
        if config.http is not None:
            from leakgauge_service.server.http_listener import serving_http

            url, stop = http.enter_context(serving_http(core, is_ready, service, _STOP_SECONDS))
            stack.callback(stop)
        metrics = stack.enter_context(serving_metrics(core))
        secret_file = stack.enter_context(_secret_shared(core, address, metrics))
        stack.callback(core.ledger.end_calls_within, DRAIN_SECONDS)
        page = page_url(metrics, config)
        yield Running(address, f"http://{metrics}/metrics", page, core, url, secret_file, watch)


@contextmanager
def _secret_shared(core: Core, address: str, metrics: str) -> Iterator[Path | None]:
    """Keeps the operator's secret for each address that has none configured. Yields a file."""
    for_calls = None if core.access.has_operator_key else core.access.secret
    for_metrics = None if core.config.metrics_token else core.access.secret
    with (
        secret_kept(address, for_calls) as calls_file,
        secret_kept(metrics, for_metrics) as metrics_file,
        linked_for_prometheus(metrics, metrics_file),
    ):
        yield metrics_file or calls_file


def _test_prediction(model: Model, config: ServiceConfig) -> None:
    """Refuses to start a service that could answer no request."""
    size = 4 * math.prod(model.spec.shape)  # in float32
    if size + _MESSAGE_OVERHEAD_BYTES > config.limits.max_bytes:
        raise LeakgaugeError(f"One input has {size} bytes. Raise limits.max_bytes.")
    if isinstance(model, ModelAdapter):
        return  # tried when it was opened, on inputs that suit it
    row = np.broadcast_to(np.array(model.spec.low, np.float32), (1, *model.spec.shape))
    logits = model.predict(row)
    if logits.shape != (1, model.spec.task.width) or not np.isfinite(logits).all():
        raise LeakgaugeError("The model failed a test prediction. Train it again.")


@contextmanager
def _serving_grpc(core: Core, inference: InferenceService | None) -> Iterator[str]:
    options = [
        # Otherwise a second service would share the port, silently.
        ("grpc.so_reuseport", 0),
        # A connection's further calls wait on the caller's side, and not before other callers'.
        ("grpc.max_concurrent_streams", _CALLS_A_CONNECTION),
        # Otherwise refused calls count against that until Python's collector has freed them.
        ("grpc.http.overload_protection", 0),
        # Slack, so that a message a little too large gets our own explanation.
        ("grpc.max_receive_message_length", 2 * core.config.limits.max_bytes),
    ]
    with HandlerThreads(HANDLER_THREADS) as threads:
        keyless = keyless_calls.OpenCalls(keyless_calls.MAX_WITH_A_THREAD)
        health_service = health.HealthServicer()
        health_service.set(calls.SERVICE, health_pb2.HealthCheckResponse.SERVING)
        handlers = [
            prediction_handler(core),
            keyless_calls.health_handler(health_service, keyless),
            keyless_calls.reflection_handler([calls.SERVICE, health.SERVICE_NAME], keyless),
        ]
        if inference is not None:
            handlers += inference_handlers(inference, keyless)
        server = grpc.server(threads, handlers, None, options, _MAX_CALLS_WAITING)
        port = _bind(server, core.config)
        server.start()
        try:
            yield calls.with_port(core.config.listen, port)
        finally:
            health_service.enter_graceful_shutdown()
            server.stop(_STOP_SECONDS).wait()


def _bind(server: grpc.Server, config: ServiceConfig) -> int:
    # gRPC would bind ::1 alone for "localhost" where another service holds 127.0.0.1.
    host, port = calls.split_address(config.listen)
    address = f"127.0.0.1:{port}" if host.lower() == "localhost" else config.listen
    try:
        if config.tls is None:
            return server.add_insecure_port(address)
        pair = config.tls.key.read_bytes(), config.tls.certificate.read_bytes()
        return server.add_secure_port(address, grpc.ssl_server_credentials([pair]))
    except RuntimeError:
        remedy = "Choose another --listen"
        if config.tls:
            remedy += ", and check that [tls] names a PEM certificate and its key"
        raise LeakgaugeError(
            f"Cannot listen on {config.listen}; it may be in use. {remedy}."
        ) from None
