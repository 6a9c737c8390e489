"""Failures that a user can mend."""

from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Any, TypeVar

from pydantic import ValidationError

T = TypeVar("T")
_LONGEST_NAME = 60
_LONGEST_ERROR = 300


class LeakgaugeError(Exception):
    """An expected failure. Its message gives the cause and the remedy."""


class UnknownLabels(LeakgaugeError):
    """Records have labels that are not among a model's classes."""


def choose(kind: str, name: str, registry: Mapping[str, T]) -> T:
    """Looks up a name that the user gave, and lists the choices if it is unknown."""
    if name not in registry:
        raise LeakgaugeError(f"Unknown {kind} {name!r}. Choose from: {', '.join(registry)}.")
    return registry[name]


def abridged(text: str, longest: int) -> str:
    """Shortens a text after its last whole word that fits, and marks the gap with an ellipsis."""
    if len(text) <= longest:
        return text
    whole_words = text[: longest + 1].rpartition(" ")[0].rstrip()
    if whole_words:
        return f"{whole_words} …"
    return f"{text[:longest]}…"  # one very long word, such as a hash


def some_of(names: Iterable[object], maximum: int = 3) -> str:
    """Quotes the first few names, so that a message stays short however many there are."""
    listed = [str(name) for name in names]
    shown = ", ".join(repr(abridged(name, _LONGEST_NAME)) for name in listed[:maximum])
    return shown if len(listed) <= maximum else f"{shown} and {len(listed) - maximum:,} more"


def describe(error: BaseException) -> str:
    """One line on an error in a user's code or model."""
    line = " ".join(str(error).split())
    return f"{type(error).__name__}: {abridged(line, _LONGEST_ERROR)}"


def as_sentence(text: str) -> str:
    """Ends a text with a full stop, which a library's message may or may not have."""
    return text if text.endswith((".", "?", "!", "…")) else f"{text}."


def explain(error: ValidationError) -> str:
    """Names each bad key, without its value: that may be a secret."""
    problems = []
    for problem in error.errors()[:5]:
        key = ".".join(str(part) for part in problem["loc"])
        text = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "path_type":
            text = "write a path, in quotes"
        if problem["type"] == "extra_forbidden":
            hint = " (keys have _ between words)" if "-" in str(problem["loc"][-1]) else ""
            problems.append(f"unknown key '{key}'{hint}")
        else:
            problems.append(f"{key}: {text}" if key else text)
    return "; ".join(problems)


class ModelFailed(LeakgaugeError):
    """A model failed. The message may quote inputs, so a service's callers get `public`."""

    # Of a server's answer, where there was one:
    is_refusal = False  # it refused, and so charged nothing
    reason = ""  # a leakgauge service's outcome
    retry_seconds: float | None = None

    def __init__(self, message: str, public: str = "the model failed on these inputs") -> None:
        super().__init__(message)
        self.public = public


class InputsRefused(ModelFailed):
    """The inputs are at fault, and not the model."""


class MultiLabel(ModelFailed):
    """A model gives several labels a record. Read as classes, they would hide what it learned."""

    def __init__(self, message: str, public: str = "the model is multi-label") -> None:
        super().__init__(message, public)

    @classmethod
    def since(cls, evidence: str, otherwise: str = "") -> "MultiLabel":
        """The refusal. `otherwise` is what to do if the evidence misleads."""
        message = (
            f"{evidence} leakgauge audits models that choose one class, and no multi-label model. "
            f"{otherwise}"
        )
        return cls(message.strip())


class NoSuchModel(ModelFailed):
    """An upstream lacks the model, or the version that was asked for."""


class ModelAway(ModelFailed):
    """An upstream that cannot be reached."""


class ModelBusy(ModelAway):
    """An upstream whose rate limit has been met."""


class ReplyBroken(ModelAway):
    """A request reached an upstream, or may have, and no whole reply came."""


class TooManyRows(ModelFailed):
    """An upstream refused a request for its size."""


class UpstreamError(ModelFailed):
    """An upstream's own error, which inputs in a form that it does not take can also cause."""


class ModelSlow(ModelFailed):
    """An upstream that missed the deadline."""


def optional_module(name: str, extra: str) -> Any:
    """Imports a module that only an extra of the package installs, or says how to install it."""
    try:
        return import_module(name)
    except ImportError:
        raise LeakgaugeError(
            f"This needs {name}. In a clone of leakgauge, run: pip install '.[{extra}]'"
        ) from None
