"""Runs an owner's own model, from a file, a function, an object or a server.

A model passes through three parts:

- `formats` finds the `ModelFormat` that can load it, and says how to add another.
- A `Runtime` (in `base`) calls it as its own library would.
- `ModelAdapter` (in `adapter`) makes that runtime a `Model`, which the rest of leakgauge uses.

What a user says about the model is in `options`.
"""

from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.base import ModelFormat, Runtime
from leakgauge_models.runtimes.formats import FORMATS, open_runtime, runtime_of
from leakgauge_models.runtimes.options import BaseOptions, ModelOptions
from leakgauge_models.runtimes.remarks import MANY_UNKNOWN, Remark
