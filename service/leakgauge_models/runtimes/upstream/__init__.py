"""A model on another server."""

from leakgauge_models.common.credentials import Credentials
from leakgauge_models.runtimes.base import ModelOptions
from leakgauge_models.runtimes.upstream.base import RemoteRuntime
from leakgauge_models.runtimes.upstream.dialects import inference_route
from leakgauge_models.runtimes.upstream.inference import UpstreamRuntime
from leakgauge_models.runtimes.upstream.json_runtime import JsonRuntime
from leakgauge_proto.calls import is_url


def open_upstream(address: str, options: ModelOptions, credentials: Credentials) -> RemoteRuntime:
    """Opens a URL or HOST:PORT/NAME. It sends no query."""
    if is_url(address) and (options.request is not None or not inference_route(address)):
        return JsonRuntime(address, options, credentials)
    return UpstreamRuntime(address, options, credentials)
