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

_MAX_LEARNT, _LEAST_SHARE = 3000, 1e-3


def like_the_model(
    records: Records, trainer: Trainer, task: Task, folds: Array, seed: int
) -> Array:
    """Each record's loss [N] under a model of the trainer's, of the members in other folds."""
    data, losses = records.candidates, np.zeros(len(folds))
    labels = task.labels(data, "the model's")
    for fold in np.unique(folds):
        own, random = folds == fold, rng_for(seed, "audit", "stand-in", int(fold))
        outputs = trainer.fit(data, records.member & ~own, random, lambda: None).signals["logits"]
        losses[own] = task.scaled_to(labels).exact_loss(outputs[own], labels[own])
    return losses


def generic(records: Records, features: Array, learns: Array, folds: Array) -> Array:
    """Losses [2, N] under a linear model and a forest, of the `learns` rows in other folds."""
    labels, losses = records.label_numbers, np.zeros((2, len(folds)))
    is_measured = records.candidates.has_measured_labels
    linear = Ridge() if is_measured else LogisticRegression()
    forest: Any = RandomForestRegressor if is_measured else RandomForestClassifier
    models = (
        make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), linear),
        forest(40, min_samples_leaf=3, max_features="sqrt", random_state=0),
    )
    for fold in np.unique(folds):
        own, rows = folds == fold, np.flatnonzero(learns & (folds != fold))[:_MAX_LEARNT]
        for loss, model in zip(losses, models, strict=True) if len({*labels[rows]}) > 1 else ():
            with warnings.catch_warnings(action="ignore"):
                model.fit(features[rows], labels[rows])
            if is_measured:
                loss[own] = ((model.predict(features[own]) - labels[own]) / labels.std()) ** 2
            else:
                shares = model.predict_proba(features[own]) * (labels[own, None] == model.classes_)
                loss[own] = -np.log(shares.sum(axis=1) + _LEAST_SHARE)
    return losses
