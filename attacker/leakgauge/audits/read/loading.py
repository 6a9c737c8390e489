"""Reads the owner's members and non-members, and joins them into one set of records."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from xxhash import xxh3_64_intdigest

from leakgauge.audits.options import DataChoice
from leakgauge.audits.read.holding_out import with_held_out
from leakgauge.audits.read.one_table import Divided, require_unused
from leakgauge.audits.read.persons import numbered, read_persons
from leakgauge.audits.read.records import MAX_NUMBER_GROUPS, MIN_RECORDS, STAND_IN_COLUMN, Records
from leakgauge_models.common import Array, LeakgaugeError, label_text, rng_for, say, some_of
from leakgauge_models.common.spelling import all_whole, has_leading_zero, in_order, loose
from leakgauge_models.data import Dataset, TableOptions, TableSchema
from leakgauge_models.data.chats import holds_messages
from leakgauge_models.data.image_folders import Crop, load_folder
from leakgauge_models.data.loading import columns_of, is_table, load_data
from leakgauge_models.data.record_rows import LeftOut, record_rows
from leakgauge_models.data.sheets import Sheet
from leakgauge_models.data.splits import Split
from leakgauge_models.data.tables import (
    SUFFIXES,
    id_column,
    ids_in,
    input_columns,
    read_sheet,
    table_of,
)
from leakgauge_models.data.texts import filled, without_blanks
from leakgauge_models.data.typed_tables import read_frame, read_objects
from leakgauge_models.inputs.conversations import turn_texts

Source = Path | str | Sheet


def load_chosen(
    choice: DataChoice,
    schema: TableSchema,
    by: str | None,
    seed: int,
    crop: Crop | None = None,
    needs_inputs: bool = True,
) -> Records:
    """Reads the records that the owner chose: two files, or one table with a split column."""
    members, non_members, table = choice.members, choice.non_members, choice.table
    if choice.split is None:
        return load_records(members, non_members, table, schema, by, seed, crop, needs_inputs)
    sheet, split = _open_data(choice.data, table, schema), Split.parse(choice.split)
    require_unused(sheet, split, by, "--by")
    divided = Divided.of(sheet, split, table, schema)
    members, non_members = divided.sides()
    return replace(
        load_records(members, non_members, table, schema, by, seed, crop, needs_inputs),
        split_notes=tuple(divided.notes()),
        validation_rows_left_out=divided.validation_rows_left_out,
        validation_rows_as_non_members=divided.validation_rows_as_non_members,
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
    """Reads and joins the members and the non-members, each a DATA argument or a DataFrame.

    With None for the non-members, a part of the members is held out in their place.
    """
    first, first_left_out = _open_records(members, "members", table, schema)
    sources, second_left_out = [first], LeftOut()
    if non_members is not None:
        second, second_left_out = _open_records(non_members, "non_members", table, schema)
        sources.append(second)
    if not (needs_inputs or table.input):
        sources = [_with_an_input(source, table, by) for source in sources]
    parts = _load_alike(sources, table, schema, crop)
    files = list(zip(sources, parts, strict=True))
    for source, part in files:
        _require_enough(source, part)

    # Each of these has the members first, and is then put in the random `order`.
    own_ids = np.concatenate([part.ids for part in parts])
    member = np.arange(len(own_ids)) < len(parts[0])
    file_rows = np.concatenate([_places(source, part) for source, part in files])
    ids = own_ids
    if non_members is not None and _share_local_ids(sources, parts, table):
        ids = np.char.add(np.where(member, "members/", "non-members/"), own_ids)
    sheets = [source for source in sources if isinstance(source, Sheet)]
    order = rng_for(seed, "audit", "order").permutation(len(member))
    candidates = replace(_joined(parts, sort=bool(sheets)), ids=ids).take(order)
    records = Records(
        candidates=candidates,
        member=member[order],
        own_ids=own_ids[order],
        by=None,
        file_rows=file_rows[order],
        other_rows=(first_left_out, second_left_out),
    )

    if len(sheets) == len(sources):
        if by is not None:
            groups = _read_groups(sheets, candidates, table, by)
            records = replace(records, by=groups[order])
        records = _with_pandas_readers(records, (sheets[0], sheets[-1]), table, schema)
    elif by is not None:
        raise LeakgaugeError("--by names a column, so it needs tables.")
    kept = filled(candidates)
    if not kept.all():
        records = replace(records.take(kept), candidates=without_blanks(candidates, ""))

    persons = None
    if table.person is not None:
        names: list[str] = []
        for source, part in files:
            names += read_persons(source, table.person, len(part))
        persons = np.array(names, object)[order][kept].astype(str)
    if non_members is None:
        records = with_held_out(records, None if persons is None else numbered(persons, seed), seed)
    return records if persons is None else records.by_person(persons, seed)


def load_members(
    members: Any,
    table: TableOptions,
    schema: TableSchema,
    crop: Crop | None = None,
    split: str | None = None,
) -> Dataset:
    """Reads the members alone, in their own order, and says what was left out or guessed.

    With `split`, they are the training rows of a table that has that column.
    """
    if split is not None:
        members = _training_rows(members, Split.parse(split), table, schema)
    source, left_out = _open_records(members, "members", table, schema)
    (data,) = _load_alike([source], table, schema, crop)
    if table.person is not None:
        names = np.array(read_persons(source, table.person, len(data)))
        data = replace(data, persons=numbered(names, seed=0))
    data = without_blanks(data, _name(source))
    if isinstance(source, Sheet):  # an image folder's reader says its own notes
        for note in (*left_out.notes(_name(source)), *data.notes):
            say(note)
    return data


def _open_data(data: Any, table: TableOptions, schema: TableSchema) -> Sheet:
    sheet = open_table(data, "data", table, schema)
    if isinstance(sheet, Sheet):
        return sheet
    if not Path(sheet).expanduser().exists():
        raise LeakgaugeError(f"No table at {sheet}. Give --data a file such as a CSV file.")
    raise LeakgaugeError(
        f"--data takes a table ({', '.join(sorted(SUFFIXES))}), and {sheet} is none. Give "
        "records of any other form with --members and --non-members."
    )


def _training_rows(source: Any, split: Split, table: TableOptions, schema: TableSchema) -> Source:
    """Gives a table's training rows. A source with no split column holds nothing else."""
    opened = open_table(source, "members", table, schema)
    if not isinstance(opened, Sheet):
        return opened
    if opened.find(split.column) is None:
        say(f"{opened.source} has no column {split.column!r}, so all its rows are trained on.")
        return opened
    return Divided.of(opened, split, table, schema).training_rows()


