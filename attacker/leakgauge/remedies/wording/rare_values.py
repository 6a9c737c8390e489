"""The warning that a written model's file lists members' rare categories or words."""

from collections.abc import Iterator

from leakgauge.remedies.result import HardenResult
from leakgauge_models.common import some_of


def in_lead(result: HardenResult) -> Iterator[str]:
    """Names the columns, and never a value, since the page may be shared."""
    columns = result.columns_listed
    if not columns:
        return
    place = "their texts" if result.setup.records.candidates.kind.is_one_value else some_of(columns)
    yield (
        f"The new model's file lists values that only one or two members have, from {place}. "
        "Anyone who has the file can read them, or test a guess. To avoid that, train with "
        "min_df=3 in a vectoriser, and replace each category that fewer than 3 members have by one "
        "shared value before it is encoded. Then harden that model."
    )
