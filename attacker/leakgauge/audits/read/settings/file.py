"""Reads a settings file. No key is passed over in silence, since it may be a release gate."""

import re
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leakgauge.audits.read.settings import keys, values
from leakgauge.audits.read.settings.keys import (
    ABOUT,
    AUDIT,
    HARDEN,
    KEYS,
    MODEL_OPTIONS,
    TABLE_OPTIONS,
    spelt,
)
from leakgauge.audits.read.settings.paths import from_folder
from leakgauge.reports.about import About
from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.storage import read_text
from leakgauge_models.data import TableOptions
from leakgauge_models.runtimes import ModelOptions

_MAX_BYTES = 2**20
_OPTIONS: dict[str, type[ModelOptions | TableOptions]] = {
    MODEL_OPTIONS: ModelOptions,
    TABLE_OPTIONS: TableOptions,
}
# Each of these is a list of lines, or a table whose keys and values are joined into such lines.
_LINES = {"keep": "=", "headers": ": "}

Pairs = Iterable[tuple[str, Any]]


@dataclass(frozen=True)
class SettingsFile:
    """What a settings file says to one command."""

    arguments: dict[str, Any]  # of the command's function, with paths that hold from here
    must_be_given: list[str]  # the arguments and model options that could not be stored
    import_from: list[Path]  # where module:function is looked for
    skipped: list[str]  # the keys outside [harden] that an audit has no use for


def read_settings(path: Path, command: str) -> SettingsFile:
    """Checks the whole file, and gives what it says to `audit` or to `harden`."""
    text = read_text(path, _MAX_BYTES)
    try:
        return _for_command(_parsed(text), command, path.parent)
    except LeakgaugeError as error:
        raise LeakgaugeError(f"{path}: {error}") from None


