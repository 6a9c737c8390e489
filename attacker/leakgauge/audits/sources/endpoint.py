"""A live endpoint under audit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from leakgauge.audits.read.records import Records
from leakgauge.audits.sources.base import ModelSource, orders_differ
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.targets import Access, Description, Target
from leakgauge.targets.remote.inference import InferenceTarget
from leakgauge.targets.remote.transports import open_target, schema_of
from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.inputs.column_types import DATE, DATETIME
from leakgauge_models.runtimes import Remark
from leakgauge_models.tasks import ModelSpec
from leakgauge_proto.calls import without_secrets

_OPTIONS_OF_THE_BASE = "base", "dtype", "rounded_to"
_UNKNOWN_TYPE = "The endpoint does not say in which type it runs: give --model-option dtype=TYPE."
_NO_NULL = (
    "The server's protocol has no null, so the missing cells of {} were sent as empty text. If the "
    "model was trained on missing cells there, it has not met these records, and looks safer."
)
_ONE_DEPLOYMENT = (
    "The endpoint answered with its deployment {}. If it has other deployments or variants, this "
    "audit says nothing of them."
)
_PASSES_FIELDS = (
    "The proxy passes further fields of its upstream's replies (upstream.pass_fields), and the "
    "audit attacked only the scores and labels. Those fields may reveal more. To judge the scores "
    "and labels alone, audit a proxy that passes no field of a row."
)


class Endpoint(ModelSource):
    def __init__(self, address: str, options: Mapping[str, Any], access: Access) -> None:
        if "weights" in options:
            raise LeakgaugeError("--weights is for a torch module, not an endpoint.")
        self._options = {
            name: value for name, value in options.items() if name not in _OPTIONS_OF_THE_BASE
        }
        self._address = address
        self._access = access
        self.base = options.get("base")
        self.name = without_secrets(address)
        self._has_null = True
        self._first: InferenceTarget | None = None  # closed, but it keeps what was found out
        with self.connect("audit") as target:
            if isinstance(target, InferenceTarget):
                self._first = target
                self.name = target._runtime.endpoint
                self._has_null = target._runtime.has_null
            self.schema = schema_of(target)

    @contextmanager
    def connect(self, client: str) -> Iterator[Target]:
        access = replace(self._access, client=self._access.client or client)
        with open_target(self._address, access, self._options, self.base) as target:
            if isinstance(target, InferenceTarget) and self._first is not None:
                target.take_findings_of(self._first)
            yield target
            if isinstance(target, InferenceTarget):
                # Its replies have now shown whether it takes a table's columns by position.
                self.unnamed_inputs = target._runtime.unnamed_columns or self.unnamed_inputs
                self._name_deployment(target.deployment)

    def _name_deployment(self, name: str | None) -> None:
        if name is None:
            return
        remark = Remark(_ONE_DEPLOYMENT.format(some_of([name])))
        if remark not in self.remarks:
            self.remarks += (remark,)

    def prepare(self, records: Records) -> Description:
        if records.other_order:
            raise orders_differ(records)
        with self.connect("audit") as target:
            description = target.describe(records.candidates)
            passes_fields = description.passes_row_fields
            if isinstance(target, InferenceTarget):
                passes_fields = target.passes_row_fields()
                self.remarks = target.remarks
                self.probe_note = target.probe_note
        self.is_heavy = description.spec.task.is_slow or bool(self.base)
        _require_same_types(records, description.spec)
        lacking = [name for name, cells in records.candidates.text_columns.items() if None in cells]
        if lacking and not self._has_null:
            self.remarks += (Remark(_NO_NULL.format(some_of(lacking)), is_doubt=True),)
        if passes_fields:
            self.remarks += (Remark(_PASSES_FIELDS, is_doubt=True),)
        if "training-records" in description.enforced_rules:
            raise LeakgaugeError(
                "The service would block this audit, which must send every member. Exempt its key, "
                "or its --client, under [enforce.clients]. To test the block itself, use "
                "`leakgauge attack`, or audit the model's file with [enforce] in --config."
            )
        return description

    def precision_remarks(self, records: Records, base: PretrainedModel | None) -> Iterator[Remark]:
        if base is None:
            return
        text = f"The base ran in {base.runtime.precision.arithmetic}."
        if not base.options.dtype:
            text += f" {_UNKNOWN_TYPE}"
        yield Remark(text)


def _require_same_types(records: Records, spec: ModelSpec) -> None:
    """Refuses dates that a service, started without its training set, would pass on as text."""
    served = spec.column_types
    for name, column_type in records.candidates.column_types.items():
        holds_dates = column_type is not None and column_type.kind in (DATE, DATETIME)
        if holds_dates and spec.dtypes and name not in served:
            raise LeakgaugeError(
                f"The column {name!r} holds dates, and the service would give its model text. "
                "Start the service with --members and the training set as Parquet."
            )
