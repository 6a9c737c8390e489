"""What stands behind an audit's finding, in plain words."""

from collections.abc import Sequence

import numpy as np

from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.verdict import JudgedRun
from leakgauge.audits.write.page import monitor_test
from leakgauge.audits.write.page.numbers import auc_gain, down, rate, span, up
from leakgauge.common.quantities import percent
from leakgauge.evaluation.leakage import first_alarm

_SHARES_DIFFER = 0.03
ALARM_HASTENED = "The audit's earlier queries under the same name may have hastened it."


def sections(result: AuditResult) -> dict[str, list[str]]:
    return {
        "Would you have noticed?": _monitor(result),
        "A careful attacker": monitor_test.paragraphs(result),
        "The assumed attacker": _attacker(result),
        "How sure is this?": _uncertainty(result),
        "What was not tested": _untested(result),
    }


def _monitor(result: AuditResult) -> list[str]:
    shown = result.verdict.shown
    exposure, missing = shown.finding.run.exposure, shown.finding.manifest.exposure_missing
    if exposure is None:
        return [f"That was not observed: {missing}."]
    whose = "The service's monitor" if result.setup.is_live else "leakgauge's monitor"
    if not exposure.alarms:
        why = "raised no alarm" if exposure.rules else "had no rule on"
        said = f"{whose} logged {exposure.queries:,} queries and {why}."
    else:
        said = (
            f"{whose} raised its {exposure.alarms[0].rule} alarm at query "
            f"{first_alarm(shown.finding.run):,}{_found_by_then(result, shown)}."
        )
    if exposure.earlier_queries and exposure.alarms:
        said += f" {ALARM_HASTENED}"
    said += monitor_test.in_brief(result) or quiet_run(result)
    if not result.setup.is_live:
        said += " The monitor ran for this audit only: your own deployment may have none."
    return [said]


def quiet_run(result: AuditResult) -> str:
    for run in (run for run in result.verdict.runs if run.evidence.beats_chance):
        exposure, own = run.finding.run.exposure, run.evidence.attack
        if run is not result.verdict.shown and exposure and exposure.rules and not exposure.alarms:
            return (
                f" A smaller probe of {exposure.queries:,} queries identified {own.found:,}, with "
                f"{own.false:,} wrong, and raised no alarm."
            )
    return ""


def _found_by_then(result: AuditResult, shown: JudgedRun) -> str:
    if result.best is None:
        return ""
    before = np.searchsorted(shown.found_at, first_alarm(shown.finding.run) or 0)
    return f", when {before:,} had been identified"


def _attacker(result: AuditResult) -> list[str]:
    setup, noun = result.setup, result.units.noun
    is_language_model = result.service.spec.is_language_model
    said = [
        f"They hold the exact {'texts' if is_language_model else 'records and labels'} in "
        "question, and can query the model. They do not know who the members are.",
    ]
    if is_language_model:
        has = " They also have the model that yours was fine-tuned from." * bool(setup.base)
        label_only = result.service.disclosure.label_only
        shown = "the top choice at" if label_only else "the log-probability of"
        said.append(f"They read {shown} each token of their own prompt.{has}")
    if setup.references.trainer is None:
        return [*said, "They train no model of their own, so leakage may be understated."]
    share = setup.references.share or 0.5
    said.append(
        "They also train references: models of their own, which show how a record scores when it "
        f"is in training and when it is not. Here those were {result.references}, each trained on "
        f"{share:.0%} of the {noun}."
    )
    if abs(share - setup.references.own_share) > _SHARES_DIFFER:
        needed = int(
            np.ceil(1 / min(setup.references.own_share, 1 - setup.references.own_share) - 0.05)
        )
        said.append(
            f"Yours trained on {setup.references.own_share:.0%}. "
            f"To match that takes --pairs {needed}, since "
            "each record must be in two references and out of two."
        )
    if not setup.references.matched:
        said.append("The references are not matched to yours, so leakage may be understated.")
    if assumed := setup.references.trainer.assumptions:
        said.append(_assumed(assumed))
    return said


