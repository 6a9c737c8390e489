"""What `harden` will try on an adapter, and which records it measures on."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from leakgauge.audits.options import AuditOptions
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.audits.read.loading import load_members
from leakgauge.audits.runner import AuditRunner
from leakgauge.references.cleaning import DUPLICATES, Cleaned, Cleaning, Duplicates
from leakgauge.references.tuning_note import TuningSettings
from leakgauge.remedies.adapters.held_out import LossMeter
from leakgauge.remedies.adapters.schedule import OwnSchedule, own_schedule
from leakgauge.remedies.limits import DEFAULT_LOSS_RISE, HELD_OUT_LOSS, KEEP_NAMES
from leakgauge.remedies.options import Option
from leakgauge.remedies.plan import HardenGoal
from leakgauge_models.common import Array, LeakgaugeError, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes.text.loading import is_text_model

if TYPE_CHECKING:  # which would import torch
    from leakgauge.references.cleaning_tuner import CleaningTuner
    from leakgauge_models.runtimes.text.runtime import TextRuntime

_MOST_CHOOSING = 200  # non-members, on which every epoch is measured
_SAMPLED_MEMBERS = 20
_FEWEST_RECORDS = 4
_NO_NON_MEMBERS = "harden needs --non-members for a text model, to measure its held-out loss."
_INSTEAD = (
    "Tune yours for fewer epochs or at a lower rate, audit both, and put the audits side by side "
    "with `compare`."
)


@dataclass(frozen=True)
class AdapterPlan:
    audit: AuditRunner  # of the model as it is
    trainer: "CleaningTuner"
    schedule: OwnSchedule
    members: Dataset  # the whole file, in its own order, as retrain.py reads it
    cleanings: dict[Duplicates, Cleaned]  # from the strongest to the mildest, and no two alike
    limit: float | None  # on the rise in held-out loss
    is_limit_stated: bool

    @classmethod
    def of(cls, audit: AuditRunner, goal: HardenGoal, canaries: int | None) -> Self:
        """Makes the plan, or refuses a text model or a goal that it has no remedy for."""
        setup, options = audit.setup, audit.setup.options
        _require_adapter(setup)
        _require_suitable(setup, goal, canaries)
        schedule = own_schedule(options)
        trainer = _trainer(setup, schedule)
        data = options.data
        members = load_members(data.with_members, data.table, setup.source.schema, split=data.split)
        cleanings = _cleanings(members, options.patterns)
        stated = goal.limits.stated
        limit = stated.get(HELD_OUT_LOSS, DEFAULT_LOSS_RISE)
        return cls(audit, trainer, schedule, members, cleanings, limit, HELD_OUT_LOSS in stated)

    def option(self, duplicates: Duplicates, epochs: int) -> Option:
        return Option({"epochs": epochs, "duplicates": duplicates})

    def cleaned(self, option: Option) -> Cleaned:
        return self.cleanings[option.settings["duplicates"]]

    @property
    def own_model(self) -> "TextRuntime":
        return _runtime_of(self.audit.setup)  # type: ignore[no-any-return]

    @property
    def meter(self) -> LossMeter:
        return LossMeter(self.trainer.settings.patterns, self.trainer.trained_on == "answers")

    @property
    def choosing_rows(self) -> Array:
        """The non-members by whose loss the epochs are chosen: a third, in whole persons."""
        records = self.audit.setup.records
        rows = np.flatnonzero(~records.member)
        units = records.units.of_record[rows]  # which are in a random order
        boundary = np.sort(units)[min(len(rows) // 3, _MOST_CHOOSING)]
        boundary = min(max(boundary, units.min() + 1), np.unique(units)[-2])
        return np.asarray(rows[units < boundary])

    @property
    def final_rows(self) -> Array:
        """The other non-members, on which the final loss is measured."""
        return np.setdiff1d(np.flatnonzero(~self.audit.setup.records.member), self.choosing_rows)

    @property
    def sampled_members(self) -> Dataset:
        """A few members that every cleaning keeps, as they are written."""
        kept = next(iter(self.cleanings.values())).records.ids
        rows = np.flatnonzero(np.isin(self.members.ids, kept))
        random = rng_for(self.audit.setup.options.seed, "harden", "sampled members")
        return self.members.take(random.permutation(rows)[:_SAMPLED_MEMBERS])


def require_non_members(options: AuditOptions) -> None:
    """Refuses a text model's folder now, since preparing to audit its recipe would tune a model."""
    model = options.model.model
    if options.data.audits_recipe and isinstance(model, Path | str) and is_text_model(str(model)):
        raise LeakgaugeError(_NO_NON_MEMBERS)


