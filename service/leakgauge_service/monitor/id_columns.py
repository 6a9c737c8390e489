"""Finds the columns of a table that only name its records.

A client can send a record under any id, so a match that needed the id would be no match at all.
"""

import re
from dataclasses import replace

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, joined, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.inputs.column_types import NUMBER, TEXT, ColumnType, is_missing
from leakgauge_models.tasks import Model

_TEST_ROWS = 256
_ROWS_AT_ONCE = 64
_MAX_SAMPLED = 10_000
_MIN_ROWS = 30  # with fewer, any column may have no value twice
_NEARLY_ALL = 0.9
_MOST_ROWS_A_PERSON = 20
_MIN_CODE_DIGITS = 6
_EXPECTED_REPEATS = 10  # so many pairs of equal numbers do not fail to appear by chance
_ONE_WORD = re.compile(r"(?!\d{4}-\d\d-\d\d)\S+")  # that is no date
_ID_NAME = re.compile(
    r"(.*[\W_])?(?i:id|uuid|guid|key|index|no|nr|number|ref)|.*[a-z](Id|ID)|Unnamed: 0"
)


def ignored_ids(model: Model, training_set: Dataset | None) -> list[int]:
    """Gives the places of the columns that look like ids, and that the model's answers ignore.

    A column such as `store_id` may be a real input. Without it, honest queries would match.
    """
    if training_set is None:
        return []
    data = training_set.shaped_for(model.spec, "The model")
    places = id_columns(data)
    if not places:
        return []
    # Each cell comes from another record, since a model may answer alike for all that it knows.
    sources = rng_for(0, "testing ids").integers(len(data), size=(_TEST_ROWS, data.x.shape[1]))
    rows = np.take_along_axis(data.x, sources, axis=0)

    def answers(inputs: Array) -> Array:
        parts = np.split(inputs, _TEST_ROWS // _ROWS_AT_ONCE)
        return joined([model.predict(part) for part in parts])

    def is_ignored(place: int, usual: Array) -> bool:
        changed = rows.copy()
        changed[:, place] = np.roll(rows[:, place], 1)
        return bool(np.allclose(answers(changed), usual))

    try:
        usual = answers(rows)
        return [place for place in places if is_ignored(place, usual)]
    except LeakgaugeError:  # it refuses such rows, so nothing shows that it ignores a column
        return []


def is_nearly_unique(data: Dataset, place: int) -> bool:
    """Whether a column has another value in nearly every distinct record."""
    column = data.x[_distinct_rows(data), place]
    return len(set(column.tolist())) >= _NEARLY_ALL * len(column)


def id_columns(data: Dataset) -> list[int]:
    """Gives the places of the columns that look like ids, of records or of persons."""
    if len(data.columns or ()) < 2:
        return []
    sample = data.take(slice(None, None, len(data) // _MAX_SAMPLED + 1))
    # An oversampled file repeats its rows, each with its id.
    sample = sample.take(_distinct_rows(sample))
    if len(sample) < _MIN_ROWS:
        return []
    certain, likely = [], []
    for place, (name, known) in enumerate(sample.column_types.items()):
        values = [cell for cell in sample.x[:, place] if not is_missing(cell)]
        if not values or not _are_codes(values, known):
            continue
        share = len(set(values)) / len(sample)
        has_id_name = _ID_NAME.fullmatch(name) is not None
        may_name_persons = has_id_name and share >= 1 / _MOST_ROWS_A_PERSON
        if share >= _NEARLY_ALL and (has_id_name or _are_numbered_alike(values)):
            certain.append(place)
        elif may_name_persons or (share >= _NEARLY_ALL and _are_serial(values)):
            likely.append(place)
    # A column without which most records are alike is what the model goes by, such as an address.
    for found in (certain + likely, certain):
        left = len(_distinct_rows(without_ids(sample, found)))
        if left > len(sample) / 2 or (found == certain and left > 1):
            return sorted(found)
    return []


def without_ids(data: Dataset, places: list[int]) -> Dataset:
    """Gives the records with a 0 in each of these columns."""
    return replace(data, x=blanked(data.x, places)) if places else data


def blanked(rows: Array, places: list[int]) -> Array:
    """Copies cells or fingerprints [rows, columns], with a 0 in each of these columns."""
    copied = rows.copy()
    copied[:, places] = 0.0
    return copied


def _distinct_rows(data: Dataset) -> Array:
    rows = {row.tobytes(): place for place, row in enumerate(data.kind.fingerprints(data.x))}
    return np.array(sorted(rows.values()))


def _are_codes(values: list[str] | list[float], known: ColumnType | None) -> bool:
    """Whether they are whole numbers or single words, and no dates."""
    if known is not None and known.kind not in (NUMBER, TEXT):
        return False
    if isinstance(values[0], str):
        return all(_ONE_WORD.fullmatch(str(value)) for value in values)
    return bool((np.array(values) % 1 == 0).all())


def _are_numbered_alike(values: list[str] | list[float]) -> bool:
    """Whether they are texts of one length that each have a digit, as C0412 or a UUID does."""
    if not isinstance(values[0], str):
        return False
    texts = list(map(str, values))
    return len(set(map(len, texts))) == 1 and all(re.search(r"\d", text) for text in texts)


def _are_serial(values: list[str] | list[float]) -> bool:
    """Whether codes that hardly repeat were handed out, and not measured as amounts are."""
    if isinstance(values[0], str):
        return True
    numbers = np.array(values)
    if len(np.unique(numbers)) < len(numbers):
        return False
    expected_repeats = len(numbers) ** 2 / (2 * np.ptp(numbers))
    digits = {len(f"{number:.0f}") for number in (numbers.min(), numbers.max())}
    have_one_length = len(digits) == 1 and numbers.min() >= 10 ** (_MIN_CODE_DIGITS - 1)
    return bool(expected_repeats >= _EXPECTED_REPEATS or have_one_length)
