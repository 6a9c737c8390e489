"""The top of an audit's page: what was found, overall and in the worst group."""

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import Evidence, JudgedRun
from leakgauge.audits.write.page import guarantee
from leakgauge.audits.write.page.numbers import rate, span, up
from leakgauge.common.quantities import percent

UNNAMED_GROUP = (
    "A group too small to name is far more exposed than any figure here shows. It counts for the "
    "severity and the gates, and risk.csv has its records."
)


def terms(result: AuditResult) -> str:
    one = "person whose records were" if result.units.are_persons else "record that was"
    return (
        f"A member is a {one} used to train the model; a non-member is one that was not. This "
        "audit tests whether someone who can query the model, by sending it a record and reading "
        "its answer, can tell them apart. To call a non-member a member is a false accusation."
    )


def full_policy(result: AuditResult) -> str:
    spec = result.service.spec
    exact = "exact log-probabilities" if spec.is_language_model else "exact predictions"
    return f"{'full scores' if spec.classes else exact}, no limits"


def tested_policy(result: AuditResult) -> list[str]:
    """Names the limits that the model was served with, since the result holds only under them."""
    return [f"The policy that was tested: {result.policy}."] if result.policy else []


def outcome(result: AuditResult) -> list[str]:
    """The finding in one sentence, and then what qualifies it."""
    if result.leaks is None:
        return [_inconclusive(result)]
    if result.severity == "inconclusive":
        found = _identified(result, result.best) if result.best else []
        lead = "This audit is inconclusive. It found some leakage, but there may be far more."
        return [lead, *found, *limits(result), *_drift(result)]
    if (best := result.best) is not None:
        return [*_identified(result, best), *limits(result), *_drift(result)]
    if not result.leaks:
        beyond = " beyond the difference between the two files" * result.confounding.confounded
        caution = "That does not show that the model is private."
        if result.weaknesses:
            caution = "But this audit is weak, and could have missed much."
        first = f"There was no detectable leakage{beyond}. {caution}"
    elif not result.verdict.leaks:
        first = "The model leaks within a group, though no method singled out members overall."
    else:
        is_clear = not (result.doubts or result.confounding.confounded)
        beyond = ", by more than they do without the model" * result.confounding.confounded
        first = (
            f"{'The model leaks: members' if is_clear else 'Members'} score higher than "
            f"non-members{beyond}. But no method singled out enough of them to beat chance."
        )
    return [first, *_bound(result), *limits(result), *_drift(result)]


def _identified(result: AuditResult, best: JudgedRun) -> list[str]:
    own, noun = best.evidence.attack, result.units.noun
    members = "persons in training" if result.units.are_persons else "training records"
    false = f"{own.false:,} false {'accusation' if own.false == 1 else 'accusations'}"
    spent, control = best.finding.spent, best.evidence.control
    first = (
        f"With {spent}, at least {own.found:,} of {own.members:,} {members} were "
        f"identified, with {false} among {own.non_members:,} {noun} that were not in training."
    )
    if control is None:
        return [first, f"That is {_share(best.evidence)}."]
    return [
        f"With {spent}, {own.found - control.found:,} more of the {own.members:,} "
        f"{members} were identified than can be without the model: {own.found:,} against "
        f"{control.found:,}, with {false} among {own.non_members:,} {noun} not in training.",
        f"That is {_share(best.evidence)}.",
    ]


def _share(evidence: Evidence) -> str:
    own, gain = evidence.attack, evidence.gain
    aim = f"with false accusations held to {rate(own.aim)} of non-members"
    if gain is None:
        return f"{own.share:.1%} of members (95% range: {span(own.tpr)}), {aim}"
    return f"a gain of {evidence.share:.1%} of members (95% range: {span(gain)}), {aim}"


def _bound(result: AuditResult) -> list[str]:
    bound, noun = result.bound, result.units.noun
    if bound is None:
        return []
    said = (
        f"These methods identify at most {up(bound.share)} of members, with false accusations "
        f"held to {rate(bound.aim)} of non-members. Guessing would flag {rate(bound.aim)}."
    )
    if result.leaks or result.verdict.is_partial:
        return [said]
    if (more := bound.tightened_by) is None:
        return [f"{said} More {noun} would hardly tighten that."]
    members = f" and {more.members:,} more members" * bool(more.members)
    return [
        f"{said} With {more.non_members:,} more non-members{members}, and still no leakage, the "
        f"bound would fall to about {up(more.bound)}."
    ]


def limits(result: AuditResult) -> list[str]:
    """What a want of non-members, or of queries, did to the figures."""
    said, own = [], result.verdict.shown.evidence.attack
    if own.aim != own.asked:
        said.append(
            f"{own.non_members:,} non-members are too few to hold the aim of {percent(own.asked)}; "
            f"{rate(own.aim)} is the lowest rate that they can."
        )
    elif result.best and (own.tpr.low or 0) <= own.aim:
        said.append("That beats chance, but more non-members would narrow the range.")
    if result.verdict.is_partial:
        said.append(f"{records_scored(result)}, so the model may leak far more.")
    return said


