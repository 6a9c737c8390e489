"""What stands behind an audit's finding: whom it assumes, how sure it is, what it leaves out."""

import math
from collections.abc import Iterator, Sequence

from leakgauge.audits.check.likeness import MAX_RATIO, Likeness
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.write.page import access_levels, recitation, stronger_attacker
from leakgauge.audits.write.page.numbers import auc_gain, down, rate, span, up
from leakgauge.common.quantities import percent

_SHARES_DIFFER = 0.03


def attacker(result: AuditResult) -> list[str]:
    """Says what the attacker is assumed to have."""
    words = result.service.spec.task.words
    paragraphs = [
        f"They hold the exact {words.records} in question, and can query the model. They do not "
        "know who the members are.",
    ]
    label_only = result.service.disclosure.label_only
    usual = words.attacker_reads_of_labels if label_only else words.attacker_reads
    if reads := access_levels.attacker_reads(result) or usual:
        paragraph = f"They read {reads}."
        if result.setup.base is not None:
            paragraph += " They also have the model that yours was fine-tuned from."
        paragraphs.append(paragraph)
    return [*paragraphs, *_references(result), *stronger_attacker.assumption(result)]


def _references(result: AuditResult) -> Iterator[str]:
    references = result.setup.references
    if references.trainer is None:
        yield "They train no model of their own, so leakage may be understated."
        return
    yield (
        "They also train references: models of their own, which show how a record scores when it "
        f"is in training and when it is not. Here those were {result.references}, each trained on "
        f"{references.share or 0.5:.0%} of the {result.units.noun}."
    )
    if _trained_on_another_share(result):
        yield _pairs_to_match(references.own_share)
    if references.choice is not None and references.choice.trials:
        yield (
            f"Your model's recipe was not given. Of {references.choice.trials} kinds of model that "
            f"were tried, this one answered most like yours on {references.choice.replies:,} "
            "records. The choice did not use who the members are."
        )
    if result.likeness is not None:
        yield _fit(result.likeness)
    elif not references.matched:
        yield "The references are not matched to yours, so leakage may be understated."
    if references.trainer.assumptions:
        yield _assumed(references.trainer.assumptions)


def _fit(likeness: Likeness) -> str:
    outcome = "They fit" if likeness.is_close else "They do not fit"
    return (
        f"Your model's replies lie {likeness.ratio:.1f} times as far from the references' as those "
        f"lie from one another, and up to {MAX_RATIO:g} counts as a fit. {outcome}. An attacker "
        "who knows your recipe may identify more members."
    )


def _trained_on_another_share(result: AuditResult) -> bool:
    references = result.setup.references
    return abs((references.share or 0.5) - references.own_share) > _SHARES_DIFFER


def _pairs_to_match(share: float) -> str:
    needed = math.ceil(1 / min(share, 1 - share) - 0.05)
    return (
        f"Yours trained on {share:.0%}. To match that takes --pairs {needed}, since each record "
        "must be in the training sets of two references, and left out of two."
    )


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
    trainer = result.setup.references.trainer
    reasons = []
    if trainer is not None and trainer.assumptions:
        reasons.append(_assumed(trainer.assumptions))
    if result.shared:
        reasons.append(_copies(result))
    return reasons


def uncertainty(result: AuditResult) -> list[str]:
    """Says how the figures were measured, and what else bears on them."""
    aim = result.verdict.shown.evidence.attack.aim
    unit = "person" if result.units.are_persons else "record"
    paragraphs = [
        f"A {unit} is flagged for scoring higher than nearly all the known non-members. That holds "
        f"false accusations to {rate(aim)} for any model, if all records come from one source. "
        "Ranges hold with 95% confidence, and allow for picking the best of the runs.",
        *_uncertain_threshold(result),
        *_attackers_threshold(result),
        *_precision(result),
        *_auc(result),
    ]
    bag = result.confounding.bag_of_words
    if bag is not None and bag.value is not None:
        paragraphs.append(
            "A classifier that has the texts' words, and no access to the model, picks the member "
            f"{bag.value:.1%} of the time ({span(bag)})."
        )
    if result.shared:
        paragraphs.append(_copies(result))
    return [*paragraphs, *(remark.text for remark in result.remarks if not remark.is_doubt)]


def _uncertain_threshold(result: AuditResult) -> list[str]:
    """Explains why a share has a second and wider range in the tables."""
    if result.best is None and result.worst_group is None:
        return []
    return [
        "Whether there is a leak is settled by an exact test, and not by a range. A share's range "
        "is for the threshold that was used. That threshold rests on the few highest non-members, "
        "so its true rate of false accusations is uncertain too. The tables therefore also give "
        "the range of the share at exactly the rate that was aimed at. With few non-members that "
        "one is far wider, and may start near zero even where the leak is established."
    ]


def _attackers_threshold(result: AuditResult) -> list[str]:
    """The second figure: what an attacker who knows no non-member would have flagged."""
    lead = (
        "A real attacker knows no non-members, and must set a threshold on its references. At the "
        "attacker's own threshold,"
    )
    aim = percent(result.setup.options.fpr)
    runs = result.at_attackers_thresholds
    if (best := result.attackers_best) is not None:
        return [
            f"{lead} the run {best.finding.name} identified {best.found:,} training records, and "
            f"wrongly flagged {best.false:,}, or {best.fpr.value:.1%} of all non-members, for an "
            f"aim of {aim}."
        ]
    if overshot := [run for run in runs if run.overshot]:
        rates = ", ".join(f"{run.finding.name} {run.fpr.value:.1%}" for run in overshot)
        return [f"{lead} runs went far past their aim of {aim} false accusations: {rates}."]
    if result.best and runs and result.verdict.control is None:
        return [f"{lead} no run beat chance."]
    return []


def _precision(result: AuditResult) -> list[str]:
    prior = result.setup.options.prior
    precision = result.precisions[prior]
    if result.best is None or precision.value is None:
        return []
    return [
        f"If {percent(prior)} of the people tested were really members, between "
        f"{down(precision.low)} and {up(precision.high)} of accusations would be right."
    ]


def _auc(result: AuditResult) -> list[str]:
    widest = result.verdict.widest
    if widest.auc.value is None:
        return []
    among = " from the top-ranked records that it scored" if result.verdict.is_partial else ""
    text = (
        f"Given a member and a non-member{among}, the run {widest.finding.name} picks the member "
        f"{widest.auc.value:.1%} of the time ({span(widest.auc)}); guessing gives 50%. That share "
        "is called the AUC."
    )
    if widest.auc_gain is not None and widest.auc_gain.value is not None:
        text += f" Its gain over having no model is {auc_gain(widest.auc_gain)}."
    return [text]


def untested(result: AuditResult) -> list[str]:
    tried = dict.fromkeys(run.finding.manifest.settings.method for run in result.verdict.runs)
    on_methods = [
        f"Only these methods were tried: {', '.join(tried)}.",
        *(f"The run {name} was left out: {why}." for name, why in result.plan.left_out.items()),
        "A stronger method, or more references, may identify more.",
    ]
    beyond = (
        "Nothing here tests for the recovery of records or of their attributes, for records in "
        "neither file, or for an attacker who holds only part of a record."
    )
    if result.recitation is not None and result.recitation.is_tested:
        beyond = recitation.UNTESTED
    return [" ".join(on_methods), beyond]
