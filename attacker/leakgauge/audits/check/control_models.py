"""Losses under models that never saw the record, which show how well a label fits the others.

A model fits records that are like its members better than records that have drifted, and that
says nothing of any one record. These losses let the control allow for it.
"""

import warnings
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leakgauge.audits.read.records import Records
from leakgauge_models.common import Array, rng_for
from leakgauge_models.tasks import Task
from leakgauge_models.training import Trainer

_MAX_TRAINING_ROWS = 3000
_LEAST_PROBABILITY = 1e-3  # which bounds the loss of a label that a model never met


def losses_of_like_models(
    records: Records, trainer: Trainer, task: Task, folds: Array, seed: int
) -> Array:
    """Each record's loss [N] under a model of the trainer's, of the members in other folds."""
    data = records.candidates
    labels = task.labels(data, "the model's")
    losses = np.zeros(len(folds))
    for fold in np.unique(folds):
        held_out = folds == fold
        random = rng_for(seed, "audit", "stand-in", int(fold))
        trained = trainer.fit(data, records.member & ~held_out, random, lambda: None)
        outputs = trained.signals["logits"]
        losses[held_out] = task.scaled_to(labels).exact_loss(outputs[held_out], labels[held_out])
    return losses


def losses_of_generic_models(
    records: Records, features: Array, may_train: Array, folds: Array
) -> Array:
    """Losses [2, N] under a linear model and a forest, of the `may_train` rows in other folds."""
    labels = records.candidates.label_numbers
    is_measured = records.candidates.has_measured_labels
    models = _generic_models(is_measured)
    losses = np.zeros((len(models), len(folds)))
    for fold in np.unique(folds):
        held_out = folds == fold
        training = np.flatnonzero(may_train & ~held_out)[:_MAX_TRAINING_ROWS]
        if len(set(labels[training])) < 2:
            continue
        for number, model in enumerate(models):
            with warnings.catch_warnings(action="ignore"):
                model.fit(features[training], labels[training])
            if is_measured:
                residuals = model.predict(features[held_out]) - labels[held_out]
                losses[number, held_out] = (residuals / labels.std()) ** 2
            else:
                is_label = labels[held_out, None] == model.classes_
                likelihoods = (model.predict_proba(features[held_out]) * is_label).sum(axis=1)
                losses[number, held_out] = -np.log(likelihoods + _LEAST_PROBABILITY)
    return losses


def _generic_models(is_measured: bool) -> list[Any]:
    """A linear model and a forest, of measurements or else of classes."""
    linear = Ridge() if is_measured else LogisticRegression()
    forest = RandomForestRegressor if is_measured else RandomForestClassifier
    return [
        make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), linear),
        forest(40, min_samples_leaf=3, max_features="sqrt", random_state=0),
    ]
