"""For each defence, the attacker that got furthest before an alarm, and before a block."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from leakgauge.reports.tables import ABSENT, Table, reach_cells, reach_header
from leakgauge.results.undetected import FoundUndetected, furthest
from leakgauge.studies.cell_results import CellResult
from leakgauge.studies.figures import label
from leakgauge.studies.file import AXES, Experiment, Study

_OF_THE_OWNER = AXES[:3]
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
    varying = [axis for axis in AXES if len(study.axes(experiment)[axis]) > 1 or axis == "defence"]
    shown = [axis for axis in varying if axis in _OF_THE_OWNER]
    of_attacker = [axis for axis in varying if axis not in _OF_THE_OWNER] or ["method"]
    repeats: dict[tuple[Any, ...], dict[tuple[str, str], list[FoundUndetected]]] = {}
    for result in cells:
        name = label(result.cell._asdict(), of_attacker)
        own = repeats.setdefault(result.cell[:3], defaultdict(list))
        for event, until in _EVENTS.items():
            own[event, name].append(until(name, result.run, result.member))
    documents, rows = [], []
    for place, found in repeats.items():
        document = dict(zip(_OF_THE_OWNER, place, strict=True))
        row = [document[axis] for axis in shown]
        for event in _EVENTS:
            best = furthest(_mean(each) for (kind, _), each in found.items() if kind == event)
            document[f"before_{event}"] = best and best.document()
            row += [*reach_cells(best, event), best.attacker if best else ABSENT]
        documents.append(document)
        rows.append(row)
    header = [*shown, *(name for event in _EVENTS for name in (*reach_header(event), "By"))]
    return Table(
        f"{experiment.title}: best attacker", _CAPTION, header, rows, len(shown)
    ), documents


def _mean(repeats: Sequence[FoundUndetected]) -> FoundUndetected:
    counts = ("identified", "false_accusations", "queries", "above_chance")
    return FoundUndetected(
        repeats[0].attacker,
        **{name: fmean(getattr(each, name) for each in repeats) for name in counts},
        stopped=all(each.stopped for each in repeats),
    )
