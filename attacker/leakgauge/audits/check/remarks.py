"""Signs that the model is not being given what it was trained on. They would understate leakage."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from leakgauge.audits.check.accuracy import Accuracy
from leakgauge.audits.check.replies import unrepeatable_remark
from leakgauge.audits.read.records import Records
from leakgauge_models.common import plain, some_of
from leakgauge_models.data import TableSchema
from leakgauge_models.data.columns import MISSING_MARKS
from leakgauge_models.inputs.rare_values import POOLED, rare_cells
from leakgauge_models.runtimes import MANY_UNKNOWN, Remark
from leakgauge_models.tasks import Task

_PLACEHOLDER = re.compile(r"[\W_]{1,3}|missing|unknown|unk|nil|n\.a\.?|not (known|available)")
_MANY_UNLABELLED = 0.2  # of the members


def reading_remarks(
    records: Records, schema: TableSchema, accuracy: Accuracy, task: Task
) -> list[Remark]:
    """Runs the checks that every audit has, in the order in which the page lists their remarks."""
    return [
        *_answer_remarks(accuracy, task),
        *_text_column_remarks(records, schema),
        *_unlabelled_row_remarks(records),
        *_record_remarks(records),
    ]


def column_order_remark(columns: Sequence[str]) -> Remark:
    """States the order in which a model that takes columns by position got them."""
    order = some_of(columns, 12)
    return Remark(f"The model names no columns, so it got them in this order: {order}.")


def _answer_remarks(accuracy: Accuracy, task: Task) -> Iterator[Remark]:
    """Doubts a model whose answers change, or that fits its own members poorly."""
    if not accuracy.is_repeatable and accuracy.members is None:
        yield unrepeatable_remark()
    elif not accuracy.is_repeatable:
        yield Remark(
            "The model answers one query in two ways. It may be in training mode, with dropout or "
            "batch normalisation on: call eval() before it is saved. If it is random by design, "
            "a client who repeats queries would learn more than this audit did.",
            is_doubt=True,
        )
    if accuracy.is_poor:
        yield Remark(task.words.poor_fit.format(accuracy=accuracy.members), is_doubt=True)


def _text_column_remarks(records: Records, schema: TableSchema) -> Iterator[Remark]:
    """Looks in a table's columns of text for values that training may have read otherwise."""
    if records.candidates.kind.is_one_value:
        return
    members = records.candidates.take(records.member)
    for name, column in members.text_columns.items():
        rare = set()
        if POOLED in schema.categories.get(name, ()):
            # A student that learned from pooled values lacks the members' rare ones on purpose.
            rare = rare_cells(column, members.persons)
        yield from _cell_remarks(
            name, [POOLED if cell in rare else cell for cell in column], schema
        )


def _cell_remarks(
    name: str, member_cells: Sequence[str | None], schema: TableSchema
) -> Iterator[Remark]:
    known = schema.categories.get(name, frozenset())
    knows_all = bool(known) and name in schema.learned
    unknown = Counter(text for text in member_cells if text and text not in known)
    placeholders = sorted(filter(_is_placeholder, unknown))
    if placeholders:
        never_met = ", though the model never met it" if known else ""
        yield Remark(
            f"In the column {name!r}, {some_of(placeholders)} was sent as text{never_met}. If "
            f"training read it as a missing cell, audit again with --missing {placeholders[0]!r}.",
            is_doubt=knows_all,
        )
    if known:
        new_values = sum(count for text, count in unknown.items() if text not in placeholders)
        if new_values and not knows_all:
            yield Remark(
                f"In the column {name!r}, {new_values:,} members have a value that is not among "
                "the categories which the model was given. If the file spells those another way, "
                "mend it. If training read them as missing cells, name them with --missing."
            )
        elif new_values:
            yield Remark(
                f"In the column {name!r}, {new_values:,} members have a value that the model never "
                "met. Either they were not in its training set, or the file spells values "
                "another way. If training read them as missing cells, name them with --missing.",
                is_doubt=new_values >= MANY_UNKNOWN * len(member_cells),
            )
    else:
        spaced = sum(count for text, count in unknown.items() if text != " ".join(text.split()))
        if spaced:
            yield Remark(
                f"In the column {name!r}, {spaced:,} members' text has spaces around it, or "
                "unusual ones, and was sent as written. If training removed them, remove them in "
                "the files."
            )


def _is_placeholder(text: str) -> bool:
    return plain(text) in MISSING_MARKS or _PLACEHOLDER.fullmatch(plain(text)) is not None


def _unlabelled_row_remarks(records: Records) -> Iterator[Remark]:
    """Counts the rows that were no records, and doubts a file of members that has many."""
    member_rows, non_member_rows = records.other_rows
    yield from map(Remark, member_rows.notes("the members' table"))
    yield from map(Remark, non_member_rows.notes("the non-members' table"))
    share = member_rows.unlabelled / (member_rows.unlabelled + records.member.sum())
    if share > _MANY_UNLABELLED:
        yield Remark(
            f"{share:.0%} of the members have no label, so they were not audited. If training gave "
            "them one, such as 0 for an empty cell, write it in every such cell. If training "
            "left them out, remove them.",
            is_doubt=True,
        )


def _record_remarks(records: Records) -> Iterator[Remark]:
    """Says which records were left out or merged, and repeats what their reader noted."""
    yield from map(Remark, records.split_notes)
    if records.left_out:
        yield Remark(
            f"{records.left_out:,} non-members were left out: the model lacks their class."
        )
    if records.persons_in_both:
        yield Remark(
            f"{records.persons_in_both:,} persons have rows among both the members and the "
            f"non-members. They count as members, and their {records.rows_of_those:,} other rows "
            "were left out."
        )
    if not records.has_inputs:
        yield Remark(
            "The files have no inputs, so only their labels could be checked for a difference."
        )
    if records.copies:
        yield Remark(
            f"{records.copies:,} rows repeat another of their file, and were counted once."
        )
    yield from map(Remark, dict.fromkeys(records.candidates.notes))
