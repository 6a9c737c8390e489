"""The page of `harden`, its text for the terminal, and the files beside it."""

import json
import textwrap
from pathlib import Path

from leakgauge.audits.judge.class_weights import WITHHELD
from leakgauge.audits.write.page.numbers import rate
from leakgauge.comparisons import wording
from leakgauge.remedies import sentences
from leakgauge.remedies.folder import OPTIONS_FILE, RETRAINING_FILE
from leakgauge.remedies.harden_report import HardenReport
from leakgauge.remedies.options import UNCHANGED, Option
from leakgauge.remedies.result import TOLERATED, HardenResult
from leakgauge.reports import plots
from leakgauge.reports.page import Block, Code, Listing, write_report
from leakgauge.reports.report import Report, as_summary, wrapped
from leakgauge.reports.tables import Table, count
from leakgauge_models.common.escaping import csv_text
from leakgauge_models.common.storage import TextFile


def write_page(result: HardenResult, out: Path) -> HardenReport:
    """Writes index.html, report.json, options.csv and retraining.json."""
    verdict = list(sentences.verdict(result))
    caveats = sentences.caveats(result)
    details = [*sentences.outcome(result), *caveats]
    code = _code(result)
    changes = wording.tables(result.comparison) if result.comparison else []
    options = _options(result)
    blocks: list[Block] = [
        _picture(result),
        *code,
        *changes,
        _quotas(result),
        options,
        Listing("What this rests on", list(sentences.method(result))),
    ]
    text = [
        *map(wrapped, verdict),
        *(table.as_text() for table in changes or [options]),
        *map(wrapped, details),
        *(f"{wrapped(block.caption)}\n{textwrap.indent(block.text, '    ')}" for block in code),
    ]
    written = write_report(
        out,
        title=f"Hardening {result.plan.audit.setup.source.name}",
        headline=verdict + details,
        blocks=blocks,
        figures=result.document(),
        text="\n\n".join(text),
        summary=as_summary([*verdict, *sentences.brief_outcome(result), *caveats]),
        beside=_files_beside(result, out),
    )
    return _typed(written, result, out)


def _typed(written: Report, result: HardenResult, out: Path) -> HardenReport:
    latest = result.after or result.before
    drops = [-change.size for change in result.accuracies if change.change.value is not None]
    return HardenReport(
        page=written.page,
        figures=written.figures,
        text=written.text,
        summary=written.summary,
        severity=latest.figures.severity or "inconclusive",
        severity_before=result.before.figures.severity or "inconclusive",
        passed=not result.failures,
        gate_failures=result.failures,
        model=None if result.model_file is None else out / result.model_file,
        settings=written.figures["settings"],
        identified=latest.identified,
        identified_before=result.before.identified,
        members=latest.figures.members,
        accuracy_drop=max(drops, default=None),
        doubts=list(latest.figures.doubts),
        weaknesses=list(latest.weaknesses),
    )


def _code(result: HardenResult) -> list[Code]:
    """The settings of the chosen or the nearest option, as code. It is empty if there is none."""
    instructions = result.instructions
    if instructions is None:
        return []
    title = "Settings for your training code" if result.after else "The nearest option's settings"
    caption = instructions.caption
    if copies := result.plan.audit.setup.records.copies:
        caption += f" Leave out the {copies:,} rows that repeat another."
    if any(value is WITHHELD for value in instructions.settings.values()):
        caption += (
            " The weights on classes would show a class of few people, so the whole code is only "
            f"in {RETRAINING_FILE}, which is private."
        )
    return [Code(title, caption, instructions.code)]


def _files_beside(result: HardenResult, out: Path) -> list[TextFile]:
    rows = []
    for option in result.search.tried:
        accuracy, identified = _position(result, option)
        is_chosen = option is result.search.chosen
        rows.append((option.name, round(accuracy, 4), round(identified, 4), int(is_chosen)))
    options = csv_text(["name", "accuracy", "identified", "chosen"], rows)
    return [
        TextFile(out / OPTIONS_FILE, options, shareable=True),
        TextFile(out / RETRAINING_FILE, json.dumps(result.private_document(), indent=2) + "\n"),
    ]


def _position(result: HardenResult, option: Option) -> tuple[float, float]:
    """An option's accuracy and its share of members identified, as the search estimated them."""
    estimate = result.search.estimates[option]
    return estimate.accuracies[result.main_measure], estimate.identified


def _picture(result: HardenResult) -> plots.Plot:
    search, measure = result.search, result.main_measure
    plot = plots.Plot(
        f"{measure[0].upper()}{measure[1:]} against members identified",
        "Each point is an option, as the search estimated it. Numbers are those of the table "
        "below. An option right of the line can still be past the limit in balanced accuracy.",
    )
    points = [(*_position(result, option), result.status(option)) for option in search.tried]
    unchanged = search.estimates[UNCHANGED]
    lowest = unchanged.accuracies[measure] + unchanged.drops[measure].value - search.limit
    identified = f"Members identified at a {rate(search.assessor.aim)} FPR"
    return plots.trade_off(plot, points, lowest, measure, identified)


def _options(result: HardenResult) -> Table:
    search = result.search
    rows = []
    for number, option in enumerate(search.tried, start=1):
        estimate = search.estimates[option]
        rows.append(
            [
                str(number),
                option.name,
                *(wording.figure(name, value) for name, value in estimate.accuracies.items()),
                f"{estimate.identified:.1%}",
                f"{estimate.worst_group:.1%}",
                str(estimate.models),
                result.status(option),
            ]
        )
    caption = (
        "These are estimates from the search, by a quick attack that finds fewer members than an "
        "audit. So compare them only with one another. An option near the limit on accuracy is "
        "taken only if no other has room to spare."
    )
    measures = search.estimates[UNCHANGED].accuracies
    header = [
        "",
        "Option",
        *measures,
        "Identified\nin the search",
        "In its\nworst group",
        "Models",
        "",
    ]
    return Table("Every option that was tried", caption, header, rows, labels=2)


def _quotas(result: HardenResult) -> Table:
    absent = "not known" if result.obstacle or result.is_cut_short else "not reached"
    by_audit = [result.quotas(audit) for audit in result.audits]
    rows = []
    for members in TOLERATED:
        quotas = (of_audit[members] for of_audit in by_audit)
        rows.append([count(members), *(absent if q is None else count(q) for q in quotas)])
    caption = (
        "Each figure is the most queries with which no run of the audit had identified more "
        "members than you would tolerate. A quota is for each client, so it holds only where an "
        "attacker cannot get more API keys. “Not reached” means that these attacks never "
        "identified so many. A stronger one might, so keep a quota."
    )
    header = ["Members tolerated", *(audit.name for audit in result.audits)]
    return Table("Quotas", caption, header, rows)
