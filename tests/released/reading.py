"""How the tests of stored examples read them."""

import csv
import json
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version
from typer.testing import CliRunner

from leakgauge_service.cli import app

# A library does not promise to read what a later release of it wrote.
newer_libraries = pytest.mark.skipif(
    Version(version("scikit-learn")) < Version("1.9")
    or Version(version("torch")) < Version("2.14"),
    reason="the examples hold files of scikit-learn 1.9 and torch 2.14",
)


def service_command(*arguments):
    done = CliRunner().invoke(app, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def logged(path="log/queries.sqlite"):
    return [*map(json.loads, service_command("log", path, "--format", "jsonl").splitlines())]


def models(folder):
    """A file that is written again is a new file, even with the same bytes."""
    found = [*Path(folder).glob("**/models/*"), *Path(folder).glob("**/model.safetensors")]
    assert found
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in found}


def table(path):
    with Path(path).open(newline="") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


def keys(document, path=""):
    """The path of every key, with a list's items taken together."""
    if isinstance(document, list):
        return {key for item in document for key in keys(item, f"{path}[]")}
    if not isinstance(document, dict):
        return set()
    inner = (keys(value, f"{path}/{name}") for name, value in document.items())
    return {f"{path}/{name}" for name in document}.union(*inner)
