"""Rankings, methods and thresholds on references that are not complementary pairs."""

import numpy as np
import pytest

import leakgauge
from leakgauge import LeakgaugeError, LocalTarget
from leakgauge.evaluation.metrics import auc
from leakgauge.methods import gaussians
from leakgauge.references import ReferenceFolder, References
from leakgauge.references.folder import ReferencesManifest
from leakgauge_models.common import rng_for
from one_process import one_process


class Folds:
    """Each of three references leaves out one fold."""

    round_size = 3

    def trained(self, index, candidates, seed):
        return rng_for(seed, "folds", index // 3).permutation(candidates) % 3 != index % 3

    def is_round(self, trained):
        return (trained.sum(axis=0) == 2).all()


@pytest.fixture(scope="module")
def references(world, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ReferencesManifest, "design", Folds())
        with one_process():
            given = {"recipe": world.target / "recipe.json", "pairs": 3}
            made = leakgauge.rank(world.data, out=tmp_path_factory.mktemp("folds"), **given)
        yield made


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
