"""The model that an audit of the recipe trains, and attacks in place of the owner's."""

from dataclasses import dataclass
from pathlib import Path

from leakgauge.audits.options import AuditOptions
from leakgauge.audits.read.records import Records
from leakgauge.audits.sources.base import ModelSource
from leakgauge.audits.sources.hosted import HostedModel
from leakgauge.targets import Description
from leakgauge_models.common import rng_for
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training import RecipeTrainer, Trainer
from leakgauge_models.training.external import ExternalTrainer


@dataclass(frozen=True)
class DeployedModel:
    """The owner's own model, in an audit of its recipe. It has trained on all the records."""

    source: ModelSource
    description: Description
    quota: int | None  # the queries that its endpoint still allows


def train_stand_in(
    deployed: ModelSource, trainer: Trainer, records: Records, options: AuditOptions, scratch: Path
) -> HostedModel:
    """Trains a model in the owner's way, without the records that are held out."""
    config = None if options.model.config is None else Path(options.model.config)
    if isinstance(trainer, RecipeTrainer):
        model, model_options = _built_in(trainer, records, options, scratch), ModelOptions()
        stand_in = HostedModel(model, model_options, config, options.data.table)
    else:
        assert isinstance(trainer, ExternalTrainer) and records.stand_in_training is not None
        seed = int(rng_for(options.seed, "audit", "stand-in").integers(2**31))
        trained = trainer.train_model(records.candidates, records.stand_in_training, seed).adapter
        model_options = trainer.recipe.options
        if meanings := dict(trainer.recipe.meanings):
            labels = tuple(meanings[code] for code in trained.spec.classes)
            model_options = model_options.changed(classes=labels)
        stand_in = HostedModel(trained.runtime, model_options, config, options.data.table)

    # The page names the owner's model, and the files must be read as that model was given them.
    stand_in.name = deployed.name
    stand_in.schema = deployed.schema
    stand_in.remarks = deployed.remarks
    return stand_in


def _built_in(
    trainer: RecipeTrainer, records: Records, options: AuditOptions, scratch: Path
) -> Path:
    """Trains a built-in network, and gives its TARGET folder."""
    from leakgauge_models.training.target_folders import write_target

    folder = scratch / "stand-in"
    write_target(
        records.candidates, records.member, trainer.recipe, options.seed, folder, options.progress
    )
    return folder
