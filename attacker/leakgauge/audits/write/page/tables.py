"""The research tables of an audit's page."""

from dataclasses import replace

from leakgauge.audits.check.agreement import COMPARED_AT_FPR
from leakgauge.audits.judge.groups import SMALLEST_GROUP, Group
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import JudgedRun
from leakgauge.audits.write.page import (
    access_levels,
    monitor_test,
    recitation,
    token_costs,
)
from leakgauge.audits.write.page.numbers import auc_gain, rate, span
from leakgauge.audits.write.page.pictures import runs_drawn
from leakgauge.common.quantities import percent
from leakgauge.evaluation.conformal import Identified
from leakgauge.reports.blocks import Block, Listing
from leakgauge.reports.run_tables import cost_table, full_tables
from leakgauge.reports.tables import ABSENT, Table, count, with_interval

_share = with_interval(".1%")
_auc = with_interval(".3f")
_AT_THE_AIM = "Range at\nexact FPR"
_TWO_RANGES = (
    "A share's interval is for the threshold that was used. The range at the exact false-positive "
    "rate (FPR) also allows for the uncertainty of that threshold, and its top is the upper bound."
)
_COMPARED = {
    "member_error": "Error on its members",
    "member_misses": "Share of its members that it gets badly wrong",
    "non_member_error": "Error on non-members",
    "gap": "Gap between its errors on non-members and on members",
    "identified": f"Share of its members that LiRA flags at a {percent(COMPARED_AT_FPR)} FPR",
}


def research_blocks(result: AuditResult) -> list[Block]:
    """Gives the tables and lists that follow the page's words, in their order."""
    findings = [run.finding for run in result.verdict.runs]
    blocks: list[Block] = [
        _groups(by, groups, result) for by, groups in result.groups.items() if groups
    ]
    blocks += [
        *recitation.tables(result.recitation),
        *access_levels.tables(result),
        *token_costs.tables(result),
        _runs(result),
        *monitor_test.tables(result),
        *_meaning(result),
        _checks(result),
        *_agreement(result),
        *map(_labelled, full_tables(findings)),
    ]
    if notes := [f"{finding.name}: {note}" for finding in findings for note in finding.notes]:
        blocks.append(Listing("Notes", notes))
    facts = [f"{name}: {value}" for name, value in result.provenance.items() if value is not None]
    return [*blocks, Listing("Provenance", facts)]


def terminal_table(result: AuditResult) -> Table:
    """Each run's cost and exposure, with what the page's table of runs says that it found."""
    runs = result.verdict.runs
    costs = cost_table([run.finding for run in runs])
    header = [
        "LEAKAGE\nmembers\nidentified",
        "\nwrongly\nflagged",
        "\n\nAUC (95%)",
        "\nbeats\nchance",
    ]
    rows = []
    for run, row in zip(runs, costs.rows, strict=True):
        attack = run.evidence.attack
        leakage = [count(attack.found), count(attack.false), _auc(run.auc), _beats_chance(run)]
        rows.append(row + leakage)
    aim = rate(runs[0].evidence.attack.aim)
    caption = f"Each run, with false accusations held to {aim} of non-members:"
    return Table("", caption, costs.header + header, rows)


def _labelled(table: Table) -> Table:
    """Marks a table of `report` whose counts are at another threshold than the finding's."""
    if table.title == "Leakage":
        # The table of runs has each AUC already, with a range that allows for their number.
        kept = [number for number, name in enumerate(table.header) if name != "AUC"]
        return Table(
            "Leakage at the attacker's own threshold",
            "An attacker who knows no non-member sets a threshold on the references. These counts "
            "are at that threshold, and not the finding's. They are by record, among those that "
            "each run scored. Brackets are 95% intervals, each for one run on its own.",
            [table.header[number] for number in kept],
            [[row[number] for number in kept] for row in table.rows],
        )
    if table.title in ("Runs", "Exposure"):
        note = "Records flagged and members found are at the attacker's own threshold."
        return replace(table, caption=f"{table.caption} {note}")
    return table


