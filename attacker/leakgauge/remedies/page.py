"""The page of `harden`, its text for the terminal, and the files beside it."""

import json
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path

from leakgauge.audits.judge.class_weights import WITHHELD
from leakgauge.audits.write.page import guarantee
from leakgauge.audits.write.page.numbers import rate, up
from leakgauge.comparisons import wording
from leakgauge.comparisons.figure_change import FigureChange
from leakgauge.comparisons.obstacles import obstacles
from leakgauge.comparisons.wording import amount, figure
from leakgauge.remedies import verdict
from leakgauge.remedies.estimates import UNCHANGED
from leakgauge.remedies.folder import OPTIONS_FILE, RETRAINING_FILE
from leakgauge.remedies.harden_report import HardenReport
from leakgauge.remedies.options import Option
from leakgauge.remedies.result import TOLERATED, HardenResult
from leakgauge.reports import plots
from leakgauge.reports.page import Block, Code, Listing, write_report
from leakgauge.reports.report import Report, as_summary
from leakgauge.reports.tables import Table, count, with_interval
from leakgauge_models.common.escaping import csv_text
from leakgauge_models.common.storage import TextFile
from leakgauge_models.tasks.traits import ACCURACY, R_SQUARED
from leakgauge_models.training import CloneTrainer

_USUALLY_TOLERATED = 10


def write_page(result: HardenResult, out: Path) -> HardenReport:
    first = [*verdict.paragraphs(result)]
    rest = [*(_outcome(result) if result.comparison else _failure(result)), *_on_guarantee(result)]
    rest += _doubts(result)
    code = []
    if instructions := result.instructions:
        title = (
            "Settings for your training code"
            if result.comparison
            else "The nearest option's settings"
        )
        caption = instructions.caption
        if copies := result.plan.audit.setup.records.copies:
            caption += f" Leave out the {copies:,} rows that repeat another."
        if any(value is WITHHELD for value in instructions.settings.values()):
            caption += (
                " The weights on classes would show a class of few people, so the whole code is "
                f"only in {RETRAINING_FILE}, which is private."
            )
        code = [Code(title, caption, instructions.code)]
    compared = wording.tables(result.comparison) if result.comparison else []
    blocks: list[Block] = [_picture(result), *code, *compared, _quotas(result), _options(result)]
    blocks.append(Listing("What this rests on", [*_method(result)]))
    printed = [textwrap.fill(each, 96) for each in first]
    printed += [each.as_text() for each in compared or [_options(result)]]
    printed += [textwrap.fill(each, 96) for each in rest]
    printed += [
        f"{textwrap.fill(each.caption, 96)}\n{textwrap.indent(each.text, '    ')}" for each in code
    ]
    title, text = f"Hardening {result.plan.audit.setup.source.name}", "\n\n".join(printed)
    headline, beside = [*first, *rest], _files_beside(result, out)
    figures, summary = result.document(), _summary(result)
    written = write_report(
        out, title, headline, blocks, figures, text, beside=beside, summary=summary
    )
    return _typed(written, result, out)


def _typed(written: Report, result: HardenResult, out: Path) -> HardenReport:
    latest = result.after or result.before
    drops = [-c.change.value for c in result.accuracies if c.change.value is not None]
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


def _summary(result: HardenResult) -> str:
    """The short text that the command prints: no tables and no code, but every caveat."""
    found = _outcome_in_brief(result) if result.comparison else _failure(result)
    return as_summary(
        [*verdict.paragraphs(result), *found, *_on_guarantee(result), *_doubts(result)]
    )


def _outcome_in_brief(result: HardenResult) -> Iterator[str]:
    assert result.comparison and result.after and result.shown
    yield f"{result.model_file} was trained with {result.shown.name}, and audited afresh."
    overall = result.comparison.leakage[0]
    rises = [change for change in result.comparison.rises if change is not overall]
    yield " ".join(wording.brief_sentence(change) for change in [overall, *rises])
    yield " ".join(wording.what_remains(result.after))
    yield " ".join(_on_accuracy(result, wording.brief_sentence))


def _files_beside(result: HardenResult, out: Path) -> list[TextFile]:
    rows = (
        (o.name, *(round(v, 4) for v in _position(result, o)), int(o is result.search.chosen))
        for o in result.search.tried
    )
    options = csv_text(["name", "accuracy", "identified", "chosen"], rows)
    return [
        TextFile(out / OPTIONS_FILE, options, shareable=True),
        TextFile(out / RETRAINING_FILE, json.dumps(result.private_document(), indent=2) + "\n"),
    ]


def _main_measure(result: HardenResult) -> str:
    return next(iter(result.search.estimates[UNCHANGED].accuracies))


def _position(result: HardenResult, option: Option) -> tuple[float, float]:
    own = result.search.estimates[option]
    return own.accuracies[_main_measure(result)], own.identified


