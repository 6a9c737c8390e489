"""Risk by record. These files name people, so they stay apart from the page."""

from pathlib import Path

import numpy as np

from leakgauge.audits.folder import IMAGES_FILE, RISK_FILE
from leakgauge.audits.judge.groups import group_names
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.risk import risk_of
from leakgauge.audits.read.records import Records
from leakgauge.audits.write.exposed_images import draw_images
from leakgauge.audits.write.recitation_file import write_recitation
from leakgauge_models.common import Array, write_csv
from leakgauge_models.data.dataset import NO_LABEL

_RISK_DECIMALS = 3


def write_risk(result: AuditResult, out: Path, images: int) -> None:
    """Writes a row for each record, with its person's figures where persons are counted.

    `flagged`, `score` and `non_members_as_high` are all of the finding's run.
    """
    records = result.setup.records
    data = records.candidates
    unit = result.units.of_record
    shown = result.verdict.shown.evidence.attack
    flagged = result.flagged[unit]
    scores = shown.scores[unit]
    outside = np.sort(shown.filled[~shown.member])
    as_high = (len(outside) - np.searchsorted(outside, scores)) / len(outside)
    in_class = _flagged_in_groups(result, "class")[unit]
    in_column = _flagged_in_groups(result, "column")[unit]
    in_group = in_class | in_column
    labels = [None] if data.classes == NO_LABEL else data.classes
    # Records that the finding's run left unscored follow in the order of the widest run.
    by_widest = result.verdict.widest.evidence.attack.filled[unit]
    order = np.lexsort((-by_widest, -shown.filled[unit], ~in_group, ~flagged))
    columns = {
        "id": records.own_ids,
        "member": records.member.astype(int),
        "label": np.array(labels, object)[data.y],
        "flagged": flagged.astype(int),
        "score": _blank_where_unscored(scores, scores),
        "non_members_as_high": _blank_where_unscored(as_high, scores),
        "flagged_in_group": in_group.astype(int),
    }
    if records.own_persons is not None:
        columns["person"] = records.own_persons
    if records.by is not None:
        columns["by"] = group_names(records.by)
        columns["flagged_in_class"] = in_class.astype(int)
        columns["flagged_in_by"] = in_column.astype(int)
    columns |= _risk_columns(result)
    if (recitation := result.recitation) is not None:
        recited = np.where(recitation.tested, recitation.recited.astype(int), np.array(None))
        columns["recited"] = recited[unit]
        columns["items_leaked"] = recitation.items_by_unit[unit]
        columns["items_not_tested"] = recitation.untested_by_unit[unit]
        write_recitation(recitation, records, out)
    rows = zip(*(column[order].tolist() for column in columns.values()), strict=True)
    write_csv(out / RISK_FILE, list(columns), rows)
    if images:
        _draw(records, order[records.member[order]][:images], out / IMAGES_FILE)


def _risk_columns(result: AuditResult) -> dict[str, Array]:
    """The columns are blank where the risk is not known, since 0 would say that there is none."""
    unit = result.units.of_record
    risk = risk_of(result)
    if risk is None:
        return dict.fromkeys(("risk", "risk_if_removed"), np.full(len(unit), None))
    return {
        "risk": risk.if_member[unit].round(_RISK_DECIMALS),
        "risk_if_removed": risk.if_removed[unit].round(_RISK_DECIMALS),
    }


def _flagged_in_groups(result: AuditResult, by: str) -> Array:
    """Whom the groups of one kind flag at their own thresholds, where those beat chance."""
    flagged = np.zeros(len(result.flagged), bool)
    for group in result.leaking_groups:
        if group.by == by:
            flagged[group.mask] = group.flags(result.flagged)
    for unnamed in result.unnamed_groups:
        if unnamed.by == by:
            flagged[unnamed.rows] |= unnamed.flagged
    return flagged


def _blank_where_unscored(values: Array, scores: Array) -> Array:
    return np.where(np.isnan(scores), None, values)  # type: ignore[call-overload, no-any-return]


def _draw(records: Records, rows: Array, path: Path) -> None:
    """Draws these records' images in a grid, each with its id and its class."""
    data = records.candidates
    ids = [str(its_id) for its_id in records.own_ids[rows]]
    draw_images(data.inputs(rows), ids, [data.classes[label] for label in data.y[rows]], path)
