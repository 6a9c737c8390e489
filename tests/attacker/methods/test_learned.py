import numpy as np
import pytest

import leakgauge
from leakgauge.evaluation.metrics import tpr_at
from leakgauge.methods import gaussians, learned
from leakgauge.references import ReferenceFolder, References


@pytest.fixture
def references(world):
    return References.load(ReferenceFolder(world.refs))


def test_a_higher_confidence_never_scores_lower(references):
    signals, trained, task = references.signals, references.trained, references.models[0].task
    trees, pooled = (
        learned._fitted(references, task, None),
        gaussians.pool(signals, trained),
    )
    seen = (
        learned.features(np.full(1000, each), signals, trained, pooled, task)
        for each in np.linspace(-30, 40, 36)
    )
    scores = np.stack([*map(trees.decision_function, seen)])
    assert (np.diff(scores, axis=0) >= 0).all() and (scores[-1] > scores[0]).all()


def test_no_stand_in_is_scored_by_trees_that_learned_from_its_round(world, tmp_path, monkeypatch):
    taught, fitted = [], learned._fitted

    def spy(references, *rest):
        taught.append({model.round for model in references.models})
        return fitted(references, *rest)

    monkeypatch.setattr(learned, "_fitted", spy)
    given = {"method": "learned", "references": world.refs, "top": 50, "out": tmp_path}
    leakgauge.attack(leakgauge.LocalTarget(world.target), **given)
    assert taught == [*({0, 1, 2, 3} - {index // 2} for index in range(8)), {0, 1, 2, 3}]


def test_it_finds_more_than_lira(world, tmp_path):
    def share(method):
        given = {"method": method, "references": world.refs, "rehearsals": 0}
        run = leakgauge.attack(leakgauge.LocalTarget(world.target), out=tmp_path / method, **given)
        return tpr_at(run.scores, world.member(run.ids), 0.02)

    assert share("learned") > 1.1 * share("lira")


def test_too_few_pairs_are_named(world, tmp_path, in_process):
    def attack(pairs):
        leakgauge.rank(world.data, arch="mlp", epochs=1, pairs=pairs, out=tmp_path / "refs")
        given = {"method": "learned", "references": tmp_path / "refs", "out": tmp_path / f"{pairs}"}
        return leakgauge.attack(leakgauge.LocalTarget(world.target), **given)

    with pytest.raises(leakgauge.LeakgaugeError, match="learned needs 2 or more pairs"):
        attack(1)
    assert "Raise --pairs" in attack(2).manifest.threshold.reason
    assert "could flag several times the aim" in attack(3).manifest.notes[0]
    assert not attack(4).manifest.notes
