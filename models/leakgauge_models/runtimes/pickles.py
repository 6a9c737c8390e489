"""A model in a joblib or pickle file."""

from pathlib import Path
from typing import Any

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.runtimes.base import ModelFormat
from leakgauge_models.runtimes.general_options import GeneralOptions


class PickleOptions(GeneralOptions):
    allow_pickle: bool = False  # load a file even though that may run code in it


def require_allowed(path: Path, options: PickleOptions, alternative: str) -> None:
    """Refuses to load a pickle without leave. `alternative` says what the user could do instead."""
    if not options.allow_pickle:
        raise LeakgaugeError(
            f"Loading {path} would run whatever code is in it. If you trust it, give "
            f"--allow-pickle; or {alternative}."
        )


class PickleFormat(ModelFormat):
    suffixes = (".joblib", ".pkl", ".pickle")

    @classmethod
    def load(cls, path: Path, options: PickleOptions) -> Any:
        require_allowed(path, options, "save the model with skops")
        import joblib

        return joblib.load(path)
