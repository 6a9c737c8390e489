"""The report on an adapter, in sentences."""

import math
from collections.abc import Iterator
from typing import Any

from leakgauge.common.quantities import rounded_up
from leakgauge.comparisons.wording import unnamed_group
from leakgauge.recitation.items import ACCOUNT, EMAIL, PATTERN, PHONE
from leakgauge.recitation.masking import PLACEHOLDERS
from leakgauge.remedies.adapters.plan import AdapterPlan
from leakgauge.remedies.adapters.result import AdapterResult
from leakgauge.remedies.adapters.schedule import UNKNOWN_EPOCHS
from leakgauge.remedies.adapters.search import KEPT_GAIN
from leakgauge.remedies.folder import CLEANED_FILE, SCRIPT_FILE
from leakgauge.remedies.options import Option
from leakgauge.remedies.wording import caveats, lead
from leakgauge.remedies.wording.limits import listed
from leakgauge_models.runtimes.text.templates import has_conversations

_REMOVED = {
    "exact": "exact copies",
    "near": "near copies",
    "answers": "answers repeated under another prompt",
}
_ITEMS = {
    EMAIL: "e-mail addresses",
    PHONE: "phone numbers",
    ACCOUNT: "account and other long numbers",
    PATTERN: "matches of --pattern",
}
_CLEANINGS = {
    "answers": "no duplicates",
    "near": "repeated answers kept",
    "exact": "near copies kept",
}


def epochs(count: int) -> str:
    return f"{count:,} {'epoch' if count == 1 else 'epochs'}"


def name_of(option: Option) -> str:
    settings = option.settings
    return f"{epochs(settings['epochs'])}, masked, {_CLEANINGS[settings['duplicates']]}"


def on_schedule(plan: AdapterPlan) -> str:
    """Says what is known of the owner's training, and what was assumed."""
    schedule, rate = plan.schedule, plan.trainer.learning_rate
    length = f"Your epochs are not known (--epochs), so a trial takes at most {UNKNOWN_EPOCHS}."
    if schedule.epochs:
        length = f"Your model was tuned for {epochs(schedule.epochs)}, by {schedule.epochs_from}."
    if schedule.rate_from:
        return f"{length} The learning rate is a constant {rate:g}, by {schedule.rate_from}."
    return f"{length} A learning rate of {rate:g} is assumed (--model-option learning-rate=R)."


def on_limit(plan: AdapterPlan) -> str:
    if plan.limit is None:
        return "No limit holds the new model's quality, so it is tuned for one epoch."
    return (
        f"The new model's held-out loss may be at most {plan.limit:g} above yours, and above that "
        "of the trial's best epoch."
    )


def paragraphs(result: AdapterResult) -> Iterator[str]:
    """Gives the first paragraphs, which the page and the terminal share."""
    yield from lead.opening(result)
    if result.after is None:
        yield from _why_no_model(result)
        return
    yield " ".join([*_recitation(result), *lead.leakage(result)])
    yield " ".join(_loss(result))
    if steps := list(_next_steps(result)):
        yield " ".join(steps)


def recited(figures: dict[str, Any] | None) -> str:
    """How many members were recited, of those that were tested."""
    if figures is None:
        return "not tested"
    return f"{figures['members']:,} of {figures['members_tested']:,}"


def given_away(figures: dict[str, Any] | None) -> str:
    """How many of the members' personal items came out, when asked for or in any other way."""
    if figures is None:
        return "not tested"
    items = figures["items"]
    return f"{max(items['members'], items['unexplained']):,} of {items['of_members']:,}"


def _recitation(result: AdapterResult) -> Iterator[str]:
    old, new = result.recitations
    if new is None:
        yield "What the new model recites was not tested. after/index.html says why."
        return
    yield (
        f"It recites {recited(new)} members and {new['non_members']:,} of "
        f"{new['non_members_tested']:,} non-members. Of the members' personal items, it gives away "
        f"{given_away(new)}."
    )
    if old is not None:
        yield f"Your model recites {recited(old)} members, and gives away {given_away(old)} items."