def _beats_chance(run: JudgedRun) -> str:
    if run.evidence.beats_chance:
        return "yes"
    return "by AUC" if run.separates else "no"


def _agreement(result: AuditResult) -> list[Table]:
    if (agreement := result.agreement) is None:
        return []
    rows = [
        [_COMPARED[name], *(f"{value:.3f}" for value in comparison), "no" if disagrees else "yes"]
        for name, (comparison, disagrees) in agreement.comparisons.items()
    ]
    caption = (
        "Each reference was audited as if it were the model, to show what to expect. An error is a "
        "mean loss on a scale from 0 to 1. A difference counts if it is more than allowed, and "
        "hides leakage: a worse fit to members, a better fit to non-members, under half the gap, "
        "or fewer flagged."
    )
    if agreement.memorises_far_more:
        caption += (
            " The model fits its members far more closely than the references fit theirs. That "
            "is no sign of a misread model, but closer references might identify more members."
        )
    header = ["", "Model", "References", "Difference\nallowed", "Agrees"]
    return [Table("The model beside its references", caption, header, rows)]


def _runs(result: AuditResult) -> Table:
    has_control = result.verdict.control is not None
    header = ["Run", "Queries", "Identified", "Wrongly flagged", "Share", _AT_THE_AIM, "AUC"]
    if has_control:
        header += ["Gain in share", "Gain in AUC"]
    rows = []
    for run in result.verdict.runs:
        attack = run.evidence.attack
        row = [
            run.finding.name,
            count(run.finding.run.cost.queries),
            count(attack.found),
            count(attack.false),
            *_shares(attack),
            _auc(run.auc),
        ]
        if has_control:
            row += _gains(run)
        rows.append([*row, _beats_chance(run)])
    caption = (
        f"Over all the {result.units.noun}, with each threshold set against the known "
        f"non-members. Intervals allow for the number of runs. {_TWO_RANGES} The table headed "
        "“Runs”, and those after it, count records at the attacker's own thresholds. "
        f"{runs_drawn(result)}"
    )
    return Table(
        "Runs at the finding's threshold", caption.strip(), [*header, "Beats chance"], rows
    )


def _shares(attack: Identified) -> list[str]:
    return [_share(attack.tpr_at_threshold), span(attack.tpr)]


def _gains(run: JudgedRun) -> list[str]:
    share, auc = run.evidence.gain, run.auc_gain
    return [
        ABSENT if share is None or share.value is None else f"{share.value:.1%} ({span(share)})",
        ABSENT if auc is None else auc_gain(auc),
    ]


def _meaning(result: AuditResult) -> list[Block]:
    if result.leaks is None or result.epsilon is None:
        return []
    run = result.verdict.shown
    precision = Table(
        "How often an accusation would be right",
        f"For the run {run.finding.name}. The fewer real members there are among the people "
        "tested, the more of those flagged are flagged wrongly. Rely on each range's lower end.",
        ["Members among those tested", "Precision"],
        [[percent(prior), _share(measured)] for prior, measured in result.precisions.items()],
    )
    epsilon = (
        f"The rates of {run.finding.name} imply ε ≥ {int(100 * result.epsilon) / 100:.2f}, at "
        "δ = 0. This is an estimate from one model, which treats records as independent trials. A "
        "small value proves no privacy."
    )
    return [precision, Listing("Empirical ε", [epsilon])]


def _checks(result: AuditResult) -> Table:
    accuracy = result.accuracy
    rows = [
        *_fit(result),
        ["The same answer when asked again", "yes" if accuracy.is_repeatable else "no"],
        *_direct_call(result),
        ["Non-members that copy a member", count(result.shared)],
        [
            "AUC of the test for a difference between the two sets",
            _auc(result.confounding.auc),
        ],
    ]
    if result.verdict.control_auc is not None:
        rows.append(["AUC with no model", _auc(result.verdict.control_auc)])
    rows += _of_texts(result)
    caption = (
        f"The checks took {accuracy.queries:,} queries, which no run's cost includes. An AUC near "
        "0.5 in the test for a difference means that none was found."
    )
    if accuracy.members is not None:
        caption = f"Accuracy is from a sample. {caption}"
    return Table("Checks", caption, ["Check", "Result"], rows)