def _trainer(setup: AuditSetup, schedule: OwnSchedule) -> "CleaningTuner":
    """Gives the trainer of the longest trial. It trains on the tokens that the owner's did."""
    from leakgauge.references.cleaning_tuner import CleaningTuner
    from leakgauge_models.training.fine_tuning import FineTuner

    assert setup.base is not None
    model, members = setup.source.fitted(setup.records)
    stated = setup.options.model.options.trained_on
    own = setup.references.trainer
    if not isinstance(own, FineTuner):
        # Without the members, it spares the passes that show which tokens those were.
        options = setup.base.options
        own = FineTuner.of(setup.base.source, options, 1, model, None if stated else members)
    settings = TuningSettings(
        epochs=schedule.most_epochs,
        learning_rate=schedule.learning_rate or own.learning_rate,
        trained_on=stated or own.trained_on or "answers",
        duplicates="exact",
        patterns=setup.options.patterns,
    )
    return CleaningTuner.with_form_of(model, setup.base, settings)


def _cleanings(members: Dataset, patterns: tuple[str, ...]) -> dict[Duplicates, Cleaned]:
    """Leaves out a cleaning that keeps no more than a stronger one, or nearly nothing."""
    cleanings: dict[Duplicates, Cleaned] = {}
    most_kept = _FEWEST_RECORDS - 1
    for duplicates in DUPLICATES:
        cleaned = Cleaning(duplicates=duplicates, patterns=patterns).applied_to(members)
        if len(cleaned.records) > most_kept:
            cleanings[duplicates] = cleaned
            most_kept = len(cleaned.records)
        if not (cleaned.removed.get("near") or cleaned.removed.get("answers")):
            break
    if not cleanings:
        raise LeakgaugeError(
            f"Fewer than {_FEWEST_RECORDS} different members are left once their personal items "
            "are masked. Check --pattern."
        )
    return cleanings


def _runtime_of(setup: AuditSetup) -> Any:
    """The owner's model, or None where it is not at hand."""
    fitted = setup.source.fitted(setup.records)
    return getattr(fitted[0], "runtime", None) if fitted else None


def _require_adapter(setup: AuditSetup) -> None:
    if not setup.description.spec.task.scores_tokens:
        raise LeakgaugeError(f"harden does not retrain Hugging Face text classifiers. {_INSTEAD}")
    if setup.is_live:
        raise LeakgaugeError(
            "harden cannot retrain a language model at an endpoint. Give its LoRA adapter's folder."
        )
    if not getattr(_runtime_of(setup), "adapter", None) or setup.base is None:
        raise LeakgaugeError(
            f"harden does not retrain a language model unless it is a LoRA adapter, and "
            f"{setup.source.name} has all its own weights. If it was merged, give the adapter's "
            f"folder. Otherwise, do it by hand. {_INSTEAD}"
        )


def _require_suitable(setup: AuditSetup, goal: HardenGoal, canaries: int | None) -> None:
    """Refuses each flag that a language model's remedies would have to ignore."""
    options, keep = setup.options, f"--keep {KEEP_NAMES[HELD_OUT_LOSS]}"
    if options.data.audits_recipe:
        raise LeakgaugeError(_NO_NON_MEMBERS)
    if goal.limits.is_drop_stated or set(goal.limits.stated) - {HELD_OUT_LOSS}:
        raise LeakgaugeError(
            f"A language model's only limit is on its held-out loss, as in {keep}=0.05. Leave out "
            "--max-accuracy-drop, and any other --keep."
        )
    unsuited = {
        "--epsilon": goal.privacy,
        "--cut-off": goal.cut_off,
        "--canaries": canaries,
        "--trainer, --like, --arch or --recipe": options.training.named,
    }
    for flag, value in unsuited.items():
        if value:
            raise LeakgaugeError(
                f"harden takes no {flag} for a language model. It tunes the adapter itself, for "
                "fewer epochs and on cleaned records, which gives no guarantee."
            )
