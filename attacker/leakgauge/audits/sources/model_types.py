"""A model's type in a few words, so that harden can tell whether it wrote another."""

from typing import Any

from leakgauge_models.runtimes import Runtime
from leakgauge_models.runtimes.boosters.catboost_models import CatBoostRuntime
from leakgauge_models.runtimes.boosters.lightgbm_models import LightGBMRuntime
from leakgauge_models.runtimes.boosters.xgboost_models import XGBoostRuntime
from leakgauge_models.runtimes.estimators.private_ebms import PrivateEbmRuntime
from leakgauge_models.runtimes.estimators.runtime import EstimatorRuntime


def type_of(runtime: Runtime) -> str | None:
    """Names what serving code must be able to load. It is None for a function or a graph."""
    if isinstance(runtime, PrivateEbmRuntime):
        return "a Pipeline that holds a private EBM"
    if isinstance(runtime, EstimatorRuntime):
        return _of_estimator(runtime.estimator)
    if isinstance(runtime, XGBoostRuntime):
        return "an XGBoost model"
    if isinstance(runtime, LightGBMRuntime):
        return "a LightGBM model"
    if isinstance(runtime, CatBoostRuntime):
        return "a CatBoost model"
    return "a PyTorch network" if runtime.is_torch_network else None


def _of_estimator(estimator: Any) -> str:
    name = type(estimator).__name__
    if hasattr(estimator, "steps"):
        return f"a {name} that ends in {_of_estimator(estimator.steps[-1][1])}"
    return name
