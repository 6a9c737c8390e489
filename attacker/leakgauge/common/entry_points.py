"""What every public function promises: its caller's state is kept, and failures are ours."""

import inspect
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec, TypeVar, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic_core import SchemaError

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.seeds import preserving_generators

P = ParamSpec("P")
T = TypeVar("T")


def entry_point(function: Callable[P, T]) -> Callable[P, T]:
    """Keeps the global generators and the import path, and names a file that cannot be used."""

    @wraps(function)
    def call(*arguments: P.args, **keywords: P.kwargs) -> T:
        try:
            with preserving_generators(), _preserving_imports():
                return function(*arguments, **keywords)
        except OSError as error:
            cause = f"Cannot use {error.filename}: {error.strerror}." if error.filename else error
            raise LeakgaugeError(str(cause)) from None
        except (TypeError, AttributeError) as error:
            # Only after a failure, since many types that are not declared work well.
            if mistake := _mistyped(function, arguments, keywords):
                raise LeakgaugeError(mistake) from error
            raise

    return call


def _mistyped(function: Any, arguments: Any, keywords: Any) -> str | None:
    """What to say of the first argument that is not of its declared type."""
    hints = get_type_hints(function)
    config = ConfigDict(arbitrary_types_allowed=True, strict=True)
    # An unknown or missing argument is Python's own TypeError.
    bound = inspect.signature(function).bind(*arguments, **keywords).arguments
    for name, value in bound.items():
        try:
            TypeAdapter(hints[name], config=config).validate_python(value)
        except SchemaError:
            continue  # pydantic cannot check a Protocol, such as a target
        except ValidationError:
            wanted = re.sub(r"\w+\.", "", inspect.formatannotation(hints[name]))
            return f"{function.__name__}() takes `{name}` as {wanted}, not {type(value).__name__}."
    return None


@contextmanager
def preserving_modes(module: Any) -> Iterator[None]:
    """Puts each part of a torch module back in the mode that it was in."""
    was_training = module.training
    modes = [(part, part.training) for part in module.modules()]
    try:
        yield
    finally:
        if module.training != was_training:
            module.train(was_training)  # which a module may have overridden
        for part, training in modes:
            part.training = training


@contextmanager
def _preserving_imports() -> Iterator[None]:
    """Restores the import path and modules, which loading FILE.py:function changes."""
    path = list(sys.path)
    modules = dict(sys.modules)
    try:
        yield
    finally:
        sys.path[:] = path
        sys.modules.update(modules)
