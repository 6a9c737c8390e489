"""An audit in plain words."""

import math

from leakgauge.audits.result import AuditResult
from leakgauge.audits.verdict import JudgedRun
from leakgauge.common.quantities import percent
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.reports.headline import flags_of


def finding(result: AuditResult) -> list[str]:
    said = [_outcome(result)]
    if result.doubts:
        said.append(f"Leakage may be understated. {' '.join(result.doubts)}")
    if result.policy:
        said.append(f"The policy that was tested: {result.policy}.")
    if (decision := result.decision) is not None and decision.undecided:
        said.append(
            f"The release gate is not passed, as it cannot be judged: {decision.undecided}."
        )
    elif decision is not None and decision.exceeded:
        said.append(f"The release gate failed: {'; '.join(decision.exceeded)}.")
    return said


def _outcome(result: AuditResult) -> str:
    verdict, split = result.verdict, result.confounding
    if split.confounded:
        return (
            "This audit is inconclusive, because it is confounded. Members and non-members can be "
            f"told apart with no access to the model (AUC {split.auc.value:.2f}), chiefly by "
            f"{split.clue}. The figures may show a difference between the two files, and not what "
            "the model reveals."
        )
    if verdict.backwards:
        return (
            "This audit is inconclusive. The non-members look more like training records than the "
            "members do: the two files may be swapped, or differ in kind."
        )
    if result.leaks is None:
        return (
            "This audit is inconclusive. No method beat chance, but the model may have been "
            "misread, and a misread model looks safer than it is."
        )
    if (best := result.best) is not None:
        return (
            f"With {best.finding.run.cost.queries:,} queries, at least {best.found:,} of "
            f"{result.members:,} training records were identified, with {best.false:,} false "
            f"{'accusation' if best.false == 1 else 'accusations'} among {result.non_members:,} "
            "records that were not in training."
        )
    if not result.leaks:
        return (
            "There was no detectable leakage: no method told members from non-members better "
            "than chance. That does not show that the model is private."
        )
    aim = percent(result.plan.settings.fpr)
    lead = "Members" if result.doubts else "The model leaks: members"
    if verdict.overshooting:
        return (
            f"{lead} score higher than non-members. But how many can be identified is not known: "
            f"no run beat chance near its aim of {aim} false accusations, and "
            "those that went far past that aim do not count."
        )
    return (
        f"{lead} score higher than non-members. But no method singled out enough of them to beat "
        "chance at its own threshold."
    )


def sections(result: AuditResult) -> dict[str, list[str]]:
    return {
        "How sure is this?": _uncertainty(result),
        "The assumed attacker": _attacker(result),
        "Would you have noticed?": _monitor(result),
        "What was not tested": _untested(result),
        "What to do next": _advice(result),
    }


def _uncertainty(result: AuditResult) -> list[str]:
    verdict, said = result.verdict, []
    if (best := result.best) is not None:
        precision = result.precisions[result.plan.settings.prior]
        said.append(
            f"The run {best.finding.name} found {best.tpr.value:.1%} of the training set; among "
            "records like these, between "
            f"{_down(best.tpr.low)} and {_up(best.tpr.high)}. With this many records, the rate "
            f"of false accusations could be as high as {_up(best.fpr.high)}. Were "
            f"{percent(result.plan.settings.prior)} of the people tested really members, between "
            f"{_down(precision.low)} and {_up(precision.high)} of accusations would be right."
        )
    said += _past_aim(result)
    if (auc := verdict.widest.auc).value is not None:
        said.append(
            f"Given a member and a non-member, the run {verdict.widest.finding.name} picks the "
            f"member {auc.value:.0%} of the time (between {_down(auc.low)} and {_up(auc.high)}); "
            "guessing gives 50%."
        )
    said.append(
        f"Ranges hold with 95% confidence, allowing for the pick among {len(verdict.runs)} runs."
    )
    if result.shared:
        said.append(
            f"{result.shared:,} non-members are exact copies of a member. They were kept, and no "
            "method can tell them apart, so leakage may be understated."
        )
    return [*said, *(remark.text for remark in result.remarks if not remark.is_doubt)]


def _past_aim(result: AuditResult) -> list[str]:
    verdict, aim, said = result.verdict, percent(result.plan.settings.fpr), []
    if not (shown := verdict.shown).overshot and shown.is_past_aim():
        said.append(
            f"The run {shown.finding.name} aimed at {aim} false accusations, and made "
            f"{shown.fpr.value:.1%}."
        )
    if verdict.overshooting:
        rates = (f"{run.finding.name} {run.fpr.value:.1%}" for run in verdict.overshooting)
        said.append(
            f"Runs that went far past their aim of {aim} false accusations count for nothing in "
            f"the finding. Of the non-members, they accused: {', '.join(rates)}."
        )
    return said


