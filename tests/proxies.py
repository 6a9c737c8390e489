"""A service before an upstream, as `serve --upstream --members --http` starts it."""

import httpx

from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served

PREDICT = "/v1/models/m:predict"


def start_proxy(serve, url, members, model={}, upstream={}, **config):  # noqa: B006
    """Gives the running service, and a client of its HTTP front."""
    given = {"members": str(members), "table": {"label": "label"}, "model": model}
    served = open_served(
        None, ServiceConfig.checked(given | {"upstream": {"address": url} | upstream})
    )
    running = serve(served.model, served.training_set, http="127.0.0.1:0", **config)
    return running, httpx.Client(base_url=running.http_url, timeout=20)
