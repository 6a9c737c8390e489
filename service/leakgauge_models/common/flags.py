"""Flags that both command lines have."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

Data = Annotated[
    str,
    Option("--data", metavar="DATA", help="A data set's name, a table, an .npz, or a folder."),
]
Arch = Annotated[
    str | None, Option(metavar="NAME", help="mlp, cnn, resnet18 or another architecture.")
]
Preset = Annotated[
    str | None, Option(metavar="NAME", help="The recipe for --arch: standard or well-generalised.")
]
RecipeFile = Annotated[
    Path | None, Option(metavar="FILE", help="In place of --arch, such as TARGET/recipe.json.")
]
Epochs = Annotated[int | None, Option(metavar="N", min=1, help="In place of the recipe's.")]
Seed = Annotated[int, Option(metavar="N", help="Decides every random choice.")]

Label = Annotated[str | None, Option("--label", metavar="COLUMN", help="A table's labels.")]
Id = Annotated[
    str | None, Option("--id", metavar="COLUMN", help="A table's ids. Default: id, or row numbers.")
]
Text = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="A column that is text, though it has digits.")
]
Missing = Annotated[list[str] | None, Option(metavar="TEXT", help="A spelling of a missing cell.")]
Decimal = Annotated[str | None, Option(metavar=".|,", help="A CSV file's decimal mark.")]

Classes = Annotated[
    str | None, Option(metavar="A,B,C", help="The model's classes, in the order of its outputs.")
]
Outputs = Annotated[
    str | None, Option(metavar="KIND", help="What it gives: probabilities, logits or labels.")
]
Trust = Annotated[
    list[str] | None, Option(metavar="TYPE", help="A type that a skops file may load.")
]
AllowPickle = Annotated[
    bool, Option("--allow-pickle", help="Load a joblib or pickle file, which runs its code.")
]
ModelOption = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=VALUE", help="pixels, mean, deviation, channels-last, shape, output or batch."
    ),
]


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value}


def named_values(pairs: list[str] | None, flag: str) -> dict[str, Any]:
    values = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not equals:
            raise BadParameter(f"write {name}=VALUE.", param_hint=flag)
        values[name.strip().lower().replace("-", "_")] = value.strip()
    return values


def of_model(pairs: list[str] | None, **flags: Any) -> dict[str, Any]:
    return named_values(pairs, "--model-option") | given(**flags)