def _limit(result: HardenResult) -> str:
    limit = result.search.limit
    points = f"{100 * limit:g} {'point' if limit == 0.01 else 'points'}"
    return f"{limit:g}" if _main_measure(result) == R_SQUARED else points


def _price(result: HardenResult, option: Option) -> str:
    drops = result.search.estimates[option].drops
    name = max(drops, key=lambda each: drops[each].value)
    return f"{amount(name, drops[name].value)} of {name}"


def _outcome(result: HardenResult) -> Iterator[str]:
    assert result.comparison and result.after and result.shown
    yield f"{result.model_file} was trained with {result.shown.name}, and audited afresh."
    overall = result.comparison.leakage[0]
    rises = [each for each in result.comparison.rises if each is not overall]
    yield " ".join([*map(wording.sentence, [overall, *rises]), *_worst_groups(result)])
    yield " ".join(_on_accuracy(result, wording.sentence))
    yield _quota(result)


def _on_accuracy(result: HardenResult, describe: Callable[[FigureChange], str]) -> list[str]:
    assert result.comparison
    said = [describe(each) for each in result.accuracies]
    if not result.past_limit:
        said.append(f"That is within the limit of {_limit(result)}.")
    if [each.measure for each in result.accuracies] == [ACCURACY]:
        said.append(
            "The first audit has no answers by class, so balanced accuracy was held to the limit "
            "only in the search."
        )
    for each in result.past_limit:
        is_clear = -(each.change.high or 0) > result.search.limit
        said.append(
            f"The drop in {each.measure} is past the limit of {_limit(result)}, which the search "
            f"expected it to keep{'' if is_clear else ', though chance could explain the miss'}."
        )
    for option, drops in result.search.misses.items():
        name = max(drops, key=drops.__getitem__)
        said.append(
            f"It replaces a model with {option.name}, which lost {amount(name, drops[name])} of "
            f"{name} on the same non-members. So its own accuracy there is a little flattered."
        )
    classes = [each for each in result.comparison.accuracy if each.group is not None]
    if classes and (most := min(classes, key=lambda c: c.change.value or 0)).direction == "fell":
        said.append(describe(most))
    return said


def _worst_groups(result: HardenResult) -> Iterator[str]:
    assert result.comparison and result.after
    for when, audit, worst in zip(
        ("Before", "After"),
        (result.before, result.after),
        result.comparison.worst_groups,
        strict=True,
    ):
        lead = f"{when}, the worst of the groups that beat chance on their own is"
        if audit.figures.unnamed_group_is_worst:
            yield f"{when}, a group too small to name is far more exposed than any named here."
            lead = "Of the named groups that beat chance on their own, the most exposed is"
        if worst is not None:
            share = worst.before if audit is result.before else worst.after
            yield (
                f"{lead} {wording.group_title(worst)}, with "
                f"{with_interval('.1%')(share)} identified at a {rate(worst.aim or 0)} FPR."
            )
        elif result.comparison.leakage[2:] and not audit.figures.worst_group:
            yield f"{when}, no named group beat chance on its own."


def _quota(result: HardenResult) -> str:
    assert result.after is not None
    if result.obstacle:
        return "The new model's audit does not show what quota is needed."
    if (quota := result.quotas(result.after)[_USUALLY_TOLERATED]) is None:
        if _is_cut_short(result):
            return "The audit's queries were capped, so it does not show what quota is needed."
        return f"No run identified more than {_USUALLY_TOLERATED} members, even with no quota."
    luck = "" if result.after.detection else " They are no more than guessing would flag."
    return (
        f"A quota of {quota:,} queries for each client (serve --quota {quota}) holds these attacks "
        f"to {_USUALLY_TOLERATED} members.{luck} One query is still enough to test one person."
    )


def _is_cut_short(result: HardenResult) -> bool:
    audits = filter(None, (result.before, result.after))
    is_partial = any(each.figures.share_scored < 1 for each in audits)
    return is_partial or result.plan.audit.setup.options.budget is not None


def _failure(result: HardenResult) -> Iterator[str]:
    if (nearest := result.shown) is None:
        yield "No option leaks less than the model as it is, so no model was written."
        return
    own, now = (result.search.estimates[each] for each in (nearest, UNCHANGED))
    yield f"No option fits the limit of {_limit(result)}, so no model was written."
    yield (
        f"The nearest is {nearest.name}. It should lose {_price(result, nearest)}. In the search, "
        f"it had {own.identified:.1%} of members identified against {now.identified:.1%}, and "
        f"{own.worst_group:.1%} of the worst group against {now.worst_group:.1%}. To take it, give "
        f"--max-accuracy-drop {up(own.drop)}; the search's models are kept."
    )
    if not result.search.fits(UNCHANGED):
        yield (
            f"Even unchanged, retraining loses {_price(result, UNCHANGED)}. Your training has "
            "something that its copies lack: give it with --trainer."
        )


