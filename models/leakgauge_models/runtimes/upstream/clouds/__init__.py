"""Endpoints on SageMaker, Azure ML and Vertex AI. `cloud_of` tells which of them a URL is on."""

from urllib.parse import urlsplit

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes.server_options import ServerOptions
from leakgauge_models.runtimes.upstream.clouds.azure import AzureMl
from leakgauge_models.runtimes.upstream.clouds.base import Cloud
from leakgauge_models.runtimes.upstream.clouds.sagemaker import SageMaker
from leakgauge_models.runtimes.upstream.clouds.vertex import VertexAi
from leakgauge_proto.calls import is_url, without_secrets

CLOUDS: dict[str, type[Cloud]] = {cloud.name: cloud for cloud in (SageMaker, AzureMl, VertexAi)}


def cloud_of(address: str, options: ServerOptions) -> Cloud | None:
    """Returns the cloud that the options name, or else the one whose own host the URL has.

    A path alone makes no URL a cloud's, since any server can have the same one.
    """
    if options.cloud is not None:
        if not is_url(address):
            raise LeakgaugeError("--model-option cloud is for an endpoint's https:// URL.")
        return CLOUDS[options.cloud](address, options)
    host = _host_of(address)
    for cloud in CLOUDS.values():
        if cloud.hosts.fullmatch(host):
            return cloud(address, options)
    if options.cloud_credentials:
        raise LeakgaugeError(
            "--model-option cloud_credentials needs to know whose credentials to send. Add "
            f"--model-option cloud=NAME, with one of {', '.join(CLOUDS)}."
        )
    return None


def shown_address(address: str, options: ServerOptions) -> str:
    """Returns an address without secrets. The name or id of a cloud's endpoint is not one."""
    cloud = cloud_of(address, options)
    return cloud.endpoint if cloud else without_secrets(address)


def _host_of(address: str) -> str:
    try:
        return (urlsplit(address.strip()).hostname or "") if is_url(address) else ""
    except ValueError:
        return ""  # the client refuses a malformed URL