def _attacker(result: AuditResult) -> list[str]:
    said = [
        "They hold the exact records and labels in question, and can query the model. They "
        f"rehearse on models of their own: {result.plan.references}. They do not know who the "
        "members are; only this report's judging does.",
        f"The service gave them {result.service.disclosure}."
        if result.policy is None
        else f"The service's policy: {result.policy}.",
    ]
    half = len(result.plan.records.member) // 2
    if not result.plan.matched:
        said.append(
            "Those reference models are not matched to yours, so leakage may be understated."
        )
    if not 2 / 3 <= half / result.members <= 3 / 2:
        said.append(
            f"Each trained on {half:,} records, against your {result.members:,}, which makes them "
            "a poorer likeness."
        )
    return said


def _monitor(result: AuditResult) -> list[str]:
    shown = result.verdict.shown
    exposure, missing = shown.finding.run.exposure, shown.finding.manifest.exposure_missing
    if exposure is None:
        return [f"That was not observed: {missing}."]
    whose = "The service's monitor" if result.plan.is_live else "leakgauge's monitor"
    if not exposure.alarms:
        why = "raised no alarm" if exposure.rules else "had no rule on"
        said = f"{whose} logged {exposure.queries:,} queries and {why}."
    else:
        said = (
            f"{whose} raised its {exposure.alarms[0].rule} alarm at query "
            f"{first_alarm(shown.finding.run):,}{_found_by_then(result, shown)}."
        )
    if exposure.earlier_queries and exposure.alarms:
        said += " The audit's earlier queries under the same name may have hastened it."
    said += _quietest(result)
    if not result.plan.is_live:
        said += " The monitor ran for this audit only: your own deployment may have none."
    return [said]


def _quietest(result: AuditResult) -> str:
    for run in (run for run in result.verdict.runs if result.best and run.identifies):
        exposure = run.finding.run.exposure
        if run is not result.verdict.shown and exposure and exposure.rules and not exposure.alarms:
            return (
                f" A smaller probe of {exposure.queries:,} queries identified {run.found:,}, with "
                f"{run.false:,} wrong, and raised no alarm."
            )
    return ""


def _found_by_then(result: AuditResult, shown: JudgedRun) -> str:
    if result.best is None:
        return ""
    return f", when {flags_of(shown.finding).found_before_first_alarm:,} had been identified"


def _untested(result: AuditResult) -> list[str]:
    tried = dict.fromkeys(run.finding.manifest.settings.method for run in result.verdict.runs)
    skipped = "".join(f" {name} was not run: {why}." for name, why in result.plan.left_out.items())
    return [
        f"Only these methods were tried: {', '.join(tried)}.{skipped} A stronger method, or more "
        "reference models, may identify more.",
        "Nothing here tests for the recovery of records or of their attributes, for records in "
        "neither file, or for an attacker who holds only part of a record.",
    ]


def _advice(result: AuditResult) -> list[str]:
    said = []
    if result.confounding.confounded:
        said.append(
            "First audit again with non-members drawn at random from the same pool as the "
            "members, and prepared in the same way."
        )
    if not result.plan.matched:
        said.append("Audit again with --trainer or --like, so that references resemble your model.")
    if result.doubts:
        said.append("Mend what is named at the top of this page, and audit again.")
    if result.verdict.overshooting and result.leaks and not result.best:
        said.append(
            "For a count of members identified, audit again with references that are trained "
            "more like your model, and on as many records."
        )
    if result.leaks:
        said.append(
            "Treat query access to this model as access to some of its training set's membership. "
            "Retrain with stronger regularisation or with differential privacy, and audit again. "
            "Keys and quotas limit how many people one caller can test, but one query tests one "
            "person. risk.csv shows which records are most exposed."
        )
    elif result.verdict.backwards:
        said.append("Check which file the model was trained on, and audit again.")
    elif result.leaks is not None:
        said.append("Audit again whenever the model or its training set changes.")
    return said


def _down(share: float | None) -> str:
    """Formats a lower bound, rounded down so that it claims no more than was shown."""
    return f"{math.floor(1000 * (share or 0) + 1e-9) / 10:g}%"


def _up(share: float | None) -> str:
    return f"{math.ceil(1000 * (share or 0) - 1e-9) / 10:g}%"
