"""When an audit's references train only a head on the frozen base, in place of fine-tuning it.

Heads memorise otherwise than a fine-tuned model does. So they can show that a model leaks, but
never that it does not, and the model cannot be checked against them. By default they are used only
where finding a leak ends the matter.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from leakgauge.audits import folder
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.sources.hosted import HostedModel
from leakgauge.methods import make_method
from leakgauge.references.folder import MANIFEST_FILE, ReferencesManifest
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.training.external import ExternalTrainer

if TYPE_CHECKING:  # which would import torch
    from leakgauge_models.training.frozen_bases import FrozenBase

TUNE_ALL = "--model-option tune=all"
_MANY_WEIGHTS = 5_000_000  # a smaller network is quick to tune in full


def with_heads(setup: AuditSetup, scratch: Path) -> AuditSetup:
    """Puts heads in place of fully tuned references, if the owner asked for that or it suits."""
    asked = setup.options.model.options.tune
    trainer = setup.references.trainer
    if asked == "all" or trainer is None:
        return setup
    if obstacle := _obstacle(setup):
        if asked:
            raise LeakgaugeError(f"Leave out tune=head: {obstacle}.")
        return setup

    from leakgauge_models.training.fine_tuning import FineTuner
    from leakgauge_models.training.heads import HeadTrainer
    from leakgauge_models.training.own_modules import ModuleTrainer

    assert isinstance(trainer, ModuleTrainer | FineTuner)
    if not asked and (_needs_full_strength(setup) or _has_fully_tuned(setup, trainer)):
        return setup
    base = _frozen_base(setup, trainer)
    if base is None and asked:
        raise LeakgaugeError(
            "Leave out tune=head, or give --base: it needs the features of the pretrained model "
            "that this one was fine-tuned from, and they could not be had."
        )
    if base is None or (not asked and base.weights <= _MANY_WEIGHTS):
        return setup
    assert trainer.goal is not None
    heads = HeadTrainer(
        source=str(scratch / "features.safetensors"),
        fully_tuned=trainer.recipe_for(setup.records.candidates),
        base_name=base.name,
        goal=trainer.goal,
        base=base,
    )
    tuned = setup.references
    return replace(setup, references=replace(tuned, trainer=heads, matched=False, in_full=tuned))


def heads_are_on_trial(setup: AuditSetup) -> bool:
    """Whether the audit chose heads itself, and so may go on to full tuning."""
    return setup.references.are_heads and setup.options.model.options.tune is None


def settles_the_matter(severity: str, is_confounded: bool | None) -> bool:
    """Whether what heads found may stand as the audit's result.

    Fully tuned references could raise any severity but the highest. And only a model like the
    owner's can tell its leakage from a difference between the two files.
    """
    return severity == "high" and not is_confounded


def _obstacle(setup: AuditSetup) -> str | None:
    """Says why this audit cannot use heads, if there is a reason."""
    options = setup.options
    if options.data.audits_recipe:
        return "an audit of the recipe must train as the model did"
    if not isinstance(setup.source, HostedModel):
        return "it needs the model itself, and not an endpoint or saved predictions"
    if options.training.named or options.training.is_tuned or options.model.options.learning_rate:
        return "another option already says how to train the references"
    references = setup.references
    is_assumed_network = references.matched and not references.is_own_training
    if not (is_assumed_network and setup.description.spec.task.scores_classes):
        return "it is for a classifier that was fine-tuned from a pretrained network"
    for name in options.methods:
        method = make_method(name, {}, has_references=True)
        if method.runs_references or method.needs().auxiliary:
            return f"{name} runs the references on new inputs, which a head alone cannot take"
    return None


def _needs_full_strength(setup: AuditSetup) -> bool:
    """Whether the owner wants a gate, a claim or a policy tested, which a weak audit cannot do."""
    options = setup.options
    return options.gate.are_set or options.claim is not None or bool(setup.policy)


def _has_fully_tuned(setup: AuditSetup, trainer: ExternalTrainer) -> bool:
    """Whether an earlier audit in the folder made or began the fully tuned references."""
    manifest = setup.options.out / folder.REFERENCES / MANIFEST_FILE
    if not manifest.exists():
        return False
    stored, candidates = ReferencesManifest.read(manifest), setup.records.candidates
    is_of_these_records = stored.data_fingerprint == candidates.fingerprint
    return is_of_these_records and trainer.recipe_for(candidates).matches(stored.recipe)


def _frozen_base(setup: AuditSetup, trainer: ExternalTrainer) -> "FrozenBase | None":
    from leakgauge_models.runtimes.text.encoder import EncoderRuntime
    from leakgauge_models.training.frozen_bases import FrozenEncoder
    from leakgauge_models.training.own_modules import ModuleTrainer

    if isinstance(trainer, ModuleTrainer):
        return trainer.frozen_base(setup.records.candidates)
    if setup.base is not None and isinstance(setup.base.runtime, EncoderRuntime):
        return FrozenEncoder(setup.base.runtime, trainer.recipe.name)
    return None
