"""The one path of every request: authenticate, validate, admit, predict, watch, disclose, log."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leakgauge_models.common import Array, InputsRefused, LeakgaugeError, ModelFailed, digest
from leakgauge_models.common.errors import ModelAway, ModelSlow, NoSuchModel, TooManyRows
from leakgauge_models.inputs.base import InvalidInputs
from leakgauge_models.tasks import Gradients, Model, task_of
from leakgauge_models.tasks.class_outputs import log_of
from leakgauge_models.tasks.completions import MAX_ALTERNATIVES, Completion, CompletionOptions
from leakgauge_proto import calls
from leakgauge_proto.tensors import MalformedTensor
from leakgauge_service.config import OPERATOR_CALLS, SCOPE_OF, ServiceConfig
from leakgauge_service.limits.access import Access, Caller
from leakgauge_service.limits.allowances import Allowances
from leakgauge_service.limits.tokens import TokenAllowances, TokenCharge
from leakgauge_service.log.query_log import FINGERPRINT_BYTES, Entry, QueryLog
from leakgauge_service.monitor import Design, Monitor
from leakgauge_service.monitor.metrics import Metrics
from leakgauge_service.monitor.rules import Queries, blocked
from leakgauge_service.refusals import Outcome, Refusal

logger = logging.getLogger(__name__)
_FAILURES = {
    InputsRefused: Outcome.INVALID,
    NoSuchModel: Outcome.NO_SUCH_MODEL,
    TooManyRows: Outcome.TOO_LARGE,
    ModelAway: Outcome.UPSTREAM_AWAY,
    ModelSlow: Outcome.UPSTREAM_SLOW,
}


@dataclass
class Call:
    caller: Caller
    entry: Entry
    charge: TokenCharge
    admitted: int = 0  # rows
    can_be_cut: bool = True  # whether its reply may have fewer rows than were sent
    held: ExitStack = field(default_factory=ExitStack)  # until the request is logged


class Core:
    """Answers requests, on any transport. A front opens `call`, and asks for one answer."""

    def __init__(self, model: Model, config: ServiceConfig, log: QueryLog, design: Design) -> None:
        self.model, self.config, self.log = model, config, log
        self.allowances = Allowances(config.limits, log.queries_by_client(), log.identity)
        self.monitor = Monitor(design, log, self.allowances.redis)
        self.answers_fingerprint = digest(model.fingerprint, config.disclosure.model_dump())
        self.endpoints = config.open_endpoints & set(model.endpoints)
        if lacking := (config.endpoints or frozenset()) - self.endpoints:
            raise LeakgaugeError(f"This model cannot answer {min(lacking)}. Leave it out.")
        self.metrics = Metrics([key.client for key in config.keys], self.endpoints)
        self._access = Access(config.keys, config.limits.max_calls)
        self.kind, self.task = model.spec.kind, task_of(model.spec)
        self.task.require_policy(config.disclosure)
        if config.limits.counts_tokens and not model.spec.is_language_model:
            raise LeakgaugeError("Limits in tokens are for a language model. Limit its queries.")
        spent = log.tokens_by_client() if config.limits.counts_tokens else {}
        self.tokens = TokenAllowances(config.limits, spent, log.identity)
        self._runtime: Any = getattr(model, "runtime", None)
        self._types = getattr(model, "column_types", None) or model.spec.column_types
        self._noise = np.random.default_rng()
        self._turns = [threading.Lock() for _ in range(256)]

    @contextmanager
    def call(
        self, endpoint: str, headers: Mapping[str, str], settled: bool = True
    ) -> Iterator[Call]:
        """Records the request however it ends. Only a Refusal comes out, never another error.

        A front that learns the endpoint from the message leaves it unsettled, and calls `settle`.
        """
        entry, started = Entry(endpoint, time.time()), time.perf_counter()
        call, refusal, in_order = None, None, ExitStack()
        try:
            caller = self._access.identify(headers)
            entry.client, entry.run = caller.client, caller.run
            call = Call(caller, entry, TokenCharge(caller.client), held=in_order)
            if settled:
                self.settle(call, endpoint)
            if headers.get(calls.MODEL_HEADER) not in (None, self.answers_fingerprint):
                raise Refusal(Outcome.OTHER_MODEL, "another model or policy is served here now")
            with self._access.in_progress(caller):
                yield call
        except Refusal as raised:
            refusal = raised
        except (MalformedTensor, InvalidInputs) as error:
            refusal = Refusal(Outcome.INVALID, str(error))
        except ModelFailed as error:
            logger.error("A %s request failed. %s", entry.endpoint, error)
            known = (outcome for kind, outcome in _FAILURES.items() if isinstance(error, kind))
            refusal = Refusal(next(known, Outcome.MODEL_FAILED), error.public, error.retry_seconds)
        except Exception:
            logger.exception("A %s request failed", endpoint)
            refusal = Refusal(Outcome.MODEL_FAILED, "the service failed on this request")
        with in_order:
            refusal = self._record(entry, refusal)
        if call is not None and (unused := call.admitted - (0 if refusal else entry.rows)) > 0:
            self.allowances.refund(entry.client, unused)
        if call is not None:
            self.tokens.settle(call.charge, entry.tokens)
        remaining = (each.last_known_quota(entry.client) for each in (self.allowances, self.tokens))
        self.metrics.record(entry, time.perf_counter() - started, *remaining)
        if refusal is not None:
            raise refusal

    def client_of(self, headers: Mapping[str, str]) -> str:
        """The name that a request would be logged under, or "" if it has no valid key."""
        try:
            return self._access.identify(headers).client
        except Refusal:
            return ""

    def settle(self, call: Call, endpoint: str) -> None:
        call.entry.endpoint = endpoint
        self.require_open(call, endpoint)

    def require_open(self, call: Call, endpoint: str) -> None:
        if endpoint not in {*self.endpoints, "describe", *OPERATOR_CALLS}:
            raise Refusal(Outcome.CLOSED, f"the {endpoint} endpoint is switched off")
        if not call.caller.may_call(endpoint):
            raise Refusal(Outcome.FORBIDDEN, f"this key lacks the {SCOPE_OF[endpoint]} scope")

    def score(self, call: Call, inputs: Array) -> Array:
        return self.task.disclose(self._predict(call, inputs), self.config.disclosure, self._noise)

    def label(self, call: Call, inputs: Array) -> Array:
        return self.config.disclosure.labels(self._predict(call, inputs), self._noise)

    def label_and_logits(self, call: Call, inputs: Array) -> tuple[Array, Array]:
        """What Label gives, and the model's logits or, under a policy, the logarithms of Score."""
        policy = self.config.disclosure
        # One draw of noise serves both, or a query would show two.
        logits = policy.noisy(self._predict(call, inputs), self._noise)
        return logits.argmax(axis=1), logits if policy.is_full else log_of(policy.shares(logits))

    def complete(self, call: Call, inputs: Array, asked: CompletionOptions) -> list[Completion]:
        """Has a language model score or continue each text, for one query each."""
        inputs, policy = self._admit(call, inputs), self.config.disclosure
        texts, call.can_be_cut = inputs[:, 0].tolist(), False
        self._reserve_tokens(call, texts, asked.max_tokens)
        queries, most = self._begin_watching(inputs), asked.logprobs
        # An upstream shows a token's rank, which a policy goes by, only among its alternatives.
        needed = None if most is None else max(1, min(policy.top_k or most, MAX_ALTERNATIVES))
        made: list[Completion] = self._runtime.complete(texts, asked.changed(logprobs=needed))
        self._watch(
            call, queries, np.array([each.prompt_tokens + each.new_tokens for each in made])
        )
        return [each.disclosed(policy, self._noise, most or 0) for each in made]

    def gradient(self, call: Call, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        inputs = self._admit(call, inputs, labels)
        queries = self._begin_watching(inputs)
        gradients = self.model.gradients(inputs, labels, of_confidence)
        _require_finite(gradients.logits)
        rows = self._watch(call, queries)
        return Gradients(**{name: array[:rows] for name, array in vars(gradients).items()})

    def lift(self, call: Call, client: str) -> bool:
        call.held.enter_context(self._turn_of(client))
        if lifted := self.monitor.lift(call.entry, client):
            logger.warning("Block lifted: %s, by %s", client, call.caller.client)
            self.metrics.show_blocked(self.monitor.blocks())
        return lifted

    def _predict(self, call: Call, inputs: Array) -> Array:
        inputs = self._admit(call, inputs)
        if self.model.spec.is_language_model:
            self._reserve_tokens(call, inputs[:, 0].tolist())
        queries = self._begin_watching(inputs)
        outputs = _require_finite(self.model.predict(inputs))
        return outputs[: self._watch(call, queries, self.task.tokens(outputs))]

    def _reserve_tokens(self, call: Call, texts: list[str], new_each: int = 0) -> None:
        if self.config.limits.counts_tokens:
            counts, most = self._runtime.token_counts(texts), self.model.spec.max_tokens
            if counts is None:
                self.tokens.require_room(call.charge, texts, new_each)
            else:
                self.tokens.settle(call.charge, int((counts + new_each).clip(max=most).sum()))

    def _begin_watching(self, inputs: Array) -> Queries:
        inputs = self.kind.respelt(inputs, self._types)
        return self.monitor.begin(self.kind.fingerprints(inputs), inputs)

    def _watch(self, call: Call, queries: Queries, tokens: Array | None = None) -> int:
        """Shows the monitor a request, and gives how many of its rows come before any block."""
        entry, marks = call.entry, queries.fingerprints
        if tokens is not None:
            self.tokens.settle(call.charge, int(tokens.sum()))
        logged = self.log.fingerprints(marks)  # now, while the matching may still be at work
        # Until it is logged, so that an alarm's query number is the one that raised it.
        call.held.enter_context(self._turn_of(entry.client))
        self.monitor.observe(entry, queries)
        if entry.rows < len(marks) and not call.can_be_cut:
            raise blocked()
        entry.fingerprints = logged[: entry.rows * FINGERPRINT_BYTES]
        entry.tokens = 0 if tokens is None else int(tokens[: entry.rows].sum())
        return entry.rows

    def _turn_of(self, client: str) -> "threading.Lock":
        return self._turns[hash(client) % len(self._turns)]

    def _admit(self, call: Call, inputs: Array, labels: Array | None = None) -> Array:
        spec, max_rows = self.model.spec, self.config.limits.max_rows
        call.entry.rows = rows = len(inputs)
        self.monitor.require_unblocked(call.caller.client)
        if inputs.shape[1:] != spec.shape:
            wanted = ", ".join(map(str, ("rows", *spec.shape)))
            raise InvalidInputs(f"inputs must have shape [{wanted}], not {[*inputs.shape]}")
        if rows > max_rows:
            raise Refusal(Outcome.TOO_LARGE, f"a request may have {max_rows} rows, not {rows}")
        inputs = self.kind.validated(inputs)
        if labels is not None and labels.shape != (rows,):
            raise InvalidInputs("labels must have shape [rows], one for each input")
        if labels is not None and (labels.min() < 0 or labels.max() >= len(spec.classes)):
            raise InvalidInputs(f"labels must lie in [0, {len(spec.classes) - 1}]")
        self.allowances.admit(call.caller.client, len(inputs))
        call.admitted = rows
        return inputs

    def _record(self, entry: Entry, refusal: Refusal | None) -> Refusal | None:
        """Logs a request, or gives a refusal: nothing is answered unless it is in the log."""
        entry.outcome = Outcome.OK if refusal is None else refusal.outcome
        entry.tokens *= refusal is None
        try:
            self.log.append(entry)
        except sqlite3.Error as error:
            logger.error("Cannot write %s: %s", self.log.path, error)
            entry.outcome, entry.block, entry.tokens = Outcome.LOG_FAILED, "", 0
            self.monitor.roll_back(entry)
            return Refusal(Outcome.LOG_FAILED, "the query log cannot be written")
        return refusal


def _require_finite(logits: Array) -> Array:
    if not np.isfinite(logits).all():
        raise Refusal(Outcome.MODEL_FAILED, "the model has no finite output for these inputs")
    return logits
