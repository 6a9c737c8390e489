"""Rankings, methods and thresholds on references that are not complementary pairs."""

from dataclasses import replace

import numpy as np
import pytest

import leakgauge
from helpers import records
from leakgauge import LeakgaugeError, LocalTarget
from leakgauge.evaluation.metrics import auc
from leakgauge.methods import gaussians
from leakgauge.references import ReferenceFolder, References, Workers, build_references
from leakgauge.references.designs import Folds, matched_share
from leakgauge.references.folder import reference_count
from leakgauge_models.common import rng_for
from leakgauge_models.training import Recipe, RecipeTrainer
from one_process import one_process


@pytest.fixture(scope="module")
def references(world, tmp_path_factory):
    trainer = RecipeTrainer(Recipe.read(world.target / "recipe.json"))
    given = tmp_path_factory.mktemp("folds"), world.candidates, None, trainer
    with one_process():
        return build_references(*given, 5, 0, Workers(), share=2 / 3).path


@pytest.mark.parametrize(
    ("share", "pairs", "matched", "count"),
    [
        (0.8, 8, 0.8, 15),
        (0.803, 8, 0.8, 15),
        (0.7, 8, 0.7, 16),
        (0.6, 8, 0.6, 15),
        (0.9, 10, 0.9, 20),
        (0.9, 8, 0.875, 16),
        (0.2, 8, 0.2, 15),
        (0.8, 2, 0.5, 4),
    ],
)
def test_folds_keep_the_share_the_persons_and_a_rare_class(share, pairs, matched, count):
    persons = rng_for(0).permutation(np.repeat(np.arange(1000), 3))
    data = replace(records(np.zeros((3000, 1)), (persons < 40).astype(int)), persons=persons)
    design = Folds(matched_share(share, pairs))
    assert (design.share, reference_count(design, pairs)) == (pytest.approx(matched), count)
    trained = np.stack([design.trained(index, data, 0) for index in range(count)])
    assert trained.mean(axis=1) == pytest.approx(matched, abs=0.025)
    assert trained[:, data.y == 1].mean(axis=1) == pytest.approx(matched, abs=0.11)
    assert min(trained.sum(axis=0).min(), (~trained).sum(axis=0).min()) >= 2
    assert not any(set(persons[rows]) & set(persons[~rows]) for rows in trained)
    assert len(np.unique(trained, axis=0)) == count


@pytest.mark.parametrize("method", ["lira", "lira-offline", "rmia", "rmia-offline", "attack-r"])
def test_a_method_finds_members_with_folds(world, references, tmp_path, method):
    assert (References.load(ReferenceFolder(references)).trained.sum(axis=0) == 6).all()
    given = {"method": method, "references": references, "top": 200, "fpr": "5%"}
    run = leakgauge.attack(LocalTarget(world.target), out=tmp_path, **given)
    member = world.member(run.ids)
    assert auc(run.scores, member) > 0.8
    assert run.flagged[~member].mean() < 0.15 < run.flagged[member].mean()


def test_each_record_is_fitted_on_its_own_references():
    random = rng_for(0)
    signals, trained = random.normal(size=(9, 40)), random.random((9, 40)) < 0.7
    trained[0], trained[1] = True, False
    fitted = gaussians.fit(signals, trained, pooled=2)
    for record, (mean, variance) in enumerate(zip(*fitted, strict=True)):
        own = signals[trained[:, record], record]
        assert mean == pytest.approx(own.mean())
        assert variance == pytest.approx((len(own) * own.var() + 8 * 2) / (len(own) - 1 + 8))


def test_references_that_are_never_in_serve_the_offline_score_alone():
    signals, never = rng_for(0).normal(size=(4, 10)), np.zeros((4, 10), bool)
    given = np.zeros(10), signals, never, gaussians.pool(signals, never)
    assert (np.sign(gaussians.standard_score(*given)) == -np.sign(signals.mean(axis=0))).all()
    with pytest.raises(LeakgaugeError, match="each record IN some reference"):
        gaussians.likelihood_ratio(*given)
