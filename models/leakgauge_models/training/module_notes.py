"""The note in which a written torch module says how it was trained.

Its weights do not show that, and a later audit must train its references in the same way.
"""

from typing import Any

from pydantic import Field

from leakgauge_models.common import Settings
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.runtimes.pytorch.modules import unwrapped
from leakgauge_models.runtimes.pytorch.notes import set_note
from leakgauge_models.training.calibrated_models import column_names, own_offsets
from leakgauge_models.training.external import ExternalTrainer
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.training_notes import TrainingNote


class ModuleSettings(Settings):
    """A `ModuleTrainer`'s settings, within limits, since they are read from a file."""

    epochs: int = Field(ge=1, le=10_000)
    batch_size: int = Field(ge=2)
    learning_rate: float = Field(gt=0)
    weight_decay: float = Field(ge=0)
    shift: int = Field(default=0, ge=0, le=1)


class ModuleNote(TrainingNote):
    settings: ModuleSettings | None = None  # None where the owner's function trained it


def note_module(model: ModelAdapter, trainer: ExternalTrainer) -> None:
    """Writes the note into a module that `trainer` has just made."""
    runtime: Any = model.runtime
    set_note(unwrapped(runtime.module), {})  # any that it copied from the owner's module
    settings = None
    if isinstance(trainer, FunctionTrainer):
        if not trainer.distillation:
            return
    elif trainer.privacy or not trainer.changes:
        # References that trusted a claim of DP-SGD would find too little if it were false.
        return
    else:
        module_trainer: Any = trainer  # its class imports this file
        settings = module_trainer.stated_settings
    curve = trainer.curve
    if curve:
        offsets = own_offsets(model.spec.classes, curve, {}).values()
        columns = column_names(len(model.spec.classes))
        curve = curve.changed(offsets=list(zip(columns, offsets, strict=False)))
    note = ModuleNote(
        learned=runtime.learned_hash(),
        distillation=trainer.distillation,
        curve=curve,
        settings=settings,
    )
    runtime.write_note(note.model_dump_json())
