"""Keeps a passed field from undoing the disclosure policy, at start and in every later reply.

Under a policy a field may be one of three things:

- something that owes nothing to the model: the caller's own id, a fresh id, or a count of rows;
- the same in every reply, as a version is; or
- except under noise, a few codes for each row, which follow neither its score nor its ranks.

A field that breaks this once is withheld from all later replies. Were it withheld only from the
rows that break it, its absence would tell a caller something about each row.
"""

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from leakgauge_models.common import label_text
from leakgauge_models.runtimes.upstream.json_paths import JsonPath
from leakgauge_models.tasks import Disclosure
from leakgauge_service.fields.documents import atoms, picked
from leakgauge_service.fields.evidence import Evidence, HiddenRow
from leakgauge_service.fields.ids import StandIns, is_id_key
from leakgauge_service.fields.joining import ReplyForm
from leakgauge_service.fields.names import name_of
from leakgauge_service.fields.samples import Batch

logger = logging.getLogger(__name__)

MAX_CODES = 32  # in the test predictions
MAX_NEW_CODES = 100  # that they did not show
# Rare reason codes turn up now and then. A field that spells out a score brings many at once.
MAX_NEW_CODES_AT_ONCE = 12
_ROWS_AT_ONCE = 100
_TEST_ROWS_A_CODE = 4  # with more codes than that allows, they are no short list
_LONGEST_CODE = 200
_AN_ID = "(id)"  # stands for any id of the caller's
_FRACTION = re.compile(r"(?<![\d.v])\d*\.\d+(?!\.?\d)|\d ?%|\de-\d")  # but not 1.4.2 or v1.4
_NUMBER = re.compile(r"(?<![\w-])-?\d")  # but not the 12 of R12
_RANDOM_ID = re.compile(r"[a-z_-]*[0-9a-f]{8,}(-[0-9a-f]{4,})*", re.IGNORECASE)
_COUNTER = re.compile(r"[a-z_-]*([0-9]{1,20})", re.IGNORECASE)
_WORD = re.compile(r"[^\W_]+")
_FREE_OF_NOISE = "it depends on the row, and the upstream made it with no noise"

Codes = tuple[Any, ...]  # a field's keys and plain values, in order
JudgedBatch = tuple[Batch, list[HiddenRow]]


class _Sighting(NamedTuple):
    """A field's value in one reply, and the rows that it speaks of."""

    codes: Codes
    rows: Sequence[HiddenRow]
    place: int | None  # of its row in the batch. None for a field of the whole reply