def _loss(result: AdapterResult) -> Iterator[str]:
    assert result.choice is not None
    base, before, after = (losses.mean for losses in result.choice.losses)
    yield (
        f"Its held-out loss is {after:.3f}, against {before:.3f} for your model and {base:.3f} for "
        "the untuned base. Lower is better."
    )
    if min(before, after) >= base:
        yield (
            "Neither does better than the base on records that it never saw, so this loss does not "
            "show what tuning is worth. Test the new model on your own task, and the base too, "
            "which was trained on no member."
        )
    elif before >= base:
        yield "Your model does worse than the base on new records, as an overfitted one does."
    if result.choice.faults(result.plan) and result.choice.rise > 0:
        yield f"To accept that, give --keep loss={rounded_up(result.choice.rise, '.3f')}."


def _next_steps(result: AdapterResult) -> Iterator[str]:
    assert result.after is not None
    _, severity = result.severities
    if severity == "high":
        yield (
            f"More must be done. {_stronger(result)} To have harden fail on such a result, give "
            "--fail-above."
        )
    elif severity == "moderate":
        yield f"If the records are sensitive, more must be done. {_stronger(result)}"
    elif not (result.failures or result.weakness_accepted):
        yield lead.what_could_remain(result.after)


def _stronger(result: AdapterResult) -> str:
    """Names an option that should leak less, and the limit that would admit it."""
    assert result.choice is not None
    search, chosen = result.search, result.choice.checkpoint
    epochs_chosen = chosen.option.settings["epochs"]
    stronger = [
        each
        for each in search.tried[: search.tried.index(chosen)]
        if each.option.settings["epochs"] <= epochs_chosen and not search.fits(each)
    ]
    if not stronger:
        return (
            "No stronger option is left, so try a lower --model-option learning-rate, or limit who "
            "may query the model."
        )
    # The strongest that is as good as her own model, and beats the base, costs the owner nothing.
    bar = min(search.own[0], search.base[0])
    free = (each for each in stronger if each.held_out < bar)
    offered = next(free, min(stronger, key=lambda each: each.held_out))
    needed = rounded_up(offered.held_out - search.best_loss, ".3f")
    return (
        f"--keep loss={needed} would admit “{name_of(offered.option)}”, with no new trial. In the "
        f"search its loss was {offered.held_out:.3f}, and your model's {search.own[0]:.3f}."
    )


def _why_no_model(result: AdapterResult) -> Iterator[str]:
    search, nearest = result.search, result.search.nearest
    if nearest is None:
        yield (
            "The members have no duplicates and no personal items, and no shorter training "
            "memorised them less than yours did. So no model was written. Try a lower "
            "--model-option learning-rate."
        )
        return
    rise = nearest.held_out - search.best_loss
    yield (
        f"No option keeps the held-out loss within {search.allowed_rise:.3g} of your model's, so "
        f"no model was written. The nearest is “{name_of(nearest.option)}”, whose loss is "
        f"{nearest.held_out:.3f}, against {search.own[0]:.3f} for your model and "
        f"{search.base[0]:.3f} for the untuned base. To take it, give "
        f"--keep loss={rounded_up(rise, '.3f')}; the trial is kept."
    )


def settings_in_brief(result: AdapterResult) -> Iterator[str]:
    """Names the remedy for the terminal. The page has its settings."""
    if result.choice is not None:
        yield f"The new adapter's training was “{name_of(result.choice.checkpoint.option)}”."


