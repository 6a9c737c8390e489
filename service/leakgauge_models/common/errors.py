"""Failures that a user can mend."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from pydantic import ValidationError

T = TypeVar("T")


class LeakgaugeError(Exception):
    """An expected failure. Its message gives the cause and the remedy."""


class UnknownLabels(LeakgaugeError):
    """Records have labels that are not among a model's classes."""


def choose(kind: str, name: str, registry: Mapping[str, T]) -> T:
    if name not in registry:
        raise LeakgaugeError(f"Unknown {kind} {name!r}. Choose from: {', '.join(registry)}.")
    return registry[name]


def some_of(names: Iterable[object], maximum: int = 3) -> str:
    """Quote the first few names, so that a message stays short however many there are."""
    listed = [str(name) for name in names]
    shown = ", ".join(repr(name[:60]) for name in listed[:maximum])
    return shown if len(listed) <= maximum else f"{shown} and {len(listed) - maximum:,} more"


def describe(error: BaseException) -> str:
    """One line on an error in a user's code or model."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"


def explain(error: ValidationError) -> str:
    """Name each bad key, without its value: that may be a secret."""
    problems = []
    for problem in error.errors()[:5]:
        key = ".".join(str(part) for part in problem["loc"])
        text = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            problems.append(f"unknown key '{key}'")
        else:
            problems.append(f"{key}: {text}" if key else text)
    return "; ".join(problems)
