"""A model server that is queried directly, over gRPC or HTTP."""

import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from leakgauge.targets import Access, Description, Exposure, Pending, Reply, Traffic
from leakgauge.targets.errors import Blocked, NotObserved, QuotaSpent, Refused, TargetFailed
from leakgauge.targets.remote.generating import NotAnswered, ReplyFetcher
from leakgauge.targets.remote.retry import (
    MAX_WAIT_SECONDS,
    RateLimited,
    RetryingTarget,
    Unavailable,
)
from leakgauge_models.common import Array, ModelFailed, rng_for
from leakgauge_models.common.credentials import Headers
from leakgauge_models.common.errors import ModelAway, ModelBusy, ModelSlow, NoSuchModel, TooManyRows
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, Remark
from leakgauge_models.runtimes.upstream import CompletionsRuntime, open_upstream
from leakgauge_models.runtimes.upstream.clouds.deployments import SplitTraffic
from leakgauge_models.runtimes.upstream.offers import Offer
from leakgauge_models.tasks import Disclosure
from leakgauge_models.tasks.generation import GENERATE

_ROWS_A_REQUEST = 256
# Failures in a row, after which a limit is taken for an outage, and a lost reply is not risked.
_MAX_LIMITED = 5
_MAX_LOST = 4
_FULL = Disclosure()  # a model server states no policy
_NO_NOISE = rng_for(0)  # which that policy never draws from
_ONLY_LABELS = (
    "{} gives labels, and not scores. Give --outputs labels to go on with those. For scores, log "
    'an MLflow model with pyfunc_predict_fn="predict_proba", or have the server call that.'
)
_OVER_GRPC = "a leakgauge service gives its policy and its exposure only at its own HOST:PORT"


class InferenceTarget(RetryingTarget):
    """A model on Triton, KServe, MLflow, a cloud or another server. Close it, or use `with`.

    It is sent no test prediction, so that every row which it answers is counted as a query. Only
    a language model's server gets a few made-up requests, which `probe_note` counts.

    Args:
        address: HOST:PORT/NAME, or the URL that predictions are posted to.
        model_options: What the server does not say of its model, such as `classes` and `outputs`.
        api_key: Sent as a bearer token.
        tls: Connect with TLS.
        ca_certificate: Connect with TLS, trusting this file's certificate.
        headers: More headers: a mapping, or lines such as "X-Api-Key: $KEY".
        client_certificate: Connect with TLS, showing this certificate.
        client_key: Its key, where that is in another file.
        client: Your name, where the server is a leakgauge service with no keys.
        wait: Seconds that a server which goes away mid-run has to come back.
    """

    def __init__(
        self,
        address: str,
        *,
        model_options: Mapping[str, Any] | None = None,
        api_key: str | None = None,
        tls: bool = False,
        ca_certificate: Path | str | None = None,
        headers: Headers = None,
        client_certificate: Path | str | None = None,
        client_key: Path | str | None = None,
        client: str | None = None,
        wait: float = 60,
    ) -> None:
        options = ModelOptions.checked(model_options or {})
        access = Access(
            client=client,
            api_key=api_key,
            tls=tls,
            ca_certificate=ca_certificate,
            headers=headers,
            client_certificate=client_certificate,
            client_key=client_key,
            wait=wait,
        )
        transport = ServerTransport(address, options, access)
        self._runtime = transport.runtime
        super().__init__(transport, self._runtime.endpoint, wait)

    def take_findings_of(self, earlier: "InferenceTarget") -> None:
        """Shares what an earlier connection to the same server found, so as not to probe again."""
        own, other = self._runtime, earlier._runtime
        if isinstance(own, CompletionsRuntime) and isinstance(other, CompletionsRuntime):
            own.offer = other.offer
        if own.cloud is not None and other.cloud is not None:
            own.cloud.deployments = other.cloud.deployments

    @property
    def deployment(self) -> str | None:
        """The name of the model that has answered, on a cloud whose replies give one."""
        cloud = self._runtime.cloud
        return cloud.deployments.first if cloud else None

    def passes_row_fields(self) -> bool:
        """Asks whether the server is a leakgauge proxy that gives more of a row than its answer."""
        return self._runtime.passes_row_fields()

    @property
    def probe_note(self) -> str:
        """Says what it cost to find what the server offers, if anything."""
        runtime = self._runtime
        if isinstance(runtime, CompletionsRuntime) and runtime.offer.queries:
            return _probe_note(runtime.offer)
        return ""

    @property
    def remarks(self) -> tuple[Remark, ...]:
        """What a language model's server may hide of the records that it was described with."""
        runtime = self._runtime
        return runtime.level.remarks if isinstance(runtime, CompletionsRuntime) else ()


