"""Which dialect of JSON a URL's path names."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import unquote

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes.server_options import ServerOptions
from leakgauge_models.runtimes.upstream.clouds.azure import AzureMl
from leakgauge_models.runtimes.upstream.clouds.base import Cloud
from leakgauge_models.runtimes.upstream.clouds.sagemaker import SageMaker
from leakgauge_models.runtimes.upstream.clouds.vertex import VertexAi
from leakgauge_models.runtimes.upstream.json_paths import JsonPath, parse_path
from leakgauge_proto import json_bodies
from leakgauge_proto.calls import without_secrets
from leakgauge_proto.tensors import MalformedTensor

if TYPE_CHECKING:
    from leakgauge_models.runtimes.upstream.http_client import Reply

MLFLOW = "mlflow"
PREDICT = "predict"  # of TensorFlow Serving, and KServe's first protocol
PLAIN = "plain"  # any other, where the user says where the rows and the answers are
SAGEMAKER = SageMaker.name
AZURE = AzureMl.name
VERTEX = VertexAi.name
_CLOUD_REQUESTS = {SAGEMAKER: "inputs", AZURE: "input_data", VERTEX: "instances"}
_INFER = re.compile(r"(.*)/v2/models/([^/]+)(?:/versions/([^/]+))?/infer/?")
_PREDICT = re.compile(
    r"(.*)(/v1/models/[^/:]+(?:/(?:versions|labels)/[^/:]+)?)(?::|%3[Aa])predict/?"
)
# The two routes of an OpenAI-compatible server, after its prefix.
CHAT = "chat/completions"
COMPLETIONS = "completions"
_OTHER_CHAT_ROUTES = "/v1/responses", "/v1/messages"
_INVOCATIONS = re.compile(r"(.*)/invocations/?")


class InferenceRoute(NamedTuple):
    prefix: str  # a gateway's
    quoted: str
    version: str

    @property
    def name(self) -> str:
        return unquote(self.quoted)


class OpenAiPaths(NamedTuple):
    routes: dict[str, str]  # the path of CHAT and of COMPLETIONS
    models: str
    given: str | None  # the route that the URL names


@dataclass(frozen=True)
class Dialect:
    name: str
    request: JsonPath  # where the rows go
    response: JsonPath | None  # where the answers are. None where only a reply shows that
    route: str  # of a prediction, after the prefix
    prefix: str = ""
    ready_route: str | None = None

    @property
    def is_of_cloud(self) -> bool:
        return self.name in _CLOUD_REQUESTS


def inference_route(url: str) -> InferenceRoute | None:
    """Splits a URL of the Open Inference Protocol. None for any other."""
    found = _INFER.fullmatch(_path_of(url))
    if found is None:
        return None
    return InferenceRoute(found[1], found[2], found[3] or "")


def is_openai(url: str) -> bool:
    """Whether its path is one of OpenAI's for a language model, or the /v1 before them."""
    ends = ("/v1", "/v1/completions", "/chat/completions", *_OTHER_CHAT_ROUTES)
    return _path_of(url).rstrip("/").endswith(ends)


def openai_paths(path: str) -> OpenAiPaths:
    """Finds the routes beside the one that was given, all under its own prefix."""
    trimmed = path.rstrip("/")
    if trimmed.endswith(_OTHER_CHAT_ROUTES):
        raise LeakgaugeError(
            f"leakgauge does not speak /v1/{trimmed.rpartition('/')[2]}. Give the same server's "
            "/v1/chat/completions."
        )
    for route in (CHAT, COMPLETIONS):
        if trimmed.endswith(f"/{route}"):
            prefix = trimmed.removesuffix(route)
            routes = {name: prefix + name for name in (CHAT, COMPLETIONS)} | {route: path}
            return OpenAiPaths(routes, f"{prefix}models", given=route)
    if trimmed.endswith("/v1"):
        routes = {name: f"{trimmed}/{name}" for name in (CHAT, COMPLETIONS)}
        return OpenAiPaths(routes, f"{trimmed}/models", given=None)
    # Any other path is taken for completions, since the user has stated the task.
    return OpenAiPaths({COMPLETIONS: path}, f"{trimmed.rpartition('/')[0]}/models", COMPLETIONS)


def dialect_of(url: str, options: ServerOptions, cloud: Cloud | None) -> Dialect:
    """Returns the dialect that the options state, or else the one that the path names."""
    path = _path_of(url)
    answers = parse_path(options.response or "predictions")
    stated_answers = None if options.response is None else answers
    if options.request is None:
        if cloud is not None and (found := cloud.route.search(path)):
            rows = (_CLOUD_REQUESTS[cloud.name],)
            return Dialect(cloud.name, rows, stated_answers, found[0], path[: found.start()])
        if found := _PREDICT.fullmatch(path):
            prefix, model = found.groups()
            route = f"{model}:predict"
            return Dialect(PREDICT, ("instances",), answers, route, prefix, ready_route=model)
        if found := _INVOCATIONS.fullmatch(path):
            prefix = found[1]
            route = "/invocations"
            return Dialect(MLFLOW, ("inputs",), answers, route, prefix, ready_route="/ping")
    if options.request is None or (options.response is None and cloud is None):
        raise _unknown_path(url, cloud)
    request = parse_path(options.request)
    if not all(isinstance(step, str) for step in request):
        raise LeakgaugeError("--model-option request takes keys, such as rows or data.rows.")
    return Dialect(PLAIN, request, stated_answers, path)


def _unknown_path(url: str, cloud: Cloud | None) -> LeakgaugeError:
    if cloud is None:
        fault = (
            "is none of /v2/models/NAME/infer, /v1/models/NAME:predict, /invocations, "
            "/v1/chat/completions and /v1/completions. For a gateway to a cloud, give "
            "--model-option cloud=sagemaker, azure or vertex"
        )
    else:
        fault = f"does not end in {cloud.usual_route}, as is usual on {cloud.title}"
    return LeakgaugeError(
        f"The path of {without_secrets(url)} {fault}. "
        "For another endpoint, say where the rows go and where the answers are: "
        "--model-option request=KEY --model-option response=PATH."
    )


def answers_as_ready(reply: "Reply") -> bool:
    """Reads the reply to a readiness check. A server that lacks the route is ready if it is up."""
    if reply.status >= 500 and reply.status != 501:
        return False
    with suppress(MalformedTensor, AttributeError, TypeError):
        document = json_bodies.parse(reply.body)
        if (versions := document.get("model_version_status")) is not None:
            return any(version.get("state") == "AVAILABLE" for version in versions)
        return str(document.get("ready")).lower() != "false"
    return True


def _path_of(url: str) -> str:
    return "/" + re.split("[?#]", url.strip())[0].partition("://")[2].partition("/")[2]