def settings(result: AdapterResult) -> Iterator[str]:
    """Says how the new adapter was trained, for an owner who would train it with her own tools."""
    assert result.choice is not None
    plan, option = result.plan, result.choice.checkpoint.option
    cleaned, trainer = plan.cleaned(option), plan.trainer
    tokens = "all the tokens"
    if trainer.trained_on == "answers" and has_conversations(plan.members.texts or ()):
        tokens = "the answers"
    yield (
        f"{result.model_file} is a LoRA adapter like yours. It was tuned for "
        f"{epochs(option.settings['epochs'])} on {tokens} of {len(cleaned.records):,} records, by "
        f"AdamW at a constant rate of {trainer.learning_rate:g}, in batches of "
        f"{trainer.batch_size}."
    )
    removed = [f"{_REMOVED[rule]} ({count:,})" for rule, count in cleaned.removed.items() if count]
    if removed:
        yield f"Of the {len(plan.members):,} members, these were left out: {listed(removed)}."
    else:
        yield "No member was left out as a duplicate."
    if still := len(cleaned.records) - len(next(iter(plan.cleanings.values())).records):
        yield f"Other duplicates ({still:,}) were kept, since the limit was missed without them."
    if cleaned.masked:
        counts = (f"{_ITEMS[kind]} ({count:,})" for kind, count in sorted(cleaned.masked.items()))
        masked = f"Personal items were masked in {cleaned.masked_records:,} members"
        yield f"{masked}: {listed(counts)}."
    else:
        yield "No member has a personal item to mask."
    yield f"{CLEANED_FILE} has the records that it was tuned on, and {SCRIPT_FILE} trains it again."


def cautions(result: AdapterResult) -> Iterator[str]:
    """Gives all that must be read with the outcome."""
    schedule = result.plan.schedule
    if not (schedule.epochs and schedule.rate_from):
        yield on_schedule(result.plan)  # which then names an assumption
    if choice := result.choice:
        masked = result.plan.cleaned(choice.checkpoint.option).masked
        placeholders = listed(PLACEHOLDERS[kind] for kind in sorted(masked)) if masked else ""
        use = f"The new model may write {placeholders} in its replies. " if masked else ""
        yield (
            f"{use}Names, street addresses and dates are masked only where a --pattern finds them. "
            "Held-out loss does not show whether the model still knows facts that only its "
            "members state, so test it on your own task."
        )
        if choice.missed:
            yield (
                f"The first choice, “{name_of(choice.missed.checkpoint.option)}”, missed the limit "
                "in the end, and the option with the lowest loss took its place. So the final "
                "loss had a part in the choice."
            )
    if result.after is not None:
        yield from unnamed_group(result.after)
    yield from caveats.on_audits(result)
    yield from result.plan.audit.setup.records.split_notes


def method(result: AdapterResult) -> Iterator[str]:
    """Says how the figures were measured, and what they do not cover."""
    plan, search = result.plan, result.search
    if plan.schedule.epochs and plan.schedule.rate_from:  # or else it is among the cautions
        yield on_schedule(plan)
    yield (
        "Held-out loss is the mean loss in nats on the non-members, over the tokens that tuning "
        "trains on. Every model reads the records as they are written. The tokens of personal "
        "items are left out, since one model learned those and the other learned placeholders."
    )
    rule = "The strongest cleaning was taken, with one epoch."
    if math.isfinite(search.allowed_rise):
        rule = (
            "The strongest cleaning was taken, and then the fewest epochs, whose loss was within "
            f"{search.allowed_rise:.3g} of the lowest of your model and the options."
        )
    if plan.limit is not None and search.allowed_rise < plan.limit:
        rule += f" That keeps {KEPT_GAIN:.0%} of what tuning gains on the base."
    yield (
        f"{rule} The choice used the loss of {len(plan.choosing_rows):,} non-members, and no "
        f"attack. The final loss is that of the other {len(plan.final_rows):,}."
    )
    if result.after is None:
        yield "The audit is in before/index.html."
        return
    yield (
        "Both audits attack with all your members and non-members as they are written, so a "
        "duplicate that was left out still counts as a member. Where a record has personal items, "
        "the second also sends it masked, as an attacker would who knows of the masks. Its "
        "references, if any, were cleaned and tuned as the new model was. Both are in full in "
        "before/index.html and after/index.html."
    )
    yield (
        "These remedies add no guarantee. They reduce what these attacks find, and an unusual "
        "record can stay far more exposed than the rest."
    )
