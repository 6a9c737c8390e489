"""Loads the records that a DATA argument names."""

import re
from dataclasses import replace
from pathlib import Path

from leakgauge_models.common import LeakgaugeError, say
from leakgauge_models.common.errors import UnknownLabels
from leakgauge_models.data import tables
from leakgauge_models.data.arrays import holds_arrays, load_npz
from leakgauge_models.data.compressed import COMPRESSIONS
from leakgauge_models.data.dataset import NO_LABEL, Dataset
from leakgauge_models.data.image_folders import load_folder
from leakgauge_models.data.named import NAMED
from leakgauge_models.data.record_rows import record_rows
from leakgauge_models.data.schema import TableOptions, TableSchema
from leakgauge_models.data.texts import without_blanks


def load_data(
    source: Path | str, table: TableOptions | None = None, schema: TableSchema | None = None
) -> Dataset:
    """Loads NAME, NAME:SPLIT, a table, FILE.npz, FOLDER or FOLDER@SIDE. A Path is no name."""
    name, _, split = str(source).lower().partition(":")
    if isinstance(source, str) and name in NAMED:
        return NAMED[name].load(split or None)
    path = Path(source).expanduser()
    if path.is_dir():
        return load_folder(path)
    if path.is_file() and is_table(path):
        return _load_table(path, table or TableOptions(), schema or TableSchema())
    if path.is_file() and path.suffix.lower() in (".xls", ".xlsb", ".ods", ".numbers"):
        raise LeakgaugeError(f"{path} is a workbook. Save it as .xlsx, or as CSV.")
    if path.is_file() and (path.suffix.lower() == ".npz" or holds_arrays(path)):
        return load_npz(path)
    if path.is_file():
        raise LeakgaugeError(
            f"{path} is not a form of data that leakgauge reads. Give a table "
            f"({', '.join(sorted(tables.SUFFIXES))}), an .npz file or an image folder. "
            f"A CSV or JSON Lines file may be compressed ({', '.join(COMPRESSIONS)})."
        )
    sized = re.fullmatch(r"(.+)@([1-9]\d{0,3})", str(path))
    if sized and Path(sized[1]).is_dir():
        return load_folder(Path(sized[1]), side=int(sized[2]))
    raise LeakgaugeError(
        f"No data at {source}. Give an .npz file, a table, an image folder "
        f"or one of: {', '.join(NAMED)}."
    )


def _load_table(path: Path, table: TableOptions, schema: TableSchema) -> Dataset:
    """Reads a table's records, and says on standard error what was left out or guessed."""
    sheet, left_out = record_rows(tables.read_sheet(path, table, schema), table, schema)
    data = without_blanks(tables.table_of(sheet, table, schema), path)
    row_notes = left_out.notes(path.name)
    for note in row_notes:
        say(note)
    for note in data.notes:
        say(f"{path.name}: {note}")
    return replace(data, notes=(*row_notes, *data.notes))


def is_table(source: Path | str) -> bool:
    """Whether a DATA argument has the suffix of a table."""
    return tables.suffix_of(Path(source)) in tables.SUFFIXES


def columns_of(data: Dataset, model: TableSchema | None = None) -> TableSchema:
    """What a second table must have to be like `data`, which was read for `model`."""
    model = model or TableSchema()
    # A plain type is left to each file, since a column of numbers may hold text in the second.
    types = {
        name: known for name, known in data.column_types.items() if known and not known.is_plain
    }
    return TableSchema(
        columns=data.columns,
        text=tuple(data.text_columns),
        has_labels=data.classes != NO_LABEL,
        classes=data.classes,
        categories=model.categories,
        types={**model.types, **types},
    )


def beside(folder: Path, source: str) -> str:
    """A DATA argument from a settings file in `folder`, made to hold from anywhere."""
    is_name = source.lower().partition(":")[0] in NAMED
    return source if is_name else str(folder.resolve() / Path(source).expanduser())


def load_auxiliary(
    source: Path | str | None,
    candidates_source: Path | str,
    candidates: Dataset,
    table: TableOptions | None = None,
) -> Dataset | None:
    """Loads records that are not candidates. A named data set has its own by default."""
    if source is None:
        name = candidates_source.lower() if isinstance(candidates_source, str) else ""
        if name not in NAMED:
            return None
        source = f"{name}:{NAMED[name].splits[1]}"
    auxiliary = load_data(source, table, columns_of(candidates))
    if auxiliary.columns != candidates.columns:
        auxiliary = auxiliary.shaped_for(candidates.spec, "The candidates' model")
    if auxiliary.spec.shape != candidates.spec.shape:
        raise LeakgaugeError(
            f"The auxiliary records have shape {auxiliary.spec.shape}, "
            f"and the candidates {candidates.spec.shape}. Give both in one shape."
        )
    try:
        return auxiliary.labelled_as(candidates.classes, "the candidates'")
    except UnknownLabels:
        if candidates.has_measured_labels:
            return auxiliary
        raise
