"""The owner's two files, as one set of candidates and the truth about them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_64_intdigest

from leakgauge.audits.read.persons import Units, numbered, read_persons
from leakgauge_models.common import Array, LeakgaugeError, rng_for, some_of
from leakgauge_models.common.spelling import all_whole, in_order, loose
from leakgauge_models.data import Dataset, TableOptions, TableSchema
from leakgauge_models.data.image_folders import Crop, load_folder
from leakgauge_models.data.loading import columns_of, is_table, load_data
from leakgauge_models.data.record_rows import LeftOut, record_rows
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.data.tables import id_column, ids_in, input_columns, read_sheet, table_of
from leakgauge_models.data.texts import filled, without_blanks
from leakgauge_models.data.typed_tables import read_frame
from leakgauge_models.tasks import Regression

MIN_RECORDS = 10
# More non-members than this in classes of their own would be labels spelt another way.
_MAX_LEFT_OUT = 0.1
_MANY_COPIES = 0.1
_STAND_IN = ("(no input)",)

Source = Path | str | Sheet


@dataclass(frozen=True)
class Records:
    """An audit's candidates and their truth, shuffled so that order shows no membership."""

    candidates: Dataset
    member: Array  # [N]
    own_ids: Array  # [N], as in the owner's files, where the two may share one
    by: Array | None  # [N]: each record's cell in the column of --by
    file_rows: Array | None = None  # [N]: each record's row in its own file
    # For two tables: the members and the non-members as pandas reads them, with the same columns.
    as_pandas: tuple[Callable[[], pd.DataFrame], ...] = ()
    other_order: tuple[str, ...] | None = None  # the non-members' columns, if in another order
    left_out: int = 0  # non-members of classes that the model does not have
    copies: int = 0  # rows that were left out as repeats
    own_persons: Array | None = None  # [N], as in the owner's files
    persons_in_both: int = 0  # they count as members, and their other rows are left out
    rows_of_those: int = 0
    # The rows that are no records, in the members' file and in the non-members'.
    other_rows: tuple[LeftOut, LeftOut] = (LeftOut(), LeftOut())

    @cached_property
    def units(self) -> Units:
        return Units.of(self.candidates.persons, self.member)

    @property
    def has_inputs(self) -> bool:
        """False for tables of ids and labels alone, which saved predictions allow."""
        return _STAND_IN[0] not in (self.candidates.columns or ())

    @cached_property
    def label_numbers(self) -> Array:
        """Each label [N] as a number: itself where it is a measurement, or else its class's."""
        data = self.candidates
        return Regression(data.kind.spec).labels(data, "") if data.has_measured_labels else data.y

    def by_person(self, names: Array, seed: int) -> "Records":
        """Gives each record [N] its person. One with rows in both files is a member."""
        candidates = replace(self.candidates, persons=numbered(names, seed))
        mixed = ~self.member & np.isin(names, names[self.member])
        in_both = len(np.unique(names[mixed]))
        made = replace(self, candidates=candidates, own_persons=names).take(~mixed)
        for role, side in (("members", made.member), ("non-members", ~made.member)):
            if (count := len(np.unique(names[~mixed][side]))) < MIN_RECORDS:
                besides = f", besides {in_both:,} who are in both files" * bool(in_both)
                raise LeakgaugeError(
                    f"The {role} are {count} persons{besides}. An audit needs {MIN_RECORDS}. "
                    "Give non-members of whom no record was in training."
                )
        return replace(made, persons_in_both=in_both, rows_of_those=int(mixed.sum()))

    def without_unknown_classes(self) -> "Records | None":
        """Drops the few non-members whose class has no member. None if there is no such few."""
        data = self.candidates
        kept = np.isin(data.y, data.y[self.member])
        others = int((~self.member).sum())
        if (
            not 0
            < (count := int((~kept).sum()))
            <= min(_MAX_LEFT_OUT * others, others - MIN_RECORDS)
        ):
            return None
        classes = tuple(data.classes[number] for number in np.unique(data.y[kept]))
        fewer = self.take(kept)
        relabelled = fewer.candidates.labelled_as(classes, "the members'")
        return replace(fewer, candidates=relabelled, left_out=count)

    def without_copies(self) -> "Records":
        """Keeps each record once, in a file that repeats its rows as an oversampled one does."""
        # Copies are not independent, so they would narrow every interval. Rows that are equal by
        # chance are as common between the files as within them, and stay.
        _, kind = np.unique(_marks(self.candidates), return_inverse=True)
        sides, kept = (self.member, ~self.member), np.ones(len(kind), bool)
        counts = [np.bincount(kind[side], minlength=kind.max() + 1) for side in sides]
        between = counts[0] @ counts[1] / (counts[0].sum() * counts[1].sum())
        for side, count in zip(sides, counts, strict=True):
            size, distinct = count.sum(), np.count_nonzero(count)
            within = count @ (count - 1) / (size * (size - 1))
            if (
                MIN_RECORDS <= distinct <= size - max(MIN_RECORDS, _MANY_COPIES * size)
                and within > 3 * between
            ):
                rows = np.flatnonzero(side)
                kept[np.delete(rows, np.unique(kind[rows], return_index=True)[1])] = False
        return self if kept.all() else replace(self.take(kept), copies=int((~kept).sum()))

    def take(self, kept: Array) -> "Records":
        return replace(
            self,
            candidates=self.candidates.take(kept),
            member=self.member[kept],
            own_ids=self.own_ids[kept],
            by=None if self.by is None else self.by[kept],
            file_rows=None if self.file_rows is None else self.file_rows[kept],
            own_persons=None if self.own_persons is None else self.own_persons[kept],
        )


