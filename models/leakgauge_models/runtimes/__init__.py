"""An owner's own model, from a file, a function or a server, as a Classifier."""

from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.base import MANY_UNKNOWN, ModelOptions, Remark, Runtime
from leakgauge_models.runtimes.formats import FORMATS, open_runtime, runtime_of
from leakgauge_models.runtimes.text.vocabulary import BaseOptions
