"""The options of a scikit-learn estimator."""

from typing import Annotated

from leakgauge_models.common.settings import CommaSeparated
from leakgauge_models.runtimes.general_options import GeneralOptions


class EstimatorOptions(GeneralOptions):
    # The types that a .skops file may hold beside scikit-learn's own.
    trust: Annotated[tuple[str, ...], CommaSeparated] = ()