def load_records(
    members: Any,
    non_members: Any,
    table: TableOptions,
    schema: TableSchema,
    by: str | None,
    seed: int,
    crop: Crop | None = None,
    needs_inputs: bool = True,
) -> Records:
    """Reads and joins the members and the non-members, each a DATA argument or a DataFrame."""
    first, first_left_out = _open_records(members, "members", table, schema)
    second, second_left_out = _open_records(non_members, "non_members", table, schema)
    sources = first, second
    if not (needs_inputs or table.input):
        sources = _with_an_input(sources[0], table, by), _with_an_input(sources[1], table, by)
    inside, outside = _load_alike(sources, table, schema, crop)
    for source, data in zip(sources, (inside, outside), strict=True):
        if (count := int(filled(data).sum())) < MIN_RECORDS:
            raise LeakgaugeError(
                f"{_name(source)} has {count} records. An audit needs {MIN_RECORDS}."
            )
    member = np.arange(len(inside) + len(outside)) < len(inside)
    order = rng_for(seed, "audit", "order").permutation(len(member))
    own_ids = np.concatenate([inside.ids, outside.ids])
    ids = own_ids
    if len(shared := np.intersect1d(inside.ids, outside.ids)):
        if table.id or not all(map(_ids_are_local, sources, (inside, outside))):
            raise LeakgaugeError(
                f"The ids {some_of(shared)} are in both {' and '.join(map(_name, sources))}. "
                "A record is a member or not: remove them from one, or give ids that differ."
            )
        ids = np.char.add(np.where(member, "members/", "non-members/"), own_ids)
    sheets = [source for source in sources if isinstance(source, Sheet)]
    candidates = replace(_joined(inside, outside, sort=bool(sheets)), ids=ids).take(order)
    file_rows = np.concatenate([*map(_places, sources, (inside, outside))])[order]
    records = Records(candidates, member[order], own_ids[order], None, file_rows)
    records = replace(records, other_rows=(first_left_out, second_left_out))
    if len(sheets) == len(sources):
        records = _with_columns(records, (sheets[0], sheets[1]), table, schema, by, order)
    elif by is not None:
        raise LeakgaugeError("--by names a column, so it needs tables.")
    kept = filled(candidates)
    if not kept.all():
        records = replace(records.take(kept), candidates=without_blanks(candidates, ""))
    if table.person is None:
        return records
    counts = zip(sources, map(len, (inside, outside)), strict=True)
    persons = [name for each, count in counts for name in read_persons(each, table.person, count)]
    return records.by_person(np.array(persons, object)[order][kept].astype(str), seed)


def _with_columns(
    records: Records,
    sheets: tuple[Sheet, Sheet],
    table: TableOptions,
    schema: TableSchema,
    by: str | None,
    order: Array,
) -> Records:
    """Adds what only tables have: the column of --by, and the files as pandas reads them."""
    names, is_text = records.candidates.columns or (), records.candidates.texts is not None
    if by is not None:
        texts = {*(records.candidates.texts or ())}
        for sheet in sheets:
            cells = [*filter(None, sheet.columns[sheet.require(by, "--by")])]
            if sum(map(texts.__contains__, cells)) > len(cells) / 2:
                raise LeakgaugeError("--by is the text itself, which the page must not quote.")
        of_groups = TableSchema(columns=(by,), has_labels=not is_text)
        parts = _load_alike(sheets, table.model_copy(update={"input": None}), of_groups)
        records = replace(records, by=np.concatenate([part.x[:, 0] for part in parts])[order])
    if is_text:
        return records  # which reach the model as they are written
    return replace(
        records,
        as_pandas=tuple(_pandas_reader(sheet, names, table) for sheet in sheets),
        other_order=None if schema.columns else _other_order(sheets[1], names, table),
    )


def open_table(
    source: Any, role: str, table: TableOptions, schema: TableSchema | None = None
) -> Source:
    """Reads a table once, for all later looks. Any other source stays as it is."""
    if isinstance(source, pd.DataFrame):
        return read_frame(source, f"The DataFrame `{role}`")
    if not isinstance(source, Path | str):
        raise LeakgaugeError(f"Give `{role}` as a path or as a DataFrame.")
    path = Path(source).expanduser()
    return read_sheet(path, table, schema) if path.is_file() and is_table(path) else source


