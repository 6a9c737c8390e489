"""A model in a joblib or pickle file."""

from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes.base import ModelFormat, ModelOptions


class PickleFormat(ModelFormat):
    suffixes = (".joblib", ".pkl", ".pickle")

    @classmethod
    def load(cls, path: Path, options: ModelOptions) -> Any:
        if not options.allow_pickle:
            raise LeakgaugeError(
                f"Loading {path} would run whatever code is in it. If you trust it, give "
                "--allow-pickle; or save the model with skops."
            )
        import joblib

        return joblib.load(path)