def _require_enough(source: Source, data: Dataset) -> None:
    count = int(filled(data).sum())
    if count < MIN_RECORDS:
        raise LeakgaugeError(f"{_name(source)} has {count} records. An audit needs {MIN_RECORDS}.")


def _share_local_ids(
    sources: Sequence[Source], parts: Sequence[Dataset], table: TableOptions
) -> bool:
    """Whether the files share row numbers or paths as ids. Any other shared id is refused."""
    first, second = sources
    inside, outside = parts
    shared = np.intersect1d(inside.ids, outside.ids)
    if not len(shared):
        return False
    if table.id or not (_ids_are_local(first, inside) and _ids_are_local(second, outside)):
        raise LeakgaugeError(
            f"The ids {some_of(shared)} are in both {_name(first)} and {_name(second)}. "
            "A record is a member or not: remove them from one, or give ids that differ."
        )
    return True


def _read_groups(
    sheets: Sequence[Sheet], candidates: Dataset, table: TableOptions, by: str
) -> Array:
    """Reads the column of --by, for the members and then the non-members."""
    texts = {turn for cell in candidates.texts or () for turn in turn_texts(cell)}
    for sheet in sheets:
        column = sheet.require(by, "--by")
        cells = [cell for cell in sheet.columns[column] if cell]
        is_text = sum(cell in texts for cell in cells) > len(cells) / 2
        if is_text or (texts and holds_messages(sheet, column)):
            raise LeakgaugeError("--by is the text itself, which the page must not quote.")
    # Codes such as the postcode 01234 name groups, and must not become numbers.
    as_text = (by,) if _holds_codes(sheets, by) else ()
    schema = TableSchema(columns=(by,), text=as_text, has_labels=candidates.kind.needs_labels)
    parts = _load_alike(sheets, table.model_copy(update={"input": None}), schema)
    return np.concatenate([part.x[:, 0] for part in parts])


def _holds_codes(sheets: Sequence[Sheet], name: str) -> bool:
    """Whether a column has a few values with leading zeros, which no spreadsheet has taken."""
    written: set[str] = set()
    for sheet in sheets:
        cells = sheet.columns[sheet.require(name, "--by")]
        if isinstance(cells, np.ndarray):
            return False
        written |= {cell.strip() for cell in cells if cell}
    if len(written) > MAX_NUMBER_GROUPS:
        return False
    has_one_spelling_each = len(set(map(label_text, written))) == len(written)
    return has_one_spelling_each and any(map(has_leading_zero, written))


def _with_pandas_readers(
    records: Records, sheets: tuple[Sheet, Sheet], table: TableOptions, schema: TableSchema
) -> Records:
    """Adds a way to read the files as the owner's own code would, for the checks to compare."""
    if records.candidates.kind.is_one_value:
        return records  # a text reaches the model as it is written
    names = records.candidates.columns or ()
    return replace(
        records,
        as_pandas=tuple(_pandas_reader(sheet, names, table) for sheet in sheets),
        other_order=None if schema.columns else _other_order(sheets[1], names, table),
    )


