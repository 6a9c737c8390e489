"""Which remedies fit the model, and how long trying them should take."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from leakgauge.audits.plan.forecast import (
    expected_seconds,
    forecast,
    parallel_workers,
    reference_times,
)
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.read.records import Records
from leakgauge.audits.runner import AuditRunner
from leakgauge.common.quantities import roughly
from leakgauge.references.folder import design_for
from leakgauge.remedies import distilling, estimators, networks, private_tables
from leakgauge.remedies.canaries import CANARY_MODELS, planned_canaries
from leakgauge.remedies.cut_off import CutOff
from leakgauge.remedies.limits import Limits
from leakgauge.remedies.options import Ladder
from leakgauge.remedies.search import FINALISTS, model_counts
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.training import CloneTrainer, RecipeTrainer, Trainer
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.privacy import Privacy

_CLIMBED = 0.6  # the share of a ladder that is tried, as a rule


@dataclass(frozen=True, kw_only=True)
class HardenGoal:
    """What `harden` is asked for, beyond the options of its audits."""

    limits: Limits
    cut_off: CutOff | None = None
    privacy: Privacy | None  # to reach by DP-SGD or a private EBM


@dataclass(frozen=True)
class HardenPlan:
    audit: AuditRunner  # of the model as it is
    trainer: Trainer
    ladders: list[Ladder]
    privacy: Privacy | None
    most_canaries: int | None  # the owner's limit on their number

    @classmethod
    def of(
        cls, audit: AuditRunner, privacy: Privacy | None, most_canaries: int | None = None
    ) -> Self:
        """Chooses the remedies, or refuses a model that cannot be trained again."""
        setup, trainer = audit.setup, audit.setup.references.trainer
        if setup.description.spec.reads_tokens or setup.base is not None:
            raise LeakgaugeError(
                "harden does not retrain Hugging Face text models. Tune yours for fewer epochs or "
                "at a lower rate, audit both, and put the audits side by side with `compare`."
            )
        names_arch = setup.options.training.arch is not None
        if trainer is None or not (setup.references.matched or names_arch):
            sentences = [
                f"harden must train the model again, and {setup.source.name} does not show how.",
                *(remark.text for remark in setup.source.remarks),
                "Give the estimator with --like, the function that builds a torch module with "
                "--weights, or your training function with --trainer.",
            ]
            raise LeakgaugeError(" ".join(sentences))
        trainer = trainer.probed(setup.records.candidates)
        ladders = [ladder for ladder in _ladders(setup, trainer, privacy) if ladder]
        _require_guarantee_holds(trainer, ladders, setup.records)
        return cls(audit, trainer, ladders, privacy, most_canaries)

    @property
    def canary_models(self) -> int:
        """How many models are trained with canaries: so many as before, and so many as after."""
        return CANARY_MODELS if planned_canaries(self.audit.setup, self.most_canaries).count else 0

    def forecast(self) -> str:
        """Says what will be tried, and how long that should take."""
        setup = self.audit.setup
        few, many = model_counts(design_for(setup.references.share).round_size)
        options = sum(len(ladder) for ladder in self.ladders)
        lines = [
            f"Plan: audit the model; try up to {options} options on {few} models each, and the "
            f"best on {many}; then train the new model and audit it.",
            f"Expect roughly {roughly(self._seconds(few, many))}.",
        ]
        if self.canary_models:
            lines[0] += f" Last, train {2 * self.canary_models} models with canaries."
        if setup.deployed is not None:
            lines.append(
                "With no --non-members, each audit attacks a stand-in that is trained on three "
                "quarters of the members. The new model itself is trained on them all."
            )
        if setup.is_live:
            lines.append(f"The first audit: {forecast(setup, self.audit.plan, 0)}")
        return "\n".join(lines)

    def _seconds(self, few: int, many: int) -> float:
        """Estimates the time, where each option is tried on `few` models and the best on `many`."""
        setup = self.audit.setup
        unchanged = reference_times(setup, self.trainer).training
        trials = slowest = 0.0
        for ladder in self.ladders:
            with suppress(LeakgaugeError):  # an option that cannot be trained is only left out
                typical = ladder[len(ladder) // 3].applied_to(self.trainer)
                one_model = reference_times(setup, typical).training
                slowest = max(slowest, one_model)
                trials += one_model * few * max(1, _CLIMBED * len(ladder))
        trials += unchanged * many + slowest * (many - few) * FINALISTS
        trials += (unchanged + slowest) * self.canary_models

        workers = parallel_workers(setup)
        first_audit = expected_seconds(setup, self.audit.plan, self.audit.seconds_a_query)
        slower_references = max(0, slowest - unchanged) * setup.references.count / workers
        second_audit = first_audit + slower_references
        return first_audit + trials / workers + slowest + second_audit


def _require_guarantee_holds(trainer: Trainer, ladders: list[Ladder], records: Records) -> None:
    """Refuses, before any work, a private training that cannot run or would not cover its model."""
    private = [ladder[0] for ladder in ladders if "epsilon" in ladder[0].settings]
    if private:
        trainer = private[0].applied_to(trainer)
    trainer.require_releasable(records.candidates, records.deployed_member)
    if private:
        trainer.require_trainable(records.candidates)


def _ladders(setup: AuditSetup, trainer: Trainer, privacy: Privacy | None) -> list[Ladder]:
    """Lists the remedies for this trainer, each as settings from the mildest to the strongest."""
    records = setup.records
    members = records.candidates.take(records.member)
    if isinstance(trainer, RecipeTrainer):
        return networks.of_recipe(trainer.recipe, privacy, members)
    task = setup.description.spec.task
    if isinstance(trainer, FunctionTrainer):
        if privacy or trainer.adds_noise:  # its guarantee would not cover a distillation
            return networks.of_function(trainer, privacy)
        distillations = distilling.of_function(members, task)
        return _with_own_settings([distillations], lambda: networks.of_function(trainer, None))
    if isinstance(trainer, PrivateEbmTrainer):
        raise LeakgaugeError(
            f"The model is already a private EBM, at {trainer.privacy}. For a lower ε, harden the "
            "model that it replaced."
        )
    if not isinstance(trainer, CloneTrainer):
        module: Any = trainer  # its class would import torch
        return networks.of_module(module, privacy, members)
    if task.scores_classes:
        members = trainer.as_fitted(members)
    runtime = trainer.load()
    ladders = [private_tables.ladder_for(trainer, records, task, privacy)] if privacy else []
    ladders.append(distilling.of_model(runtime, members, task))
    return _with_own_settings(ladders, lambda: estimators.ladders_for(runtime, members, task))


def _with_own_settings(ladders: list[Ladder], own: Callable[[], list[Ladder]]) -> list[Ladder]:
    """Adds the ladders of the model's own settings. It need have none if there are others."""
    try:
        return [*ladders, *own()]
    except LeakgaugeError:
        if any(ladders):
            return ladders
        raise
