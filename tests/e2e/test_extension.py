"""The classes of toy.py go through real workers and a real service, with no change to leakgauge."""

import sys
from importlib import import_module

import numpy as np
import pytest

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.evaluation.metrics import auc
from leakgauge_models.common.registry import REGISTERED
from leakgauge_models.inputs import INPUT_KINDS
from leakgauge_models.runtimes import FORMATS
from leakgauge_models.tasks import TASKS
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(160, 3, 20)).astype(np.float32)
Y = X[:, 0, 0] + RANDOM.normal(size=160)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a model of the first 80 records, and references that are its clones."""
    made = tmp_path_factory.mktemp("toy")
    np.savez(made / "all.npz", x=X, y=Y)
    np.savez(made / "members.npz", x=X[:80], y=Y[:80])
    np.savetxt(made / "model.lstsq", np.linalg.lstsq(X[:80].reshape(80, -1), Y[:80])[0])
    import_module("toy")
    try:
        leakgauge.rank(made / "all.npz", like=made / "model.lstsq", pairs=6, out=made / "refs")
        yield made
    finally:
        for registry in (INPUT_KINDS, TASKS, FORMATS):
            del registry[0]
        del REGISTERED[:], sys.modules["toy"]


@pytest.fixture
def address(folder, serve):
    config = ServiceConfig(members=str(folder / "members.npz"))
    served = open_served(str(folder / "model.lstsq"), config)
    return serve(served.model, served.training_set).address


@pytest.mark.parametrize(
    ("method", "views"), [("lira", 1), ("lira", 2), ("rmia", 1), ("attack-r", 1), ("loss", 1)]
)
def test_an_attack_finds_the_members(folder, address, tmp_path, method, views):
    given = {"references": folder / "refs", "options": {"views": 2} if views == 2 else {}}
    run = leakgauge.attack(address, method=method, fpr="10%", out=tmp_path, **given)
    member = run.ids.astype(int) < 80
    assert auc(run.scores, member) > 0.7
    assert run.flagged[member].mean() > 2 * run.flagged[~member].mean()
    assert run.cost.queries == run.exposure.queries == 160 * views
    assert run.exposure.training_record_hits == 80


def test_the_loss_is_the_squared_residual(folder, address, tmp_path):
    run = leakgauge.attack(address, method="loss", data=folder / "all.npz", out=tmp_path)
    residuals = Y - X.reshape(160, -1) @ np.loadtxt(folder / "model.lstsq")
    np.testing.assert_allclose(-run.scores, residuals[run.ids.astype(int)] ** 2, atol=1e-4)


def test_what_needs_a_classifier_or_images_says_so(folder, address, tmp_path):
    works = "would work: loss, learned, nearby, lira, (?!.*entropy).*attack-r"
    with pytest.raises(LeakgaugeError, match=f"needs a model for classification. .*{works}"):
        leakgauge.attack(address, method="entropy", references=folder / "refs", out=tmp_path)
    np.savez(tmp_path / "classes.npz", x=X, y=Y > 0)
    with pytest.raises(LeakgaugeError, match="is waveforms, and this recipe is for images"):
        leakgauge.rank(tmp_path / "classes.npz", arch="cnn", out=tmp_path / "refs")
