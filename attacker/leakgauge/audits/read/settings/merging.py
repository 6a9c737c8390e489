"""Gives a function the arguments of its settings file, where the caller gave none of her own."""

import inspect
import os
import re
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, Self, TypeVar

from leakgauge.audits.read.settings.file import SettingsFile, read_settings
from leakgauge.audits.read.settings.keys import ABOUT, MODEL_OPTIONS, TABLE_OPTIONS, spelt
from leakgauge.audits.read.settings.paths import importing, modules_among
from leakgauge_models.common import LeakgaugeError, say

P = ParamSpec("P")
T = TypeVar("T")
Arguments = dict[str, Any]
# Takes the file's arguments and the caller's, and gives those that come of both.
Combiner = Callable[[Arguments, Arguments], Arguments]

SECRETS = ("api_key", "operator_key")
_MAPPINGS = (MODEL_OPTIONS, TABLE_OPTIONS, ABOUT)
# An argument also overrides the keys that are another way to say the same thing.
_REPLACES = {
    "model": ("predictions",),
    "predictions": ("model",),
    "data": ("members", "non_members"),
    "members": ("data", "split"),
    "non_members": ("data", "split"),
    "arch": ("recipe", "like", "trainer"),
    "recipe": ("arch", "preset", "like", "trainer"),
    "like": ("arch", "preset", "recipe", "epochs", "trainer"),
    "trainer": ("arch", "preset", "recipe", "epochs", "like"),
}
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}", re.ASCII)


class SecretFromVariable(str):
    """A key that was read from the environment. Stored settings name its variable in its place."""

    variable: str

    @classmethod
    def read(cls, variable: str, key: str) -> Self:
        if not os.environ.get(variable):
            raise LeakgaugeError(
                f"The settings take {key} from the environment variable {variable}, which is "
                f"unset. Set it, or give --{key}."
            )
        secret = cls(os.environ[variable])
        secret.variable = variable
        return secret


def takes_settings(
    combine: Combiner | None = None,
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Fills a function's arguments from the file that its argument `settings` names.

    Only a wrapper can tell an argument that was left out from one that was given its default.
    None counts as left out, so that a caller who passes it on cannot drop a gate by mistake.
    """

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        with_keywords: Callable[..., T] = function

        @wraps(function)
        def call(*arguments: P.args, **keywords: P.kwargs) -> T:
            bound = inspect.signature(function).bind(*arguments, **keywords).arguments
            given = {name: value for name, value in bound.items() if value is not None}
            if "settings" not in given:
                return function(*arguments, **keywords)

            path = Path(given["settings"]).expanduser()
            file = read_settings(path, function.__name__)
            if file.skipped:
                note = f"These settings are only for harden: {', '.join(file.skipped)}."
                say(note, given.get("progress", False))
            kept = _not_overridden(file, given, path)
            merged = _merged(kept, given)
            if combine is not None:
                merged |= combine(file.arguments, given)
            with importing(modules_among(kept), file.import_from):
                return with_keywords(**merged)

        return call

    return decorate


def _not_overridden(file: SettingsFile, given: Arguments, path: Path) -> Arguments:
    """Gives the file's arguments that still count, or refuses if another audit would result."""
    overridden = {name for name in given if name not in _MAPPINGS}
    for name in given:
        overridden.update(_REPLACES.get(name, ()))

    has_one_table = "data" in file.arguments or "data" in file.must_be_given
    if has_one_table and ("members" in given) != ("non_members" in given):
        raise LeakgaugeError(
            f"{path} has both the members and the non-members in its data. To use other records, "
            "give both --members and --non-members, or --data."
        )

    options = [*file.arguments.get(MODEL_OPTIONS, ()), *given.get(MODEL_OPTIONS, ())]
    supplied = {*overridden, *file.arguments, *options}
    if lacking := [spelt(name) for name in file.must_be_given if name not in supplied]:
        raise LeakgaugeError(
            f"{path} could not store all that its audit was given, and would now make another "
            f"audit. Give again: {', '.join(lacking)}. The file's comments say what each was."
        )
    return {name: value for name, value in file.arguments.items() if name not in overridden}


def _merged(kept: Arguments, given: Arguments) -> Arguments:
    merged = kept | given
    for name in _MAPPINGS:
        if name in kept and isinstance(given.get(name), Mapping):
            merged[name] = {**kept[name], **given[name]}
    for name in SECRETS:
        if reference := _VARIABLE.fullmatch(kept.get(name, "")):
            merged[name] = SecretFromVariable.read(reference[1] or reference[2], spelt(name))
    return merged