def _assumed(assumptions: Sequence[str]) -> str:
    return (
        f"{' '.join(assumptions)} If your training differed, leakage may be understated: give it "
        "with --trainer."
    )


def _copies(result: AuditResult) -> str:
    return (
        f"{result.shared:,} non-members are exact copies of a member. They were kept, and no "
        "method can tell them apart, so leakage may be understated."
    )


def understatements(result: AuditResult) -> list[str]:
    """Why leakage may be understated, apart from the doubts and weaknesses at the page's top."""
    trainer, reasons = result.setup.references.trainer, []
    if trainer is not None and trainer.assumptions:
        reasons.append(_assumed(trainer.assumptions))
    if result.shared:
        reasons.append(_copies(result))
    return reasons


def _uncertainty(result: AuditResult) -> list[str]:
    verdict, own = result.verdict, result.verdict.shown.evidence.attack
    one = "person" if result.units.are_persons else "record"
    said = [
        f"A {one} is flagged for scoring higher than nearly all the known non-members. That holds "
        f"false accusations to {rate(own.aim)} for any model, if both files come from one source. "
        f"Ranges hold with 95% confidence, allowing for that threshold's own uncertainty and for "
        "the pick of the best run.",
        *_own_threshold(result),
    ]
    precision = result.precisions[result.setup.options.prior]
    if result.best is not None and precision.value is not None:
        said.append(
            f"Were {percent(result.setup.options.prior)} of the people tested really members, "
            f"between {down(precision.low)} and {up(precision.high)} of accusations would be right."
        )
    if (auc := verdict.widest.auc).value is not None:
        gain = verdict.widest.auc_gain
        among = " from the top-ranked records that it scored" * verdict.is_partial
        said.append(
            f"Given a member and a non-member{among}, the run {verdict.widest.finding.name} picks "
            f"the member {auc.value:.1%} of the time ({span(auc)}); guessing gives 50%. That share "
            "is called the AUC."
        )
        if gain is not None and gain.value is not None:
            said[-1] += f" Its gain over having no model is {auc_gain(gain)}."
    if (bag := result.confounding.bag_of_words) and bag.value is not None:
        said.append(
            "A classifier that has the texts' words, and no access to the model, picks the member "
            f"{bag.value:.1%} of the time ({span(bag)})."
        )
    if result.shared:
        said.append(_copies(result))
    return [*said, *(remark.text for remark in result.remarks if not remark.is_doubt)]


def _own_threshold(result: AuditResult) -> list[str]:
    """The second figure: what an attacker who knows no non-member would have flagged."""
    lead = "At the attacker's own threshold, set on the references with no known non-member,"
    aim = percent(result.setup.options.fpr)
    if (own := result.attackers_best) is not None:
        return [
            f"{lead} the run {own.finding.name} identified {own.found:,} training records, and "
            f"wrongly flagged {own.false:,}, or {own.fpr.value:.1%} of all non-members, for an "
            f"aim of {aim}."
        ]
    if overshot := [run for run in result.rehearsed if run.overshot]:
        rates = ", ".join(f"{run.finding.name} {run.fpr.value:.1%}" for run in overshot)
        return [f"{lead} runs went far past their aim of {aim} false accusations: {rates}."]
    if result.best and result.rehearsed and result.verdict.control is None:
        return [f"{lead} no run beat chance."]
    return []


def _untested(result: AuditResult) -> list[str]:
    tried = dict.fromkeys(run.finding.manifest.settings.method for run in result.verdict.runs)
    skipped = "".join(
        f" The run {name} was left out: {why}." for name, why in result.plan.left_out.items()
    )
    return [
        f"Only these methods were tried: {', '.join(tried)}.{skipped} A "
        "stronger method, or more references, may identify more.",
        "Nothing here tests for the recovery of records or of their attributes, for records in "
        "neither file, or for an attacker who holds only part of a record.",
    ]
