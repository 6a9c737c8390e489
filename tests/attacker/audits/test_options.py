"""`audit` and `harden` put every argument into their options, and both in the same way."""

import inspect
from dataclasses import replace
from unittest.mock import patch

import pytest

import leakgauge
from remedy_steps import harden_options

USUAL = {"model": "model.skops", "members": "in.csv", "non_members": "out.csv", "out": "report"}
# Any other argument takes a name, and is given one.
OTHER_VALUES = {
    "table_options": {"decimal": ","},
    "model_options": {"allow_pickle": True},
    "encoding": "windows-1252",
    "task": "regression",
    "methods": ["rmia"],
    "headers": {"X-Team": "privacy"},
    "fail_above_auc": 0.7,
    **dict.fromkeys(["fpr", "prior", "top", "fail_above", "fail_above_group"], "7%"),
    **dict.fromkeys(["epochs", "canaries", "pairs", "budget", "images", "seed", "workers"], 30),
    **dict.fromkeys(["epsilon", "delta", "price", "token_price"], 0.5),
    **dict.fromkeys(["accept_weak", "tls", "dry_run", "progress"], True),
}
# An argument that goes only with another, or only without one.
COMPANY = {"delta": {"epsilon": 1}, "predictions": {"model": None, "predictions": "saved.csv"}}


def audit_options(**arguments):
    with patch("leakgauge.audits.api.run_audit", lambda options: options):
        return leakgauge.audit(**arguments)


@pytest.mark.parametrize("name", inspect.signature(leakgauge.audit).parameters)
def test_no_argument_is_dropped(name):
    usual = USUAL | COMPANY.get(name, {})
    changed = usual | {name: OTHER_VALUES.get(name, "another")}
    options = audit_options(**changed)
    assert options != audit_options(**usual)

    # The ε that is a claim to `audit` is a goal to `harden`.
    for_harden, goal = harden_options(**changed)
    assert for_harden == replace(options, claim=None)
    assert goal.privacy == options.claim