class FieldGuard:
    """Judges one field. `objection` says why it may not pass, or is None while it may."""

    def __init__(
        self,
        path: JsonPath,
        policy: Disclosure,
        classes: Sequence[str],
        form: ReplyForm,
        tests: Sequence[JudgedBatch],
    ) -> None:
        self.path = path
        self._policy = policy
        self._form = form
        self._columns = {str(column): column for column in range(len(classes))}
        self._columns |= {name.lower(): column for column, name in enumerate(classes)}
        self._lock = threading.Lock()
        self._evidence = Evidence()
        # Kept apart too, since a value that the tests gave for every score would hide any bands.
        self._evidence_of_new = Evidence()
        self._later_rows = 0
        self._new_codes: dict[Any, int] = {}  # each with the count of those rows when it came

        sightings = [one for test in tests for one in self._sightings(*test, StandIns())]
        values = [sighting.codes for sighting in sightings]
        self._codes = {code for codes in values for code in codes}
        self._number_forms = set(map(_number_form, self._codes))
        self._constant = values[0] if len(set(values)) == 1 else None
        self._id_form = _id_form(values)
        self.objection = self._objection_at_start(sightings)

    def allows(self, batches: Sequence[JudgedBatch], ids: StandIns) -> bool:
        """Whether the field may pass, in these replies to one request."""
        if self.objection:
            return False
        sightings = [one for batch in batches for one in self._sightings(*batch, ids)]
        with self._lock:
            if not self.objection and (objection := self._objection_later(sightings)):
                self.objection = objection
                logger.warning(
                    "The field %s is withheld until the service restarts, to keep the disclosure "
                    "policy: %s.",
                    name_of(self.path),
                    objection,
                )
            return not self.objection

    def _sightings(self, batch: Batch, rows: list[HiddenRow], ids: StandIns) -> Iterator[_Sighting]:
        """Yields the field's values in a reply, but for those that only echo the caller's id."""
        document = picked(batch.document, [self.path])
        by_row = self._form.rows_in(document, self.path, batch.rows)
        for place, node in [(None, document)] if by_row is None else enumerate(by_row):
            found = list(atoms(node, self.path))
            if len(found) == 1 and self.path[-1] in ids.keys_of(found[0]):
                continue
            codes = tuple(_AN_ID if ids.keys_of(atom) else atom for atom in found)
            yield _Sighting(codes, rows if place is None else [rows[place]], place)

    def _owes_nothing(self, sighting: _Sighting) -> bool:
        """Whether a value is a count or a place of rows, or an id, as it was in the tests."""
        codes = sighting.codes
        if self.path in self._form.counts:
            return codes == (len(sighting.rows),)
        if self.path in self._form.positions:
            return codes == (sighting.place,)
        return len(codes) == 1 and _has_form(codes[0], self._id_form)

    def _objection_at_start(self, sightings: list[_Sighting]) -> str | None:
        if all(map(self._owes_nothing, sightings)):
            return None
        is_in_rows = any(sighting.place is not None for sighting in sightings)
        awaits_an_id = self._constant in ((), (None,)) and is_id_key(self.path[-1])
        if self._policy.noise and not awaits_an_id:
            if self._constant is None or is_in_rows:
                return _FREE_OF_NOISE
            if self._constant in ((), (None,)):
                return "it comes only with some rows, and the upstream picks those with no noise"
        for sighting in sightings:
            if objection := self._objection_to(sighting):
                return objection
        if self._constant is not None:
            return None
        if not is_in_rows:
            return "it changes from reply to reply, and is neither an id nor a field of each row"
        rows = {row.identity for sighting in sightings for row in sighting.rows}
        most = min(MAX_CODES, max(_TEST_ROWS_A_CODE, len(rows) // _TEST_ROWS_A_CODE))
        if len(self._codes) > most:
            return f"it has more than {most} different values, so it could spell out a score"
        return self._evidence.objection()

    def _objection_later(self, sightings: list[_Sighting]) -> str | None:
        for sighting in sightings:
            if self._owes_nothing(sighting):
                continue
            if self._policy.noise and sighting.codes != self._constant:
                return "it has changed, and the upstream made it with no noise"
            if objection := self._objection_to(sighting) or self._objection_to_new(sighting):
                return objection
        return self._evidence.objection() or self._evidence_of_new.objection()

    def _objection_to(self, sighting: _Sighting) -> str | None:
        """Checks one value by itself, and adds it to the evidence."""
        for row in sighting.rows:
            self._evidence.add(sighting.codes, row)
        if sighting.codes == self._constant:
            return None
        for code in sighting.codes:
            if isinstance(code, str) and len(code) > _LONGEST_CODE:
                return f"it holds a text of more than {_LONGEST_CODE} characters"
            if _is_fraction(code):
                return "it holds a fraction or a percentage, which could be a score"
            named = self._classes_named(code)
            if named and any(named.intersection(row.hidden_classes) for row in sighting.rows):
                return "it names a class whose rank the policy hides"
        return None

    def _objection_to_new(self, sighting: _Sighting) -> str | None:
        """Checks the codes that no test prediction showed."""
        self._later_rows += len(sighting.rows)
        new = set(sighting.codes) - self._codes
        if not new:
            return None
        if any(_number_form(code) not in {None, *self._number_forms} for code in new):
            return "it holds a number where the test predictions had none"
        for code in new:
            self._new_codes.setdefault(code, self._later_rows)
        lately = sum(self._later_rows - rows < _ROWS_AT_ONCE for rows in self._new_codes.values())
        if lately > MAX_NEW_CODES_AT_ONCE:
            return (
                f"within {_ROWS_AT_ONCE} rows it had more than {MAX_NEW_CODES_AT_ONCE} values that "
                "no test prediction showed"
            )
        if len(self._new_codes) > MAX_NEW_CODES:
            return f"it has had more than {MAX_NEW_CODES} values that no test prediction showed"
        for row in sighting.rows:
            self._evidence_of_new.add(sighting.codes, row)
        return None

    def _classes_named(self, code: Any) -> set[int]:
        """Returns the columns of the classes that a code names, if it has nothing else in it."""
        if code is None or isinstance(code, bool):
            return set()
        text = label_text(code).lower()
        words = [text] if text in self._columns else _WORD.findall(text)
        if all(word in self._columns for word in words):
            return {self._columns[word] for word in words}
        return set()


def _is_fraction(code: Any) -> bool:
    if isinstance(code, str):
        return bool(_FRACTION.search(code))
    return isinstance(code, float) and not code.is_integer()


def _number_form(code: Any) -> str | None:
    """Returns a code with 0 for each of its numbers, or None if no number stands alone in it."""
    if type(code) in (int, float):
        return "0"
    if isinstance(code, str) and _NUMBER.search(code):
        return re.sub(r"\d+", "0", code)
    return None


def _has_form(code: Any, form: re.Pattern[str] | None) -> bool:
    text = str(code)
    return form is not None and len(text) <= _LONGEST_CODE and bool(form.fullmatch(text))


def _id_form(values: list[Codes]) -> re.Pattern[str] | None:
    """Returns the form of a field that is a fresh id: a random one, or a counter.

    The tests repeat a request, so a field that the answers decide has some value twice.
    """
    if len(set(values)) < len(values) or any(len(codes) != 1 for codes in values):
        return None
    codes = [code for (code,) in values]
    if all(isinstance(code, str) and _has_form(code, _RANDOM_ID) for code in codes):
        return _RANDOM_ID
    counts = [int(found[1]) for code in codes if (found := _COUNTER.fullmatch(str(code)))]
    if len(counts) == len(codes) and all(before < after for before, after in pairwise(counts)):
        return _COUNTER
    return None
