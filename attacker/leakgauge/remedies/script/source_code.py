"""Values as Python source. Whatever a user's text holds, it stays text."""

import importlib
import inspect
import math
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from leakgauge_models.runtimes.estimators.clones import SEED_SETTINGS
from leakgauge_models.runtimes.user_code import is_from_library

_WIDTH = 88  # as ruff and black have it
_INDENT = 4
# What scikit-learn's clone() copies besides an estimator's parameters.
_BESIDE_PARAMETERS = ("_sklearn_output_config", "_metadata_request")


class NoSource(Exception):
    """A value that cannot be written as source."""


@dataclass(frozen=True)
class Code:
    """Source that is written as it is, such as the name of a variable."""

    text: str


@dataclass(frozen=True)
class Beside:
    """A path in the script's own folder, which the script calls HERE."""

    name: str


@dataclass(frozen=True)
class Call:
    """A call of a function that the script has imported."""

    function: str
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = field(default_factory=dict)


def source_of(value: Any, start: str = "", indent: int = 0, end: str = "") -> str:
    """Writes a value between `start` and `end`, on several lines if one would be too long."""
    margin = " " * indent
    line = f"{margin}{start}{_on_one_line(value)}{end}"
    if len(line) <= _WIDTH:
        return line
    inner = indent + _INDENT
    if isinstance(value, str):
        pieces = (" " * inner + _quoted(piece) for piece in _pieces(value, _WIDTH - inner))
        return "\n".join([f"{margin}{start}(", *pieces, f"{margin}){end}"])
    if (parts := _parts(value)) is None:
        return line
    opening, items, closing = parts
    lines = (source_of(item, name, inner, ",") for name, item in items)
    return "\n".join([f"{margin}{start}{opening}", *lines, f"{margin}{closing}{end}"])


def import_lines(imports: dict[str, list[str]]) -> list[str]:
    """Writes the statements that import these names from each module, in isort's order."""
    lines = []
    for module in sorted(imports, key=str.lower):
        names = sorted(imports[module], key=_import_order)
        line = f"from {module} import {', '.join(names)}"
        if len(line) > _WIDTH:
            line = source_of(tuple(map(Code, names)), f"from {module} import ")
        lines.append(line)
    return lines


def _import_order(name: str) -> tuple[bool, bool, str]:
    """Puts names in capitals first, then classes, then functions."""
    return not name.isupper(), not name[0].isupper(), name.lower()


def _on_one_line(value: Any) -> str:
    if parts := _parts(value):
        opening, items, closing = parts
        listed = ", ".join(name + _on_one_line(item) for name, item in items)
        if isinstance(value, tuple) and len(value) == 1:
            listed += ","
        return f"{opening}{listed}{closing}"
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Code):
        return value.text
    if isinstance(value, Beside):
        return f"HERE / {_quoted(value.name)}"
    if isinstance(value, str):
        return _quoted(value)
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if value is None or type(value) in (bool, int, float):
        return repr(value)
    raise NoSource(type(value).__name__)


def _parts(value: Any) -> tuple[str, list[tuple[str, Any]], str] | None:
    """Splits a collection or a call into its brackets and its items, each with what precedes it."""
    if isinstance(value, Call):
        named = [(f"{name}=", item) for name, item in value.keywords.items()]
        return f"{value.function}(", [*(("", item) for item in value.arguments), *named], ")"
    if isinstance(value, dict):
        return "{", [(f"{_on_one_line(key)}: ", item) for key, item in value.items()], "}"
    if isinstance(value, list):
        return "[", [("", item) for item in value], "]"
    if isinstance(value, tuple):
        return "(", [("", item) for item in value], ")"
    return None


def _quoted(text: str) -> str:
    literal = repr(str(text))
    has_quotes = "'" in text or '"' in text
    return literal if has_quotes else f'"{literal[1:-1]}"'


def _pieces(text: str, width: int) -> list[str]:
    """Cuts a text into pieces whose literals are at most so wide."""
    pieces = [""]
    for character in text:
        if len(_quoted(pieces[-1] + character)) > width:
            pieces.append("")
        pieces[-1] += character
    return pieces


class Constructors:
    """Turns an unfitted estimator into the calls that make it, and notes what they import."""

    def __init__(self) -> None:
        self._module_of: dict[str, str] = {}

    @property
    def imports(self) -> dict[str, list[str]]:
        """The names to import from each module."""
        names: dict[str, list[str]] = {}
        for name, module in self._module_of.items():
            names.setdefault(module, []).append(name)
        return names

    def spelt(self, value: Any) -> Any:
        """Returns the value with a Call for each estimator in it. Seeds become `seed`."""
        if isinstance(value, np.ndarray | pd.Index):
            value = value.tolist()
        if type(value) in (list, tuple):
            return type(value)(map(self.spelt, value))
        if type(value) is dict:
            return {key: self.spelt(item) for key, item in value.items()}
        if hasattr(value, "get_params") and not isinstance(value, type):
            return self._call(value)
        return Code(self._imported(value)) if callable(value) else value

    def _call(self, estimator: Any) -> Call:
        if any(getattr(estimator, name, None) for name in _BESIDE_PARAMETERS):
            raise NoSource("its constructor does not give all its settings")
        defaults = _defaults(type(estimator))
        keywords = {}
        for name, value in estimator.get_params(deep=False).items():
            if not name.isidentifier():
                raise NoSource(name)
            if name in SEED_SETTINGS:
                keywords[name] = Code("seed")
            elif name not in defaults or repr(value) != repr(defaults[name]):
                keywords[name] = self.spelt(value)
        return Call(self._imported(type(estimator)), keywords=keywords)

    def _imported(self, thing: Any) -> str:
        """Imports a library's class or function from the shortest path that has it."""
        name = getattr(thing, "__name__", "")
        parts = str(getattr(thing, "__module__", "")).split(".")
        if not (name.isidentifier() and is_from_library(parts[0])):
            raise NoSource(name)
        for count in range(1, len(parts) + 1):
            module = ".".join(parts[:count])
            if getattr(importlib.import_module(module), name, None) is not thing:
                continue
            if module == "builtins" or self._module_of.setdefault(name, module) == module:
                return name
        raise NoSource(name)


def _defaults(estimator_class: type) -> dict[str, Any]:
    # XGBoost's classes take most of their parameters as **kwargs, so only an instance shows them.
    with suppress(Exception):  # it may have parameters without a default
        return dict(estimator_class().get_params(deep=False))
    parameters = inspect.signature(estimator_class).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty}
