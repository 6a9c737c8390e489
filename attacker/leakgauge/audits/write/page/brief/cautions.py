"""All that qualifies an audit's verdict, in an officer's words. The engineer's part has more."""

from collections.abc import Iterator

from leakgauge.audits.judge.gate import limits_not_ruled_out
from leakgauge.audits.judge.result import AuditResult
from leakgauge.audits.judge.weaknesses import weaknesses_of
from leakgauge.audits.write.page.brief.words import breaks_its_claim, counted, units
from leakgauge.audits.write.page.numbers import up
from leakgauge.common.quantities import percent


def cautions_of(result: AuditResult) -> list[str]:
    """Lists them with the gravest first. Each is short enough for the first screen."""
    return [
        *_of_inputs(result),
        *_of_a_broken_claim(result),
        *_of_strength(result),
        *_of_scope(result),
        *_of_the_gate(result),
        *_lesser(result),
    ]


def _of_inputs(result: AuditResult) -> Iterator[str]:
    """Signs that the audit was not given what it needs."""
    if result.is_swapped:
        yield "The training data and the data to compare it with may have been swapped."
    if result.recitation is not None and result.recitation.doubts:
        yield "Personal details came out, and it is not clear whether they were learned or guessed."
    if result.deployed_fit is not None and result.deployed_fit.difference:
        yield "The real model behaves unlike the stand-in that was tested, so it may leak more."
    if result.doubts:
        signs = counted(len(result.doubts), "sign")
        yield (
            f"Checks found {signs} that the model or its data was set up wrongly for the audit. "
            "That can hide a leak."
        )
    if result.confounding.confounded:
        yield (
            "The training data differs in kind from the data that it was compared with, so the "
            "figures may be too low or too high."
        )


def _of_a_broken_claim(result: AuditResult) -> Iterator[str]:
    if breaks_its_claim(result):
        yield "The mathematical guarantee that is claimed (differential privacy) does not hold."


def _of_strength(result: AuditResult) -> Iterator[str]:
    """Why the attacks may have found less than a real attacker could."""
    gists = list(dict.fromkeys(weakness.gist for weakness in weaknesses_of(result)))
    if gists and (result.leaks or result.recites):
        yield f"The leak is real, and may be larger, as the audit is weak: {gists[0]}."
    elif gists:
        yield f"The audit is weak, so it may have missed a leak: {gists[0]}."
    if gists[1:]:
        yield f"It is weak in {counted(len(gists) - 1, 'more way')}: {'; '.join(gists[1:])}."
    if result.verdict.is_partial:
        tested = len(result.verdict.widest.finding.run.ids)
        records = len(result.setup.records.member)
        yield f"Only {tested:,} of {records:,} records were tested, so the leak may be far larger."


def _of_scope(result: AuditResult) -> Iterator[str]:
    """What the result is true of, where that is not simply the model."""
    if result.setup.deployed is not None:
        yield (
            "A stand-in, trained like the real model, was attacked in its place. The real one may "
            "leak more."
        )
    if result.policy:
        yield (
            "The result holds only behind the tested defences (see “Access tested”). Without "
            "them, more may leak."
        )
    elif result.read_only_replies:
        yield "Only written replies were tested. The model's fuller answers may reveal more."


def _of_the_gate(result: AuditResult) -> Iterator[str]:
    """What the gate's one word leaves out, and no other caution has said."""
    decision = result.decision
    if decision is None or decision.exceeded or result.doubts or result.is_swapped:
        return
    if decision.details or decision.accepted:
        if not result.weaknesses:
            yield "Tests suggest that models like this one may exceed the release limit."
    elif decision.undecided and not result.confounding.confounded:
        yield f"Too few {units(result)} were tested to judge the release limit."
    if decision.undecided:
        return
    if open_limits := limits_not_ruled_out(result):
        shares = " or ".join(
            f"{up(each.share)}{each.where} (limit {percent(each.limit)})" for each in open_limits
        )
        yield f"A better-tuned attack might exceed the limit, by picking out up to {shares}."


def _lesser(result: AuditResult) -> Iterator[str]:
    """What the engineer should know, and changes no verdict by itself."""
    trainer = result.setup.references.trainer
    notes = sum(not remark.is_doubt for remark in result.remarks)
    is_guessed = result.setup.references.is_guessed or bool(trainer and trainer.assumptions)
    if result.severity != "high" and not result.weaknesses and is_guessed:
        yield "How the model was trained was partly guessed. An attacker who knows may find more."
    if result.severity != "high" and result.shared and not result.doubts:
        yield (
            "Some records that were compared are copies of training records, which can hide a leak."
        )
    if result.severity != "high" and result.setup.records.validation_rows_as_non_members:
        yield "Records that may have tuned the model were taken as unseen, which can hide a leak."
    if result.guarantee and result.guarantee.claimed_epsilon and not result.guarantee.violated:
        yield (
            "The claimed guarantee (differential privacy) was not contradicted. No audit can "
            "prove it."
        )
    if notes and result.severity != "high":
        yield f"The engineer's part has {counted(notes, 'lesser note')} on the model and the data."
