"""The note in which a written estimator or Booster says that it was distilled or calibrated.

Its settings do not show either step, and a later audit must train its references with both.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import field_validator

from leakgauge_models.common import LeakgaugeError, Settings, label_text
from leakgauge_models.runtimes import ModelAdapter, ModelOptions, Runtime, runtime_of
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.base import Trainer
from leakgauge_models.training.calibrated_models import column_names, own_offsets
from leakgauge_models.training.distillation import Distillation

OUTDATED = (
    "The model has changed since harden wrote it, so its clones were neither distilled nor "
    "calibrated."
)
_REMEDY = "Give your training code with --trainer, or audit with --pairs 0."
_BAD_NOTE = "The model's note of how harden trained it cannot be read"
_MAX_CHARACTERS = 2**20
# These are far past any curve that is fitted, and keep a clone's logits finite.
_MAX_SLOPE = 100
_MAX_OFFSET = 10_000


class TrainingNote(Settings):
    """How a model was trained, beyond its settings."""

    learned: str  # the hash of what it had learned when it was written
    distillation: Distillation | None = None
    curve: Curve | None = None  # with the model's own names for its classes

    @field_validator("curve")
    @classmethod
    def _is_bounded(cls, curve: Curve | None) -> Curve | None:
        if curve is None:
            return None
        largest = max((abs(offset) for _, offset in curve.offsets), default=0)
        if curve.slope > _MAX_SLOPE or curve.floor >= 1 or largest > _MAX_OFFSET:
            raise ValueError("its numbers are too large")
        return curve

    @classmethod
    def read_from(cls, runtime: Runtime) -> Self | None:
        """Reads a model's note, if it has one. It may describe what the model once was."""
        text = runtime.note
        if text is None:
            return None
        document = None
        if isinstance(text, str) and len(text) <= _MAX_CHARACTERS:
            with suppress(ValueError, RecursionError):
                document = json.loads(text)
        if not isinstance(document, dict):
            raise LeakgaugeError(f"{_BAD_NOTE}. {_REMEDY}")
        try:
            return cls.checked(document, _BAD_NOTE)
        except LeakgaugeError as error:
            raise LeakgaugeError(f"{error} A newer leakgauge may read it. {_REMEDY}") from None

    def describes(self, runtime: Runtime) -> bool:
        """Whether the model is still the one that was written, and has not been trained since."""
        return self.learned == runtime.learned_hash()

    def curve_for(self, runtime: Runtime, meanings: Mapping[str, str]) -> Curve | None:
        """Gives the curve for the model's clones. `meanings` has the label for each code."""
        if self.curve is None:
            return None
        names = [name for name, _ in self.curve.offsets]
        has_floor_to_fold = self.curve.floor > 0 and not runtime.curve_wrapper
        if has_floor_to_fold or sorted(names) != sorted(_class_names(runtime)):
            raise LeakgaugeError(f"{_BAD_NOTE}: its curve does not fit the model. {_REMEDY}")
        offsets = [(meanings.get(name, name), offset) for name, offset in self.curve.offsets]
        return self.curve.changed(offsets=offsets)


def note_training(
    deployable: Any, model: ModelAdapter, trainer: Trainer, meanings: Mapping[str, str]
) -> None:
    """Writes the note into a model that `trainer` has just made, and that `model` runs."""
    if not (model.runtime.can_clone and (trainer.distillation or trainer.curve)):
        return
    runtime = runtime_of(deployable, ModelOptions(task=model.task.name))
    curve = trainer.curve
    if curve:
        offsets = own_offsets(model.spec.classes, curve, meanings).values()
        curve = curve.changed(offsets=list(zip(_class_names(runtime), offsets, strict=False)))
    learned = runtime.learned_hash()
    note = TrainingNote(learned=learned, distillation=trainer.distillation, curve=curve)
    runtime.write_note(note.model_dump_json())


def require_no_noted_part(runtime: Runtime) -> None:
    """Refuses a model that the owner has built round a hardened one."""
    for part in runtime.noted_parts():
        inner = runtime_of(part, ModelOptions())
        note = TrainingNote.read_from(inner)
        if note and note.describes(inner):
            raise LeakgaugeError(
                f"The {type(part).__name__} inside this model was distilled or calibrated by "
                "harden, and clones of the whole would not be. Audit that part alone, or give your "
                "training code with --trainer."
            )


def _class_names(runtime: Runtime) -> list[str]:
    if runtime.classes:
        return list(map(label_text, runtime.classes))
    return column_names(max(2, runtime.width or 0)) if runtime.scores_classes else []
