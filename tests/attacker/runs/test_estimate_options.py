"""`attack` and `estimate` plan from the same options, so that an estimate is of that attack."""

import inspect
from contextlib import nullcontext

import pytest

import leakgauge
from leakgauge.runs import api

USUAL = {"target": "127.0.0.1:1", "method": "imia-pgd", "references": "refs", "cover": "cover.npz"}
# Any other argument takes a name, and is given one.
OTHER_VALUES = {
    "options": {"alpha": 0.01},
    "table_options": {"decimal": ","},
    "model_options": {"batch": 4},
    "headers": {"X-Team": "privacy"},
    "reuse": ["earlier"],
    "ranking": "loss",
    "disguise": "noise=0.05",
    "encoding": "windows-1252",
    "task": "regression",
    "fpr": "7%",
    **dict.fromkeys(["top", "budget", "stop_after", "iterations", "rehearsals", "seed"], 30),
    **dict.fromkeys(["threshold", "repeats", "cover_ratio", "clients", "wait"], 3),
    **dict.fromkeys(["tls", "trust_remote_code", "progress"], True),
}


class Planned(Exception):
    """Stops the work, and carries what it would have been planned from."""


def planned_from(function, **arguments):
    with pytest.raises(Planned) as stopped:
        function(**arguments)
    return stopped.value.args


@pytest.mark.parametrize("name", inspect.signature(leakgauge.estimate).parameters)
def test_both_take_each_argument_in_the_same_way(name, tmp_path, monkeypatch):
    def stop(*parts):
        raise Planned(*parts)

    monkeypatch.setattr(api, "plan_attack", stop)
    monkeypatch.setattr(api.Connection, "open", lambda _, target: nullcontext(target))
    changed = USUAL | {name: OTHER_VALUES.get(name, "another")}
    estimated = planned_from(leakgauge.estimate, **changed)
    assert estimated != planned_from(leakgauge.estimate, **USUAL)
    assert estimated == planned_from(leakgauge.attack, **changed, out=tmp_path)
