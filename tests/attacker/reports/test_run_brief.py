"""The officer's summary of runs of `attack`, for every kind of outcome."""

import shutil

import numpy as np
import pytest

import leakgauge
from leakgauge import LocalTarget
from leakgauge_models.data.membership import write_membership
from officers import assert_fit_for_an_officer, first_screen, stored_brief, whole_sheet


@pytest.fixture
def run(world, tmp_path):
    def make(name="my-trial", model=None, **settings):
        given = {"method": "lira", "fpr": "5%", "top": 300, "references": world.refs, **settings}
        target = given.pop("target", None) or LocalTarget(model or world.target)
        return leakgauge.attack(target, out=tmp_path / name, **given)

    return make


@pytest.fixture
def brief(world, tmp_path):
    """Reports on runs. The truth is a copy, which holds for any model."""
    copy = shutil.copy(world.truth, tmp_path / "truth.csv")

    def make(*runs, truth=copy):
        made = stored_brief(leakgauge.report(runs, truth=truth, out=tmp_path / "out").figures)
        assert_fit_for_an_officer(made)
        assert "my-trial" not in whole_sheet(made) and "no audit" in made.caution
        return made

    return make


def test_a_leak_is_given_with_the_runs_own_counts_and_what_the_service_saw(
    world, serve, run, brief
):
    watched = run(target=serve(world.target).address)
    made = brief(watched)
    member = world.member(watched.ids)
    found, wrong = (watched.flagged & member).sum(), (watched.flagged & ~member).sum()
    assert made.verdict == "The model leaks" and made.tone in ("grave", "concerning")
    assert f"picked out {found} of the 500 records" in made.how_bad
    assert f"wrongly picked {wrong} of the {(~member).sum()} unused" in made.how_bad
    assert "It raised an alarm, and did not block" in whole_sheet(made)
    assert "tried only some of the records" in whole_sheet(made)
    assert list(made.identity.values()) == [watched.manifest.target.fingerprint]


def test_finding_nothing_does_not_look_mild(world, run, brief):
    made = brief(run(model=world.stranger, budget=200))
    assert (made.verdict, made.tone) == ("These attacks found no leak", "unknown")
    assert "proves little" in made.caution and "cut short" in whole_sheet(made)
    assert made.coverage[0]["extent"] == "partly tested"


def test_unchecked_guesses_are_no_measurement(world, run, brief, tmp_path):
    write_membership(tmp_path / "all.csv", world.candidates.ids, np.ones(1000, bool))
    one = run()
    for truth, why in (None, "unchecked"), (tmp_path / "all.csv", "must try both"):
        made = brief(one, truth=truth)
        assert (made.verdict, made.tone) == ("Leakage was not measured", "unknown")
        assert why in made.how_bad and made.coverage[0]["extent"] == "not tested"


def test_a_leak_with_no_sound_count_still_is_one(run, brief):
    made = brief(run(threshold=1e9))
    assert (made.verdict, made.tone) == ("The model leaks", "concerning")
    assert "None singled out enough" in made.how_bad


def test_twenty_runs_on_two_models_fit_and_say_so(world, run, brief, tmp_path):
    one = run().path
    copies = [shutil.copytree(one, tmp_path / f"{'長' * 60}{number}") for number in range(19)]
    made = brief(*copies, run("other", model=world.stranger, budget=200))
    assert "The best of 20 attacks" in made.how_bad and "different models" in first_screen(made)
    assert made.subject == "2 different models" and made.identity == {}
