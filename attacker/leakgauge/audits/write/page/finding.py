"""The top of an audit's page: what was found, overall and in the worst group."""

from leakgauge.audits.judge.gate import Decision, limits_not_ruled_out
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import Evidence, JudgedRun
from leakgauge.audits.write.page import guarantee, recitation, stronger_attacker
from leakgauge.audits.write.page.numbers import rate, span, up
from leakgauge.common.quantities import percent

UNNAMED_GROUP = (
    "A group too small to name is far more exposed than any figure here shows. It counts for the "
    "severity and the gates, and risk.csv has its records."
)


def terms(result: AuditResult) -> str:
    one = "person whose records were" if result.units.are_persons else "record that was"
    text = (
        f"A member is a {one} used to train the model; a non-member is one that was not. This "
        "audit tests whether someone who can query the model, by sending it a record and reading "
        "its answer, can tell them apart. To call a non-member a member is a false accusation."
    )
    return (
        f"{text} {recitation.TERMS}" if result.recitation and result.recitation.is_tested else text
    )


def tested_policy(result: AuditResult) -> list[str]:
    """Names the limits that the model was served with, since the result holds only under them."""
    return [f"The policy that was tested: {result.policy}."] if result.policy else []


def outcome(result: AuditResult) -> list[str]:
    """The finding in one sentence, and then what qualifies it."""
    return with_recitation(result, of_membership(result))


def with_recitation(result: AuditResult, on_membership: list[str]) -> list[str]:
    """What a model recites comes first, since that is what a reader fears most."""
    on_recitation = recitation.sentences(result.recitation)
    if result.confounding.confounded and result.recitation and result.recitation.share:
        on_recitation.append(recitation.FILES_DIFFER)
    if result.recites:
        return [*on_recitation, *on_membership]
    if result.severity == "inconclusive" and result.leaks is not None and not result.doubts:
        return [recitation.ITEMS_NOT_TESTED, *on_membership, *on_recitation]
    return [*on_membership, *on_recitation]


def of_membership(result: AuditResult) -> list[str]:
    """What the methods found."""
    if result.leaks is None:
        return [_inconclusive(result)]
    if result.severity == "inconclusive" and result.doubts:
        found = ["This audit is inconclusive. It found some leakage, but there may be far more."]
        if result.best is not None:
            found += _identified(result, result.best)
    elif result.best is not None:
        found = _identified(result, result.best)
    else:
        found = [_nobody_identified(result), *_bound(result)]
    return [*found, *stronger_attacker.label(result), *limits(result), *_drift(result)]


def _nobody_identified(result: AuditResult) -> str:
    is_confounded = result.confounding.confounded
    if result.recites and not result.leaks:
        return "Apart from that, no method told members from non-members better than chance."
    if not result.leaks:
        beyond = " beyond the difference between the two sets of records" if is_confounded else ""
        return f"There was no detectable leakage{beyond}. {no_proof_of_privacy(result)}"
    if not result.verdict.leaks:
        return "The model leaks within a group, though no method singled out members overall."
    if is_confounded:
        first = "Members score higher than non-members, by more than they do without the model."
    elif result.doubts:
        first = "Members score higher than non-members."
    else:
        first = "The model leaks: members score higher than non-members."
    return f"{first} But no method singled out enough of them to beat chance."


def no_proof_of_privacy(result: AuditResult) -> str:
    """The sentence that must follow wherever no leakage was detected."""
    if result.weaknesses:
        return "But this audit is weak, and could have missed much."
    return "That does not show that the model is private."


def _identified(result: AuditResult, best: JudgedRun) -> list[str]:
    attack, control = best.evidence.attack, best.evidence.control
    noun = result.units.noun
    members = "persons in training" if result.units.are_persons else "training records"
    false = f"{attack.false:,} false {'accusation' if attack.false == 1 else 'accusations'}"
    if control is None:
        first = (
            f"With {best.finding.spent}, at least {attack.found:,} of {attack.members:,} {members} "
            f"were identified, with {false} among {attack.non_members:,} {noun} that were not in "
            "training."
        )
    else:
        first = (
            f"With {best.finding.spent}, {attack.found - control.found:,} more of the "
            f"{attack.members:,} {members} were identified than can be without the model: "
            f"{attack.found:,} against {control.found:,}, with {false} among "
            f"{attack.non_members:,} {noun} not in training."
        )
    return [first, f"That is {_share(best.evidence)}."]


def _share(evidence: Evidence) -> str:
    attack = evidence.attack
    share = f"{evidence.share:.1%} of members (95% range: {span(evidence.measured)})"
    aim = f"with false accusations held to {rate(attack.aim)} of non-members"
    if evidence.control is not None:
        return f"a gain of {share}, {aim}"
    return f"{share}, {aim} (the threshold's true rate may be up to {up(attack.highest_fpr)})"


def these_methods(result: AuditResult) -> str:
    """Starts a sentence on the upper bound, which holds only for the queries that were sent."""
    if result.verdict.is_partial:
        return "With no more queries than they sent here, these methods"
    return "These methods"


def _bound(result: AuditResult) -> list[str]:
    bound = result.bound
    if bound is None:
        return []
    text = (
        f"{these_methods(result)} identify at most {up(bound.share)} of members, with false "
        f"accusations held to {rate(bound.aim)} of non-members. Guessing would flag "
        f"{rate(bound.aim)}."
    )
    if result.leaks or result.recites or result.verdict.is_partial:
        return [text]
    more = bound.tightened_by
    if more is None:
        return [f"{text} More {result.units.noun} would hardly tighten that."]
    needed = f"{more.non_members:,} more non-members"
    if more.members:
        needed += f" and {more.members:,} more members"
    return [
        f"{text} With {needed}, and still no leakage, the bound would fall to about "
        f"{up(more.bound)}."
    ]


