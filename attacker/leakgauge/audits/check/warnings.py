"""Signs that the model is not being given what it was trained on. They would understate leakage."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from leakgauge.audits.check.accuracy import Accuracy
from leakgauge.audits.read.records import Records
from leakgauge_models.common import plain, some_of
from leakgauge_models.data import TableSchema
from leakgauge_models.data.columns import MISSING_MARKS
from leakgauge_models.runtimes.base import MANY_UNKNOWN, Remark
from leakgauge_models.tasks import Task

_PLACEHOLDER = re.compile(r"[\W_]{1,3}|missing|unknown|unk|nil|n\.a\.?|not (known|available)")
_MANY_UNLABELLED = 0.2


def remarks_on(
    records: Records, schema: TableSchema, accuracy: Accuracy, task: Task
) -> list[Remark]:
    remarks = [*_on_answers(accuracy, task)]
    if records.candidates.texts is None:
        remarks += _on_text(records, schema)
    remarks += _on_other_rows(records)
    if records.left_out:
        said = f"{records.left_out:,} non-members were left out: the model lacks their class."
        remarks.append(Remark(said))
    if records.persons_in_both:
        remarks.append(
            Remark(
                f"{records.persons_in_both:,} persons have rows in both files. They count as "
                f"members, and their {records.rows_of_those:,} other rows were left out."
            )
        )
    if not records.has_inputs:
        said = "The files have no inputs, so only their labels could be checked for a difference."
        remarks.append(Remark(said))
    if records.copies:
        said = f"{records.copies:,} rows repeat another of their file, and were counted once."
        remarks.append(Remark(said))
    return [*remarks, *map(Remark, dict.fromkeys(records.candidates.notes))]


def on_positions(columns: Sequence[str]) -> Remark:
    """For a model that takes columns by position."""
    order = some_of(columns, 12)
    return Remark(f"The model names no columns, so it got them in this order: {order}.")


def _on_other_rows(records: Records) -> Iterator[Remark]:
    of_members, of_non_members = records.other_rows
    yield from map(Remark, of_members.notes("the members' table"))
    yield from map(Remark, of_non_members.notes("the non-members' table"))
    share = of_members.unlabelled / (of_members.unlabelled + records.member.sum())
    if share > _MANY_UNLABELLED:
        yield Remark(
            f"{share:.0%} of the members have no label, so they were not audited. If training gave "
            "them one, such as 0 for an empty cell, write it in both files. If training left them "
            "out, remove them.",
            is_doubt=True,
        )


def _on_answers(accuracy: Accuracy, task: Task) -> Iterator[Remark]:
    if not accuracy.is_repeatable:
        yield Remark(
            "The model answers one query in two ways. It may be in training mode, with dropout or "
            "batch normalisation on: call eval() before it is saved. If it is random by design, "
            "a client who repeats queries would learn more than this audit did.",
            is_doubt=True,
        )
    if accuracy.is_poor and task.spec.is_language_model:
        yield Remark(
            "The model's top choice is right for no token of its own members. Its tokenizer may "
            "not be that of training.",
            is_doubt=True,
        )
    elif accuracy.is_poor and not task.spec.classes:
        yield Remark(
            f"The model's R² on its own members is {accuracy.members:.2f}, no better than their "
            "mean's. Its inputs, or the labels' units, may not be those of training.",
            is_doubt=True,
        )
    elif accuracy.is_poor:
        yield Remark(
            f"The model is only {accuracy.members:.0%} accurate on its own members, and tells "
            "their classes apart no better than guessing. Its inputs may be in the wrong form.",
            is_doubt=True,
        )


def _on_text(records: Records, schema: TableSchema) -> Iterator[Remark]:
    for name, column in records.candidates.text_columns.items():
        known = schema.categories.get(name, frozenset())
        unknown = Counter(t for t in column[records.member] if t and t not in known)
        if marks := sorted(filter(_is_placeholder, unknown)):
            yield Remark(
                f"In the column {name!r}, {some_of(marks)} was sent as text"
                f"{', though the model never met it' * bool(known)}. If training read it as a "
                f"missing cell, audit again with --missing {marks[0]!r}.",
                is_doubt=bool(known) and name in schema.learned,
            )
        if not known and (count := sum(n for t, n in unknown.items() if t != " ".join(t.split()))):
            yield Remark(
                f"In the column {name!r}, {count:,} members' text has spaces around it, or unusual "
                "ones, and was sent as written. If training removed them, remove them in the files."
            )
        if known and (count := sum(n for text, n in unknown.items() if text not in marks)):
            yield Remark(
                f"In the column {name!r}, {count:,} members have a value that the model never "
                "met. Either they were not in its training set, or the file spells values "
                "another way. If training read them as missing cells, name them with --missing.",
                is_doubt=name in schema.learned and count >= MANY_UNKNOWN * records.member.sum(),
            )


def _is_placeholder(text: str) -> bool:
    return plain(text) in MISSING_MARKS or _PLACEHOLDER.fullmatch(plain(text)) is not None
