"""The page of `harden`, its text for the terminal, and the files beside it."""

import json
import textwrap
from dataclasses import replace
from pathlib import Path

from leakgauge.audits.judge.class_weights import WITHHELD
from leakgauge.audits.write.page.numbers import rate
from leakgauge.comparisons import wording
from leakgauge.remedies import documents, glance
from leakgauge.remedies.before_and_after import TOLERATED, BeforeAndAfter
from leakgauge.remedies.folder import OPTIONS_FILE, RETRAINING_FILE, SCRIPT_FILE
from leakgauge.remedies.harden_report import HardenReport
from leakgauge.remedies.instructions import needs_script
from leakgauge.remedies.limits import KEEP_NAMES
from leakgauge.remedies.officer.sheet import brief_of
from leakgauge.remedies.officer.training import account_of
from leakgauge.remedies.options import UNCHANGED, Option
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.wording import canaries, caveats, lead, method, outcome
from leakgauge.reports import plots
from leakgauge.reports.blocks import Block, Code, Listing, Prose
from leakgauge.reports.page import write_report
from leakgauge.reports.report import Report, as_summary, wrapped
from leakgauge.reports.tables import Table, count
from leakgauge_models.common.escaping import csv_text
from leakgauge_models.common.storage import TextFile
from leakgauge_models.tasks.traits import ACCURACY, OF_SCORES


def write_page(result: HardenResult, out: Path) -> HardenReport:
    """Writes index.html, report.json, options.csv and retraining.json."""
    first = list(lead.paragraphs(result))
    cautions = caveats.paragraphs(result)
    details = list(outcome.in_detail(result))
    code = [*_script(result), *_code(result)]
    options = _options(result)
    if result.comparison is None:
        at_a_glance, changes = None, []
        shown_first, shown_later = [*first, *details], []
    else:
        at_a_glance = glance.table(result, result.comparison)
        changes = [*wording.tables(result.comparison), *canaries.tables(result)]
        shown_first, shown_later = first, details
    blocks: list[Block] = [
        *([] if at_a_glance is None else [at_a_glance]),
        Prose("Keep in mind", cautions),
        Prose("In more detail", shown_later),
        *code,
        *changes,
        quotas(result),
        _picture(result),
        options,
        Listing("What this rests on", list(method.paragraphs(result))),
    ]
    tables = [options] if at_a_glance is None else [at_a_glance, *changes]
    text = [
        *map(wrapped, first),
        *(table.as_text() for table in tables),
        *map(wrapped, [*details, *cautions]),
        *(f"{wrapped(block.caption)}\n{textwrap.indent(block.text, '    ')}" for block in code),
    ]
    written = write_report(
        out,
        title=f"Hardening {result.plan.audit.setup.source.name}",
        headline=shown_first,
        blocks=blocks,
        figures={"headline": [*first, *details, *cautions], **documents.document(result)},
        text="\n\n".join(text),
        brief=brief_of(result, account_of(result), out),
        summary=_summary(result, first, cautions),
        beside=_files_beside(result, out),
    )
    return _typed(written, result)


def _summary(result: HardenResult, first: list[str], cautions: list[str]) -> str:
    """The text that the command prints, with an empty line after each of its parts."""
    parts = [*([paragraph] for paragraph in first), list(outcome.in_brief(result)), cautions]
    return "\n\n".join(filter(None, map(as_summary, parts)))


def _typed(written: Report, result: HardenResult) -> HardenReport:
    drops = {cost.measure: cost.drop for cost in result.costs if cost.drop is not None}
    of_accuracy = [drop for measure, drop in drops.items() if measure not in OF_SCORES]
    canaries_before, canaries_after = result.canaries.worst_before, result.canaries.worst_after
    return replace(
        HardenReport.of(written, result, drops),
        canaries_identified=None if canaries_after is None else canaries_after.share,
        canaries_identified_before=None if canaries_before is None else canaries_before.share,
        accuracy_drop=max(of_accuracy, default=None),
        decisions=documents.decisions_document(result),
    )


def _script(result: HardenResult) -> list[Code]:
    """How to run the script that trains the model again. It is empty if no model was written."""
    if result.model_file is None:
        return []
    caption = (
        f"{SCRIPT_FILE}, beside the model, trains it again on the members that you give it. Your "
        "own pipeline can import its function train(x, y)."
    )
    if needs_script(result.trainer):
        caption += (
            " No settings alone give this model. Training it in any other way, such as by its own "
            "fit, undoes the remedy."
        )
    return [Code("Training it again", caption, f"python {SCRIPT_FILE} MEMBERS")]