def records_scored(result: AuditResult) -> str:
    scored, records = len(result.verdict.widest.finding.run.ids), len(result.setup.records.member)
    return f"No run scored more than {scored:,} of the {records:,} records"


def _drift(result: AuditResult) -> list[str]:
    if not result.confounding.confounded:
        return []
    said = f"{difference_of_files(result)} Only an attack's gain over that counts here."
    if result.leaks and not result.setup.references.matched:
        return [f"{said} No model like yours was trained, so the gain may be that difference too."]
    return [f"{said} The model may leak more than the gain shows."]


def difference_of_files(result: AuditResult) -> str:
    auc = result.verdict.control_auc or result.confounding.auc
    return (
        "Members and non-members can be told apart with no access to the model "
        f"({auc.value:.1%} of pairs; guessing gives 50%), chiefly by {result.confounding.clue}."
    )


def _inconclusive(result: AuditResult) -> str:
    if result.is_swapped:
        return (
            "This audit is inconclusive. The non-members look more like training records than the "
            "members do: the two files may be swapped, or differ in kind."
        )
    if result.verdict.scored_too_few:
        return f"This audit is inconclusive. {records_scored(result)}, which is too few to judge."
    if result.verdict.drift_may_hide_leakage:
        return (
            f"This audit is inconclusive, because it is confounded. {difference_of_files(result)} "
            "No method clearly did better than that, but the difference may hide what the model "
            "reveals."
        )
    return (
        "This audit is inconclusive. No method beat chance, but a model shows less leakage than "
        "it has when it is misread, or when it has seen the non-members."
    )


def worst_group(result: AuditResult) -> list[str]:
    if result.leaks is None:
        return []
    if not result.unnamed_group_is_worst:
        return worst_named_group(result)
    return [UNNAMED_GROUP, *worst_named_group(result)]


def worst_named_group(result: AuditResult) -> list[str]:
    if not (groups := result.judged_groups):
        return [
            "No class or group has figures of its own: that takes 20 members and 20 non-members "
            "in it."
        ]
    looked = f"the {len(groups):,} groups looked at" if groups[1:] else "the one group looked at"
    pooled = ""
    if any(group.is_pooled for group in groups):
        pooled = " Small groups are pooled here, and each was also tested alone."
    if (worst := result.worst_group) is None or worst.best is None:
        loosest = max(groups, key=lambda group: group.at_most)
        lead = f"Of {looked}, none beat chance on its own."
        if result.doubts:
            return [lead]
        possible = f"up to {up(loosest.at_most)} possible in {result.title_of(loosest)}"
        return [f"{lead} That leaves {possible}.{pooled}"]
    own, control = worst.best.attack, worst.best.control
    blind = f" ({control.found:,} without the model)" if control else ""
    lead = "The worst group is"
    if result.unnamed_group_is_worst:
        lead = "Of the groups that can be named, the most exposed is"
    elif not result.stands_out(worst):
        lead = "Of the groups that beat chance on their own, the worst is"
    return [
        f"{lead} {result.title_of(worst)}: {own.found:,} of its {own.members:,} "
        f"members were identified{blind}, judged against its own {own.non_members:,} non-members. "
        f"That is {_share(worst.best)}. The range allows for {looked}.{pooled}"
    ]


def weakness(result: AuditResult) -> list[str]:
    """What goes above the finding: that the audit is weak, and whether that was accepted."""
    if result.decision is not None and result.decision.accepted:
        reasons = " ".join(result.decision.accepted)
        return [f"This audit is weak, and passed its gate only by --accept-weak. {reasons}"]
    if result.weaknesses:
        reasons = " ".join(result.weaknesses)
        return [f"This audit is weak, so the model may leak more than it shows. {reasons}"]
    return []


def warnings(result: AuditResult) -> list[str]:
    """What must be read with the finding: doubts, a guarantee, and the release gate."""
    said, decision = guarantee.sentences(result.guarantee), result.decision
    if result.doubts:
        said.append(f"Leakage may be understated. {' '.join(result.doubts)}")
    if decision is not None and decision.undecided:
        reason = decision.explanation
        if result.doubts:
            reason = f"{decision.undecided}."  # the details stand just above
        elif result.weaknesses and decision.details:
            reason = f"{decision.undecided}. --accept-weak would let it pass."
        said.append(f"The release gate is not passed, as it cannot be judged: {reason}")
    elif decision is not None and decision.exceeded:
        said.append(f"The release gate failed: {'; '.join(decision.exceeded)}.")
    elif decision is not None:
        said.append(f"The release gate passed.{_not_ruled_out(result)}")
    return said


def _not_ruled_out(result: AuditResult) -> str:
    gate, bound = result.setup.options.gate, result.bound
    overall = bound.share if bound else result.verdict.shown.evidence.attack.tpr.high or 1
    in_group = max((group.at_most for group in result.judged_groups), default=0)
    for limit, share, where in (
        (gate.share, overall, ""),
        (gate.group_share, in_group, " in a group"),
    ):
        if limit is not None and share > limit and not result.confounding.confounded:
            return (
                f" But up to {up(share)}{where} is not ruled out, for a limit of {percent(limit)}."
            )
    return ""
