"""`attack` sets no threshold that its references give it no ground for."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

import leakgauge
from helpers import opened
from leakgauge.runs.notes import remarks
from leakgauge.thresholds.mixture import distance_from_mixture, is_mixture
from text_models import sentences, write_texts

pytestmark = pytest.mark.usefixtures("in_process")


def test_the_distance_from_one_sample_alone_is_kolmogorovs():
    first, second = np.random.default_rng(0).normal([[0], [0.5]], size=(2, 2000))
    distance = distance_from_mixture(first, second, second)
    assert distance == pytest.approx(ks_2samp(first, second).statistic, abs=0.01)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_any_share_of_members_is_a_mixture_and_a_shift_is_none(share):
    random = np.random.default_rng(0)
    outside, inside, noise = random.normal([[0], [4], [0]], size=(3, 1000))
    scores = noise + 4 * (random.random(1000) < share)
    assert is_mixture(scores, inside, outside, rounds=8)
    assert not is_mixture(scores + 2, inside, outside, rounds=8)


def attack(world, out, **given):
    target = leakgauge.LocalTarget(world.target)
    return leakgauge.attack(target, fpr="1%", out=out / "run", overwrite=True, **given)


@pytest.mark.parametrize("method", ["loss", "lira", "rmia", "learned"])
def test_references_like_the_target_set_a_threshold_that_holds(world, tmp_path, method):
    run = attack(world, tmp_path, method=method, references=world.refs)
    assert run.flagged[~world.member(run.ids)].mean() < 0.03 < run.flagged.sum()


@pytest.mark.parametrize("method", ["loss", "lira"])
def test_references_that_hardly_learn_set_none(world, tmp_path, method):
    references = leakgauge.rank(world.data, arch="mlp", epochs=3, pairs=3, out=tmp_path / "refs")
    run = attack(world, tmp_path, method=method, references=references)
    assert run.flagged is None and len(run.scores) == 1000
    assert "scores are unlike those of the references" in " ".join(remarks(run))


def test_text_references_that_were_tuned_more_lightly_set_none(language, serve, tmp_path):
    data = write_texts(tmp_path / "texts.jsonl", sentences(80, 1) + sentences(80, 2))
    references = leakgauge.rank(data, base=language / "base", pairs=2, out=tmp_path / "refs")
    target = serve(opened(language / "tuned")).address
    run = leakgauge.attack(target, method="lira", references=references, fpr="1%", out=tmp_path)
    assert run.flagged is None and "unlike those of the references" in " ".join(remarks(run))


def test_learned_sets_none_with_three_pairs(world, tmp_path):
    recipe = world.target / "recipe.json"
    references = leakgauge.rank(world.data, recipe=recipe, pairs=3, out=tmp_path / "refs")
    run = attack(world, tmp_path, method="learned", references=references)
    assert run.flagged is None and "Raise --pairs, or use lira" in " ".join(remarks(run))