def _fit(result: AuditResult) -> list[list[str]]:
    """The rows on how well the model predicts."""
    accuracy, task = result.accuracy, result.service.spec.task
    if accuracy.members is None:
        return []
    measure, form = task.words.measure_title, task.words.measure_format
    rows = [
        [f"{measure} on members", format(accuracy.members, form)],
        [f"{measure} on non-members", format(accuracy.non_members, form)],
    ]
    if task.scores_classes:
        rows.append(["Accuracy of naming the commonest class", f"{accuracy.commonest_class:.1%}"])
        rows.append(["A better order of classes", "none found"])
    return rows


def _of_texts(result: AuditResult) -> list[list[str]]:
    texts = result.texts
    if texts is None:
        return []
    bag = result.confounding.bag_of_words
    return [
        ["AUC of a bag of words, with no model", _auc(bag) if bag else "undefined"],
        ["Non-members that nearly copy a member", count(texts.near_duplicates)],
        ["Texts cut to the context length", ABSENT if texts.cut is None else count(texts.cut)],
    ]


def _direct_call(result: AuditResult) -> list[list[str]]:
    direct = result.direct
    if direct is None:
        return []
    agreement = f"the same on {len(direct.sample):,} records"
    rows = [["The service's answers, and the model's when called directly", agreement]]
    for column, how in direct.explained.items():
        rows.append([f"Unlike pandas, the column {column!r} is read", how])
    return rows


def _groups(by: str, groups: list[Group], result: AuditResult) -> Table:
    name = result.service.spec.task.words.group_title
    if by == "column":
        name = result.setup.options.by or ""
    sentences = []
    if result.severity == "inconclusive":
        sentences.append("The audit is inconclusive, and so is this table.")
    sentences.append(
        "Each group is judged by its best run, against its own non-members. Where those are too "
        "few for the FPR that was asked for, it has the lowest that they allow. Intervals of the "
        f"share allow for all the groups and runs. {_TWO_RANGES} AUC is that of "
        f"{result.verdict.widest.finding.name}."
    )
    if result.units.are_persons:
        sentences.append("A person is in the rarest group of her records.")
    sentences.append(
        "Small groups are pooled, so that neither a figure nor a difference of figures is about "
        f"fewer than {SMALLEST_GROUP} {result.units.noun}."
    )
    header = [
        name,
        "Members",
        "Non-members",
        "Identified",
        "Share",
        "At an\nFPR of",
        _AT_THE_AIM,
        "Beats\nchance",
        "AUC",
        "Members that\nthe finding flags",
        "Non-members\nthat it flags",
    ]
    rows = [_group_row(group, result) for group in groups]
    return Table(f"Leakage by {name}", " ".join(sentences), header, rows)


def _group_row(group: Group, result: AuditResult) -> list[str]:
    flagged = result.flagged[group.mask]
    flagged_members = count(flagged[group.member].sum())
    if group.best is None:
        at_own_threshold = [flagged_members, ABSENT, ABSENT, ABSENT, ABSENT]
    else:
        attack = group.best.attack
        beats_chance = "yes" if group.leaks else "no"
        share, at_the_aim = _shares(attack)
        at_own_threshold = [count(attack.found), share, rate(attack.aim), at_the_aim, beats_chance]
    return [
        result.short_name(group),
        count(group.member.sum()),
        count((~group.member).sum()),
        *at_own_threshold,
        _auc(group.auc),
        flagged_members,
        count(flagged[~group.member].sum()),
    ]
