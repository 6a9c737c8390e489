"""Errors, settings, files, seeds and the console. The names that most modules use are here."""

from leakgauge_models.common.arrays import Array, joined, stacked
from leakgauge_models.common.console import progress_bar, say, stage
from leakgauge_models.common.errors import (
    InputsRefused,
    LeakgaugeError,
    ModelFailed,
    choose,
    describe,
    optional_module,
    some_of,
)
from leakgauge_models.common.escaping import printable, write_csv
from leakgauge_models.common.seeds import rng_for
from leakgauge_models.common.settings import Settings
from leakgauge_models.common.spelling import as_values, label_text, plain
from leakgauge_models.common.storage import (
    digest,
    exclusive_lock,
    file_digest,
    read_arrays,
    replacing,
    write_arrays,
    write_json,
)
