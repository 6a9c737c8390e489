"""What the two programs share. It imports little, so that --help is quick."""

import signal
import sys
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, BadParameter, Option, Typer

REQUIRED = Parameter.empty
T = TypeVar("T")


class FlagValues(dict[str, Any]):
    """A command's flags, by name."""

    def call(self, function: Callable[..., T], **more: Any) -> T:
        from leakgauge_models.common import gather

        return gather(function, self, **more)


def new_app(summary: str) -> Typer:
    return Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )


def run_app(app: Typer) -> None:
    # Unwind on SIGTERM as on Ctrl-C, so that child processes are stopped.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except Exception as error:
        from leakgauge_models.common import LeakgaugeError, printable

        if not isinstance(error, LeakgaugeError | OSError):
            raise
        sys.exit(printable(f"Error: {error}"))


def flag(name: str, kind: Any, meta: str, help: str, default: Any = None, **more: Any) -> Parameter:
    """Describes the flag --name, whose value is shown as `meta`. `more` is for typer."""
    spelling = "--" + more.pop("spelt", name).replace("_", "-")
    described = Annotated[kind, Option(spelling, metavar=meta or None, help=help, **more)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=described)


def switch(name: str, help: str, **more: Any) -> Parameter:
    return flag(name, bool, "", help, False, **more)


def argument(name: str, kind: Any, meta: str, help: str, default: Any = REQUIRED) -> Parameter:
    described = Annotated[kind, Argument(metavar=meta, help=help)]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=described)


def command(app: Typer, *flags: Parameter) -> Callable[[Callable[[FlagValues], None]], None]:
    """Makes a function a command. It gets the flags on tables and on models as a mapping each."""

    def add(work: Callable[[FlagValues], None]) -> None:
        def run(**given: Any) -> None:
            def stated(group: Sequence[Parameter]) -> dict[str, Any]:
                return {each.name: given[each.name] for each in group if given.get(each.name)}

            of_model = *MODEL[:-1], TASK, WEIGHTS
            model = named_values(given.get("model_option"), "--model-option") | stated(of_model)
            work(FlagValues(given, table_options=stated(CELLS), model_options=model))

        run.__signature__ = Signature(flags)  # type: ignore[attr-defined]
        app.command(work.__name__, help=work.__doc__)(run)

    return add


def named_values(pairs: list[str] | None, flag: str) -> dict[str, Any]:
    values = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not equals:
            raise BadParameter(f"write {name}=VALUE.", param_hint=flag)
        values[name.strip().lower().replace("-", "_")] = value.strip()
    return values


DATA = flag("data", str, "DATA", "A data set's name, a table, an .npz, or a folder.", REQUIRED)
SEED = flag("seed", int, "N", "Decides every random choice.", 0)
RECIPE = (
    flag("arch", str, "NAME", "mlp, cnn, resnet18 or another architecture."),
    flag("preset", str, "NAME", "The recipe for --arch: standard or well-generalised."),
    flag("recipe", Path, "FILE", "In place of --arch, such as TARGET/recipe.json."),
    flag("epochs", int, "N", "In place of the recipe's.", min=1),
)
DELTA = flag("delta", float, "D", "The δ that goes with --epsilon. Default: 1e-5.")
PRIVACY = flag("epsilon", float, "E", "Train by DP-SGD, to this ε."), DELTA
LABEL = flag("label", str, "COLUMN", "A table's labels.")
ID = flag("id", str, "COLUMN", "A table's ids. Default: id, or row numbers.")
INPUT = flag("input", str, "COLUMN", "The column of free text that is the model's whole input.")
CELLS = (
    INPUT,
    flag("text", list[str], "COLUMN", "A column that is text, though it has digits."),
    flag("missing", list[str], "TEXT", "A spelling of a missing cell."),
    flag("decimal", str, ".|,", "A CSV file's decimal mark."),
)
TABLE = LABEL, ID, *CELLS
_MODEL_OPTIONS = (
    "pixels, mean, deviation, channels-last, shape, output, batch, array or rounds; "
    "for text, context or learning-rate; for a URL, request, response, rows, name or timeout."
)
TASK = flag("task", str, "NAME", "classification, regression or language-model, if not clear.")
WEIGHTS = flag("weights", str, "FILE", "A state_dict or .safetensors file, for MODEL's module.")
BASE = flag("base", str, "MODEL", "The pretrained model that it was fine-tuned from.")
MODEL = (
    flag("classes", str, "A,B,C", "The model's classes, in the order of its outputs."),
    flag("outputs", str, "KIND", "What it gives: probabilities, logits or labels."),
    flag("trust", list[str], "TYPE", "A type that a skops file may load."),
    switch("allow_pickle", "Load a joblib or pickle file, which runs its code."),
    switch("trust_remote_code", "Run the code that comes with a Hugging Face model."),
    flag("model_option", list[str], "NAME=VALUE", _MODEL_OPTIONS),
)
TLS = (
    switch("tls", "Connect with TLS."),
    flag("ca_certificate", Path, "FILE", "Connect with TLS, trusting this certificate."),
)
_HEADER = "A header for the model's server or gateway. $VARIABLE is read from the environment."
HEADERS = flag("headers", list[str], "'NAME: VALUE'", _HEADER, spelt="header")
_OPERATORS = "A key with the operator scope, for exposure and blocks only."
OPERATOR_KEY = flag("operator_key", str, "KEY", _OPERATORS, envvar="LEAKGAUGE_OPERATOR_KEY")
