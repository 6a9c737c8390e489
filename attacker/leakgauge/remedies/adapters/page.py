"""The page of `harden` for an adapter, its text for the terminal, and the files beside it."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from leakgauge.audits.judge.severity import RULE
from leakgauge.comparisons import wording as changes
from leakgauge.comparisons.series import comparison_document
from leakgauge.remedies import glance
from leakgauge.remedies.adapters import wording
from leakgauge.remedies.adapters.officer import account_of
from leakgauge.remedies.adapters.result import AdapterResult
from leakgauge.remedies.folder import CLEANED_FILE, OPTIONS_FILE, RETRAINING_FILE, SCRIPT_FILE
from leakgauge.remedies.harden_report import HardenReport
from leakgauge.remedies.limits import HELD_OUT_LOSS
from leakgauge.remedies.officer.sheet import brief_of
from leakgauge.remedies.page import quotas
from leakgauge.reports.blocks import Block, Code, Listing, Prose
from leakgauge.reports.page import write_report
from leakgauge.reports.report import as_summary, wrapped
from leakgauge.reports.tables import Table
from leakgauge_models.common.escaping import csv_text
from leakgauge_models.common.storage import FORMAT, TextFile


def write_page(result: AdapterResult, out: Path) -> HardenReport:
    """Writes index.html, report.json, options.csv and retraining.json."""
    first, cautions = list(wording.paragraphs(result)), list(wording.cautions(result))
    settings = list(wording.settings(result)) if result.choice else []
    options = _options(result)
    tables = [options]
    prose = [Prose("How the new model was trained", settings), Prose("Keep in mind", cautions)]
    blocks: list[Block] = [*prose]
    if result.comparison is not None:
        at_a_glance = _glance(result)
        leakage, *_ = changes.tables(result.comparison)
        tables = [at_a_glance, leakage, options]
        caption = f"{SCRIPT_FILE}, beside the model, cleans the members that you give it and tunes."
        script = Code("Training it again", caption, f"python {SCRIPT_FILE} MEMBERS")
        blocks = [at_a_glance, *prose, script, leakage]
    blocks += [quotas(result), options, Listing("What this rests on", list(wording.method(result)))]
    text = [
        *map(wrapped, first),
        *(table.as_text() for table in tables),
        *map(wrapped, [*settings, *cautions]),
    ]
    in_brief = [*wording.settings_in_brief(result), *cautions]
    summary = [*([paragraph] for paragraph in first), in_brief]
    written = write_report(
        out,
        title=f"Hardening {result.plan.audit.setup.source.name}",
        headline=first,
        blocks=blocks,
        figures={"headline": [*first, *settings, *cautions], **_document(result)},
        text="\n\n".join(text),
        brief=brief_of(result, account_of(result), out),
        summary="\n\n".join(filter(None, map(as_summary, summary))),
        beside=_files_beside(result, out),
    )
    drops = {HELD_OUT_LOSS: result.choice.rise} if result.choice else {}
    return HardenReport.of(written, result, drops)


def _glance(result: AdapterResult) -> Table:
    assert result.comparison is not None and result.choice is not None
    severity, *identified = glance.leakage_rows(result, result.comparison)
    base, before, after = (f"{losses.mean:.3f}" for losses in result.choice.losses)
    limit = "no limit"
    if result.plan.limit is not None:
        limit = (
            f"{result.plan.limit:g}, {'missed' if result.choice.faults(result.plan) else 'kept'}"
        )
    meaning = f"Error on new records; the untuned base has {base}"
    rows = [
        severity,
        *_recitation_rows(result),
        *identified,
        ["Held-out loss", meaning, before, after, limit],
    ]
    rise = result.rise
    caption = (
        "Members are the records that the model was trained on, and non-members are like records "
        "that it never saw. Brackets hold a 95% range. The held-out loss changed by "
        f"{rise.value:+.3f} ({rise.low:+.3f} to {rise.high:+.3f}). Severity follows a fixed rule. "
        f"{RULE}"
    )
    header = ["", "What it means", "Before", "After", "Limit on the loss"]
    return Table("Before and after", caption, header, rows, labels=2, fault="missed")


def _recitation_rows(result: AdapterResult) -> Iterator[glance.Row]:
    figures = result.recitations
    recited = map(wording.recited, figures)
    yield ["Members recited", "Those whose text it reproduces when prompted", *recited, ""]
    items = map(wording.given_away, figures)
    yield ["Personal items", "Members' addresses and numbers that it gives away", *items, ""]


def _options(result: AdapterResult) -> Table:
    search = result.search
    rows = [
        ["the untuned base", *(f"{loss:.3f}" for loss in search.base), ""],
        ["your model", *(f"{loss:.3f}" for loss in search.own), "as it is"],
    ]
    for each in search.tried:
        losses = (f"{loss:.3f}" for loss in (each.held_out, each.on_members))
        rows.append([wording.name_of(each.option), *losses, result.status(each)])
    caption = (
        "Each option is an epoch of a trial on the cleaned members. The held-out loss here is that "
        "of the non-members which chose among them. The further the loss on a sample of the "
        "members falls below it, the more the model has memorised."
    )
    header = ["Option", "Held-out loss", "Loss on members", ""]
    return Table("Every option that was tried", caption, header, rows)


def _document(result: AdapterResult) -> dict[str, Any]:
    """The figures for report.json, under the keys that they have for any other model."""
    plan, choice, nearest = result.plan, result.choice, result.search.nearest
    names = [audit.name for audit in result.audits]
    before, after = result.severities
    return {
        "severity": {"before": before, "after": after},
        "weakness_accepted": result.weakness_accepted,
        "limits": {} if plan.limit is None else {HELD_OUT_LOSS: plan.limit},
        "model": result.model_file,
        "chosen": wording.name_of(choice.checkpoint.option) if choice else None,
        "nearest": wording.name_of(nearest.option) if nearest and not choice else None,
        "script": SCRIPT_FILE if choice else None,
        "settings": _settings(result),
        "cleaning": _cleaning(result),
        "within_limit": not choice.faults(plan) if choice else None,
        "measures": {HELD_OUT_LOSS: _measure(result)} if choice else {},
        "recitation": dict(zip(names, result.recitations, strict=True)),
        "gate_failures": result.failures,
        "comparison": comparison_document(result.comparison) if result.comparison else None,
        "quotas": {audit.name: result.quotas(audit) for audit in result.audits},
        "options": [
            {
                "name": wording.name_of(each.option),
                "settings": dict(each.option.settings),
                "status": result.status(each),
                "held_out_loss": _finite(each.held_out),
                "loss_on_members": _finite(each.on_members),
            }
            for each in result.search.tried
        ],
    }


def _settings(result: AdapterResult) -> dict[str, Any] | None:
    """Those that may be shared. A pattern may spell out a name."""
    if result.choice is None:
        return None
    trainer = result.plan.trainer.with_settings(result.choice.checkpoint.option.settings)
    return trainer.settings.model_dump(exclude={"patterns"})


def _cleaning(result: AdapterResult) -> dict[str, Any] | None:
    if result.choice is None:
        return None
    cleaned = result.plan.cleaned(result.choice.checkpoint.option)
    return {
        "file": CLEANED_FILE,
        "members": len(result.plan.members),
        "kept": len(cleaned.records),
        "removed": cleaned.removed,
        "masked_records": cleaned.masked_records,
        "masked_items": cleaned.masked,
    }


def _measure(result: AdapterResult) -> dict[str, Any]:
    assert result.choice is not None
    limit = result.plan.limit
    return {
        **{name: losses.mean for name, losses in result.choice.losses._asdict().items()},
        "drop": result.choice.rise,
        "limit": limit,
        "kept": None if limit is None else not result.choice.faults(result.plan),
    }


def _finite(loss: float) -> float | None:
    """JSON cannot hold the loss of a training that diverged."""
    return loss if math.isfinite(loss) else None


def _files_beside(result: AdapterResult, out: Path) -> list[TextFile]:
    chosen = result.choice.checkpoint if result.choice else None
    rows = [
        (wording.name_of(each.option), each.held_out, each.on_members, int(each is chosen))
        for each in result.search.tried
    ]
    settings = _settings(result)
    private = {
        "format": FORMAT,
        "option": wording.name_of(chosen.option) if chosen else None,
        "settings": settings and settings | {"patterns": result.plan.trainer.settings.patterns},
        "not_trained": {},  # by which the folder knows this file for its own
    }
    header = ["name", "held_out_loss", "loss_on_members", "chosen"]
    return [
        TextFile(out / OPTIONS_FILE, csv_text(header, rows), shareable=True),
        TextFile(out / RETRAINING_FILE, json.dumps(private, indent=2) + "\n"),
    ]