def limits(result: AuditResult) -> list[str]:
    """What too few non-members, or too few queries, did to the figures."""
    attack = result.verdict.shown.evidence.attack
    sentences = []
    if attack.aim != attack.asked:
        sentences.append(
            f"{attack.non_members:,} non-members are too few to hold false accusations to "
            f"{percent(attack.asked)}; {rate(attack.aim)} is the lowest rate that they can."
        )
    elif result.best and (attack.tpr.low or 0) <= attack.aim:
        sentences.append("The leak is established, but more non-members would make its size surer.")
    if result.verdict.is_partial:
        sentences.append(f"{records_scored(result)}, so the model may leak far more.")
    return sentences


def records_scored(result: AuditResult) -> str:
    scored = len(result.verdict.widest.finding.run.ids)
    records = len(result.setup.records.member)
    return f"No run scored more than {scored:,} of the {records:,} records"


def _drift(result: AuditResult) -> list[str]:
    if not result.confounding.confounded:
        return []
    text = f"{difference_of_files(result)} Only an attack's gain over that counts here."
    if result.leaks and not result.setup.references.matched:
        return [f"{text} No model like yours was trained, so the gain may be that difference too."]
    return [f"{text} The model may leak more than the gain shows."]


def difference_of_files(result: AuditResult) -> str:
    auc = result.verdict.control_auc or result.confounding.auc
    return (
        "Members and non-members can be told apart with no access to the model "
        f"({auc.value:.1%} of the time; guessing gives 50%), chiefly by {result.confounding.clue}."
    )


def _inconclusive(result: AuditResult) -> str:
    subject = "The test of membership" if result.recites else "This audit"
    if result.is_swapped:
        return (
            f"{subject} is inconclusive. The non-members look more like training records than the "
            "members do: the two sets may be swapped, or differ in kind."
        )
    if result.verdict.scored_too_few:
        return f"{subject} is inconclusive. {records_scored(result)}, which is too few to judge."
    if result.verdict.drift_may_hide_leakage:
        return (
            f"{subject} is inconclusive, because it is confounded. {difference_of_files(result)} "
            "No method clearly did better than that, but the difference may hide what the model "
            "reveals."
        )
    if result.deployed_fit is not None and result.deployed_fit.difference:
        return (
            f"{subject} is inconclusive. No method beat chance on the stand-in, but your model "
            "is unlike it."
        )
    return (
        f"{subject} is inconclusive. No method beat chance, but a model shows less leakage than "
        "it has when it is misread, or when it has seen the non-members."
    )


def worst_group(result: AuditResult) -> list[str]:
    if result.leaks is None:
        return []
    if not result.unnamed_group_is_worst:
        return worst_named_group(result)
    return [UNNAMED_GROUP, *worst_named_group(result)]


def worst_named_group(result: AuditResult) -> list[str]:
    groups = result.judged_groups
    if not groups:
        return [
            "No class or group has figures of its own: that takes 20 members and 20 non-members "
            "in it."
        ]
    looked = "the one group looked at"
    if len(groups) > 1:
        looked = f"the {len(groups):,} groups looked at"
    pooled = ""
    if any(group.is_pooled for group in groups):
        pooled = " Small groups are pooled here, and each was also tested alone."
    worst = result.worst_group
    if worst is None or worst.best is None:
        lead = f"Of {looked}, none beat chance on its own."
        if result.doubts:
            return [lead]  # a bound would hold only if the model was read rightly
        loosest = max(groups, key=lambda group: group.at_most)
        possible = f"up to {up(loosest.at_most)} of the members of {result.title_of(loosest)}"
        return [f"{lead} Still, {possible} might be identifiable.{pooled}"]
    attack, control = worst.best.attack, worst.best.control
    without_model = f" ({control.found:,} without the model)" if control else ""
    lead = "The worst is"
    if result.unnamed_group_is_worst:
        lead = "Of the groups that can be named, the most exposed is"
    elif not result.stands_out(worst):
        lead = "Of the groups that beat chance on their own, the worst is"
    return [
        f"{lead} {result.title_of(worst)}: {attack.found:,} of its {attack.members:,} members were "
        f"identified{without_model}, judged against its own {attack.non_members:,} non-members. "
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
    paragraphs = guarantee.sentences(result.guarantee)
    if result.doubts:
        paragraphs.append(f"Leakage may be understated. {' '.join(result.doubts)}")
    if result.decision is not None:
        paragraphs.append(_gate(result, result.decision))
    return paragraphs


def _gate(result: AuditResult, decision: Decision) -> str:
    if decision.exceeded:
        return f"The release gate failed: {'; '.join(decision.exceeded)}."
    if not decision.undecided:
        return " ".join(["The release gate passed.", *_not_ruled_out(result)])
    # The details of doubts and of weaknesses stand above already.
    reason = decision.explanation
    if result.doubts:
        reason = f"{decision.undecided}."
    elif result.weaknesses and decision.details:
        reason = f"{decision.undecided}. --accept-weak would let it pass."
    return f"The release gate is not passed, as it cannot be judged: {reason}"


def _not_ruled_out(result: AuditResult) -> list[str]:
    """Says so where the true share could be above a limit that the measured one is below."""
    sentences: list[str] = []
    for limit, share, where in limits_not_ruled_out(result):
        lead = "Also, up to" if sentences else "But up to"
        sentences.append(
            f"{lead} {up(share)}{where} is not ruled out, for a limit of {percent(limit)}."
        )
    return sentences
