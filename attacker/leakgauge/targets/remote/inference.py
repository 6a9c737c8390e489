"""A server that speaks the Open Inference Protocol, queried directly."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self

from leakgauge.targets import Description, Exposure, Pending, Reply, Traffic
from leakgauge.targets.errors import NotObserved, TargetFailed
from leakgauge_models.common import Array, ModelFailed, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter, ModelOptions
from leakgauge_models.runtimes.upstream import UpstreamRuntime
from leakgauge_models.tasks import Disclosure

_ROWS_A_REQUEST = 256


class InferenceTarget:
    """A model on Triton, KServe or MLServer. Close it, or use a `with` block.

    It is sent no test prediction, so that every row which it answers is counted as a query.

    Args:
        address: HOST:PORT/NAME.
        model_options: What the server does not say of its model, such as `classes` and `outputs`.
        api_key: Sent as a bearer token.
        tls: Connect with TLS.
        ca_certificate: Connect with TLS, trusting this file's certificate.
    """

    def __init__(
        self,
        address: str,
        *,
        model_options: Mapping[str, Any] | None = None,
        api_key: str | None = None,
        tls: bool = False,
        ca_certificate: Path | str | None = None,
    ) -> None:
        self._options = ModelOptions.checked(model_options or {})
        self._runtime = UpstreamRuntime(address, self._options, api_key, tls, ca_certificate)
        self._model: ModelAdapter | None = None

    def close(self) -> None:
        self._runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def describe(self, like: Dataset | None = None) -> Description:
        if like is not None or self._model is None:
            self._model = ModelAdapter(self._runtime, self._options, like, probe=False)
        model, name = self._model, self._runtime.endpoint
        rows = min(model.rows_a_pass, self._options.batch or _ROWS_A_REQUEST)
        return Description(name, model.spec, model.fingerprint, model.endpoints, _FULL, "", rows)

    def request(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Pending:
        return partial(self._answer, endpoint, inputs, traffic)

    def exposure(self, run: str) -> Exposure:
        raise NotObserved("the server was queried directly, with no leakgauge service before it")

    def _answer(self, endpoint: str, inputs: Array, traffic: Traffic) -> Reply:
        def count(sent: int, received: int) -> None:
            traffic.requests += 1
            traffic.bytes_sent += sent
            traffic.bytes_received += received

        assert self._model is not None, "a target is described before it is queried"
        self._runtime.on_exchange = count
        try:
            outputs = self._model.predict(inputs)
        except ModelFailed as error:
            raise TargetFailed(str(error)) from None
        if endpoint == "label":
            return (_FULL.labels(outputs, _NO_NOISE),)
        return (self._model.task.disclose(outputs, _FULL, _NO_NOISE),)


_FULL, _NO_NOISE = Disclosure(), rng_for(0)
