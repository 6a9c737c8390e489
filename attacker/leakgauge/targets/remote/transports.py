"""What a --target argument means."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from leakgauge.targets.base import Target
from leakgauge.targets.remote.inference import InferenceTarget
from leakgauge.targets.remote.service import RemoteTarget
from leakgauge_models.common import LeakgaugeError


def open_target(
    address: str,
    model_options: Mapping[str, Any] | None = None,
    client: str | None = None,
    operator_key: str | None = None,
    wait: float = 60,
    **access: Any,
) -> RemoteTarget | InferenceTarget:
    """HOST:PORT is a leakgauge service, and HOST:PORT/NAME an Open Inference Protocol server."""
    if "/" in address:
        return InferenceTarget(address, model_options=model_options, **access)
    if model_options:
        raise LeakgaugeError(
            f"A leakgauge service describes its own model, so {min(model_options)} does not apply. "
            "For Triton, KServe or MLServer, give HOST:PORT/NAME."
        )
    return RemoteTarget(address, client=client, operator_key=operator_key, wait=wait, **access)


@contextmanager
def connected(target: str | Target) -> Iterator[Target]:
    """An address is opened and closed here; a target is its owner's to close."""
    if isinstance(target, str):
        with open_target(target) as opened:
            yield opened
    else:
        yield target
