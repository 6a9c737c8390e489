"""What was changed in a language model and what that cost, for a privacy officer."""

from collections.abc import Iterator

from leakgauge.remedies.adapters.result import AdapterResult, Choice
from leakgauge.remedies.officer.account import NO_GUARANTEE, STRONGER_REMEDY, Account
from leakgauge.remedies.wording.limits import listed


def account_of(result: AdapterResult) -> Account:
    choice = result.choice
    if choice is None:
        return Account(changes=list(_why_no_model(result)), not_tested=list(_not_tested(result)))
    steps = ["Ask the owner to try the new model on its real task."]
    if result.latest.figures.severity in ("high", "moderate"):
        steps.append(STRONGER_REMEDY)
    return Account(
        changes=list(_changes(result, choice)),
        costs=list(_costs(result, choice)),
        caveats=list(_caveats(result)),
        steps=steps,
        not_tested=list(_not_tested(result)),
        missed_quality=bool(choice.faults(result.plan)),
    )


def _why_no_model(result: AdapterResult) -> Iterator[str]:
    if result.search.nearest is None:
        yield (
            "The training texts have no duplicates or personal details that could be removed, and "
            "a shorter training memorised them no less."
        )
    else:
        yield (
            "Each way of training that should leak less lost more quality than the owner allows. "
            "Giving up more quality would allow a remedy."
        )
    if result.removed_model:
        yield "The model that an earlier attempt had made was removed."


def _changes(result: AdapterResult, choice: Choice) -> Iterator[str]:
    option = choice.checkpoint.option
    cleaned = result.plan.cleaned(option)
    cleanings = []
    if cleaned.masked_records:
        cleanings.append(
            "personal details such as e-mail addresses were blanked out in "
            f"{cleaned.masked_records:,} of the training texts"
        )
    if removed := sum(cleaned.removed.values()):
        cleanings.append(
            f"{removed:,} {'duplicate was' if removed == 1 else 'duplicates were'} removed"
        )
    passes, own_passes = option.settings["epochs"], result.plan.schedule.epochs
    times = "once" if passes == 1 else f"{passes:,} times"
    trained = f"The model was trained again, and read each text {times}"
    if own_passes and own_passes > passes:
        trained += f" instead of {own_passes:,} times"
    yield f"{trained}."
    if cleanings:
        yield f"Before that, {listed(cleanings)}."
    yield NO_GUARANTEE


def _costs(result: AdapterResult, choice: Choice) -> Iterator[str]:
    base, before, after = (losses.mean for losses in choice.losses)
    yield (
        f"The new model's error in predicting unseen text is {after:.2f}, against {before:.2f} for "
        f"the old one and {base:.2f} with no training on these texts. Lower is better."
    )
    if choice.faults(result.plan):
        yield "That is worse than the owner allows."
    elif result.plan.limit is None:
        yield "No limit was set on the loss of quality."
    elif choice.missed or (result.rise.high or 0) > result.plan.limit:
        yield "It kept the owner's limit on quality here, but may miss it on other texts."
    else:
        yield "It kept the owner's limit on quality."
    if min(before, after) >= base:
        yield "By this measure, neither model gains anything from the texts."


def _caveats(result: AdapterResult) -> Iterator[str]:
    figures = result.recitations[-1]
    if figures is not None and figures["items"].get("not_tested"):
        yield "Some personal details could not be tested, so the model may still give them out."


def _not_tested(result: AdapterResult) -> Iterator[str]:
    if result.latest.recitation is None:
        yield "Whether the model repeats its training texts was not tested."
    else:
        yield "Other prompts may bring out more text."
    if result.choice is None:
        yield "Names and street addresses were not sought, unless the owner asked for that."
    else:
        yield "Names and street addresses were not blanked out or sought, unless the owner asked."
        yield "The new model was not tried on its real task."
