"""`audit` and `harden` put every argument into their options, and both in the same way."""

import inspect
from dataclasses import replace

import pytest

import leakgauge
from leakgauge.audits.read.settings.paths import PATHS
from leakgauge.audits.write.settings_text import audit_settings
from leakgauge.remedies.settings import harden_settings
from option_steps import audit_options
from remedy_steps import harden_options

USUAL = {"model": "model.skops", "members": "in.csv", "non_members": "out.csv", "out": "report"}
# Any other argument takes a name, and is given one.
OTHER_VALUES = {
    "table_options": {"decimal": ","},
    "model_options": {"allow_pickle": True},
    "encoding": "windows-1252",
    "task": "regression",
    "about": {"owner": "Claims team", "class_names": {1: "Readmitted", "top": "T-shirt"}},
    "methods": ["rmia"],
    "headers": ["X-Team: $TEAM"],
    "fail_above_auc": 0.7,
    **dict.fromkeys(["fpr", "prior", "top", "fail_above", "fail_above_group"], "7%"),
    **dict.fromkeys(["epochs", "canaries", "pairs", "budget", "images", "seed", "workers"], 30),
    **dict.fromkeys(["epsilon", "delta", "price", "token_price"], 0.5),
    **dict.fromkeys(["accept_weak", "tls", "dry_run", "progress"], True),
}
ARGUMENTS = [name for name in inspect.signature(leakgauge.audit).parameters if name != "settings"]
# An argument that goes only with another, or only without one.
ONE_TABLE = {"members": None, "non_members": None, "data": "all.csv", "split": "part"}
COMPANY = {
    "delta": {"epsilon": 1},
    "predictions": {"model": None, "predictions": "saved.csv"},
    "data": ONE_TABLE,
    "split": ONE_TABLE,
}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_no_argument_is_dropped(name):
    usual = USUAL | COMPANY.get(name, {})
    changed = usual | {name: OTHER_VALUES.get(name, "another")}
    options = audit_options(**changed)
    assert options != audit_options(**usual)

    # The ε that is a claim to `audit` is a goal to `harden`.
    for_harden, goal = harden_options(**changed)
    assert for_harden == replace(options, claim=None)
    assert goal.privacy == options.claim


def stored(text, options):
    options.out.mkdir(exist_ok=True)
    (options.out / "settings.toml").write_text(text, encoding="utf-8")
    return options.out / "settings.toml"


# The keys are tested with an endpoint, and the other two do not change what is written.
NOT_STORED = {"api_key", "operator_key", "dry_run", "progress"}


@pytest.mark.parametrize("name", [name for name in ARGUMENTS if name not in NOT_STORED])
def test_every_argument_is_stored(name, tmp_path):
    given = USUAL | COMPANY.get(name, {}) | {name: OTHER_VALUES.get(name, "another")}
    for path in PATHS:
        if given.get(path):
            given[path] = str(tmp_path / given[path])

    options = audit_options(**given)
    assert audit_options(settings=stored(audit_settings(options), options)) == options

    goals = {
        "keep": {"brier": 0.02, "r2": None},
        "cut_off": ">50K=80%",
        "max_accuracy_drop": 1 / 30,
    }
    options, goal = harden_options(**given, **goals)
    assert harden_options(settings=stored(harden_settings(options, goal), options)) == (
        options,
        goal,
    )
