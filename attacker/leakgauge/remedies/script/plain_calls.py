"""A model's training as calls of its own library, where the remedy is only a change of settings.

Whatever those calls would not train just as `harden` did is left to `leakgauge.retraining`.
"""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from leakgauge.remedies import clone_settings
from leakgauge.remedies.instructions import needs_script
from leakgauge.remedies.script.source_code import Call, Code, Constructors, NoSource, source_of
from leakgauge_models.common import as_values
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import cells
from leakgauge_models.runtimes.boosters.xgboost_models import XGBoostRuntime
from leakgauge_models.runtimes.estimators.clones import fit_arguments
from leakgauge_models.runtimes.estimators.fitted_parts import unfitted
from leakgauge_models.runtimes.estimators.learners import settled
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime
from leakgauge_models.training import CloneTrainer, Trainer

_MOST_LINES = 60  # of a constructor that is still easy to read


class PlainCalls(NamedTuple):
    imports: dict[str, list[str]]  # the names from each module
    model: str  # a statement that makes `model`, not yet fitted
    x: str  # what `fit` is given
    codes: list[Any] | None  # the labels, where `fit` takes their places in this list


def plain_calls(trainer: Trainer, members: Dataset) -> PlainCalls | None:
    """Spells out the training, or gives None if it takes more than a constructor and `fit`."""
    if not isinstance(trainer, CloneTrainer) or needs_script(trainer) or trainer.recipe.meanings:
        return None
    runtime = trainer.load()
    with suppress(NoSource):
        if isinstance(runtime, EstimatorRuntime):
            return _of_estimator(runtime, members)
        if isinstance(runtime, XGBoostRuntime):
            return _of_xgboost(runtime, trainer.as_fitted(members))
    return None


def _of_estimator(runtime: EstimatorRuntime, members: Dataset) -> PlainCalls | None:
    original = settled(runtime.estimator)
    x = _inputs_for(runtime, members)
    if x is None or fit_arguments(original) or not _has_plain_labels(runtime):
        return None
    settings = clone_settings.of_estimator(original, runtime.changes)
    template = unfitted(original).set_params(**settings)
    if runtime.outputs == "probabilities" and not hasattr(template, "predict_proba"):
        return None  # it had them from a calibration, and takes a curve in that one's place
    constructors = Constructors()
    model = constructors.spelt(template)
    return _spelt(constructors.imports, model, x, None)


def _inputs_for(runtime: EstimatorRuntime, members: Dataset) -> str | None:
    """Gives the expression that turns a trainer's `x` into what the estimator was fitted on."""
    if members.columns and runtime.columns:
        members = members.shaped_for(members.bare_spec.changed(columns=runtime.columns), "It")
    given = cells.as_argument(members.inputs(), members.column_types)
    wanted = runtime.as_fitted(members.inputs(), members.column_types, named=not runtime.tensor)
    if isinstance(wanted, pd.DataFrame):
        return "x" if wanted.equals(pd.DataFrame(given)) else None
    if isinstance(wanted, list):
        return "x"
    return "asarray(x)" if members.x.ndim == 2 and not runtime.columns else None


def _has_plain_labels(runtime: EstimatorRuntime) -> bool:
    """Whether its classes are the labels that a trainer gets, and not such as True or 1.0."""
    if not runtime.classes:
        return True
    own = np.asarray(runtime.estimator.classes_).tolist()
    return repr(own) == repr(as_values(runtime.classes).tolist())


def _of_xgboost(runtime: XGBoostRuntime, members: Dataset) -> PlainCalls | None:
    """Spells out one of XGBoost's estimators. Its Boosters have no constructor to show."""
    has_categories = "c" in (runtime.booster.feature_types or ())
    is_table = members.x.ndim == 2 and bool(members.columns or not runtime.columns)
    if has_categories or not is_table or not clone_settings.is_xgboost_estimator(runtime):
        return None
    name = "XGBRegressor" if runtime.predicts_numbers else "XGBClassifier"
    own = runtime.estimator
    if own is not None and (type(own).__name__ != name or not np.isnan(own.missing)):
        return None
    settings = clone_settings.beyond_xgboost_defaults(runtime)
    model = Call(name, keywords=settings | {"random_state": Code("seed")})
    labels = as_values(members.classes).tolist()
    needs_codes = runtime.scores_classes and labels != list(range(len(labels)))
    x = "x" if runtime.columns else "asarray(x)"
    return _spelt({"xgboost": [name]}, model, x, labels if needs_codes else None)


def _spelt(
    imports: dict[str, list[str]], model: Call, x: str, codes: list[Any] | None
) -> PlainCalls | None:
    if x != "x":
        imports = imports | {"numpy": [*imports.get("numpy", ()), "asarray"]}
    statement = source_of(model, "model = ", indent=4)
    if len(statement.splitlines()) > _MOST_LINES:
        return None
    return PlainCalls(imports, statement, x, codes)
