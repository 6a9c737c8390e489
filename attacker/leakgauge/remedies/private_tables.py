"""The remedy with a guarantee for a table's estimator or Booster: a private EBM in its place."""

import math
from dataclasses import dataclass, field

from leakgauge.audits.read.records import Records
from leakgauge.remedies.options import Ladder, Option, rounded
from leakgauge_models.common import LeakgaugeError, as_values
from leakgauge_models.tasks import Task
from leakgauge_models.training import CloneTrainer, Trainer
from leakgauge_models.training.ebm_budget import gaussian_mu
from leakgauge_models.training.ebm_trainer import EbmSettings, PrivateEbmTrainer, in_model_order
from leakgauge_models.training.external_recipe import numbers_its_classes
from leakgauge_models.training.privacy import Privacy
from leakgauge_models.training.public_facts import MIN_NON_MEMBERS
from leakgauge_models.training.public_tables import PublicTable

# The settings that suited 2,000 records of 14 columns at ε = 1, and their ratio of signal to noise.
_USUAL_BINS, _USUAL_LENGTH, _USUAL_RATIO = 16, 10, 143
_LENGTH_FACTORS = (1, 2, 0.5)  # the likeliest to fit comes first
_MAX_RATE = 0.5


@dataclass(frozen=True, eq=False)
class PrivateEbmOption(Option):
    """An option that puts a trainer of its own in place of the owner's."""

    public: PublicTable = field(kw_only=True)

    def applied_to(self, trainer: Trainer) -> Trainer:
        assert isinstance(trainer, CloneTrainer)
        return PrivateEbmTrainer.in_place_of(trainer, self.public, self.settings)

    @property
    def name(self) -> str:
        shown = ("epsilon", "max_rounds", "learning_rate")
        return ", ".join(["private EBM", *(f"{name}={self.settings[name]:g}" for name in shown)])


def ladder_for(trainer: CloneTrainer, records: Records, task: Task, privacy: Privacy) -> Ladder:
    """Private EBMs that learn for different lengths: a longer one fits more, and has more noise."""
    _require_possible(records, privacy)
    public = _public_table(trainer, records, task)
    noisy_parts = (public.width - public.ignored) * public.models
    ratio = records.member.sum() * gaussian_mu(privacy) / math.sqrt(noisy_parts) / _USUAL_RATIO
    bins = min(64, max(8, round(_USUAL_BINS * ratio**0.4)))
    ladder: Ladder = []
    for factor in _LENGTH_FACTORS:
        length = factor * min(70, max(1, _USUAL_LENGTH * ratio**0.75))  # the rate times the rounds
        rounds = max(30, math.ceil(length / _MAX_RATE))
        settings = EbmSettings(
            epsilon=privacy.epsilon,
            delta=privacy.delta,
            max_bins=bins,
            max_rounds=rounds,
            learning_rate=rounded(length / rounds),
        )
        ladder.append(PrivateEbmOption(settings.model_dump(), public=public))
    return ladder


def _require_possible(records: Records, privacy: Privacy) -> None:
    if not records.candidates.kind.suits_families:
        raise LeakgaugeError(
            "For an estimator, --epsilon trains a private EBM, which needs a table, and not texts, "
            "images or hundreds of columns. Leave it out, and the model's own settings are tried."
        )
    if privacy.delta == 0:
        raise LeakgaugeError("A private EBM adds Gaussian noise, so it needs a --delta above 0.")
    count = (~records.deployed_member).sum()
    if count < MIN_NON_MEMBERS:
        raise LeakgaugeError(
            "Under --epsilon, the bins and categories of a table are taken from the non-members, "
            f"and there are {count}. Give public records, or others that are not trained on and "
            "need no guarantee, with --non-members or as test rows of --data. A few hundred "
            "will do."
        )


def _public_table(trainer: CloneTrainer, records: Records, task: Task) -> PublicTable:
    """Takes the columns and classes from the owner's model, and the rest from the non-members."""
    original = trainer.load()
    original.learn_columns(records.candidates)
    public = in_model_order(records.candidates.take(~records.member), original.columns)
    # One that has not been fitted records no names, and its clones are given them.
    table = PublicTable.of_inputs(public, is_named=not original.tensor)
    if not task.scores_classes:
        return table.with_range_of(task.training_labels(public))
    names = trainer.as_fitted(public).classes
    if numbers_its_classes(original):
        return table.changed(classes=tuple(range(len(names))), are_classes_numbered=True)
    own = getattr(getattr(original, "estimator", None), "classes_", None)
    return table.changed(classes=tuple((as_values(names) if own is None else own).tolist()))
