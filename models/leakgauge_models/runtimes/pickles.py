"""A model in a joblib or pickle file."""

from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes.base import ModelFormat, ModelOptions


def require_allowed(path: Path, options: ModelOptions, alternative: str) -> None:
    if not options.allow_pickle:
        raise LeakgaugeError(
            f"Loading {path} would run whatever code is in it. If you trust it, give "
            f"--allow-pickle; or {alternative}."
        )


class PickleFormat(ModelFormat):
    suffixes = (".joblib", ".pkl", ".pickle")

    @classmethod
    def load(cls, path: Path, options: ModelOptions) -> Any:
        require_allowed(path, options, "save the model with skops")
        import joblib

        return joblib.load(path)
