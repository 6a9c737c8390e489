"""The research tables of an audit's page."""

from leakgauge.audits.groups import SMALLEST_GROUP, Group
from leakgauge.audits.page import standoff
from leakgauge.audits.page.numbers import rate, span
from leakgauge.audits.result import AuditResult
from leakgauge.common.quantities import percent
from leakgauge.evaluation.intervals import Measured
from leakgauge.reports.page import Block, Listing
from leakgauge.reports.tables import ABSENT, Table, count, full_tables, with_interval
from leakgauge_models.tasks import task_of

_share, _auc = with_interval(".1%"), with_interval(".3f")


def research_blocks(result: AuditResult) -> list[Block]:
    findings = [run.finding for run in result.verdict.runs]
    notes = [f"{finding.name}: {note}" for finding in findings for note in finding.notes]
    blocks: list[Block] = [_groups(by, each, result) for by, each in result.groups.items() if each]
    blocks += [
        _runs(result),
        *standoff.tables(result),
        *_meaning(result),
        _checks(result),
        *full_tables(findings),
    ]
    blocks += [Listing("Notes", notes)] if notes else []
    known = {name: value for name, value in result.provenance.items() if value is not None}
    return [*blocks, Listing("Provenance", [f"{name}: {value}" for name, value in known.items()])]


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
                *([_gain(run.evidence.gain), _gain(run.auc_gain)] if gains else []),
                "yes" if run.evidence.beats_chance else "by AUC" if run.separates else "no",
            ]
            for run in verdict.runs
            if (own := run.evidence.attack)
        ],
    )


def _gain(gain: Measured | None) -> str:
    return ABSENT if gain is None or gain.value is None else f"{gain.value:+.1%} ({span(gain)})"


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
    accuracy, confounding = result.accuracy, result.confounding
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
        "An AUC near 0.5 with no model means that no difference between the files was found.",
        ["Check", "Result"],
        [
            *rows,
            ["The same answer when asked again", "yes" if accuracy.is_repeatable else "no"],
            *_direct_call(result),
            ["Non-members that copy a member", count(result.shared)],
            ["AUC with no model", _auc(confounding.auc)],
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
    noun = task_of(result.service.spec).group_noun
    name = noun if result.service.spec.classes else f"quarter of the {noun}"
    name = result.plan.settings.by or "" if by == "column" else name
    caution = "The audit is inconclusive, and so is this table. " * (result.leaks is None)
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
    flagged, own = result.flagged[group.mask], [ABSENT] * 4
    if (best := group.best) is not None:
        own = [count(best.attack.found), _share(best.attack.tpr), rate(best.attack.aim)]
        own.append("yes" if group.leaks else "no")
    sides = group.member, ~group.member
    return [
        group.name,
        *(count(side.sum()) for side in sides),
        *own,
        _auc(group.auc),
        *(count(flagged[side].sum()) for side in sides),
    ]
