"""An audit that e16b563 began goes on with its own runs, and pays for no reply again."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import leakgauge
from helpers import opened
from leakgauge_models.data import load_data
from leakgauge_models.tasks import Classification
from leakgauge_service.log.reading import read_entries
from released import interrupted_audit as example
from released.reading import models, newer_libraries

STORED = Path(__file__).with_name("format-1-interrupted")
PAID_BEFORE = 15 + 48 + 102  # by the checks, the top of the ranking, and the run that was cut short


@newer_libraries
@pytest.mark.usefixtures("in_process")
def test_it_goes_on_with_the_runs_that_it_began(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "copy"))
    for file in example.INPUTS:
        shutil.copy(file, file.name)
    members, references = load_data("members.csv"), models("audit")

    def audited(out):
        running = serve(
            opened("model.skops", members), members, limits={"max_rows": example.MAX_ROWS}
        )
        runs = leakgauge.audit(running.address, **example.AUDIT | {"out": out}).figures["runs"]
        entries = read_entries(running.core.log.path)
        scored = sum(entry["rows"] for entry in entries if entry["endpoint"] == "score")
        return {run["name"]: run["leakage"]["auc"] for run in runs}, scored

    # As in a later release, whose usual methods are others.
    later = replace(Classification.usual_methods, with_references=("rmia", "lira"))
    monkeypatch.setattr(Classification, "usual_methods", later)
    resumed, paid_now = audited("audit")
    fresh, paid_afresh = audited("fresh")
    assert list(resumed) == [
        "learned-top",
        "lira-top",
        "learned",
        "lira",
        "rmia",
        "loss",
        "label-walk",
    ]
    assert resumed["lira"] == fresh["lira"]
    assert paid_afresh - paid_now == PAID_BEFORE
    assert models("audit") == references
