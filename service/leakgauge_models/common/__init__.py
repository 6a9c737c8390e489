"""Errors, settings, files, seeds and the console. The names that most modules use are here."""

from leakgauge_models.common.arrays import Array
from leakgauge_models.common.console import say
from leakgauge_models.common.errors import LeakgaugeError, choose, some_of
from leakgauge_models.common.seeds import rng_for
from leakgauge_models.common.settings import Settings
from leakgauge_models.common.storage import digest

__all__ = ["Array", "LeakgaugeError", "Settings", "choose", "digest", "rng_for", "say", "some_of"]
