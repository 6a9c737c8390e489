"""What the page says of the attacker who adapts: the canaries, and the queries near each record."""

from collections.abc import Iterator

from leakgauge.audits.plan.runs import NEARBY
from leakgauge.audits.write.page.numbers import rate
from leakgauge.remedies.canaries import CANARY_MODELS, DUPLICATE, MISLABELLED, REPEATED
from leakgauge.remedies.result import HardenResult
from leakgauge.reports.tables import Table, with_interval

_DEFINITION = "records that are made to be the most exposed"
_KINDS = {
    MISLABELLED: "A record with a wrong label",
    DUPLICATE: "A near copy of a member, with a wrong label",
    REPEATED: "Two such copies of one member",
}
_with_interval = with_interval(".0%")


def in_lead(result: HardenResult) -> str:
    """Gives the most exposed kind's figure, before and after."""
    before, after = result.canaries.worst_before, result.canaries.worst_after
    if before is None or after is None:
        return f"No canaries ({_DEFINITION}) were tested, since {result.canaries.reason}."
    text = (
        f"Of canaries ({_DEFINITION}), {before.share:.0%} were identified before and "
        f"{_with_interval(after.identified)} after"
    )
    if not (before.beats_chance or after.beats_chance):
        return f"{text}. Even before, that could be chance, so the canaries show little."
    return f"{text}."


def next_step(result: HardenResult) -> str:
    """Says what follows where canaries stay far more exposed than the mean."""
    remedy = "remove duplicates and mend wrong labels"
    if not result.trainer.privacy:
        remedy += ", or train with a guarantee (--epsilon)"
    return (
        f"An unusual or repeated record can still be identified. To protect those, {remedy}, and "
        "limit who may query the model."
    )


def glance_rows(result: HardenResult) -> Iterator[list[str]]:
    sides = (result.canaries.worst_before, result.canaries.worst_after)
    cells = ["not tested" if side is None else f"{side.share:.1%}" for side in sides]
    yield ["Canaries identified", f"The same, of {_DEFINITION}", *cells, ""]


def tables(result: HardenResult) -> list[Table]:
    """Gives the table of each kind of canary, if any were tested."""
    canaries = result.canaries
    if canaries.worst_after is None:
        return []
    rows = [
        [_KINDS[before.kind], _with_interval(before.identified), _with_interval(after.identified)]
        for before, after in zip(canaries.before, canaries.after, strict=True)
    ]
    caption = (
        f"The share identified at a {rate(canaries.worst_after.aim)} false-positive rate, with its "
        f"95% range. {CANARY_MODELS} trial models were trained as yours was, and {CANARY_MODELS} "
        f"as the new one was. Each of {canaries.count:,} canaries was added to the members in one "
        "model and left out of the others. The first table gives the most exposed kind. The "
        "written model was not trained on any canary."
    )
    return [Table("Canaries", caption, ["Kind of canary", "Before", "After"], rows)]


def on_queries_near(result: HardenResult) -> Iterator[str]:
    """Says which audits also asked the model about points near each record."""
    for audit, model in zip(result.audits, ("Your model", "The new model"), strict=False):
        if any(run.name == NEARBY for run in audit.figures.runs):
            yield f"{model} was also queried at points near each record."
        elif reason := audit.document["not_run"].get(NEARBY):
            yield f"{model} was not queried at points near each record: {reason}."
