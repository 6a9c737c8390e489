"""Why an audit may have been too weak to see a leak. Such an audit passes no gate."""

from collections.abc import Iterator
from typing import NamedTuple

from leakgauge.audits.check import causes
from leakgauge.audits.judge.measurements import Measurements
from leakgauge.audits.plan.heads import TUNE_ALL
from leakgauge.audits.run.querying import BUDGET_SPENT, QUOTA_SPENT
from leakgauge.methods import make_method
from leakgauge.targets.generations import gives_reply_scores, only_generates

_MISSED_SHARE = 0.02  # of members, by which chosen methods may trail one that uses references
_RECIPE_GUESSED = (
    "The model's file does not show all of its training, so a part of the stand-in's was guessed. "
    "Give your own training with --like or --trainer, or give non-members."
)
_CUT_SHORT = "It was cut short by --budget. Raise that, or leave it out."
_QUOTA_HID_RECORDS = (
    "A quota kept it from scoring every record, so it shows only what one client could find, and "
    "an attacker may hold several keys. Audit the model with no quota."
)
_METHODS_MISS_MEMBERS = (
    "The methods that --method chose identify fewer members than its references show that an "
    "attacker could. Leave out --method."
)


class Weakness(NamedTuple):
    gist: str  # a short clause, for a reader who is new to this field
    text: str  # a sentence or two for an engineer, with the remedy


def weaknesses_of(result: Measurements) -> Iterator[Weakness]:
    """Gives each weakness. Several may have the same gist."""
    if only_generates(result.service):
        yield Weakness("it saw only written replies", _of_replies_alone(result))
    else:
        for text in _of_references(result):
            yield Weakness("its attacker had no close copy of the model to practise on", text)
    if result.setup.deployed is not None and not result.setup.references.knows_recipe:
        yield Weakness("the way of training was partly guessed", _RECIPE_GUESSED)
    if _was_cut_short(result):
        yield Weakness("it ran out of queries", _CUT_SHORT)
    elif _quota_hid_records(result):
        yield Weakness("it ran out of queries", _QUOTA_HID_RECORDS)
    elif _methods_miss_members(result):
        yield Weakness("stronger attacks were left out", _METHODS_MISS_MEMBERS)
    if result.recitation is not None:
        gist = "the repeating of text was not fully tested"
        if not result.recitation.is_tested:
            gist = "the repeating of text was not tested"
        for text in result.recitation.weaknesses:
            yield Weakness(gist, text)


def _of_replies_alone(result: Measurements) -> str:
    """With no scores to hold against references, nothing shows that the model was read rightly."""
    tested = "Only generated text was tested"
    if gives_reply_scores(result.service):
        tested += ", with its tokens' scores"
    return (
        f"{tested}, since the endpoint gives no scores of a prompt. Whoever has the weights or "
        "those scores may learn much more. Nor can replies show that the endpoint serves your "
        "tuned model, with the system prompt and template of training. Audit the model's folder."
    )


def _of_references(result: Measurements) -> Iterator[str]:
    setup, agreement = result.setup, result.agreement
    ways_to_train = "--like or --trainer"
    if result.service.spec.reads_tokens:
        ways_to_train = "--base or --trainer"
    if setup.references.trainer is None:
        yield (
            "It trained no references, which are models to compare yours with. Give --pairs 2 or "
            f"more, and {ways_to_train} if the model does not show how it was trained."
        )
    elif setup.references.are_heads:
        yield (
            "To save time, its references trained only a head on the frozen base model. Fully "
            "tuned ones may identify more members, and can show whether the model was misread. "
            f"Give {TUNE_ALL}."
        )
    elif result.likeness is not None and not result.likeness.is_close:
        yield (
            "Its references were made without the model's recipe, and do not answer as the model "
            "does. The model may be of another kind, or misread, or it may have seen the "
            f"non-members. Check the files, and give {ways_to_train}."
        )
    elif not setup.references.matched and result.likeness is None:
        yield f"Its references are not trained as the model was. Give {ways_to_train}."
    elif agreement is None:
        yield "It had too few of the model's answers to check them against the references."
    elif result.is_at_odds_with_references or result.is_swapped:
        return  # the audit is inconclusive, which says more
    elif agreement.disagrees:
        yield (
            f"{causes.difference(agreement)} Check that it never saw the non-members, and that the "
            "files hold the records as it was given them. The references' recipe had to be "
            "guessed, which may also explain it: give your own training with --trainer."
        )
    # Files that differ in kind widen the gap between members and non-members for any model.
    elif agreement.memorises_far_more and not result.confounding.confounded:
        closer = "a closer --like"
        if result.service.spec.reads_tokens:
            closer = "the --epochs that you used"
        yield (
            "Its references are unlike the model, which fits its own members far more closely than "
            f"they fit theirs. Give your own training with --trainer, or {closer}."
        )


def _was_cut_short(result: Measurements) -> bool:
    """Whether --budget ended or ruled out a run. The runs that test the monitor do not count."""
    plan = result.plan
    if any(plan.left_out.get(name) == BUDGET_SPENT for name in plan.runs):
        return True
    return any(run.finding.manifest.stopped_by == "budget" for run in result.verdict.runs)


def _quota_hid_records(result: Measurements) -> bool:
    """Whether no run scored every record, because a quota ended it or ruled it out."""
    if not result.verdict.is_partial:
        return False
    plan = result.plan
    if any(plan.left_out.get(name) == QUOTA_SPENT for name in plan.runs):
        return True
    return any(run.finding.manifest.stopped_by == "quota" for run in result.verdict.runs)


def _methods_miss_members(result: Measurements) -> bool:
    """Whether --method left out the references, which would have shown more."""
    setup = result.setup
    if not setup.options.methods or result.audited_references is None:
        return False
    for run in result.verdict.runs:
        method = make_method(run.finding.manifest.settings.method, {}, has_references=True)
        if method.needs().references and not method.runs_references:
            return False
    expected = result.audited_references.usual_share()
    found = max(run.evidence.attack.share for run in result.verdict.runs)
    return expected - found > _MISSED_SHARE
