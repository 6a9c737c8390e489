"""Passes an upstream's further outputs and parameters, in the Open Inference Protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs import Port
from leakgauge_models.runtimes.upstream.inference import (
    CONTENT_TYPE,
    ID,
    OUTPUT_PARAMETERS,
    PARAMETERS,
)
from leakgauge_models.runtimes.upstream.relays import Relay
from leakgauge_proto import inference
from leakgauge_service.core import Core
from leakgauge_service.fields import ReplyFields
from leakgauge_service.fields.documents import ABSENT, size_of
from leakgauge_service.fields.ids import StandIns
from leakgauge_service.frontends.passed_fields import expect_fields
from leakgauge_service.frontends.signature import Output, Signature
from leakgauge_service.ledger import Call
from leakgauge_service.refusals import Outcome, Refusal

Tensor = tuple[Output, Array]
_NOT_OUTPUTS = ID, PARAMETERS, OUTPUT_PARAMETERS


class PassedTensors:
    """Adds the passed fields to the reply to one request."""

    def __init__(
        self, core: Core, fields: ReplyFields, signature: Signature, names: Sequence[str]
    ) -> None:
        """`names` are the outputs that the request asks for. With none, it wants the usual ones."""
        self._core = core
        self._fields = fields
        self._offered = signature.outputs.by_name
        self._names = list(dict.fromkeys(names))
        self.answers_named = [name for name in self._names if name in self._offered]
        self._further = [name for name in self._names if name not in self._offered]
        if not all(map(fields.passes, self._further)):
            known = [*self._offered, *fields.further_tensors()]
            raise Refusal(Outcome.INVALID, f"the outputs are {', '.join(known)}")
        self.size = 0  # of the reply, once it is made

    def relay_for(self, call: Call, inputs: Array) -> Relay:
        """Returns a relay that asks the upstream for the outputs which the caller wants."""
        expect_fields(self._core, self._fields, call, inputs)
        usual = self._fields.usual_outputs
        if self._names:
            return Relay(outputs=self._names)
        if set(self._offered) <= set(usual):
            return Relay(outputs=())  # so that an output which no test showed can come too
        wanted = [name for name in usual if name in self._offered or self._fields.passes(name)]
        return Relay(outputs=wanted or list(self._offered))

    def added_to(
        self, reply: Any, given: list[Tensor], inputs: Array, relay: Relay
    ) -> list[Tensor]:
        """Sets the reply's passed id and parameters. Returns all its outputs, in order."""
        fields = self._fields
        unasked = []
        if self._names:
            unasked = [path for path in fields.paths if self._is_unasked(path)]
        cleared = fields.cleared(inputs, relay, StandIns(), unasked)
        document = fields.document(relay, cleared)
        if document is ABSENT:
            document = {}
        reply.id = reply.id or document.get(ID) or ""
        inference.set_parameters(reply, document.get(PARAMETERS) or {})

        disclosed = {output.port.name: (output, values) for output, values in given}
        upstream_order = [name for kept in relay.replies for name in kept.answers]
        tensors = []
        for name in self._names or dict.fromkeys([*upstream_order, *disclosed]):
            is_passed = name not in self._offered and document.get(name) is not None
            if is_passed or (name in disclosed and fields.policy.is_full):
                # With nothing hidden, the scores too are the upstream's own, digit for digit.
                tensor = self._as_answered(name, len(inputs), relay) or disclosed.get(name)
            else:
                tensor = disclosed.get(name)
            if tensor is not None:
                of_outputs = document.get(OUTPUT_PARAMETERS) or {}
                tensors.append(_with_parameters(tensor, of_outputs.get(name) or {}))

        beside = {key: document.get(key, ABSENT) for key in _NOT_OUTPUTS}
        self.size = size_of(list(beside.values())) + sum(_size_of(values) for _, values in tensors)
        return tensors

    def _is_unasked(self, path: tuple[Any, ...]) -> bool:
        if not path or path[0] in (ID, PARAMETERS):
            return False
        output = path[1:2] if path[0] == OUTPUT_PARAMETERS else path[:1]
        return bool(output) and output[0] not in self._names

    def _as_answered(self, name: str, rows: int, relay: Relay) -> Tensor | None:
        """Joins one output of the upstream's replies. None if the batches' do not fit together."""
        answers = [kept.answers[name] for kept in relay.replies if name in kept.answers]
        if not answers:
            return None
        first = answers[0]
        has_rows = self._fields.has_rows(name) and all(
            name in kept.answers and kept.answers[name].values.shape[:1] == (kept.rows,)
            for kept in relay.replies
        )
        if has_rows and len({answer.values.shape[1:] for answer in answers}) == 1:
            # A batch of a fixed size was filled with copies of the last row.
            values = np.concatenate([answer.values for answer in answers])[:rows]
        elif len(answers) == len(relay.replies) and all(
            np.array_equal(answer.values, first.values) for answer in answers[1:]
        ):
            values = first.values
        else:
            self._fields.name_lost((name,))
            return None
        if name in self._offered:
            return self._offered[name], values
        # Any other parameter is a field of its own.
        content_type = str(first.parameters.get(CONTENT_TYPE, ""))
        parameters = {CONTENT_TYPE: content_type} if content_type.isidentifier() else {}
        return Output(
            Port(name, values.dtype, values.shape), None, first.datatype, parameters
        ), values


def _with_parameters(tensor: Tensor, parameters: Mapping[str, Any]) -> Tensor:
    output, values = tensor
    return replace(output, parameters={**output.parameters, **parameters}), values


def _size_of(values: Array) -> int:
    return size_of(values.tolist()) if values.dtype.kind == "O" else values.size
