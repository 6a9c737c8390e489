"""The layout of --help. It is plain text, so that it reads the same when it is piped."""

import textwrap
from collections.abc import Iterable, Sequence

from leakgauge_models.cli.flags import Flag, Group

_INDENT = "  "
_FLAG_COLUMN = 26
_COMMAND_COLUMN = 13


def paragraphs(text: str, width: int, indent: str = "") -> str:
    """Wraps each paragraph of a text. A flag such as --non-members is never split."""
    wrapper = textwrap.TextWrapper(
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )
    return "\n\n".join(wrapper.fill(" ".join(part.split())) for part in text.split("\n\n"))


def flag_section(group: Group, width: int) -> str:
    """Lays out a group's title, its note, and a row for each of its flags."""
    lines = [f"{group.title}:"]
    if group.note:
        lines.append(paragraphs(group.note, width, _INDENT) + "\n")
    for flag in group.flags:
        if not flag.is_hidden:
            lines.append(_row(_as_typed(flag), _explanation(flag), _FLAG_COLUMN, width))
    return "\n".join(lines)


def summary_section(title: str, summaries: Iterable[tuple[str, str]], width: int) -> str:
    """Lays out short names, such as those of commands, each with a sentence."""
    rows = [_row(name, summary, _COMMAND_COLUMN, width) for name, summary in summaries]
    return "\n".join([f"{title}:", *rows])


def example_section(example: str) -> str:
    """Lays out shell lines as they were written, so that they can be pasted."""
    return "Example:\n" + textwrap.indent(textwrap.dedent(example).strip(), _INDENT)


def usage_pieces(flags: Sequence[Flag]) -> list[str]:
    """Returns what follows a command's name in its usage line: all that must be given."""
    pieces = []
    for flag in flags:
        if flag.is_required:
            pieces.append(_as_typed(flag))
        elif flag.is_positional:
            pieces.append(f"[{_as_typed(flag)}]")
    return [*pieces, "[OPTIONS]"]


def usage(command: str, pieces: Sequence[str], width: int) -> str:
    """Lays out a usage line. A flag stays on the same line as its value."""
    lines = [f"Usage: {command}"]
    for piece in pieces:
        if len(f"{lines[-1]} {piece}") > width:
            lines.append(" " * len("Usage:"))
        lines[-1] += f" {piece}"
    return "\n".join(lines)


def _row(name: str, explanation: str, column: int, width: int) -> str:
    name = _INDENT + name
    wrapped = paragraphs(explanation, width, " " * column)
    if len(name) + 2 > column:
        return f"{name}\n{wrapped}"
    return name + wrapped[len(name) :]


def _as_typed(flag: Flag) -> str:
    if flag.is_positional:
        return flag.placeholder
    return f"{flag.typed_as} {flag.placeholder}".strip()


def _explanation(flag: Flag) -> str:
    sentences = [flag.help]
    if flag.default is not None and flag.value_type is not bool:
        sentences.append(f"Default: {flag.default}.")
    if flag.variable:
        sentences.append(f"It can also be set in ${flag.variable}.")
    return " ".join(sentences)
