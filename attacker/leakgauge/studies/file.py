"""A study file, and the cells that it stands for."""

import itertools
import math
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from leakgauge.common.quantities import parse_size
from leakgauge.runs.tactics import USUAL_COVER_RATIO, Tactics
from leakgauge_models.common.settings import AnyCase, OneOrMore, Settings
from leakgauge_models.data import TableOptions
from leakgauge_models.tasks import Disclosure

NONE = "none"  # as a defence or a limit
MATCHED = "matched"  # as a ranker: references with the target's own recipe
MAX_CELLS = 100_000

_Several = OneOrMore, Field(min_length=1)
Names = Annotated[tuple[str, ...], *_Several]
Word = Annotated[str, AnyCase]
Words = Annotated[tuple[Word, ...], *_Several]
Protocol = Annotated[Literal["deployed", "paper"], AnyCase]
Counts = Annotated[tuple[Annotated[int, Field(ge=1, le=1000)], ...], *_Several]
Seeds = Annotated[tuple[int, ...], *_Several]


class Size(NamedTuple):
    """The size of a selection: "20%", 500 or "bottom 20%"."""

    from_bottom: bool
    count: int  # type: ignore[assignment]

    @classmethod
    def of(cls, size: str | int, total: int) -> "Size":
        text = str(size).lower().strip()
        amount = text.removeprefix("bottom").removeprefix("top")
        return cls(text.startswith("bottom"), min(total, parse_size(amount, total, "A size")))


class Subset(Settings):
    """Part of another model's candidates, as that model's references rank them."""

    of: str
    ranking: Word = "lgr"
    size: str | int


class StudyModel(Settings):
    """A kind of target: its recipe and its data. One is trained for each seed."""

    arch: Word
    preset: Word | None = None
    recipe: dict[str, Any] = Field(default_factory=dict)
    data: str | None = None
    auxiliary: str | None = None
    candidates: int | None = Field(default=None, ge=4)
    auxiliary_records: int | None = Field(default=None, ge=4)
    members: str | None = None
    subset: Subset | None = None


class Variant(Tactics):
    """A method with options and tactics, under a name that experiments use as a method's."""

    method: Word
    options: dict[str, Any] = Field(default_factory=dict)
    cover: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _usual_ratio(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("cover"):
            return {"cover_ratio": USUAL_COVER_RATIO, **values}
        return values


class Defence(Disclosure):
    """A disclosure policy, with changes to the study's monitor and enforcement."""

    monitor: dict[str, Any] = Field(default_factory=dict)
    enforce: dict[str, Any] = Field(default_factory=dict)


class Limit(Settings):
    rate: str | None = None
    quota: int | None = Field(default=None, ge=1)


class Cell(NamedTuple):
    """One value on each axis. Seeds and resamples are averaged; the others name a figure."""

    target: str
    defence: str
    limit: str
    ranker: str
    pairs: int
    ranking_pairs: int | None
    protocol: str
    ranking: str
    method: str
    size: str | int
    seed: int
    resample: int


AXES = tuple(name for name in Cell._fields if name not in ("seed", "resample"))


class Experiment(Settings):
    """A grid with one cell for each combination of the listed values, and what to measure."""

    title: str
    caption: str = ""
    targets: Names
    defences: Names = (NONE,)
    limits: Names = (NONE,)
    rankers: Words = (MATCHED,)
    pairs: Counts | None = None
    ranking_pairs: Counts | None = None
    protocols: Annotated[tuple[Protocol, ...], *_Several] = ("deployed",)
    rankings: Words = ("lgr",)
    methods: Names = ("lira",)
    sizes: Annotated[tuple[str | int, ...], *_Several] = ("100%",)
    seeds: Seeds | None = None
    resamples: int = Field(default=1, ge=1, le=1000)
    pool: int | None = Field(default=None, ge=2)
    trials: int = Field(default=1, ge=1, le=100)
    fpr: str | float = "0.1%"
    tolerated: int | None = Field(default=None, ge=0)
    best_attacker: bool = False
    metrics: Annotated[tuple[str, ...], OneOrMore] = ()
    columns: Annotated[tuple[Word, ...], OneOrMore] = ("metric",)
    plot: Annotated[Literal["line", "roc", "histogram", "scatter"], AnyCase] | None = None


class Study(Settings):
    """The whole of a study's file."""

    title: str = "Study"
    data: str | None = None
    auxiliary: str | None = None
    table: TableOptions = TableOptions()
    pairs: int = Field(default=8, ge=1, le=1000)
    seeds: Seeds = (0,)
    monitor: dict[str, Any] = Field(default_factory=dict)
    enforce: dict[str, Any] = Field(default_factory=dict)
    models: dict[str, StudyModel]
    variants: dict[str, Variant] = Field(default_factory=dict)
    defences: dict[str, Defence] = Field(default_factory=dict)
    limits: dict[str, Limit] = Field(default_factory=dict)
    experiments: tuple[Experiment, ...] = Field(min_length=1)

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        sizes = (math.prod(map(len, self.axes(grid).values())) for grid in self.experiments)
        if sum(sizes) > MAX_CELLS:
            raise ValueError(f"a study may have at most {MAX_CELLS:,} cells")
        return self

    def axes(self, experiment: Experiment) -> dict[str, tuple[Any, ...]]:
        """The distinct values on each axis of an experiment, in the order of a cell's fields."""
        values: dict[str, tuple[Any, ...]] = {
            "target": experiment.targets,
            "defence": experiment.defences,
            "limit": experiment.limits,
            "ranker": experiment.rankers,
            "pairs": experiment.pairs or (self.pairs,),
            "ranking_pairs": experiment.ranking_pairs or (None,),
            "protocol": experiment.protocols,
            "ranking": experiment.rankings,
            "method": experiment.methods,
            "size": experiment.sizes,
            "seed": experiment.seeds or self.seeds,
            "resample": tuple(range(experiment.resamples)),
        }
        return {axis: tuple(dict.fromkeys(values[axis])) for axis in Cell._fields}

    def cells(self, experiment: Experiment) -> Iterator[Cell]:
        return itertools.starmap(Cell, itertools.product(*self.axes(experiment).values()))

    def variant(self, name: str) -> Variant:
        return self.variants.get(name) or Variant(method=name)

    def defence(self, name: str) -> Disclosure:
        steps = self.defences.get(name, Defence()).model_dump(include=set(Disclosure.model_fields))
        return Disclosure(**steps)

    def watching(self, defence: str) -> dict[str, dict[str, Any]]:
        """The service's tables `monitor` and `enforce`, under a defence."""
        changes = self.defences.get(defence, Defence())
        return {
            "monitor": self.monitor | changes.monitor,
            "enforce": self.enforce | changes.enforce,
        }

    def limit(self, name: str) -> Limit:
        return self.limits.get(name) or Limit()
