"""Rules of the source that neither ruff nor the import contracts can state."""

import importlib
import inspect
import re

import pytest

import leakgauge
from helpers import ROOT

TAKERS = sorted(set(leakgauge.__all__) - {"Estimate", "LeakgaugeError", "Report", "Run"})
ASKS_THE_KIND = r"\bis_image\b|are_cells|ndim == [34]|shape\) [!=]= 3|isinstance\(.*(Images|Tables)"


@pytest.mark.parametrize("name", TAKERS)
def test_a_public_function_documents_each_parameter(name):
    function = getattr(leakgauge, name)
    documented = re.findall(r"^    (\w+): \S", inspect.getdoc(function), re.MULTILINE)
    assert sorted(documented) == sorted(inspect.signature(function).parameters)


def test_harden_takes_what_audit_takes():
    audit, harden = (inspect.signature(f).parameters for f in (leakgauge.audit, leakgauge.harden))
    assert {name: harden.get(name) for name in audit} == {**audit}


def test_only_inputs_asks_which_kind_a_record_is():
    files = [
        *ROOT.glob("attacker/**/*.py"),
        *ROOT.glob("models/**/*.py"),
        *ROOT.glob("service/**/*.py"),
    ]
    asking = {file.parent.name for file in files if re.search(ASKS_THE_KIND, file.read_text())}
    assert asking == {"inputs"}


@pytest.mark.parametrize(
    "name",
    [
        "growth",
        "hardening",
        "language_models",
        "matching",
        "misread",
        "rest",
        "searching",
        "serving",
        "training",
        "worst_requests",
    ],
)
def test_the_benchmarks_import_only_what_exists(name):
    assert importlib.import_module(f"benchmarks.{name}").__doc__