def _parsed(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else text.rpartition("\n")[2]
        cause = _likely_cause(line, str(error))
        raise LeakgaugeError(f"It is not valid TOML: {error}. {cause}") from None


def _likely_cause(line: str, error: str) -> str:
    """Says how to mend a line. It is not quoted, since it may hold a secret."""
    if "overwrite" in error or "twice" in error:
        return "A key or a table is given twice. Give several values as a list, in brackets."
    if "\\" in line:
        return f"{values.BACKSLASHES} Write a path with /, or put the text in single quotes."
    if re.search(r"[^\S \t]|[\u200b\ufeff]", line):
        return "That line has a no-break space or another hidden character. Type it again."
    if line.startswith("```"):
        return "Remove the lines of backticks, which came with a copy from a page."
    if re.search("[“”„‘’]", line):
        return "Use straight quotes, and not the curly ones of a word processor."
    return 'Write each line as key = "value", with any text or percentage in quotes.'


def _for_command(document: dict[str, Any], command: str, folder: Path) -> SettingsFile:
    if not document:
        raise LeakgaugeError("It holds no settings.")
    written = _named(document.items(), KEYS)
    if keys.PART_OF in written:
        raise LeakgaugeError(
            "This audit was a part of `leakgauge harden`, which adds attacks and trains references "
            "in its own way. To repeat it, give `leakgauge harden` the settings in the folder "
            "above."
        )
    tables = {}
    for name in _among(written, AUDIT, HARDEN):
        tables[name] = _command_table(name, written.pop(name))
    arguments = _arguments(written)

    skipped = _among(arguments, *keys.ONLY_FOR_HARDEN) if command == AUDIT else []
    ambiguous = _among(arguments, *keys.WITH_TWO_MEANINGS)
    if ambiguous and (tables or skipped):
        raise LeakgaugeError(
            f"{spelt(ambiguous[0])} means one thing to audit and another to harden, and this file "
            "has keys for one of them alone. Put it in the table [audit] or [harden]."
        )
    arguments = {name: value for name, value in arguments.items() if name not in skipped}
    own = tables.get(command, {})
    if twice := [name for name in _among(own, *keys.ONLY_FOR_HARDEN) if name in arguments]:
        raise LeakgaugeError(f"{spelt(twice[0])} is given both in [harden] and above it. Keep one.")
    arguments |= own

    needed = [(name, None) for name in arguments.pop(keys.MUST_BE_GIVEN, [])]
    import_from = [folder / each for each in arguments.pop(keys.IMPORT_FROM, ["."])]
    return SettingsFile(
        arguments=from_folder(folder, arguments),
        must_be_given=list(_named(needed, [*KEYS, *ModelOptions.model_fields])),
        import_from=import_from,
        skipped=[spelt(name) for name in skipped],
    )


def _among(given: Collection[str], *names: str) -> list[str]:
    return [name for name in names if name in given]


def _command_table(command: str, table: Any) -> dict[str, Any]:
    return _arguments(_named(_table(table, command).items(), keys.IN_TABLE_OF[command], command))


def _arguments(written: dict[str, Any]) -> dict[str, Any]:
    """Reads each value, and gathers the options of the model and of the tables."""
    arguments: dict[str, Any] = {}
    for mapping in _among(written, *_OPTIONS):
        arguments[mapping] = _options(mapping, written[mapping])
    for name, value in written.items():
        if name == ABOUT:
            arguments[name] = _about(value)
        elif name in _LINES and isinstance(value, dict):
            arguments[name] = _lines(name, value)
        elif into := KEYS[name].into:
            options = arguments.setdefault(into, {})
            if name in options:
                raise LeakgaugeError(f"{spelt(name)} is also given in [{spelt(into)}]. Keep one.")
            options[name] = KEYS[name].read(value, spelt(name))
        elif name not in _OPTIONS:
            arguments[name] = KEYS[name].read(value, spelt(name))
    for mapping in _among(arguments, *_OPTIONS):
        _OPTIONS[mapping].checked(arguments[mapping], "Bad option")
    return arguments


def _options(mapping: str, value: Any) -> dict[str, Any]:
    """Reads a table of options, or the flag's own form, which is lines of NAME=VALUE."""
    pairs: list[tuple[str, Any]] = []
    if isinstance(value, dict):
        pairs += value.items()
    else:
        for line in values.several(values.text)(value, spelt(mapping)):
            key, equals, written = line.partition("=")
            if not equals:
                raise LeakgaugeError(f'Write each {spelt(mapping)} as "NAME=VALUE".')
            pairs.append((key, written.strip(" ")))
    options = _named(pairs, _OPTIONS[mapping].model_fields, mapping)
    for name in _among(options, *KEYS):
        options[name] = KEYS[name].read(options[name], spelt(name))
    return options


def _lines(name: str, table: dict[str, Any]) -> list[str]:
    joiner = _LINES[name]
    _require_no_setting(table, name, f'{spelt(name)} = ["NAME{joiner}VALUE"]')
    return [f"{key}{joiner}{values.text(value, spelt(name))}" for key, value in table.items()]


def _about(table: Any) -> dict[str, Any]:
    about = _named(_table(table, ABOUT).items(), About.model_fields, ABOUT)
    if isinstance(about.get("class_names"), dict):
        as_pairs = 'class-names = [["CLASS", "plain name"]]'
        _require_no_setting(about["class_names"], "about.class_names", as_pairs)
    About.checked(about, "In [about]")
    return about


def is_setting(key: str) -> bool:
    """Whether a name of the owner's own, such as a class's, could be taken for a stray key."""
    return keys.name_of(key, [*KEYS, *About.model_fields]) is not None


def _require_no_setting(table: Mapping[str, Any], name: str, other_form: str) -> None:
    """Refuses a key that has landed in a table whose keys are the owner's own words."""
    if strays := [key for key in table if is_setting(key)]:
        raise LeakgaugeError(
            f"{_strayed(strays[0], name)} If it does belong there, write {other_form}."
        )


def _table(value: Any, name: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise LeakgaugeError(f"{name} is a table. Write [{name}] on a line, and its keys below it.")
    return value


def _named(pairs: Pairs, names: Collection[str], table: str | None = None) -> dict[str, Any]:
    """Gives the values by the names that their keys mean. `table` is None at the top."""
    found: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for key, value in pairs:
        name = keys.name_of(key, names)
        if name is None:
            raise LeakgaugeError(_unknown(key, value, names, table))
        if name in found:
            raise LeakgaugeError(
                f"{spelt(name)} is given twice, as {some_of([spellings[name]])} and as "
                f"{some_of([key])}. Keep one."
            )
        found[name], spellings[name] = value, key
    return found


def _unknown(key: str, value: Any, names: Collection[str], table: str | None) -> str:
    if table is not None and keys.name_of(key, KEYS):
        return _strayed(key, table)
    for home, options in ((ABOUT, About), (MODEL_OPTIONS, ModelOptions)):
        if keys.name_of(key, options.model_fields):
            return f"{some_of([key])} belongs in the table [{spelt(home)}]."

    kind = "table" if isinstance(value, dict) else "key"
    place = "" if table is None else f" in [{spelt(table)}]"
    # A misspelt key may also have strayed, so those of the top are considered too.
    name = keys.nearest(key, [*names, *KEYS], likeness=0.8) or keys.nearest(key, names)
    assert name is not None
    message = f"Unknown {kind} {some_of([key])}{place}. The nearest is '{spelt(name)}'"
    if name not in names:
        return f"{message}, which goes above the first table."
    if isinstance(value, dict) and any(keys.name_of(inner, KEYS) for inner in value):
        return f"{message}. Keys that are flags need no table, and go above the first one."
    return f"{message}."


def _strayed(key: str, table: str) -> str:
    return (
        f"{some_of([key])} is written after [{spelt(table)}], and so is in that table. "
        "Move it above that line, and above any other table that it is not part of."
    )
