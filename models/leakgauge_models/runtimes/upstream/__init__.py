"""A model on another server."""

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.credentials import Credentials
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.upstream.base import RemoteRuntime
from leakgauge_models.runtimes.upstream.completions import NEEDS_ECHO, CompletionsRuntime
from leakgauge_models.runtimes.upstream.dialects import inference_route, is_chat, is_completions
from leakgauge_models.runtimes.upstream.inference import UpstreamRuntime
from leakgauge_models.runtimes.upstream.json_runtime import JsonRuntime
from leakgauge_models.tasks import LanguageModelling
from leakgauge_proto.calls import is_url, without_secrets


def open_upstream(address: str, options: ModelOptions, credentials: Credentials) -> RemoteRuntime:
    """Opens a URL or HOST:PORT/NAME. It sends no query."""
    is_stated = options.task == LanguageModelling.name
    if is_url(address) and options.request is None and (is_stated or is_completions(address)):
        if is_chat(address):
            raise LeakgaugeError(f"{without_secrets(address)} is for chat. {NEEDS_ECHO}")
        return CompletionsRuntime(address, options, credentials)
    if is_url(address) and (options.request is not None or not inference_route(address)):
        return JsonRuntime(address, options, credentials)
    return UpstreamRuntime(address, options, credentials)
