"""Whether a model that counts its training rows has been trained on all the records."""

from collections.abc import Iterator

from leakgauge.audits.read.records import Records
from leakgauge_models.runtimes import Remark, Runtime


def training_size_remarks(runtime: Runtime, records: Records) -> Iterator[Remark]:
    """Doubts a count that is just that of all the rows. This shows a refit however little leaks."""
    if records.stand_in_training is not None or records.member.all():
        return  # in an audit of the recipe, the model has trained on them all
    if runtime.note is not None or runtime.noted_parts():
        return  # harden wrote it, and may have trained it on any number of made-up rows
    training_rows, members = runtime.training_rows(), int(records.member.sum())
    if training_rows is None or training_rows % members == 0:
        return  # a multiple may come of several altered copies of each member
    validation = records.validation_rows_left_out
    if training_rows == members + validation:
        return  # it was refitted on the validation rows, which are often as many as the test rows
    both_sides = len(records.member) + records.copies + records.left_out + records.rows_of_those
    if training_rows in (both_sides, both_sides + validation):
        yield Remark(
            f"The model records that it was trained on {training_rows:,} rows, which is as many as "
            "you gave in all. So it has probably seen the non-members, as when a final model is "
            "refitted on all rows. Give all its training records as members, and non-members that "
            "it never saw. If there are none, leave out --non-members, or have --split count every "
            "row as training, and its recipe is audited.",
            is_doubt=True,
        )
