"""Builds a program from commands and their flags. Typer does the parsing."""

import atexit
import gc
import inspect
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeVar

from typer import Argument, Exit, Option, Typer
from typer.core import TyperCommand, TyperGroup

from leakgauge_models.cli import help_text
from leakgauge_models.cli.flags import Flag, Group, keyword_arguments

Work = TypeVar("Work", bound=Callable[..., None])

_PROGRAM_FLAGS = (("--version", "Print the version."), ("--help", "Print this help."))
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@dataclass(frozen=True)
class Command:
    """A command. It has the name of the function that does its work, and that docstring as help."""

    work: Callable[..., None]
    section: str
    groups: tuple[Group, ...]
    example: str

    @property
    def flags(self) -> list[Flag]:
        return [flag for group in self.groups for flag in group.flags]

    @property
    def description(self) -> str:
        return inspect.getdoc(self.work) or ""

    @property
    def summary(self) -> str:
        return self.description.partition("\n\n")[0]

    def help(self, path: str, width: int) -> str:
        sections = [
            help_text.usage(path, help_text.usage_pieces(self.flags), width),
            help_text.paragraphs(self.description, width),
            *(help_text.flag_section(group, width) for group in self.groups),
            help_text.example_section(self.example),
        ]
        return "\n\n".join(sections)


class Program:
    """A program with several commands, such as `leakgauge`."""

    def __init__(self, name: str, description: str, example: str) -> None:
        self.name = name
        self.description = description
        self.example = example
        self.commands: dict[str, Command] = {}
        self.app = Typer(
            cls=_typer_group(self),
            callback=self._program_flags(),
            no_args_is_help=True,
            add_completion=False,
            pretty_exceptions_enable=False,
            rich_markup_mode=None,
        )

    def command(
        self, section: str, groups: tuple[Group, ...], example: str, only_given: bool = False
    ) -> Callable[[Work], Work]:
        """Makes a function a command, which the program's help lists under `section`.

        The function gets every flag as a keyword argument. So a flag that it does not take is a
        TypeError, and is never ignored. With `only_given`, it gets none of those that were left
        out, and so can tell them from one that was typed with its default value.
        """

        def add(work: Work) -> Work:
            command = Command(work, section, groups, example)
            flags = command.flags
            if only_given:
                flags = [replace(flag, default=None) for flag in flags]

            def run(**values: Any) -> None:
                arguments = keyword_arguments(flags, values)
                if only_given:
                    arguments = {name: got for name, got in arguments.items() if got is not None}
                work(**arguments)

            # Typer learns a command's flags from its function's signature.
            parameters = [_parameter(flag) for flag in flags]
            run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
            self.app.command(work.__name__, cls=_typer_command(command))(run)
            self.commands[work.__name__] = command
            return work

        return add

    def help(self, path: str, width: int) -> str:
        summaries: dict[str, list[tuple[str, str]]] = {}
        for name, command in self.commands.items():
            summaries.setdefault(command.section, []).append((name, command.summary))
        sections = [
            help_text.usage(path, ["COMMAND", "[OPTIONS]"], width),
            help_text.paragraphs(self.description, width),
            *(help_text.summary_section(title, rows, width) for title, rows in summaries.items()),
            help_text.summary_section("Options", _PROGRAM_FLAGS, width),
            help_text.example_section(self.example),
        ]
        return "\n\n".join(sections)

    def run(self) -> None:
        """Runs the command line. An expected failure is printed in one line, and exits with 1."""
        # Unwind on SIGTERM as on Ctrl-C, so that child processes are stopped.
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        # At the default of 700, the garbage collector takes a fifth of the time of the imports.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # or the exit would walk all that the libraries loaded
        try:
            self.app()
        except Exception as error:
            from leakgauge_models.common import LeakgaugeError, printable

            if not isinstance(error, LeakgaugeError | OSError):
                raise
            sys.exit(printable(f"Error: {error}"))

    def _program_flags(self) -> Callable[..., None]:
        """Returns a function whose signature tells Typer of the flags that precede a command."""

        def print_version(is_asked: bool) -> None:
            if is_asked:
                from importlib.metadata import version

                print(self.name, version("leakgauge"))
                raise Exit

        option = Option("--version", callback=print_version, is_eager=True)

        def flags(version: Annotated[bool, option] = False) -> None:
            pass

        return flags


def _parameter(flag: Flag) -> inspect.Parameter:
    """Describes a flag as Typer expects to find it in a signature."""
    if flag.is_positional:
        description = Argument(metavar=flag.placeholder)
    else:
        description = Option(
            flag.typed_as, min=flag.minimum, envvar=flag.variable, case_sensitive=False
        )
    return inspect.Parameter(
        flag.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if flag.is_required else flag.default,
        annotation=Annotated[flag.value_type, description],
    )


def _typer_command(command: Command) -> type[TyperCommand]:
    """Returns a class with which Typer prints our help, and our usage line above an error."""

    class WithOurHelp(TyperCommand):
        def format_help(self, ctx: Any, formatter: Any) -> None:
            formatter.write(command.help(ctx.command_path, formatter.width))

        def format_usage(self, ctx: Any, formatter: Any) -> None:
            pieces = help_text.usage_pieces(command.flags)
            formatter.write(help_text.usage(ctx.command_path, pieces, formatter.width))

    return WithOurHelp


def _typer_group(program: Program) -> type[TyperGroup]:
    """Returns a class with which Typer prints our help for the program as a whole."""

    class WithOurHelp(TyperGroup):
        def format_help(self, ctx: Any, formatter: Any) -> None:
            formatter.write(program.help(ctx.command_path, formatter.width))

    return WithOurHelp
