"""The check of categories for a CatBoost model that is an estimator's last step."""

from collections.abc import Iterator
from typing import Any

from leakgauge_models.data.typed_tables import cells_of
from leakgauge_models.inputs import cells
from leakgauge_models.runtimes.catboost_parts.categories import unknown_category_remarks
from leakgauge_models.runtimes.catboost_parts.inputs import CatBoostInputs
from leakgauge_models.runtimes.catboost_parts.settings import is_catboost
from leakgauge_models.runtimes.estimators.calibrating import last_of, unwrapped
from leakgauge_models.runtimes.estimators.learners import settled
from leakgauge_models.runtimes.remarks import Remark


def catboost_remarks(estimator: Any, members: Any) -> Iterator[Remark]:
    """Doubts the columns in which CatBoost gets categories of members that it never met."""
    import pandas as pd

    estimator = settled(unwrapped(estimator))
    model = last_of(estimator)
    if not (is_catboost(model) and model.get_cat_feature_indices()):
        return
    inputs = CatBoostInputs.of(model)
    frame = pd.DataFrame(_given_to_last_step(estimator, members)).infer_objects()
    if inputs.has_names and set(inputs.names) <= set(frame):
        frame = frame[list(inputs.names)]
    rows = cells.from_columns([cells_of(column) for _, column in frame.items()])
    yield from unknown_category_remarks(model, inputs, rows)


def _given_to_last_step(estimator: Any, x: Any) -> Any:
    if not hasattr(estimator, "steps"):
        return x
    *earlier, last = (step for _, step in estimator.steps)
    for step in earlier:
        if hasattr(step, "transform"):  # a resampler has none, and acts only in training
            x = step.transform(x)
    return _given_to_last_step(last, x)
