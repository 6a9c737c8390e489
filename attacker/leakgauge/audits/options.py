"""What an audit was asked to do. `audit` and `harden` build these from their arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from leakgauge.common.budgets import Budget
from leakgauge.common.quantities import parse_share
from leakgauge.reports.about import About
from leakgauge.results.prices import Prices
from leakgauge.targets import Access
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import TableOptions
from leakgauge_models.data.splits import Split
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training import TrainerChoice
from leakgauge_models.training.privacy import Privacy

MIN_BUDGET = 20
MIN_CANARIES = 20
MAX_CANARIES = 100_000
MAX_IMAGES = 200


@dataclass(frozen=True, kw_only=True)
class ModelChoice:
    """The model to audit, and how to open or reach it."""

    model: Any  # a file, a name, an address or an object
    predictions: Any  # a table of its saved outputs, in place of the model
    options: ModelOptions
    config: Path | str | None  # a file with the settings of the service that the audit starts
    access: Access  # for a live endpoint

    def __post_init__(self) -> None:
        if (self.model is None) == (self.predictions is None):
            raise LeakgaugeError("Give one of MODEL and --predictions.")


@dataclass(frozen=True, kw_only=True)
class DataChoice:
    """The owner's records, each set as a path or a DataFrame, and how to read them."""

    members: Any
    non_members: Any  # None for an audit of the recipe
    data: Any  # one table, in place of those two
    split: str | None  # its column that says which rows were trained on
    auxiliary: Path | str | None
    table: TableOptions
    lacks_test_rows: bool = False  # of `data`, which is known only once that has been read

    def __post_init__(self) -> None:
        has_files = self.members is not None or self.non_members is not None
        if self.data is not None and has_files:
            raise LeakgaugeError(
                "Give either --data with --split, or --members and --non-members, and not both."
            )
        if self.data is not None and self.split is None:
            raise LeakgaugeError(
                "--data needs --split, the column that says which rows the model was trained on. "
                "If it was trained on all of them, give the file with --members."
            )
        if self.data is None and self.split is not None:
            raise LeakgaugeError(
                "--split names a column of --data. Give the table with --data, and leave out "
                "--members and --non-members."
            )
        if self.data is None and self.members is None:
            raise LeakgaugeError(
                "Give the records that the model was trained on with --members, or one table of "
                "all the records with --data and --split."
            )
        if self.split is not None:
            Split.parse(self.split)  # so that a fault is refused before the model is opened

    @property
    def with_members(self) -> Any:
        """The file or the table that holds the members, alone or among other rows."""
        return self.members if self.data is None else self.data

    @property
    def audits_recipe(self) -> bool:
        """Whether a stand-in is trained and audited, since the model has no non-members."""
        if self.data is not None:
            return self.lacks_test_rows
        return self.non_members is None


@dataclass(frozen=True)
class GateLimits:
    """The most leakage with which a model passes the release gate. None sets no limit."""

    share: float | None = None  # of all the members, who are identified
    group_share: float | None = None  # of the members of any one class or group
    auc: float | None = None

    def __post_init__(self) -> None:
        if self.auc is not None and not 0.5 <= self.auc <= 1:
            raise LeakgaugeError("--fail-above-auc is from 0.5 to 1.")

    @classmethod
    def parse(
        cls, share: float | str | None, group_share: float | str | None, auc: float | None
    ) -> Self:
        """Reads the limits as a user gives them, such as 0.05 or "5%"."""
        return cls(
            None if share is None else parse_share(share, "--fail-above"),
            None if group_share is None else parse_share(group_share, "--fail-above-group"),
            auc,
        )

    @property
    def are_set(self) -> bool:
        return self != GateLimits()


@dataclass(frozen=True, kw_only=True)
class AuditOptions:
    """All the options of one audit. No field has a default, so mypy finds one that is left out."""

    model: ModelChoice
    data: DataChoice
    out: Path

    training: TrainerChoice  # of the references
    pairs: int

    methods: tuple[str, ...]  # empty for the usual ones
    patterns: tuple[str, ...]  # the owner's regular expressions for personal items
    top: int | str
    fpr: float
    budget: Budget

    claim: Privacy | None  # the differential privacy that the owner claims for the model
    canaries: int | None  # None leaves their number to the audit

    gate: GateLimits
    accept_weak: bool

    by: str | None
    prior: float
    prices: Prices
    images: int
    about: About

    seed: int
    workers: int | None
    cluster: str | None
    dry_run: bool
    progress: bool

    def __post_init__(self) -> None:
        if self.pairs < 2 and self.pairs != 0:
            raise LeakgaugeError(
                "An audit needs 2 or more --pairs (one plays the model in rehearsal), "
                "or 0 for none."
            )
        if not 0 <= self.images <= MAX_IMAGES:
            raise LeakgaugeError(f"--images is at most {MAX_IMAGES}.")
        if self.canaries and not MIN_CANARIES <= self.canaries <= MAX_CANARIES:
            raise LeakgaugeError(f"--canaries is from {MIN_CANARIES} to {MAX_CANARIES:,}, or 0.")
        if self.budget.queries is not None and self.budget.queries < MIN_BUDGET:
            raise LeakgaugeError(f"An audit needs a --budget of {MIN_BUDGET} queries or more.")

    @property
    def files(self) -> list[object]:
        """Every option that may name a file of the owner's, which must never be replaced."""
        model, data, training = self.model, self.data, self.training
        return [
            model.model,
            model.predictions,
            model.options.weights,
            model.options.base,
            model.config,
            data.members,
            data.non_members,
            data.data,
            data.auxiliary,
            training.like,
            training.recipe,
        ]


def method_names(methods: Sequence[str] | str | None) -> tuple[str, ...]:
    """Gives each of the named methods once, in order. One name may come without a list."""
    if isinstance(methods, str):
        return (methods,)
    return tuple(dict.fromkeys(methods or ()))


def model_options_with(
    model_options: Mapping[str, Any] | None,
    *,
    task: str | None,
    weights: Path | str | None,
    base: Path | str | None,
) -> ModelOptions:
    """Checks `model_options` together with the three that are arguments of their own."""
    merged = dict(model_options or {})
    for name, value in (("task", task), ("weights", weights), ("base", base)):
        if value is not None:
            merged[name] = str(value)
    return ModelOptions.checked(merged)
