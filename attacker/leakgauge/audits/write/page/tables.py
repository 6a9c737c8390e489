"""The research tables of an audit's page."""

from dataclasses import replace

from leakgauge.audits.check.agreement import COMPARED_AT_FPR
from leakgauge.audits.judge.groups import SMALLEST_GROUP, Group
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import JudgedRun
from leakgauge.audits.write.page import monitor_test
from leakgauge.audits.write.page.numbers import auc_gain, rate, span
from leakgauge.common.quantities import percent
from leakgauge.reports.page import Block, Listing
from leakgauge.reports.run_tables import cost_table, full_tables
from leakgauge.reports.tables import ABSENT, Table, count, with_interval

_share, _auc = with_interval(".1%"), with_interval(".3f")
_COMPARED = {
    "member_error": "Error on its members",
    "member_misses": "Share of its members that it gets badly wrong",
    "non_member_error": "Error on non-members",
    "identified": f"Share of its members that LiRA flags at a {percent(COMPARED_AT_FPR)} FPR",
}


def research_blocks(result: AuditResult) -> list[Block]:
    findings = [run.finding for run in result.verdict.runs]
    notes = [f"{finding.name}: {note}" for finding in findings for note in finding.notes]
    blocks: list[Block] = [_groups(by, each, result) for by, each in result.groups.items() if each]
    blocks += [
        _runs(result),
        *monitor_test.tables(result),
        *_meaning(result),
        _checks(result),
        *_agreement(result),
        *map(_labelled, full_tables(findings)),
    ]
    blocks += [Listing("Notes", notes)] if notes else []
    known = {name: value for name, value in result.provenance.items() if value is not None}
    return [*blocks, Listing("Provenance", [f"{name}: {value}" for name, value in known.items()])]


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
        own = run.evidence.attack
        rows.append([*row, count(own.found), count(own.false), _auc(run.auc), _beats_chance(run)])
    aim = rate(runs[0].evidence.attack.aim)
    caption = f"Each run, with false accusations held to {aim} of non-members:"
    return Table("", caption, [*costs.header, *header], rows)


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
        "Each reference played the model, to show what a sound audit should see. An error is a "
        "mean loss on a scale from 0 to 1. A difference counts if it is more than allowed, and "
        "hides leakage: a worse fit to members, a better fit to non-members, or fewer flagged."
    )
    header = ["", "Model", "References", "Difference\nallowed", "Agrees"]
    return [Table("The model beside its references", caption, header, rows)]


def _runs(result: AuditResult) -> Table:
    verdict = result.verdict
    gains = ["Gain in share", "Gain in AUC"] * (verdict.control is not None)
    return Table(
        "Runs at the finding's threshold",
        f"Over all the {result.units.noun}, with each threshold set against the known "
        "non-members. Intervals allow for the number of runs. The tables from Runs onwards are by "
        "record, at the attacker's own thresholds.",
        ["Run", "Queries", "Identified", "Wrongly flagged", "Share", "AUC", *gains, "Beats chance"],
        [
            [
                run.finding.name,
                *map(count, (run.finding.run.cost.queries, own.found, own.false)),
                _share(own.tpr),
                _auc(run.auc),
                *(_gains(run) if gains else []),
                _beats_chance(run),
            ]
            for run in verdict.runs
            if (own := run.evidence.attack)
        ],
    )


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
    accuracy, confounding, blind = result.accuracy, result.confounding, result.verdict.control_auc
    fits = {"members": accuracy.members, "non-members": accuracy.non_members}
    rows = [[f"R² on {side}", f"{fit:.3f}"] for side, fit in fits.items()]
    if result.service.spec.is_language_model:
        rows = [[f"Next-token accuracy on {side}", f"{fit:.1%}"] for side, fit in fits.items()]
    elif result.service.spec.classes:
        rows = [[f"Accuracy on {side}", f"{fit:.1%}"] for side, fit in fits.items()]
        rows += [["Accuracy of naming the commonest class", f"{accuracy.commonest_class:.1%}"]]
        rows += [["A better order of classes", "none found"]]
    return Table(
        "Checks",
        f"Accuracy is from a sample. The checks took {accuracy.queries:,} queries, which no run's "
        "cost includes. "
        "An AUC near 0.5 in the test of the files means that no difference was found.",
        ["Check", "Result"],
        [
            *rows,
            ["The same answer when asked again", "yes" if accuracy.is_repeatable else "no"],
            *_direct_call(result),
            ["Non-members that copy a member", count(result.shared)],
            ["AUC of the test for a difference between the files", _auc(confounding.auc)],
            *([["AUC with no model", _auc(blind)]] if blind else []),
            *_of_texts(result),
        ],
    )


def _of_texts(result: AuditResult) -> list[list[str]]:
    if (texts := result.texts) is None:
        return []
    bag = result.confounding.bag_of_words
    return [
        ["AUC of a bag of words, with no model", _auc(bag) if bag else "undefined"],
        ["Non-members that nearly copy a member", count(texts.near_duplicates)],
        ["Texts cut to the context length", ABSENT if texts.cut is None else count(texts.cut)],
    ]


def _direct_call(result: AuditResult) -> list[list[str]]:
    if (direct := result.direct) is None:
        return []
    said = f"the same on {len(direct.sample):,} records"
    return [
        ["The service's answers, and the model's when called directly", said],
        *([f"Unlike pandas, the column {n!r} is read", why] for n, why in direct.explained.items()),
    ]


def _groups(by: str, groups: list[Group], result: AuditResult) -> Table:
    noun = result.service.spec.task.group_noun
    name = noun if result.service.spec.classes else f"quarter of the {noun}"
    name = result.setup.options.by or "" if by == "column" else name
    caution = ""
    if result.severity == "inconclusive":
        caution = "The audit is inconclusive, and so is this table. "
    persons = "A person is in the rarest group of her records. " * result.units.are_persons
    return Table(
        f"Leakage by {name}",
        f"{caution}Each group is judged by its best run against its own non-members, at the "
        "lowest rate that they can hold if that is above the aim. Intervals of the share allow "
        f"for all the groups and runs. AUC is that of {result.verdict.widest.finding.name}. "
        f"{persons}Groups are pooled until no figure, nor a difference of figures, is about fewer "
        f"than {SMALLEST_GROUP} {result.units.noun}.",
        [
            *(name, "Members", "Non-members", "Identified", "Share", "At an\nFPR of"),
            *(
                "Beats\nchance",
                "AUC",
                "Members that\nthe finding flags",
                "Non-members\nthat it flags",
            ),
        ],
        [_group_row(group, result) for group in groups],
    )


def _group_row(group: Group, result: AuditResult) -> list[str]:
    flagged = result.flagged[group.mask]
    own = [count(flagged[group.member].sum()), ABSENT, ABSENT, ABSENT]
    if (best := group.best) is not None:
        own = [count(best.attack.found), _share(best.attack.tpr), rate(best.attack.aim)]
        own.append("yes" if group.leaks else "no")
    sides = group.member, ~group.member
    return [
        result.short_name(group),
        *(count(side.sum()) for side in sides),
        *own,
        _auc(group.auc),
        *(count(flagged[side].sum()) for side in sides),
    ]