def _on_guarantee(result: HardenResult) -> Iterator[str]:
    search, asked = result.search, result.plan.privacy
    yield from guarantee.sentences(result.guarantee)
    if asked is None or (search.chosen and search.is_private(search.chosen)):
        return
    lead = "The new model is not by DP-SGD to your --epsilon. " * bool(search.chosen)
    if private := [*filter(search.is_private, search.tried)]:
        best = min(private, key=lambda each: search.estimates[each].drop)
        yield (
            f"{lead}DP-SGD at {asked} should lose {_price(result, best)}. To take it, give "
            f"--max-accuracy-drop {up(search.estimates[best].drop)}."
        )
    else:
        yield f"{lead}DP-SGD failed to train. {RETRAINING_FILE} says why."


def _doubts(result: HardenResult) -> Iterator[str]:
    old = result.before.figures
    if old.leakage_detected is False:
        yield "The first audit detected no leakage, so there may have been nothing to mend."
    if result.before.weaknesses and not result.obstacle and not result.weakness_accepted:
        yield "The first audit is weak, so your own model may leak far more than it shows."
    if result.comparison:
        if result.obstacle is None:  # which the top of the page has named
            yield from (
                f"A rise may be hidden: {each.reason}." for each in obstacles(result.comparison)
            )
        yield from wording.differences(result.comparison)
    elif old.unnamed_group_is_worst:
        yield "A group too small to name is far more exposed than any named here."
    if result.removed_model:
        yield "The model of an earlier run into this folder was removed."
    if min(each.figures.share_scored for each in filter(None, (result.before, result.after))) < 1:
        yield "An audit could not score every record, so the model may leak far more."
    if result.after and isinstance(result.trainer, CloneTrainer) and result.trainer.assumptions:
        yield f"The new model has only what yours records. {result.trainer.assumptions[-1]}"
    if old.doubts:
        yield f"The first audit may understate leakage. {' '.join(old.doubts)}"


def _picture(result: HardenResult) -> plots.Plot:
    search, measure = result.search, _main_measure(result)
    aim = rate(search.assessor.aim)
    plot = plots.Plot(
        f"{measure[0].upper()}{measure[1:]} against members identified",
        "Each point is an option, as the search estimated it. Numbers are those of the table "
        "below. An option right of the line can still be past the limit in balanced accuracy.",
    )
    points = [(*_position(result, each), result.status(each)) for each in search.tried]
    unchanged = search.estimates[UNCHANGED]
    lowest = unchanged.accuracies[measure] + unchanged.drops[measure].value - search.limit
    return plots.trade_off(plot, points, lowest, measure, f"Members identified at a {aim} FPR")


def _options(result: HardenResult) -> Table:
    search = result.search
    measures = [*search.estimates[UNCHANGED].accuracies]
    rows = [
        [
            str(number),
            option.name,
            *(figure(name, value) for name, value in own.accuracies.items()),
            *(f"{share:.1%}" for share in (own.identified, own.worst_group)),
            str(own.models),
            result.status(option),
        ]
        for number, option in enumerate(search.tried, start=1)
        if (own := search.estimates[option])
    ]
    caption = (
        "Estimates from the search, by a quick attack that finds fewer members than an audit. They "
        "compare with one another. One near the limit is taken only if none has room to spare."
    )
    shares = "Identified\nin the search", "In its\nworst group"
    header = ["", "Option", *measures, *shares, "Models", ""]
    return Table("Every option that was tried", caption, header, rows, labels=2)


def _quotas(result: HardenResult) -> Table:
    audits = [each for each in (result.before, result.after) if each]
    quotas = [result.quotas(each) for each in audits]
    absent = "not known" if result.obstacle or _is_cut_short(result) else "none needed"
    rows = [
        [count(n), *(absent if each[n] is None else count(each[n] or 0) for each in quotas)]
        for n in TOLERATED
    ]
    caption = (
        "The most queries with which no run of the audit had identified more than so many members. "
        "A quota is for each client, so it holds only where keys are scarce."
    )
    return Table("Quotas", caption, ["Members tolerated", *(each.name for each in audits)], rows)


def _method(result: HardenResult) -> Iterator[str]:
    setup, trainer = result.plan.audit.setup, result.trainer
    yield (
        "The search judged each option's accuracy on members that its trial models had not "
        "trained on. The figures before and after are of the non-members, and of a new model that "
        "was attacked with new references, trained as it was."
    )
    yield (
        "Both audits are whole, in before/index.html and after/index.html."
        if result.after
        else "The audit is in before/index.html."
    )
    yield from trainer.assumptions
    if setup.records.copies:
        yield f"{setup.records.copies:,} rows that repeat another were left out, of training too."
    if result.after and trainer.privacy:
        yield guarantee.scope()
    elif result.after:
        yield (
            "These settings add no guarantee. They reduce what these attacks find, and an unusual "
            "record can stay far more exposed than its group."
        )
    for option in result.search.failures:
        yield f"{option.name} could not be trained. {RETRAINING_FILE} says why."
