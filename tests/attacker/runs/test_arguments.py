"""The functions take what their commands' flags say, and show progress only when asked."""

import inspect

import pandas as pd
import pytest

import leakgauge
from helpers import opened, strict_json
from leakgauge import LeakgaugeError, LocalTarget
from text_models import sentences

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def notes(tmp_path):
    """A table whose texts are in a column that has to be named."""
    texts = [*sentences(12, 1, (3, 4)), *sentences(12, 2, (14, 15))]
    pd.DataFrame({"title": "A title", "note": texts}).to_csv(tmp_path / "notes.csv", index=False)
    return tmp_path / "notes.csv"


def test_estimate_takes_what_attack_takes():
    attack = dict(inspect.signature(leakgauge.attack).parameters)
    del attack["out"], attack["overwrite"]
    assert inspect.signature(leakgauge.estimate).parameters == attack


def test_input_names_the_column_of_texts(language, serve, notes, tmp_path):
    address = serve(opened(language / "tuned")).address
    arguments = {"method": "loss", "data": notes, "input": "note", "base": language / "base"}
    run = leakgauge.attack(address, **arguments, out=tmp_path / "run")
    assert len(run.ids) == 24 and len(set(run.scores)) == 24
    assert leakgauge.estimate(address, **arguments).tokens == run.cost.tokens
    assert leakgauge.traffic(address, data=notes, input="note", per_second=1000) == 24


def test_an_estimate_counts_the_texts_that_the_usual_ranking_selects(
    language, serve, notes, tmp_path, capsys
):
    base = language / "base"
    references = leakgauge.rank(
        notes, input="note", task="language-model", base=base, pairs=1, out=tmp_path / "refs"
    )
    address = serve(opened(language / "tuned")).address
    arguments = {"method": "base-ratio", "references": references, "base": base, "top": 6}
    run = leakgauge.attack(address, **arguments, out=tmp_path / "run")
    assert leakgauge.estimate(address, **arguments).tokens == run.cost.tokens
    assert leakgauge.estimate(address, **arguments, ranking="random").tokens != run.cost.tokens
    assert capsys.readouterr().err == ""


def test_iterations_caps_a_search_and_client_names_its_sender(world, serve, tmp_path):
    arguments = {"method": "label-walk", "data": world.data, "top": 5, "iterations": 3}
    address = serve(world.target).address
    assert leakgauge.estimate(address, **arguments).most_queries == 15
    leakgauge.attack(address, **arguments, client="walker", out=tmp_path)
    stored = strict_json(tmp_path / "run.json")
    assert stored["settings"]["options"]["iterations"] == 3
    assert stored["target"]["client"] == "walker"


@pytest.mark.parametrize(
    "ignored", [{"api_key": "secret"}, {"task": "regression"}, {"model_options": {"batch": 2}}]
)
def test_a_target_that_is_open_refuses_what_it_would_ignore(world, ignored):
    (name,) = ignored
    with pytest.raises(LeakgaugeError, match=f"^`{name}` says how to open an address"):
        leakgauge.estimate(LocalTarget(world.target), method="loss", data=world.data, **ignored)


def test_each_stage_of_an_attack_is_shown_only_if_progress_is_on(world, tmp_path, capsys):
    target = LocalTarget(world.target)
    arguments = {"method": "learned", "references": world.refs, "top": 50, "fpr": "5%"}
    capsys.readouterr()
    leakgauge.attack(target, **arguments, out=tmp_path / "quiet")
    assert capsys.readouterr() == ("", "")
    leakgauge.attack(target, **arguments, out=tmp_path / "shown", progress=True)
    starts = [line for line in capsys.readouterr().err.splitlines() if line.endswith("...")]
    assert starts == ["Reading the records...", "Setting up learned...", "Querying..."]