class ServerTransport:
    """Makes each request once, but for one that is refused for its size."""

    sends_ahead = False

    def __init__(self, address: str, options: ModelOptions, access: Access) -> None:
        self._options = options
        self.runtime = open_upstream(address, options, access)
        self.runtime.splits = False
        self._model: ModelAdapter | None = None
        self._rows = options.batch or _ROWS_A_REQUEST  # the most that the server may take
        self._limited = self._lost = 0  # since the last reply
        self._was_reached = self.runtime.was_reached
        self._fetcher: ReplyFetcher | None = None  # for a language model
        self._counting = threading.Lock()

    def close(self) -> None:
        self.runtime.close()

    def is_up(self) -> bool:
        return self.runtime.is_ready()

    def describe(self, like: Dataset | None = None) -> Description:
        if like is not None or self._model is None:
            if isinstance(self.runtime, CompletionsRuntime):
                self._find_level(self.runtime, like)
            self._model = ModelAdapter(self.runtime, self._options, like, probe=False)
        model = self._model
        return Description(
            name=self.runtime.endpoint,
            spec=model.spec,
            fingerprint=model.fingerprint,
            endpoints=model.endpoints,
            disclosure=_FULL,
            max_rows=min(model.rows_a_pass, self._options.batch or _ROWS_A_REQUEST),
            is_pinned=False,
            scores_replies=model.scores_replies,
        )

    def _find_level(self, runtime: CompletionsRuntime, like: Dataset | None) -> None:
        runtime.on_exchange = lambda sent, received, refused: None  # a probe belongs to no run
        runtime.find_level(like.texts or () if like else ())
        self._fetcher = ReplyFetcher(runtime)

    def request(
        self, endpoint: str, inputs: Array, labels: Array | None, traffic: Traffic
    ) -> Pending:
        return partial(self._answer, endpoint, inputs, traffic)

    def exposure(self, run: str) -> Exposure:
        if self.runtime.is_leakgauge:
            raise NotObserved(_OVER_GRPC)
        raise NotObserved("the server was queried directly, with no leakgauge service before it")

    def _answer(self, endpoint: str, inputs: Array, traffic: Traffic) -> Reply:
        def count(sent: int, received: int, refused: bool) -> None:
            self._was_reached = True
            with self._counting:
                traffic.requests += 1
                traffic.refusals += refused
                traffic.bytes_sent += sent
                traffic.bytes_received += received

        model = self._model
        assert model is not None, "a target is described before it is queried"
        self.runtime.on_exchange = count
        if endpoint == GENERATE:
            return (self._generate_leading(inputs, traffic),)
        outputs = self._predict_leading(model, inputs)
        self._limited = self._lost = 0
        if endpoint == "label":
            return (_FULL.labels(outputs, _NO_NOISE),)
        if model.kind == "labels":
            raise TargetFailed(_ONLY_LABELS.format(self.runtime.endpoint))
        return (model.task.disclose(outputs, _FULL, _NO_NOISE),)

    def _generate_leading(self, inputs: Array, traffic: Traffic) -> Array:
        assert self._fetcher is not None, "only a language model generates"
        try:
            replies = self._fetcher.reply_to_leading(inputs, traffic)
        except NotAnswered as unanswered:
            raise self._setback(unanswered.failure, unanswered.lost_rows or 1) from None
        self._limited = self._lost = 0
        return replies

    def _predict_leading(self, model: ModelAdapter, inputs: Array) -> Array:
        """Outputs for the leading rows. A request that is too large is halved until it fits."""
        most = len(inputs)
        while True:
            sent = inputs[: min(most, self._rows)]
            try:
                return model.predict(sent)
            except ModelFailed as error:
                is_large = isinstance(error, TooManyRows)
                if len(sent) == 1 or not (is_large or error.reason == "quota_spent"):
                    raise self._setback(error, len(sent)) from None
                most = len(sent) // 2
                # A request that was too large to send says nothing of the next one's rows.
                if is_large and error.is_refusal:
                    self._rows = most

    def _setback(self, error: ModelFailed, rows: int) -> Exception:
        """What a failed request of so many rows means for a run: a wait, or its end."""
        if error.reason == "blocked":
            return Blocked(str(error))
        if error.reason == "quota_spent":
            return QuotaSpent(str(error))
        message = str(error)
        if self.runtime.is_leakgauge and not error.reason:
            message += f" Note that {_OVER_GRPC}."
        failure = Refused(message) if error.is_refusal else TargetFailed(message)
        failure.lost_rows = rows
        if isinstance(error, SplitTraffic):
            failure.is_outage = True  # the replies so far are one model's, so a run can go on later
            return failure
        if not isinstance(error, ModelAway | ModelSlow):
            # A key that has expired, or a model that has gone, is no fault of the inputs.
            failure.is_outage = error.is_refusal and type(error) in (ModelFailed, NoSuchModel)
            return failure
        failure.is_outage = True
        return self._retry(error, failure, rows)

    def _retry(self, error: ModelFailed, failure: TargetFailed, rows: int) -> Exception:
        """How to wait for a server that is away, slow or busy. It is `failure` if not at all."""
        if isinstance(error, ModelBusy):
            self._limited += 1
        if not error.is_refusal:
            self._lost += 1
        wait = error.retry_seconds
        if wait is not None and wait > MAX_WAIT_SECONDS:
            failure.args = (f"{error} It asks for a wait of more than a day.",)
            return failure
        if not error.is_refusal:
            return Unavailable(failure, reply_lost=True) if self._lost < _MAX_LOST else failure
        if not self._was_reached:
            return failure
        if not isinstance(error, ModelBusy):
            return Unavailable(failure, reply_lost=False, seconds=wait or 0)
        if self._limited <= _MAX_LIMITED:
            return RateLimited(2.0 ** (self._limited - 2) if wait is None else wait)
        self._rows = max(1, rows // 2)  # it may be more than the limit's whole window
        return Unavailable(failure, reply_lost=False, seconds=2.0 if wait is None else wait)


def _probe_note(offer: Offer) -> str:
    requests = "1 made-up request" if offer.queries == 1 else f"{offer.queries} made-up requests"
    tokens = f" of {offer.tokens:,} tokens in all" if offer.tokens else ""
    return (
        f"To find what it offers, the endpoint was sent {requests}{tokens}. No record was among "
        "them, and no budget or cost includes them."
    )
