"""What was changed in the training of a classifier or a regressor, and what remains open."""

from collections.abc import Iterator

from leakgauge.remedies.estimators import LEAF_SETTINGS, ROUND_SETTINGS
from leakgauge.remedies.officer import quality
from leakgauge.remedies.officer.account import NO_GUARANTEE, STRONGER_REMEDY, Account
from leakgauge.remedies.options import UNCHANGED
from leakgauge.remedies.result import HardenResult
from leakgauge_models.training import CloneTrainer
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer

# How the model was trained, by the first of these whose setting was changed.
_EFFECTS = (
    (("max_samples",), "so that each of its parts sees only a few of the records"),
    (
        (*LEAF_SETTINGS, "min_child_weight", "n_neighbors"),
        "so that each answer rests on more records",
    ),
    (("simple_ctr",), "so that it keeps less about rare categories"),
    (("max_depth", "depth"), "with simpler rules"),
    (("weight_decay",), "with a penalty on fitting single records"),
    ((*ROUND_SETTINGS, "epochs"), "for a shorter time"),
)
_OTHER_EFFECT = "with a penalty on fitting single records"


def account_of(result: HardenResult) -> Account:
    if result.after is None:
        return Account(changes=list(_why_no_model(result)), steps=list(_steps(result)))
    return Account(
        changes=list(_changes(result)),
        costs=list(quality.costs(result)),
        caveats=list(_caveats(result)),
        steps=list(_steps(result)),
        not_tested=list(_not_tested(result)),
        missed_quality=bool(result.past_limit or result.lost),
        changes_outcomes=quality.changes_outcomes(result),
        file_lists_values=bool(result.columns_listed),
    )


def _why_no_model(result: HardenResult) -> Iterator[str]:
    if result.shown is None:
        yield "No way of training that was tried leaked less than the old model."
    else:
        yield "Each way of training that leaked less lost more quality than the owner allows."
        if not result.search.fits(UNCHANGED):
            yield "Even an unchanged copy did, so the copies lack something of the real training."
    if result.before.figures.leakage_detected is False:
        yield "No leak was detected, so there may have been nothing to mend."
    if result.removed_model:
        yield "The model that an earlier attempt had made was removed."


def _changes(result: HardenResult) -> Iterator[str]:
    trainer = result.trainer
    if trainer.privacy:
        yield from _with_guarantee(result)
        return
    if trainer.distillation:
        yield (
            "The new model was trained on made-up records, derived from the real ones, so that it "
            "remembers less of any one person."
        )
    else:
        yield f"The model was trained again on the same records, {_effect(result)}."
    yield NO_GUARANTEE


def _effect(result: HardenResult) -> str:
    assert result.shown is not None
    changed = {key.rpartition("__")[2] for key in result.shown.settings}
    effects = (effect for settings, effect in _EFFECTS if changed.intersection(settings))
    return next(effects, _OTHER_EFFECT)


def _with_guarantee(result: HardenResult) -> Iterator[str]:
    trainer = result.trainer
    assert trainer.privacy is not None
    model = "The model was trained again"
    if isinstance(trainer, PrivateEbmTrainer):
        model = "A simpler type of model was trained"
    yield f"{model} with random noise (differential privacy)."
    if result.guarantee is not None and result.guarantee.violated:
        return
    yield (
        "That is meant to cap what any attack learns of one record. The cap, called epsilon, is "
        f"{trainer.privacy.epsilon:g}, and smaller is stronger. It is weaker for a person with "
        "several records."
    )


def _caveats(result: HardenResult) -> Iterator[str]:
    canaries = result.canaries.worst_after
    if result.canaries_stay_exposed and canaries is not None:
        yield (
            f"Unusual or repeated records stay exposed: a trial picked out {canaries.share:.0%} "
            "of them."
        )
    if result.plan.privacy and not (result.shown and result.shown.is_private):
        yield "The mathematical guarantee of privacy that was asked for was not reached."
    if result.replaced_private_model and result.guarantee:
        yield "If the model of an earlier attempt is released too, the guarantee is weaker."


def _steps(result: HardenResult) -> Iterator[str]:
    if result.after is None:
        if result.shown is not None and result.before.figures.leakage_detected:
            yield "Decide with the owner whether to give up more quality for a remedy."
        return
    if result.canaries_stay_exposed:
        yield "Ask for duplicates and wrong labels to be removed from the training data."
    elif result.after.figures.severity in ("high", "moderate"):
        yield STRONGER_REMEDY


def _not_tested(result: HardenResult) -> Iterator[str]:
    if result.canaries.worst_after is None:
        yield "Very unusual records, which are the easiest to pick out, had no test of their own."
    trainer = result.trainer
    if isinstance(trainer, CloneTrainer) and trainer.assumptions:
        yield "Some of the old training had to be assumed."
