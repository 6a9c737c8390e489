"""How a command declares its flags, and how their values become keyword arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from typer import BadParameter


@dataclass(frozen=True)
class Flag:
    """A flag, or a positional argument, of a command.

    Attributes:
        name: The keyword under which the command gets the value. `dry_run` is typed --dry-run.
        value_type: What the typed text is converted to. A flag whose type is a list can be
            repeated, and one whose type is bool takes no value.
        placeholder: What stands for the value in the help, such as FILE.
        help: Whole sentences. The help adds the default and the environment variable.
        default: The value where the flag is left out.
        minimum: The least number that is accepted.
        variable: An environment variable that can give the value.
        spelling: The flag as it is typed, where that does not follow from `name`.
        mapping: The command gets the value as an entry of the mapping of this name.
    """

    name: str
    value_type: Any
    placeholder: str
    help: str
    default: Any = None
    minimum: int | None = None
    variable: str | None = None
    spelling: str | None = None
    mapping: str | None = None
    is_required: bool = False
    is_positional: bool = False
    is_hidden: bool = False

    @property
    def typed_as(self) -> str:
        return self.spelling or "--" + self.name.replace("_", "-")

    @property
    def takes_pairs(self) -> bool:
        """Whether each value is NAME=VALUE, and so is an entry of `mapping` under its own name."""
        return self.placeholder == PAIR


PAIR = "NAME=VALUE"


def switch(name: str, help: str) -> Flag:
    """Declares a flag that takes no value, and is off unless it is given."""
    return Flag(name, bool, "", help, default=False)


def positional(name: str, value_type: Any, placeholder: str, help: str) -> Flag:
    """Declares an argument that must be given, and is known by its place."""
    return Flag(name, value_type, placeholder, help, is_required=True, is_positional=True)


def into(mapping: str, *flags: Flag) -> tuple[Flag, ...]:
    """Returns copies of flags whose values reach the command together, as one mapping."""
    return tuple(replace(flag, mapping=mapping) for flag in flags)


class Group:
    """Flags that the help shows under one title, with a note on what they have in common."""

    def __init__(self, title: str, *flags: Flag, note: str = "") -> None:
        self.title = title
        self.flags = flags
        self.note = note


def keyword_arguments(flags: Sequence[Flag], values: Mapping[str, Any]) -> dict[str, Any]:
    """Turns the parsed values into a command's arguments. Every flag ends up in one of them."""
    arguments: dict[str, Any] = {}
    for flag in flags:
        value = values[flag.name]
        if flag.mapping is None:
            arguments[flag.name] = value
            continue
        entries = arguments.setdefault(flag.mapping, {})
        if flag.takes_pairs:
            # A flag of its own, such as --classes, wins over a pair of the same name.
            arguments[flag.mapping] = _pairs(flag, value or []) | entries
        elif _was_given(value):
            entries[flag.name] = value
    return arguments


def _was_given(value: Any) -> bool:
    """Tells a value from the mark of a flag that was left out. The number 0 is a value."""
    return value is not None and value is not False and value not in ("", [])


def _pairs(flag: Flag, typed: Sequence[str]) -> dict[str, str]:
    pairs = {}
    for pair in typed:
        name, equals, value = pair.partition("=")
        if not equals:
            raise BadParameter(f"write {name}=VALUE.", param_hint=flag.typed_as)
        pairs[name.strip().lower().replace("-", "_")] = value.strip()
    return pairs
