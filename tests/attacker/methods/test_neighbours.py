"""The neighbours' replies in `learned`: who the neighbours are, and which runs may use them."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge.common import nearest
from leakgauge.evaluation.metrics import tpr_at
from leakgauge.methods import neighbours
from leakgauge.references import ReferenceFolder, References
from leakgauge.targets import ModelTarget
from leakgauge_models.data import Dataset
from one_process import one_process
from owners import fit_first_half, noisy_table, saved

RECORDS = 1500


def true_nearest(points, count):
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    return np.argsort(distances, axis=1)[:, :count], np.sort(distances, axis=1)[:, :count]


def test_few_points_get_their_true_neighbours():
    points = np.random.default_rng(0).normal(size=(300, 5))
    rows, distances = nearest.nearest(points, 7)
    true_rows, true_distances = true_nearest(points, 7)
    assert np.array_equal(rows, true_rows) and np.allclose(distances, true_distances)


def test_points_that_are_cut_into_cells_get_most_of_theirs(monkeypatch):
    monkeypatch.setattr(nearest, "_MAX_SEARCHED", 300)
    points = np.random.default_rng(0).normal(size=(2000, 3))
    rows, _ = nearest.nearest(points, 5)
    is_true = (rows[:, :, None] == true_nearest(points, 5)[0][:, None]).any(axis=2)
    assert 0.8 < is_true.mean() < 1


def test_a_record_with_many_copies_is_not_its_own_neighbour():
    rows, distances = nearest.nearest(np.zeros((100, 2)), 40)
    assert not (rows == np.arange(100)[:, None]).any() and not distances.any()


def test_confidence_in_another_label_counts_against_a_record():
    x = np.arange(41, dtype="f4")[:, None]
    data = Dataset(x, (np.arange(41) == 2) * 1, np.arange(41).astype(str), ("a", "b"))
    excess = np.r_[100.0, 6, 12, np.zeros(38)]
    first = neighbours.Neighbours.of(data, data.spec.task).features(excess)[0]
    assert first[:4] == pytest.approx([6 / 2, 12 / 3, (6 - 12) / 40, (6 - 12) / 3])


@pytest.fixture(scope="module")
def attack(tmp_path_factory):
    """Attacks a forest with `learned`, and gives the run and which of its records are members."""
    folder = tmp_path_factory.mktemp("neighbours")
    table = noisy_table(RECORDS, 3)
    table.to_csv(folder / "table.csv", index=False)
    like = saved(fit_first_half(RandomForestClassifier(20), table), folder / "forest.skops")
    with one_process():
        refs = leakgauge.rank(folder / "table.csv", like=like, pairs=5, out=folder / "refs")
        # A reference of another seed is a target whose members are known.
        other = leakgauge.rank(folder / "table.csv", like=like, pairs=1, seed=1, out=folder / "t")
    target = References.load(ReferenceFolder(other)).models[0]
    member_ids = target.folder.candidates.ids[target.trained]

    def run(**given):
        given |= {"method": "learned", "references": refs, "fpr": 0.05, "overwrite": True}
        made = leakgauge.attack(ModelTarget(target.load()), out=folder / "run", **given)
        return made, np.isin(made.ids, member_ids)

    return run


def test_a_whole_run_finds_more_at_no_further_query_and_holds_its_aim(attack):
    whole, member = attack()
    all_but_one, _ = attack(top=RECORDS - 1)
    assert whole.cost.queries == RECORDS
    without = tpr_at(all_but_one.scores, member[:-1], 0.05)
    assert tpr_at(whole.scores, member, 0.05) > 1.1 * without
    assert whole.flagged[~member].mean() == pytest.approx(0.05, abs=0.025)


def test_any_other_run_scores_each_record_by_itself(attack):
    top, _ = attack(top=600)
    cut_short, _ = attack(budget=600)
    assert np.array_equal(cut_short.scores, top.scores)
    assert cut_short.manifest.threshold == top.manifest.threshold
    for further in ({"top": RECORDS - 1}, {"stop_after": RECORDS}):
        assert np.array_equal(attack(**further)[0].scores[:600], top.scores)
