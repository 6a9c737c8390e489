"""Risk by record. These files name people, so they stay apart from the page."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from leakgauge.audits.records import Records
from leakgauge_models.common import Array, printable, replacing, write_csv
from leakgauge_models.data.dataset import NO_LABEL

if TYPE_CHECKING:
    from leakgauge.audits.result import AuditResult

RISK_FILE, IMAGES_FILE = "risk.csv", "most-exposed.png"
MAX_IMAGES, _ACROSS = 200, 8


def write_risk(result: "AuditResult", out: Path, images: int) -> None:
    """Writes a row for each record. Where persons are counted, its flags are its person's."""
    records, unit = result.plan.records, result.units.of_record
    scores, data = result.verdict.widest.record_scores, records.candidates
    in_group = np.zeros(len(result.flagged), bool)
    for group in result.leaking_groups:
        in_group[group.mask] |= group.best.attack.flagged if group.best else False
    flagged, in_group = result.flagged[unit], in_group[unit]
    order = np.lexsort((-np.nan_to_num(scores, nan=-np.inf), ~in_group, ~flagged))
    outside = np.sort(scores[~records.member & ~np.isnan(scores)])
    as_high = (len(outside) - np.searchsorted(outside, scores)) / max(1, len(outside))
    columns = {
        "id": records.own_ids,
        "member": records.member.astype(int),
        "label": np.array([None] if data.classes == NO_LABEL else data.classes, object)[data.y],
        "flagged": flagged.astype(int),
        "score": _blank_where_unscored(scores, scores),
        "non_members_as_high": _blank_where_unscored(as_high, scores),
        "flagged_in_group": in_group.astype(int),
    }
    if records.own_persons is not None:
        columns["person"] = records.own_persons
    rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
    write_csv(out / RISK_FILE, [*columns], rows)
    if images:
        _draw(records, order[records.member[order]][:images], out / IMAGES_FILE)


def _blank_where_unscored(values: Array, scores: Array) -> Array:
    return np.where(np.isnan(scores), None, values)  # type: ignore[call-overload, no-any-return]


def _draw(records: Records, rows: Array, path: Path) -> None:
    data, lines = records.candidates, math.ceil(len(rows) / _ACROSS)
    with matplotlib.rc_context({"text.parse_math": False}), replacing(path) as scratch:
        figure = Figure(figsize=(1.4 * _ACROSS, 1.7 * lines), layout="constrained")
        for place, (row, image) in enumerate(zip(rows, data.inputs(rows), strict=True), start=1):
            axes = figure.add_subplot(lines, _ACROSS, place)
            shown = image.transpose(1, 2, 0) if len(image) in (3, 4) else image[0]
            axes.imshow(shown, cmap="gray", vmin=0, vmax=1)
            caption = f"{records.own_ids[row][-22:]}\n{data.classes[data.y[row]][:22]}"
            axes.set_title(printable(caption), fontsize=7)
            axes.set_axis_off()
        figure.savefig(scratch, format="png", dpi=110)