def _open_records(
    source: Any, role: str, table: TableOptions, schema: TableSchema
) -> tuple[Source, LeftOut]:
    """Opens a source, and leaves out those of a table's rows that are no records."""
    opened = open_table(source, role, table, schema)
    if isinstance(opened, Sheet):
        return record_rows(opened, table, schema)
    return opened, LeftOut()


def _places(source: Source, data: Dataset) -> Array:
    """Each record's row [N] in its own file, from 0."""
    return np.array(source.places) if isinstance(source, Sheet) else np.arange(len(data))


def _with_an_input(source: Source, table: TableOptions, by: str | None) -> Source:
    """Gives a table of ids and labels a column that tells its records apart, and nothing else."""
    if not isinstance(source, Sheet):
        return source
    if set(input_columns(source, table)) - {by and source.find(by)}:
        return source
    ids = ids_in(source, id_column(source, table))
    marks = np.array([xxh3_64_intdigest(name.encode()) >> 11 for name in ids]) / 2**53
    return replace(source, columns={**source.columns, _STAND_IN[0]: marks})


def _name(source: Source) -> str:
    return str(source.source if isinstance(source, Sheet) else source)


def _load_alike(
    sources: tuple[Source, Source],
    table: TableOptions,
    schema: TableSchema,
    crop: Crop | None = None,
) -> tuple[Dataset, Dataset]:
    """Loads both sources, so that a column which is text in either is text in both."""

    def load(source: Source, like: TableSchema) -> Dataset:
        if isinstance(source, Sheet):
            return table_of(source, table, like)
        return load_folder(Path(source).expanduser(), crop=crop) if crop else load_data(source)

    inside = load(sources[0], schema)
    outside = load(sources[1], columns_of(inside, schema))
    outside = outside.shaped_for(inside.spec, f"A model of {_name(sources[0])}")
    if (text := columns_of(outside).text) != columns_of(inside).text:
        inside = load(sources[0], schema.changed(columns=inside.columns, text=text))
    return inside, outside


def _joined(inside: Dataset, outside: Dataset, sort: bool) -> Dataset:
    classes = inside.classes
    try:
        outside.columns_in(classes, "the members'")
    except LeakgaugeError:
        classes = tuple(dict.fromkeys([*classes, *outside.classes]))
        classes = in_order(classes) if all_whole(classes) or sort else classes
    parts = [part.labelled_as(classes, "the members'") for part in (inside, outside)]
    x = np.concatenate([p.x if inside.x.dtype == outside.x.dtype else p.inputs() for p in parts])
    types = inside.types and tuple(t.including(c) for t, c in zip(inside.types, x.T, strict=True))
    y, notes = np.concatenate([part.y for part in parts]), inside.notes + outside.notes
    return replace(parts[0], x=x, y=y, types=types, notes=notes)


def _pandas_reader(
    sheet: Sheet, names: tuple[str, ...], table: TableOptions
) -> Callable[[], pd.DataFrame]:
    def read(as_pandas: Callable[[TableOptions], pd.DataFrame], found: list[str]) -> pd.DataFrame:
        return as_pandas(table)[found].set_axis([*names], axis=1)

    return partial(read, sheet.as_pandas, [sheet.require(name, "an input") for name in names])


def _other_order(
    sheet: Sheet, names: tuple[str, ...], table: TableOptions
) -> tuple[str, ...] | None:
    meant = {loose(name): name for name in names} | {name: name for name in names}
    found = (meant.get(name) or meant.get(loose(name)) for name in input_columns(sheet, table))
    order = tuple(filter(None, found))
    return None if order == names else order


def _ids_are_local(source: Source, data: Dataset) -> bool:
    """Whether the ids are row numbers or paths, which mean something in one file only."""
    is_file = isinstance(source, Sheet) or Path(source).is_file()
    return not is_file or bool((data.ids == _places(source, data).astype(str)).all())


def count_shared(records: Records) -> int:
    """How many non-members have the very inputs and label of some member."""
    marks = _marks(records.candidates)
    return int(np.isin(marks[~records.member], marks[records.member]).sum())


def _marks(data: Dataset) -> Array:
    """Hashes each record's inputs and label, [N]."""
    pairs = zip(data.kind.fingerprints(data.x), data.y.tolist(), strict=True)
    return np.array([hash((row.tobytes(), label)) for row, label in pairs])


def balanced_sample(member: Array, max_of_each: int) -> Array:
    """The rows of the first members and non-members, which are a random sample."""
    return np.sort(np.r_[tuple(np.flatnonzero(g)[:max_of_each] for g in (member, ~member))])