def open_table(
    source: Any, role: str, table: TableOptions, schema: TableSchema | None = None
) -> Source:
    """Reads a table once, for all later looks. Any other source stays as it is."""
    if isinstance(source, Sheet):
        return source
    if isinstance(source, pd.DataFrame):
        return read_frame(source, f"The DataFrame `{role}`")
    if isinstance(source, list) and source and isinstance(source[0], dict):
        return read_objects(source, f"The list `{role}`")
    if not isinstance(source, Path | str):
        raise LeakgaugeError(f"Give `{role}` as a path or as a DataFrame, or as a list of dicts.")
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
    """Gives each record's row [N] in its own file, from 0."""
    return np.array(source.places) if isinstance(source, Sheet) else np.arange(len(data))


def _with_an_input(source: Source, table: TableOptions, by: str | None) -> Source:
    """Gives a table of ids and labels a column that tells its records apart, and nothing else."""
    if not isinstance(source, Sheet):
        return source
    group_column = source.find(by) if by else None
    if any(name != group_column for name in input_columns(source, table)):
        return source
    ids = ids_in(source, id_column(source, table))
    # A hash of each id, as a number in [0, 1) that a float holds exactly.
    marks = np.array([xxh3_64_intdigest(name.encode()) >> 11 for name in ids]) / 2**53
    return replace(source, columns={**source.columns, STAND_IN_COLUMN: marks})


def _name(source: Source) -> str:
    if not isinstance(source, Sheet):
        return str(source)
    return f"{source.source} ({source.part})" if source.part else str(source.source)


def _load_alike(
    sources: Sequence[Source],
    table: TableOptions,
    schema: TableSchema,
    crop: Crop | None = None,
) -> list[Dataset]:
    """Loads one or two sources, so that a column which is text in either is text in both."""

    def load(source: Source, like: TableSchema) -> Dataset:
        if isinstance(source, Sheet):
            return table_of(source, table, like)
        return load_folder(Path(source).expanduser(), crop=crop) if crop else load_data(source)

    parts = [source for source in sources if isinstance(source, Sheet) and source.part]
    if len(parts) == 2:
        # Read as one, the sides of one table share each type, decimal mark and order of dates.
        members, non_members = parts
        both = table_of(members.followed_by(non_members), table, schema)
        return [both.take(slice(len(members))), both.take(slice(len(members), None))]

    inside = load(sources[0], schema)
    if len(sources) == 1:
        return [inside]
    outside = load(sources[1], columns_of(inside, schema))
    outside = outside.shaped_for(inside.spec, f"A model of {_name(sources[0])}")
    text = columns_of(outside).text
    if text != columns_of(inside).text:
        inside = load(sources[0], schema.changed(columns=inside.columns, text=text))
    return [inside, outside]


def _joined(files: Sequence[Dataset], sort: bool) -> Dataset:
    """Puts the members and any non-members in one Dataset, with one list of classes."""
    if len(files) == 1:
        return files[0]
    inside, outside = files
    classes = inside.classes
    try:
        outside.columns_in(classes, "the members'")
    except LeakgaugeError:
        classes = tuple(dict.fromkeys([*classes, *outside.classes]))
        classes = in_order(classes) if all_whole(classes) or sort else classes
    parts = [part.labelled_as(classes, "the members'") for part in (inside, outside)]
    if inside.x.dtype == outside.x.dtype:
        x = np.concatenate([part.x for part in parts])
    else:
        x = np.concatenate([part.inputs() for part in parts])
    y = np.concatenate([part.y for part in parts])
    types = inside.types
    if types:
        columns = zip(types, x.T, strict=True)
        types = tuple(column_type.including(cells) for column_type, cells in columns)
    return replace(parts[0], x=x, y=y, types=types, notes=inside.notes + outside.notes)


def _pandas_reader(
    sheet: Sheet, names: tuple[str, ...], table: TableOptions
) -> Callable[[], pd.DataFrame]:
    def read(as_pandas: Callable[[TableOptions], pd.DataFrame], found: list[str]) -> pd.DataFrame:
        return as_pandas(table)[found].set_axis(list(names), axis=1)

    return partial(read, sheet.as_pandas, [sheet.require(name, "an input") for name in names])


def _other_order(
    sheet: Sheet, names: tuple[str, ...], table: TableOptions
) -> tuple[str, ...] | None:
    """Gives the order in which this sheet has the columns, unless it is that of `names`."""
    meant = {loose(name): name for name in names} | {name: name for name in names}
    found = (meant.get(name) or meant.get(loose(name)) for name in input_columns(sheet, table))
    order = tuple(name for name in found if name)
    return None if order == names else order


def _ids_are_local(source: Source, data: Dataset) -> bool:
    """Whether the ids are row numbers or paths, which mean something in one file only."""
    is_file = isinstance(source, Sheet) or Path(source).is_file()
    return not is_file or bool((data.ids == _places(source, data).astype(str)).all())