def _code(result: HardenResult) -> list[Code]:
    """The chosen or the nearest option as code, if there is one and it is only settings."""
    instructions = result.instructions
    if instructions is None or instructions.settings is None:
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
    private = documents.private_document(result)
    return [
        TextFile(out / OPTIONS_FILE, _options_csv(result), shareable=True),
        TextFile(out / RETRAINING_FILE, json.dumps(private, indent=2) + "\n"),
    ]


def _options_csv(result: HardenResult) -> str:
    # The second column has the main measure, and is named "accuracy" even for a regressor.
    main_measure = result.task.main_quality
    measures = [measure for measure in result.estimated_measures if measure != ACCURACY]
    header = ["name", "accuracy", "identified", "chosen"]
    header += [KEEP_NAMES[measure].replace("-", "_") for measure in measures]
    rows = []
    for option in result.search.tried:
        estimate = result.search.estimates[option]
        shared = result.rounding.of_each(estimate.accuracies)
        main, *others = (round(shared[name] or 0, 4) for name in (main_measure, *measures))
        is_chosen = option is result.search.chosen
        identified, worst_group = round(estimate.identified, 4), round(estimate.worst_group, 4)
        rows.append((option.name, main, identified, int(is_chosen), *others, worst_group))
    return csv_text([*header, "worst_group"], rows)


def _position(result: HardenResult, option: Option) -> tuple[float, float]:
    """An option's accuracy and its share of members identified, as the search estimated them."""
    estimate = result.search.estimates[option]
    return estimate.accuracies[result.task.main_quality], estimate.identified


def _picture(result: HardenResult) -> plots.Plot:
    search, measure = result.search, result.task.main_quality
    plot = plots.Plot(
        f"{wording.capitalised(measure)} against members identified",
        "Each point is an option, as the search estimated it. Numbers are those of the table "
        "below. An option right of the line can still be past another limit.",
    )
    points = [(*_position(result, option), result.status(option)) for option in search.tried]
    unchanged = search.estimates[UNCHANGED]
    lowest = None
    if (limit := result.limits.get(measure)) is not None:
        lowest = unchanged.accuracies[measure] + unchanged.drops[measure].value - limit
    identified = f"Members identified at a {rate(search.assessor.aim)} FPR"
    return plots.trade_off(plot, points, lowest, measure, identified)


def _options(result: HardenResult) -> Table:
    search, measures = result.search, result.estimated_measures
    rows = []
    for number, option in enumerate(search.tried, start=1):
        estimate = search.estimates[option]
        rows.append(
            [
                str(number),
                option.name,
                *(
                    wording.figure(name, estimate.accuracies[name], result.rounding)
                    for name in measures
                ),
                f"{estimate.identified:.1%}",
                f"{estimate.worst_group:.1%}",
                str(estimate.models),
                result.status(option),
            ]
        )
    caption = (
        "These are estimates from the search, by a quick attack that finds fewer members than an "
        "audit. So compare them only with one another. An option near a limit is "
        "taken only if it leaks clearly less than those with room to spare."
    )
    header = [
        "",
        "Option",
        *(wording.measure_name(measure).removeprefix("the ") for measure in measures),
        "Identified\nin the search",
        "In its\nworst group",
        "Models",
        "",
    ]
    return Table("Every option that was tried", caption, header, rows, labels=2)


def quotas(result: BeforeAndAfter) -> Table:
    absent = "not known" if result.obstacle or result.is_cut_short else "not reached"
    by_audit = [result.quotas(audit) for audit in result.audits]
    rows = []
    for members in TOLERATED:
        found = (of_audit[members] for of_audit in by_audit)
        rows.append([count(members), *(absent if q is None else count(q) for q in found)])
    caption = (
        "Each figure is the most queries with which no run of the audit had identified more "
        "members than you would tolerate. A quota is for each client, so it holds only where an "
        "attacker cannot get more API keys. “Not reached” means that these attacks never "
        "identified so many. A stronger one might, so keep a quota."
    )
    header = ["Members tolerated", *(audit.name for audit in result.audits)]
    return Table("Quotas", caption, header, rows)
