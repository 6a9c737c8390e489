"""The owner's two files, as one set of candidates and the truth about them."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from leakgauge_models import cells
from leakgauge_models.arrays import Array
from leakgauge_models.data import Dataset, load_data
from leakgauge_models.data.loading import columns_of, is_table
from leakgauge_models.data.table_options import TableOptions, Wanted
from leakgauge_models.errors import LeakgaugeError, some_of
from leakgauge_models.labels import all_whole, in_order
from leakgauge_models.seeds import stream

_FEWEST = 10
Source = Path | str


@dataclass(frozen=True)
class Records:
    """Shuffled, so that no stage can learn membership from a record's place."""

    candidates: Dataset
    member: Array  # [N]
    own_ids: Array  # [N], as in the owner's files, where the two may share one
    by: Array | None  # [N]: each record's cell in the column of --by


def load_records(
    sources: tuple[Source, Source], table: TableOptions, wanted: Wanted, by: str | None, seed: int
) -> Records:
    inside, outside = _load_alike(sources, table, wanted)
    for source, data in zip(sources, (inside, outside), strict=True):
        if len(data) < _FEWEST:
            raise LeakgaugeError(f"{source} has {len(data)} records. An audit needs {_FEWEST}.")
    member = np.arange(len(inside) + len(outside)) < len(inside)
    order = stream(seed, "audit", "order").permutation(len(member))
    own_ids = np.concatenate([inside.ids, outside.ids])
    ids = own_ids
    if len(shared := np.intersect1d(inside.ids, outside.ids)):
        if table.id or not all(map(_ids_are_local, sources, (inside, outside))):
            raise LeakgaugeError(
                f"The ids {some_of(shared)} are in both {sources[0]} and {sources[1]}. "
                "A record is a member or not: remove them from one, or give ids that differ."
            )
        ids = np.char.add(np.where(member, "members/", "non-members/"), own_ids)
    candidates = replace(_joined(inside, outside), ids=ids).take(order)
    groups = None
    if by is not None:
        if not all(map(is_table, sources)):
            raise LeakgaugeError("--by names a column, so it needs CSV or Parquet files.")
        parts = _load_alike(sources, table, Wanted(columns=(by,)))
        groups = np.concatenate([part.x[:, 0] for part in parts])[order]
    return Records(candidates, member[order], own_ids[order], groups)


def _load_alike(
    sources: tuple[Source, Source], table: TableOptions, wanted: Wanted
) -> tuple[Dataset, Dataset]:
    """A column that is text in either file is text in both."""

    def load_like(source: Source, other: Dataset) -> Dataset:
        return load_data(source, table, columns_of(other).changed(categories=wanted.categories))

    inside = load_data(sources[0], table, wanted)
    outside = load_like(sources[1], inside).shaped_for(inside.spec, f"A model of {sources[0]}")
    if columns_of(outside) != columns_of(inside):
        inside = load_like(sources[0], outside)
    return inside, outside


def _joined(inside: Dataset, outside: Dataset) -> Dataset:
    classes = inside.classes
    try:
        outside.columns_in(classes, "the members'")
    except LeakgaugeError:
        classes = tuple(dict.fromkeys([*classes, *outside.classes]))
        classes = in_order(classes) if all_whole(classes) or inside.columns else classes
    parts = [part.labelled_as(classes, "the members'") for part in (inside, outside)]
    x = [part.x if inside.x.dtype == outside.x.dtype else part.inputs() for part in parts]
    return replace(parts[0], x=np.concatenate(x), y=np.concatenate([part.y for part in parts]))


def _ids_are_local(source: Source, data: Dataset) -> bool:
    """Row numbers and paths within a folder mean something in their own file only."""
    return not Path(source).is_file() or (data.ids == np.arange(len(data)).astype(str)).all()


def count_shared(records: Records) -> int:
    """How many non-members have the very inputs and label of some member."""
    data = records.candidates
    rows = cells.comparable(data.x)
    marks = [hash((row.tobytes(), label)) for row, label in zip(rows, data.y.tolist(), strict=True)]
    return int(np.isin(np.array(marks)[~records.member], np.array(marks)[records.member]).sum())


def balanced_sample(member: Array, most_of_each: int) -> Array:
    """The rows of the first members and non-members, which are a random sample."""
    return np.sort(np.r_[tuple(np.flatnonzero(g)[:most_of_each] for g in (member, ~member))])
