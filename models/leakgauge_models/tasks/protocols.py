"""What a task needs to know of a model's spec, and of a set of records.

`ModelSpec` and `Dataset` fit these. They are built on the tasks, so a task cannot import them.
"""

from collections.abc import Sequence
from typing import Protocol

from leakgauge_models.common import Array


class OutputSpec(Protocol):
    """The classes of a model's output. Not every task has any."""

    @property
    def classes(self) -> tuple[str, ...]: ...


class LabelledRecords(Protocol):
    """The labels of some records, and their texts if they are texts."""

    @property
    def y(self) -> Array: ...

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def texts(self) -> list[str] | None: ...

    def __len__(self) -> int: ...

    def columns_in(self, classes: Sequence[str], owner: str) -> Array: ...
