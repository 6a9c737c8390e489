"""Which remedies fit the model, and how long trying them should take."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from leakgauge.audits.read.records import Records
from leakgauge.audits.runner import AuditRunner
from leakgauge.common.quantities import roughly
from leakgauge.references.folder import design_for
from leakgauge.remedies import estimators, networks
from leakgauge.remedies.options import Ladder
from leakgauge.remedies.search import FINALISTS, model_counts
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.training import CloneTrainer, RecipeTrainer, Trainer
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.privacy import Privacy

_CLIMBED = 0.6  # the share of a ladder that is tried, as a rule


@dataclass(frozen=True)
class HardenPlan:
    audit: AuditRunner  # of the model as it is
    trainer: Trainer
    ladders: list[Ladder]
    privacy: Privacy | None

    @classmethod
    def of(cls, audit: AuditRunner, privacy: Privacy | None, names_arch: bool) -> Self:
        plan, trainer = audit.plan, audit.plan.trainer
        spec = plan.description.spec
        if spec.is_language_model or spec.max_tokens or plan.base is not None:
            raise LeakgaugeError(
                "harden does not retrain Hugging Face text models. Tune yours for fewer epochs or "
                "at a lower rate, audit both, and put the audits side by side with `compare`."
            )
        if trainer is None or not (plan.matched or names_arch):
            why = " ".join(remark.text for remark in audit.source.remarks)
            raise LeakgaugeError(
                f"harden must train the model again, and {audit.source.name} does not show how. "
                f"{why + ' ' if why else ''}Give the estimator with --like, the function that "
                "builds a torch module with --weights, or your training function with --trainer."
            )
        ladders = [each for each in _ladders(audit, trainer, privacy) if each]
        _require_guarantee_holds(trainer, ladders, plan.records)
        return cls(audit, trainer, ladders, privacy)

    def forecast(self) -> str:
        plan = self.audit.plan
        few, many = model_counts(design_for(plan.share).round_size)
        unchanged, trials, slowest = plan.seconds_to_train(self.trainer)[0], 0.0, 0.0
        for ladder in self.ladders:
            with suppress(LeakgaugeError):  # an option that cannot be trained is only left out
                middle = self.trainer.with_settings(ladder[len(ladder) // 3].settings)
                slowest = max(slowest, one := plan.seconds_to_train(middle)[0])
                trials += one * few * max(1, _CLIMBED * len(ladder))
        trials += unchanged * many + slowest * (many - few) * FINALISTS
        audit = plan.seconds(self.audit.seconds_a_query)
        last = audit + max(0, slowest - unchanged) * plan.count / plan.workers + slowest
        options = sum(map(len, self.ladders))
        paid = f"\nThe first audit: {plan.forecast(0)}" if plan.is_live else ""
        return (
            f"Plan: audit the model; try up to {options} options on {few} models each, and the "
            f"best on {many}; then train the new model and audit it.\n"
            f"Expect roughly {roughly(audit + trials / plan.workers + last)}.{paid}"
        )


def _require_guarantee_holds(trainer: Trainer, ladders: list[Ladder], records: Records) -> None:
    """Refuses, before any work, a DP-SGD that cannot run or would not cover the written model."""
    private = [each[0].settings for each in ladders if "epsilon" in each[0].settings]
    if private:
        trainer = trainer.with_settings(private[0])
    trainer.require_releasable(records.candidates, records.member)
    if private:
        trainer.require_trainable(records.candidates)


def _ladders(audit: AuditRunner, trainer: Trainer, privacy: Privacy | None) -> list[Ladder]:
    records = audit.plan.records
    members = records.candidates.take(records.member)
    if isinstance(trainer, RecipeTrainer):
        return networks.of_recipe(trainer.recipe, privacy, len(members))
    if isinstance(trainer, FunctionTrainer):
        return networks.of_function(trainer, privacy)
    if not isinstance(trainer, CloneTrainer):
        module: Any = trainer  # its class would import torch
        return networks.of_module(module.epochs, module.learning_rate, privacy, len(members))
    if privacy:
        raise LeakgaugeError(
            "--epsilon is for DP-SGD, which trains a torch module or a built-in network. Leave it "
            "out, and the model's own settings are tried."
        )
    has_classes = bool(audit.plan.description.spec.classes)
    own = trainer.as_fitted(members) if has_classes else members
    return estimators.ladders_for(trainer.load(), own, has_classes)
