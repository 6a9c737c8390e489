"""What qualifies harden's result, and must be read with it."""

from collections.abc import Iterator

from leakgauge.audits.write.page import guarantee
from leakgauge.comparisons import wording
from leakgauge.comparisons.obstacles import obstacles
from leakgauge.remedies.before_and_after import BeforeAndAfter
from leakgauge.remedies.folder import RETRAINING_FILE
from leakgauge.remedies.result import HardenResult
from leakgauge.remedies.wording import costs, private_ebm
from leakgauge_models.training import CloneTrainer


def paragraphs(result: HardenResult) -> list[str]:
    """Gives all that must be read with the outcome. The summary has these too."""
    return [
        *private_ebm.paragraphs(result),
        *guarantee.sentences(result.guarantee),
        *_missing_guarantee(result),
        *_epsilon_spent_again(result),
        *on_audits(result),
        *_assumed_settings(result),
        *_on_reading(result),
        *result.plan.audit.setup.records.split_notes,
        *costs.measured_unevenly(result),
        *_recipe(result),
    ]


def _epsilon_spent_again(result: HardenResult) -> Iterator[str]:
    if result.replaced_private_model and result.guarantee:
        yield (
            "This folder held an earlier private model, which has been replaced. Releasing both "
            "spends ε twice: for someone who has both, the two values of ε add up."
        )


def _on_reading(result: HardenResult) -> Iterator[str]:
    """Repeats the first audit's remarks on how it read the model, which every cost rests on."""
    if remarks := [
        remark.text for remark in result.plan.audit.model_remarks if not remark.is_doubt
    ]:
        yield f"On your own model: {' '.join(remarks)}"


def _recipe(result: HardenResult) -> Iterator[str]:
    """With a new model, the comparison of the two audits says that they are of recipes."""
    if result.before.figures.recipe_audit is None:
        return
    if result.after:
        yield "The new model was trained on all the members, with its stand-in's settings."
    else:
        yield (
            "No non-members were given, so these figures describe your way of training (the "
            "recipe), and not the deployed model itself."
        )


def _missing_guarantee(result: HardenResult) -> Iterator[str]:
    search, asked = result.search, result.plan.privacy
    if asked is None or (search.chosen and search.chosen.is_private):
        return
    lead = "The new model was not trained to your --epsilon. " if search.chosen else ""
    if private := [option for option in search.tried if option.is_private]:
        best = min(private, key=lambda option: search.estimates[option].strain(search.limits))
        yield (
            f"{lead}Private training at {asked} should lose {costs.price_of(result, best)}. "
            f"{costs.how_to_take(result, best)}."
        )
    else:
        yield f"{lead}Private training failed. {RETRAINING_FILE} says why."


def on_audits(result: BeforeAndAfter) -> Iterator[str]:
    """Says how far the two audits can be trusted, and compared."""
    old = result.before.figures
    if old.leakage_detected is False:
        yield "The first audit detected no leakage, so there may have been nothing to mend."
    if result.before.weaknesses and not result.obstacle and not result.weakness_accepted:
        yield "The first audit is weak, so your own model may leak far more than it shows."
    if result.comparison:
        if result.obstacle is None:  # or else the top of the page has named it
            for obstacle in obstacles(result.comparison):
                yield f"A rise may be hidden: {obstacle.reason}."
        yield from wording.differences(result.comparison)
    elif old.unnamed_group_is_worst:
        yield "A group too small to name is far more exposed than any named here."
    if result.removed_model:
        yield "The model of an earlier run into this folder was removed."
    if result.is_partial:
        yield "An audit could not score every record, so the model may leak far more."
    if old.doubts:
        yield f"The first audit may understate leakage. {' '.join(old.doubts)}"


def _assumed_settings(result: HardenResult) -> Iterator[str]:
    if result.after and isinstance(result.trainer, CloneTrainer) and result.trainer.assumptions:
        yield (
            "The new model has only the settings that your model's file records. "
            f"{result.trainer.assumptions[-1]}"
        )
