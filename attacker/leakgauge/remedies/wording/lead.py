"""The top of the engineer's part: both severities, the cost, and what is left to do."""

from collections.abc import Iterator

from leakgauge.audits.write.page.numbers import up
from leakgauge.comparisons import wording
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.wording import canaries, costs, decisions, rare_values, scores
from leakgauge_models.training import CloneTrainer

# In the search, an option leaks clearly less than another if it does so by both of these.
_CLEAR_FACTOR = 1.5
_CLEAR_DIFFERENCE = 0.01
_HIGH_EXCESS = 0.1  # over guessing, which makes a severity high


def paragraphs(result: HardenResult) -> Iterator[str]:
    """Gives the first paragraphs, which the page and the terminal share."""
    yield from opening(result)
    if result.after is None:
        return
    yield from rare_values.in_lead(result)
    yield " ".join([*leakage(result), canaries.in_lead(result)])
    yield costs.in_lead(result)
    if on_use := [*scores.in_lead(result), *decisions.in_lead(result), *_before_serving(result)]:
        yield " ".join(on_use)
    if steps := list(_next_steps(result)):
        yield " ".join(steps)


def opening(result: BeforeAndAfter) -> Iterator[str]:
    """Gives the verdict, and what stops a release."""
    before, after = result.severities
    if result.after is None:
        yield f"The model was not hardened, and its severity remains “{before}”."
        return
    yield f"{_verdict(result)} The severity was “{before}” before, and is “{after}” after."
    yield from _warnings(result)


def _verdict(result: BeforeAndAfter) -> str:
    before, after = result.severities
    if after == "high":
        return f"The new model {'still leaks' if before == 'high' else 'leaks'} badly."
    if result.obstacle:
        return "It is not known whether the new model is safer."
    if result.failures:
        return "The new model does not meet what was asked."
    if after == "not detected" and result.canaries_stay_exposed:
        return "No leakage was detected in the new model, but its training exposes unusual records."
    if after == "not detected":
        return "No leakage was detected in the new model, which does not show that it is private."
    return "The new model still leaks." if before != "not detected" else "The new model leaks."


def leakage(result: BeforeAndAfter) -> Iterator[str]:
    """Gives the share identified, and the AUC where the leak shows in that alone."""
    assert result.comparison is not None and result.after is not None
    yield wording.brief_sentence(result.comparison.share)
    figures = result.after.figures
    has_exposed_group = figures.worst_group is not None or figures.unnamed_group_is_worst
    if figures.leakage_detected and not (result.after.detection or has_exposed_group):
        yield (
            "Chance could give as many. The leak shows in the attacker's AUC, which is "
            f"{figures.auc.value:.3f} where guessing gives 0.5."
        )
    elif figures.leakage_detected is False and figures.upper_bound is not None:
        yield (
            f"Chance could give as many, but up to {up(figures.upper_bound.share)} is not ruled "
            "out."
        )


def _warnings(result: BeforeAndAfter) -> Iterator[str]:
    """Says what stops a release, and how far the new model's audit can be trusted."""
    assert result.after is not None
    if result.failures:
        yield f"Do not release it yet: {'; '.join(result.failures)}."
    elif result.has_leakage_gate:
        yield "The new model passed the release gate."
    if obstacle := result.obstacle:
        yield obstacle.remedy
    if result.weakness_accepted:
        yield (
            "The new model's audit is weak, which --accept-weak accepted, so the model may leak "
            f"far more than it shows. {' '.join(result.after.weaknesses)}"
        )


def _next_steps(result: HardenResult) -> Iterator[str]:
    """Says whether more must be done, where the warnings have not said so."""
    _, severity = result.severities
    if result.after is None:
        return
    if result.obstacle:
        if result.canaries_stay_exposed:
            yield canaries.next_step(result)
        return
    if severity == "high":
        yield (
            f"More must be done. {_stronger(result)} To have harden fail on such a result, "
            "give --fail-above or --fail-above-group."
        )
    elif severity == "moderate":
        yield f"If the records are sensitive, more must be done. {_stronger(result)}"
    elif result.canaries_stay_exposed:
        yield "More may be needed."
    elif not (result.failures or result.weakness_accepted):
        yield what_could_remain(result.after)
    if result.canaries_stay_exposed:
        yield canaries.next_step(result)


def _stronger(result: HardenResult) -> str:
    """Says whether looser limits would buy less leakage, by what the search found."""
    search = result.search
    assert search.chosen is not None
    chosen = search.estimates[search.chosen].worst_group
    clearly_less = min(chosen / _CLEAR_FACTOR, chosen - _CLEAR_DIFFERENCE)
    costlier = (option for option in search.tried if not search.fits_well(option))
    stronger = [each for each in costlier if search.estimates[each].worst_group < clearly_less]
    if not stronger:
        return "No costlier option leaks clearly less, so limit who may query the model."
    # Of those that leak about as little as any, the cheapest is the one to offer.
    least = min(search.estimates[option].worst_group for option in stronger)
    strongest = (o for o in stronger if search.estimates[o].worst_group <= _CLEAR_FACTOR * least)
    offered = min(strongest, key=lambda option: search.estimates[option].strain(search.limits))
    if search.fits(offered):
        return "A larger --max-accuracy-drop may allow a stronger remedy."
    return (
        f"Looser limits may allow a stronger remedy: in the search, {offered.name} left "
        f"{search.estimates[offered].worst_group:.0%} of the worst group identified, against "
        f"{chosen:.0%}. {costs.how_to_take(result, offered)}."
    )


def _before_serving(result: HardenResult) -> Iterator[str]:
    """Says what to check in the code that uses the model."""
    readings = (result.decisions, result.decisions_of_other_class)
    if not result.are_decisions_private and any(each and each.has_shifted for each in readings):
        yield "The scores have shifted, so review your cut-off before you release the model."
    old, new = result.model_types
    if new not in (None, old):
        yours = "which may not be that of yours" if old is None else f"where that of yours is {old}"
        yield f"The new model's type is {new}, {yours}. Check that your serving code can use it."
    elif isinstance(trainer := result.trainer, CloneTrainer):
        yield from trainer.load().serving_advice


def gives_bound_in_a_group(result: HardenResult) -> bool:
    """Whether the lead says how much of one group could still be identified."""
    assert result.after is not None
    return _too_few_records(result.after) in list(_next_steps(result))


def _too_few_records(after: StoredAudit) -> str | None:
    """Says so where the audit could have missed a leak of high severity."""
    figures = after.figures
    overall = figures.upper_bound.share if figures.upper_bound else 0
    bound = max(overall, after.bound_in_a_group or 0)
    if bound < (figures.aim or 0) + _HIGH_EXCESS:
        return None
    return (
        f"More may be needed: the records are too few to rule out that up to {up(bound)} of a "
        f"{wording.group_noun(after)} can be identified. Limit who may query the model."
    )


def what_could_remain(after: StoredAudit) -> str:
    """Where little was found, says whether the audit had the records to find more."""
    return _too_few_records(after) or (
        "These attacks call for no stronger remedy. An unusual record can still be exposed, so "
        "limit who may query the model."
    )
