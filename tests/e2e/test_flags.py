"""The commands' flags agree with the Python functions' parameters, and the help is sound."""

import inspect
import re
import shlex
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import leakgauge
from helpers import ROOT
from leakgauge import cli as client
from leakgauge_models.cli.flags import Flag, Group, into, keyword_arguments
from leakgauge_models.cli.program import Program
from leakgauge_models.cli.shared_flags import MODEL_OPTION
from leakgauge_models.data import TableOptions
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training import resolve_recipe
from leakgauge_service import cli as service
from leakgauge_service.config import Limits, ServiceConfig
from leakgauge_service.frontends.operator_calls import Operator

PROGRAMS = {program.name: program for program in (client.program, service.program)}
COMMANDS = [(program, name) for program in PROGRAMS for name in PROGRAMS[program].commands]

# The flags that a command's function does not take. The dry run of an attack is `estimate`.
ONLY_IN_THE_COMMAND = {"demo": {"keep_serving"}, "attack": {"dry_run"}}
# Commands always show their progress, and take `about` only from a settings file.
ONLY_IN_PYTHON = {"progress", "about"}
OTHER_DEFAULTS = {
    ("attack", "out"),  # --dry-run needs none
    ("attack", "reuse"),  # a flag that can be repeated is None where it is left out
    ("traffic", "client"),  # the function also takes a target object, which has its own name
}


def arguments_of(command):
    return {flag.mapping or flag.name for flag in command.flags}


def parameters_of(function):
    return inspect.signature(function).parameters


def printed(program, *words):
    done = CliRunner().invoke(PROGRAMS[program].app, words, prog_name=program, terminal_width=80)
    assert done.exit_code == 0, done.output
    return done.stdout


@pytest.mark.parametrize("name", client.program.commands)
def test_a_command_and_its_function_take_the_same_names(name):
    arguments = arguments_of(client.program.commands[name])
    parameters = set(parameters_of(getattr(leakgauge, name)))
    assert arguments - parameters == ONLY_IN_THE_COMMAND.get(name, set())
    assert parameters - arguments <= ONLY_IN_PYTHON


@pytest.mark.parametrize("name", client.program.commands)
def test_a_command_and_its_function_have_the_same_defaults(name):
    parameters = parameters_of(getattr(leakgauge, name))
    for flag in client.program.commands[name].flags:
        if flag.mapping or flag.name not in parameters or (name, flag.name) in OTHER_DEFAULTS:
            continue
        default = inspect.Parameter.empty if flag.is_required else flag.default
        if isinstance(default, Path):
            default = str(default)
        assert default == parameters[flag.name].default, flag.typed_as


def test_an_estimate_takes_all_that_an_attack_does_but_where_to_write():
    attack, estimate = parameters_of(leakgauge.attack), parameters_of(leakgauge.estimate)
    assert set(attack) - set(estimate) == {"out", "overwrite"}
    assert all(estimate[name].default == attack[name].default for name in estimate)


@pytest.mark.parametrize("name", service.program.commands)
def test_a_command_of_the_service_takes_each_of_its_flags(name):
    command = service.program.commands[name]
    bound = inspect.signature(command.work).bind(**dict.fromkeys(arguments_of(command)))
    assert set(bound.arguments.get("recipe_arguments", ())) <= set(parameters_of(resolve_recipe))
    assert set(bound.arguments.get("connection", ())) <= set(parameters_of(Operator))


@pytest.mark.parametrize(("program", "name"), COMMANDS)
def test_a_flag_that_goes_into_a_mapping_is_one_of_its_keys(program, name):
    keys = {
        "limits": Limits.model_fields,
        "model_options": ModelOptions.model_fields,
        "settings": ServiceConfig.model_fields,
        "table_options": TableOptions.model_fields,
    }
    for flag in PROGRAMS[program].commands[name].flags:
        if flag.mapping and not flag.takes_pairs:
            assert flag.name in keys[flag.mapping]


def test_a_flag_that_nothing_takes_is_an_error():
    program = Program("program", "It has one command.", example="program work")

    @program.command("Commands", (Group("Options", Flag("stray", int, "N", "Unused.")),), "")
    def work():
        """Takes nothing."""

    with pytest.raises(TypeError, match="stray"):
        CliRunner().invoke(program.app, ["work"], catch_exceptions=False)


def test_a_mapping_keeps_zero_and_leaves_out_what_was_not_given():
    values = {"batch": 0, "shape": None, "array": False, "trust": [], "output": "first"}
    flags = into("model_options", *(Flag(name, str, "", "") for name in values))
    values["model_option"] = ["Channels-Last = true", "output=second"]
    assert keyword_arguments([*flags, MODEL_OPTION], values) == {
        "model_options": {"batch": 0, "output": "first", "channels_last": "true"}
    }


@pytest.mark.parametrize(("program", "name"), COMMANDS)
def test_help_fits_80_columns_shows_each_flag_and_ends_with_an_example(program, name):
    text = printed(program, name, "--help")
    assert max(map(len, text.splitlines())) <= 80 and text.isascii()
    for flag in PROGRAMS[program].commands[name].flags:
        assert flag.help.endswith(".")
        shown = flag.placeholder if flag.is_positional else flag.typed_as
        assert flag.is_hidden == (f"\n  {shown}" not in text)
    assert f"\n  {program} {name}" in text.rpartition("\nExample:")[2]


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_lists_its_commands_and_gives_its_version(program):
    text = printed(program, "--help")
    assert max(map(len, text.splitlines())) <= 80
    assert all(f"\n  {name} " in text for name in PROGRAMS[program].commands)
    assert printed(program, "--version") == f"{program} {version('leakgauge')}\n"


@pytest.mark.parametrize(("program", "name"), COMMANDS)
def test_an_example_parses_and_its_files_are_in_the_repository(program, name):
    example = PROGRAMS[program].commands[name].example
    for line in example.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words and words[0] in PROGRAMS:
            command = get_command(PROGRAMS[words[0]].app).commands[words[1]]
            command.make_context(words[1], words[2:])
    assert all((ROOT / path).exists() for path in re.findall(r"(?:examples|studies)/\S+", example))


@pytest.mark.parametrize(
    ("program", "name", "meaning"),
    [
        ("leakgauge", "audit", "A claim to be tested"),
        ("leakgauge", "harden", "A goal to train to"),
        ("leakgauge", "rank", "A goal to train to"),
        ("leakgauge-service", "train", "A goal to train to"),
    ],
)
def test_help_says_whether_epsilon_is_a_claim_or_a_goal(program, name, meaning):
    assert re.search(rf"--epsilon E +{meaning}", printed(program, name, "--help"))
