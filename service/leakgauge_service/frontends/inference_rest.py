"""The Open Inference Protocol over HTTP."""

from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.responses import Response

from leakgauge_proto import inference, inference_json
from leakgauge_proto.inference import message
from leakgauge_service.frontends.http_calls import HttpRoute, json_response, with_prefix
from leakgauge_service.frontends.http_requests import Asked
from leakgauge_service.frontends.inference import InferenceService


def inference_routes(service: InferenceService) -> list[HttpRoute]:
    def described(method: Callable[..., Any], asked: Asked) -> Response:
        said = method(asked.headers, lambda: message("ModelName")(**asked.names))
        return json_response(inference_json.as_document(getattr(said, "config", said)))

    def model_ready(asked: Asked) -> Response:
        name = asked.names["name"]
        return _readiness(service.is_model_ready(name, asked.names.get("version", "")), name=name)

    routes = [
        HttpRoute("GET", "/v2", partial(described, service.server_metadata)),
        HttpRoute("GET", "/v2/health/live", lambda asked: json_response({"live": True})),
        HttpRoute("GET", "/v2/health/ready", lambda asked: _readiness(service.is_ready())),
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


def _readiness(is_ready: bool, **more: str) -> Response:
    return json_response({**more, "ready": is_ready}, 200 if is_ready else 503)


def _infer(service: InferenceService, asked: Asked) -> Response:
    request = message("ModelInferRequest")()

    def receive() -> Any:
        length = asked.headers.get(inference_json.LENGTH_HEADER)
        inference_json.read_inference(request, asked.body(), length)
        request.model_name, request.model_version = (
            asked.names.get(n, "") for n in ("name", "version")
        )
        return request

    reply = service.infer(asked.headers, receive)
    usual = inference.parameters_of(request).get("binary_data_output")
    stated = {o.name: inference.parameters_of(o).get("binary_data", usual) for o in request.outputs}
    binary = [each.name for each in reply.outputs if stated.get(each.name, usual)]
    is_rounded = service.core.config.disclosure.decimals is not None
    body, headers = inference_json.write_inference(reply, binary, shortest=is_rounded)
    return Response(body, headers=headers)
