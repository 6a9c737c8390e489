"""The steps of a remedy. Each is carried out by the trainers that `harden` itself uses."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from leakgauge.retraining.members import Reader
from leakgauge_models.common import Array, LeakgaugeError, digest, label_text, rng_for
from leakgauge_models.data import Dataset
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training import RecipeTrainer, Trainer
from leakgauge_models.training.distillation import Distillation, deal
from leakgauge_models.training.ebm_trainer import PrivateEbmTrainer
from leakgauge_models.training.external import ExternalTrainer
from leakgauge_models.training.releasing import train_to_release


@dataclass(frozen=True)
class _Calibration:
    folds: int
    floor: float
    tilt: float
    known: Mapping[str, Any] | None


@dataclass(frozen=True)
class Training:
    """A way to train models like the hardened one. `Hardened.training` makes it."""

    _trainer: Trainer
    _settings: Mapping[str, Any]
    _reader: Reader
    _hardened: Path
    _calibration: _Calibration | None = None

    def distilled(self, **settings: Any) -> Self:
        """Returns the training whose models learn from teachers' answers on new records.

        Args:
            settings: `folds`, the number of teachers; `copies`, the number of new records from
                each member; `shuffled`, the share of their cells that are shuffled; `teachers`,
                the teachers' kind; `task`, what they predict; `sharpness`, the power to which
                their calibrated probabilities are raised; `tilt`, by which that calibration
                favours rare classes; and `pooled`, the columns in which the values that fewer than
                3 persons have become one value.
        """
        return replace(self, _trainer=self._trainer.distilled(Distillation.checked(settings)))

    def calibrated(
        self, *, folds: int, floor: float, tilt: float, known: Mapping[str, Any] | None = None
    ) -> Self:
        """Returns the training that also fits a curve to out-of-fold predictions, and applies it.

        Args:
            folds: The number of further models, each of which is trained without one fold.
            floor: What is added to a probability before its logarithm is taken.
            tilt: Each record is weighed by its class's share to the power of −`tilt`.
            known: The `slope` and `offsets` of harden's curve. They are used in place of a new
                fit if the records and the training have the hash `fitted_to`.
        """
        if self._trainer.adds_noise:
            raise LeakgaugeError("A curve is fitted without noise, so it would void the guarantee.")
        return replace(self, _calibration=_Calibration(folds, floor, tilt, known))

    def fit(self, x: Any, y: Any, seed: int = 0, persons: Any = None) -> Any:
        """Trains a model, and returns it as the kind of object that the hardened one is.

        Args:
            x: The inputs: a DataFrame, a list of texts, or an array.
            y: Each record's label, as the members' file has it.
            seed: Decides every random choice, unless the training may add noise.
            persons: Each record's person. A person's records stay in one fold.
        """
        records = self._reader.records(x, y, persons)
        trainer = self._trainer
        trainer.require_trainable(records)
        if self._calibration:
            trainer = trainer.calibrated(self._curve(records, self._calibration, seed))
        if isinstance(trainer, RecipeTrainer):
            from leakgauge.retraining.built_in import RetrainedNetwork

            return RetrainedNetwork.trained(
                trainer.recipe, records, seed, self._hardened, self._reader
            )
        assert isinstance(trainer, ExternalTrainer)
        everyone = np.ones(len(records), bool)
        # An EBM's check is of its classes, which are fixed. A function may have been edited since.
        if not isinstance(trainer, PrivateEbmTrainer):
            trainer.require_releasable(records, everyone)
        model, _ = train_to_release(trainer, records, everyone, seed)
        return model

    def _curve(self, records: Dataset, calibration: _Calibration, seed: int) -> Curve:
        floor, tilt, known = calibration.floor, calibration.tilt, calibration.known
        key = curve_key(records, self._settings, self._trainer.distillation, floor, tilt)
        if known and known["fitted_to"] == key:
            offsets = tuple(known["offsets"].items())
            return Curve(slope=known["slope"], offsets=offsets, floor=floor, tilt=tilt)
        logits = _out_of_fold(self._trainer, records, calibration.folds, seed)
        curve = Curve.fit(logits, records.y, records.classes, floor, tilt)
        return curve.steepened(logits, records.y, records.classes)


def curve_key(
    members: Dataset,
    settings: Mapping[str, Any],
    distillation: Distillation | None,
    floor: float,
    tilt: float,
) -> str:
    """Hashes what a curve is fitted to: the members, in any order, and how models are trained."""
    # Coarse, since inputs may have been scaled on their way to `train`, and back.
    inputs = members.kind.coarsened(members.kind.fingerprints(members.inputs()))
    labels = (label_text(members.classes[index]) for index in members.y)
    rows = zip(inputs, labels, strict=True)
    hashes = sorted(xxh3_64_intdigest(row.tobytes() + label.encode()) for row, label in rows)
    steps = distillation and distillation.model_dump(exclude_defaults=True)
    return digest(hashes, dict(settings), distillation is None, steps, floor, tilt)


def _out_of_fold(trainer: Trainer, records: Dataset, folds: int, seed: int) -> Array:
    """Gives each record's logits [N, classes], from a model that was trained without its fold."""
    random = rng_for(seed, "retrain", "curve")
    fold_of = deal(records, folds, random)
    logits = np.empty((len(records), len(records.classes)))
    for fold in np.unique(fold_of):
        is_held_out = fold_of == fold
        trained = trainer.fit(records, ~is_held_out, random, lambda: None)
        logits[is_held_out] = trained.signals["logits"][is_held_out]
    return logits
