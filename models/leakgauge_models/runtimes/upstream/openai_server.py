"""An OpenAI-compatible server: its list of models, and requests to its two routes."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

from pydantic import ValidationError

from leakgauge_models.common import LeakgaugeError, ModelFailed, some_of
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.common.errors import ReplyBroken
from leakgauge_models.runtimes.upstream.base import RemoteRuntime, server_failure
from leakgauge_models.runtimes.upstream.completion_replies import CompletionsReply, faults_in
from leakgauge_models.runtimes.upstream.dialects import openai_paths
from leakgauge_models.runtimes.upstream.events import event_data
from leakgauge_proto import json_bodies
from leakgauge_proto.tensors import MalformedTensor

# Whom a server lists as the owner of its models, which is how it can be told.
VLLM = "vllm"
SGLANG = "sglang"
LLAMA_CPP = "llamacpp"
LLAMA_CPP_PYTHON = "me"
_JSON = {"content-type": "application/json"}
_END_OF_STREAM = b"[DONE]"


class ListedModel(NamedTuple):
    """What a server's list of models says of the one that is used."""

    name: str
    positions: int | None  # its context length
    owner: object
    entry: Mapping[str, Any]


class OpenAiServer:
    """Opening it asks for the list of models. It sends within the deadline of its `runtime`."""

    def __init__(
        self, url: str, credentials: Credentials, name: str | None, runtime: RemoteRuntime
    ) -> None:
        from leakgauge_models.runtimes.upstream.http_client import HttpClient

        self.client = HttpClient(url, credentials, runtime.cloud)
        self.endpoint = runtime.endpoint
        self.paths = openai_paths(self.client.path)
        self.model = self._chosen(self.client.document(self.paths.models) or {}, name)
        self.is_leakgauge = self.client.is_leakgauge
        self.takes_stream_options = False  # until it has taken them once
        self.first_replies: dict[str, Any] = {}  # of each route, as parsed JSON
        self.on_reply: Callable[[Any], None] = lambda document: None
        self._runtime = runtime

    def is_ready(self) -> bool:
        reply = self.client.peek(self.paths.models)
        return reply is not None and reply.status not in (502, 503, 504)

    def post(self, route: str, fields: Mapping[str, Any], choices: int = 1) -> CompletionsReply:
        """Sends a request, whose reply must have so many choices. They come in order."""
        body, runtime = self._body(fields), self._runtime
        path = self.paths.routes[route]
        sent = self.client.post(path, body, _JSON, runtime._seconds, runtime.on_exchange)
        reply = self._read(route, sent.body, body)
        reply.choices.sort(key=lambda choice: choice.index)
        if [choice.index for choice in reply.choices] != list(range(choices)):
            raise self.failure(f"gave {len(reply.choices)} choices for {choices} prompts.")
        if any(
            each.text is None and not (each.message or each.finish_reason) for each in reply.choices
        ):
            raise self.failure("gave a malformed reply: a choice has no text.")
        return reply

    def events(
        self, route: str, fields: Mapping[str, Any]
    ) -> Generator[CompletionsReply, None, None]:
        """Sends a request for a stream. Closing the generator closes the connection."""
        body, path = self._body(fields), self.paths.routes[route]
        parts = self.client.post_for_stream(path, body, _JSON, self._runtime._seconds)
        with closing(parts):
            for data in event_data(parts):
                if data.strip() == _END_OF_STREAM:
                    return
                if data.strip():
                    yield self._read(route, data, body)

    def failure(self, fault: str, kind: type[ModelFailed] = ModelFailed) -> ModelFailed:
        return server_failure(kind, f"{self.endpoint} {fault}")

    def _body(self, fields: Mapping[str, Any]) -> bytes:
        return json_bodies.dump({**fields, "model": self.model.name})

    def _read(self, route: str, data: bytes, request: bytes) -> CompletionsReply:
        try:
            document = json_bodies.parse(data)
            # A server that has sent its status already can report an error only in the body.
            if isinstance(document, dict) and document.get("error"):
                words = self.client.quotable(str(document["error"]), request)
                raise self.failure(f"broke off: {words}.", ReplyBroken)
            reply = CompletionsReply.model_validate(document)
        except MalformedTensor as error:
            raise self.failure(f"gave a malformed reply: {error}.") from None
        except ValidationError as error:
            raise self.failure(f"gave a malformed reply: {faults_in(error)}.") from None
        self.first_replies.setdefault(route, document)
        self.on_reply(document)
        return reply

    def _chosen(self, listing: Mapping[str, Any], stated_name: str | None) -> ListedModel:
        """Finds the model that the user named, or else the only one that the server lists."""
        entries = listing.get("data")
        if not isinstance(entries, list):
            entries = []
        models = {str(entry.get("id")): entry for entry in entries if isinstance(entry, dict)}
        name = stated_name or (next(iter(models)) if len(models) == 1 else None)
        if name is None:
            has = f"has the models {some_of(models, 8)}" if models else "does not list its models"
            raise LeakgaugeError(f"{self.endpoint} {has}. Name one: --model-option name=NAME.")
        model = models.get(name, {})
        # vLLM lists an adapter without a length, under its parent.
        parent = models.get(str(model.get("parent")), {})
        length = _length_of(model) or _length_of(parent)
        # llama-cpp-python answers to any name.
        entry = next((entry for entry in (model, *models.values()) if entry), {})
        return ListedModel(name, length, entry.get("owned_by"), entry)


def _length_of(entry: Mapping[str, Any]) -> int | None:
    """Reads a context length as vLLM lists it, or as llama.cpp does."""
    meta = entry.get("meta")
    length = entry.get("max_model_len") or (meta.get("n_ctx") if isinstance(meta, dict) else None)
    return length if isinstance(length, int) and length > 2 else None
