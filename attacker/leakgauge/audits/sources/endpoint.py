"""A live endpoint under audit."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from leakgauge.audits.checks.direct_calls import DirectAnswers
from leakgauge.audits.records import Records
from leakgauge.audits.sources.base import Connect, orders_differ
from leakgauge.targets.base import Access, Description, Target
from leakgauge.targets.remote.inference import InferenceTarget
from leakgauge.targets.remote.transports import open_target
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data.table_options import TableSchema
from leakgauge_models.inputs import ModelSpec
from leakgauge_models.inputs.column_types import DATE, DATETIME
from leakgauge_models.training.base import Trainer


class Endpoint:
    is_live = True

    def __init__(self, address: str, options: Mapping[str, Any], access: Access) -> None:
        self.name, self._options, self._access = address, options, access
        self.policy: Mapping[str, Any] = {}
        with self.connect("audit") as target:
            if isinstance(target, InferenceTarget):
                self.schema = target._runtime.schema
            else:
                self.schema = TableSchema.described(target.describe().spec)

    def connect(self, client: str) -> AbstractContextManager[Target]:
        access = replace(self._access, client=self._access.client or client)
        return open_target(self.name, access, self._options)

    def prepare(self, records: Records) -> Description:
        if records.other_order:
            raise orders_differ(records)
        with self.connect("audit") as target:
            description = target.describe(records.candidates)
        _require_same_types(records, description.spec)
        return description

    def own_trainer(self, scratch: Path) -> Trainer | None:
        return None

    def call_directly(self, records: Records) -> DirectAnswers | None:
        return None

    @contextmanager
    def served(
        self, records: Records, folder: Path, direct: DirectAnswers | None
    ) -> Iterator[Connect]:
        yield self.connect


def _require_same_types(records: Records, spec: ModelSpec) -> None:
    """Refuses dates that a service, started without its training set, would pass on as text."""
    if spec.dtypes is None:
        return
    served = spec.column_types
    for name, own in records.candidates.column_types.items():
        if own is not None and own.kind in (DATE, DATETIME) and name not in served:
            raise LeakgaugeError(
                f"The column {name!r} holds dates, and the service would give its model text. "
                "Start the service with --members and the training set as Parquet."
            )
