"""Rules of the source that neither ruff nor the import contracts can state."""

import importlib
import inspect
import re

import pytest

import leakgauge

PUBLIC = [getattr(leakgauge, name) for name in leakgauge.__all__]
# The functions and the targets. The other classes are results and errors, which nobody makes.
TAKERS = [each for each in PUBLIC if inspect.isfunction(each) or each.__name__.endswith("Target")]


@pytest.mark.parametrize("function", TAKERS, ids=lambda function: function.__name__)
def test_a_public_function_documents_each_parameter(function):
    documented = re.findall(r"^    (\w+): \S", inspect.getdoc(function), re.MULTILINE)
    assert sorted(documented) == sorted(inspect.signature(function).parameters)


def test_harden_takes_what_audit_takes():
    audit, harden = (inspect.signature(f).parameters for f in (leakgauge.audit, leakgauge.harden))
    assert {name: harden.get(name) for name in audit} == {**audit}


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
