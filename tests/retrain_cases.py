"""The table, remedies and check that the tests of retrain.py share."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from leakgauge_models.runtimes import ModelOptions, open_runtime
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training.distillation import Distillation
from owners import noisy_table

TABLE = noisy_table(400)
INPUTS = TABLE.drop(columns="label")
X, Y = INPUTS[:200], TABLE["label"][:200]
NAMED = TABLE.assign(label=TABLE["label"].map({0: "well", 1: "ill"}))
PICKLE = {"allow_pickle": True}
TIGHT = {"C": 0.01}


def linear():
    return LogisticRegression(tol=1e-10, max_iter=1000)


def assert_same_answers(written, x, retrained=None):
    first, second = (
        open_runtime(path, ModelOptions(**PICKLE))
        for path in (written.model, retrained or written.retrained)
    )
    call = "_call" if hasattr(first, "_call") else "call"
    np.testing.assert_allclose(getattr(second, call)(x), getattr(first, call)(x), atol=1e-4)
    assert (second.columns, second.classes) == (first.columns, first.classes)
    assert type(getattr(second, "estimator", None)) is type(getattr(first, "estimator", None))


def distilled(plan):
    return plan.trainer.distilled(Distillation(folds=2, copies=2))


def with_both_steps(plan, **settings):
    classes = plan.audit.setup.records.candidates.classes
    curve = Curve(slope=1.5, offsets=[(name, 0.1 * place) for place, name in enumerate(classes)])
    return plan.trainer.with_settings(settings).distilled(Distillation(folds=2)).calibrated(curve)
