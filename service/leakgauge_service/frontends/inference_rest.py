"""The Open Inference Protocol over HTTP."""

from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.responses import Response

from leakgauge_proto import inference, inference_json
from leakgauge_proto.inference import message
from leakgauge_service.frontends.http_calls import (
    HttpRoute,
    json_response,
    readiness_response,
    with_prefix,
)
from leakgauge_service.frontends.http_requests import HttpRequest
from leakgauge_service.frontends.inference import InferenceService


def inference_routes(service: InferenceService) -> list[HttpRoute]:
    def described(method: Callable[..., Any], request: HttpRequest) -> Response:
        reply = method(request.headers, lambda: message("ModelName")(**request.path_parameters))
        # Over REST, a model's configuration is not wrapped in a response.
        return json_response(inference_json.as_document(getattr(reply, "config", reply)))

    def model_ready(request: HttpRequest) -> Response:
        name = request.path_parameters["name"]
        version = request.path_parameters.get("version", "")
        return readiness_response(service.is_model_ready(name, version), name=name)

    routes = [
        HttpRoute("GET", "/v2", partial(described, service.server_metadata)),
        HttpRoute("GET", "/v2/health/live", lambda request: json_response({"live": True})),
        HttpRoute(
            "GET", "/v2/health/ready", lambda request: readiness_response(service.is_ready())
        ),
    ]
    for model in ("/v2/models/{name}", "/v2/models/{name}/versions/{version}"):
        routes += [
            HttpRoute("POST", f"{model}/infer", partial(_infer, service)),
            HttpRoute("GET", model, partial(described, service.model_metadata)),
            HttpRoute("GET", f"{model}/config", partial(described, service.model_config)),
            HttpRoute("GET", f"{model}/ready", model_ready),
        ]
    upstream = service.signature.upstream
    return with_prefix(routes, upstream.wire.prefix if upstream else "")


def _infer(service: InferenceService, http_request: HttpRequest) -> Response:
    request = message("ModelInferRequest")()

    def receive() -> Any:
        json_length = http_request.headers.get(inference_json.LENGTH_HEADER)
        inference_json.read_inference(request, http_request.body(), json_length)
        request.model_name = http_request.path_parameters.get("name", "")
        request.model_version = http_request.path_parameters.get("version", "")
        return request

    reply = service.infer(http_request.headers, receive)
    is_rounded = service.core.config.disclosure.decimals is not None
    binary = _binary_outputs(request, reply)
    body, headers = inference_json.write_inference(
        reply, binary, shortest=is_rounded, always_parameters=service.always_writes_parameters
    )
    return Response(body, headers=headers)


def _binary_outputs(request: Any, reply: Any) -> list[str]:
    """Names the outputs that the client wants as bytes after the JSON, and not inside it."""
    by_default = inference.parameters_of(request).get("binary_data_output")
    is_binary = {
        wanted.name: inference.parameters_of(wanted).get("binary_data", by_default)
        for wanted in request.outputs
    }
    return [output.name for output in reply.outputs if is_binary.get(output.name, by_default)]
