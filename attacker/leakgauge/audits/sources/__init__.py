"""The model under audit: a live endpoint, or a model that the audit serves itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from leakgauge.audits.check.direct_calls import DirectAnswers
from leakgauge.audits.plan.audit_plan import AuditPlan
from leakgauge.audits.read.records import Records
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.targets import Description, Target
from leakgauge_models.common import Array, LeakgaugeError, some_of
from leakgauge_models.data import TableSchema
from leakgauge_models.data.image_folders import Crop
from leakgauge_models.runtimes import ModelOptions, Remark
from leakgauge_models.training import Trainer, TrainerChoice

# Opens the target for the client of this name.
Connect = Callable[[str], AbstractContextManager[Target]]


class ModelSource(ABC):
    """Its defaults are those of a model that can be reached only by its endpoint."""

    name: str
    is_live = True
    is_heavy = False  # too slow to search by default
    needs_inputs = True
    policy: Mapping[str, Any] | None = None  # its service's tables, if the audit serves it
    schema: TableSchema
    remarks: tuple[Remark, ...] = ()
    is_network = False
    records_recipe = False  # whether it is a TARGET folder
    unnamed_inputs: int | None = None  # how many columns it takes, if by position
    base: str | None = None  # that a text model names for itself

    @abstractmethod
    def prepare(self, records: Records) -> Description:
        """Checks that the model can take these records."""

    @abstractmethod
    def connect(self, client: str) -> AbstractContextManager[Target]:
        """Opens the model for the checks that come before the runs."""

    def cropper(self, *sources: Any) -> Crop | None:
        """The model's own way to bring the images of these DATA arguments to one size."""
        return None

    def learn_columns(self, records: Records) -> bool:
        """Whether the model turns out to take these columns by name. `schema` then lists them."""
        return False

    def own_trainer(self, scratch: Path, records: Records, choice: TrainerChoice) -> Trainer | None:
        """What trains references as the model was trained, if the model shows that."""
        return None

    def fitted(self, records: Records) -> tuple[Any, ...]:
        """The model and its members, where it can be run for nothing."""
        return ()

    def token_counts(self, texts: Sequence[str]) -> Array | None:
        """The tokens in each text, up to one past the context, if they can be counted here."""
        return None

    def base_options(self, options: ModelOptions) -> ModelOptions:
        """The options with which a text model's base computes as the model does."""
        return options

    def precision_remarks(self, records: Records, base: PretrainedModel | None) -> Iterable[Remark]:
        """Remarks on the type in which a text model runs, and on what its rounding may hide."""
        return ()

    def settings(self) -> Mapping[str, Any]:
        """The settings of its training, where the model records them."""
        return {}

    def decision_errors(self, records: Records) -> Array | None:
        """Each non-member's error [N] by the model's own labels, if it has such and is at hand."""
        return None

    def call_directly(self, records: Records) -> DirectAnswers | None:
        """Gets the model's own answers, or None where there is only its endpoint."""
        return None

    @contextmanager
    def served(
        self, plan: AuditPlan, folder: Path, direct: DirectAnswers | None, careful: Sequence[str]
    ) -> Iterator[Connect]:
        """Serves the model for the runs. Our own service must first give the `direct` answers.

        `careful` names the clients that test the monitor.
        """
        yield self.connect


def orders_differ(records: Records) -> LeakgaugeError:
    pairs = zip(records.candidates.columns or (), records.other_order or (), strict=False)
    return LeakgaugeError(
        "The two files disagree on the order of the columns "
        f"{some_of(name for name, other in pairs if name != other)}, and the model does not name "
        "its own. Put both files in the order that it was trained on."
    )
