"""For each defence, the attacker that got furthest before an alarm, and before a block."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from leakgauge.reports.tables import ABSENT, Table, undetected_cells, undetected_header
from leakgauge.results.undetected import FoundUndetected, furthest
from leakgauge.studies.cell_results import CellResult
from leakgauge.studies.figures import label
from leakgauge.studies.file import AXES, Experiment, Study

# The axes that the model's owner chooses. The attacker chooses the others.
_OWNERS_AXES = ("target", "defence", "limit")
_EVENTS = {"alarm": FoundUndetected.before_alarm, "block": FoundUndetected.before_block}
_CAPTION = (
    "The tested attacker that identified most members above chance before the first alarm, and "
    "before the block, at its own threshold. Where none came, it is all that the run identified. "
    "Figures are means over the targets, and say no alarm or no block if that held on any. An "
    "attacker that was not tested may get further."
)


def best_attackers(
    study: Study, experiment: Experiment, cells: Iterator[CellResult]
) -> tuple[Table, list[dict[str, Any]]]:
    """Gives the table, and its rows as they go in report.json."""
    axes = study.axes(experiment)
    varying = [axis for axis in AXES if len(axes[axis]) > 1 or axis == "defence"]
    shown = [axis for axis in varying if axis in _OWNERS_AXES]
    attackers_axes = [axis for axis in varying if axis not in _OWNERS_AXES] or ["method"]

    # By the owner's choices, then by event, then by attacker: one entry for each repeat.
    found: dict[tuple[str, str, str], dict[str, dict[str, list[FoundUndetected]]]] = {}
    for result in cells:
        cell = result.cell
        attacker = label(cell._asdict(), attackers_axes)
        by_event = found.setdefault((cell.target, cell.defence, cell.limit), {})
        for event, until in _EVENTS.items():
            repeats = by_event.setdefault(event, {}).setdefault(attacker, [])
            repeats.append(until(attacker, result.run, result.member))

    documents, rows = [], []
    for choices, by_event in found.items():
        document: dict[str, Any] = dict(zip(_OWNERS_AXES, choices, strict=True))
        row = [document[axis] for axis in shown]
        for event, by_attacker in by_event.items():
            best = furthest(_mean(repeats) for repeats in by_attacker.values())
            document[f"before_{event}"] = best.document() if best else None
            row += [*undetected_cells(best, event), best.attacker if best else ABSENT]
        documents.append(document)
        rows.append(row)

    header = list(shown)
    for event in _EVENTS:
        header += [*undetected_header(event), "By"]
    title = f"{experiment.title}: best attacker"
    return Table(title, _CAPTION, header, rows, len(shown)), documents


def _mean(repeats: Sequence[FoundUndetected]) -> FoundUndetected:
    return FoundUndetected(
        repeats[0].attacker,
        identified=fmean(repeat.identified for repeat in repeats),
        false_accusations=fmean(repeat.false_accusations for repeat in repeats),
        queries=fmean(repeat.queries for repeat in repeats),
        above_chance=fmean(repeat.above_chance for repeat in repeats),
        stopped=all(repeat.stopped for repeat in repeats),
    )
