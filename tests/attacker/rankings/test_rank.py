import csv
import shutil

import numpy as np
import pytest

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.references import ReferenceFolder, References


@pytest.fixture
def copy(world, tmp_path):
    return shutil.copytree(world.refs, tmp_path / "refs")


def rank(world, out, **settings):
    given = {"data": world.data, "recipe": world.target / "recipe.json", **settings}
    return leakgauge.rank(out=out, **given)


def test_pairs_are_complementary_and_independent_of_a_target_with_the_same_seed(world):
    trained = References.load(ReferenceFolder(world.refs)).trained
    assert (trained.sum(axis=0) == 4).all() and (trained.sum(axis=1) == 500).all()
    agreement = (trained == world.member(world.candidates.ids)).mean(axis=1)
    np.testing.assert_allclose(agreement, 0.5, atol=0.06)


def test_the_ranking_file_is_best_first(world):
    rows = list(csv.DictReader((world.refs / "ranking.csv").read_text().splitlines()))
    assert list(rows[0]) == ["id", "rank", "score"]
    assert [int(row["rank"]) for row in rows] == list(range(1, 1001))
    assert (np.diff([float(row["score"]) for row in rows]) <= 0).all()


def test_only_what_is_missing_is_trained_and_one_worker_gives_the_same(world, copy):
    first, cut, *_ = sorted((copy / "models").iterdir())
    cut.write_bytes(cut.read_bytes()[:-10])
    with pytest.raises(LeakgaugeError, match=f"{cut.name} is missing, damaged"):
        References.load(ReferenceFolder(copy))
    kept = first.stat().st_mtime_ns
    rank(world, copy, pairs=5, workers=1)
    assert first.stat().st_mtime_ns == kept
    before, after = (References.load(ReferenceFolder(path)) for path in (world.refs, copy))
    assert len(after.models) == 10 and after.folder.auxiliary is not None
    np.testing.assert_array_equal(after.losses[:8], before.losses)


@pytest.mark.parametrize("change", ["epochs", "seed", "data"])
def test_nothing_stale_is_reused_or_lost(world, copy, tmp_path, change):
    world.candidates.take(slice(None, None, -1)).save(tmp_path / "reversed.npz")
    value = {"epochs": 2, "seed": 1, "data": tmp_path / "reversed.npz"}[change]
    with pytest.raises(LeakgaugeError, match="Choose another --out"):
        rank(world, copy, **{change: value})
    assert (copy / "ranking.csv").read_text() == (world.refs / "ranking.csv").read_text()


@pytest.mark.usefixtures("in_process")
def test_out_loss_does_not_depend_on_pairs_that_another_experiment_added(world, copy, tmp_path):
    few = rank(world, tmp_path / "few", auxiliary=world.auxiliary, pairs=1)
    alone, among_more = (References.load(ReferenceFolder(path), None, 1) for path in (few, copy))
    np.testing.assert_array_equal(
        among_more.auxiliary_model_losses(), alone.auxiliary_model_losses()
    )


def test_other_references_may_do_the_ranking(world, tmp_path, in_process):
    rankers = rank(world, tmp_path / "rankers", recipe=None, arch="mlp", epochs=3, pairs=1)
    given = {"method": "lira", "references": world.refs, "ranking_references": rankers, "top": 30}
    run = leakgauge.attack(leakgauge.LocalTarget(world.target), out=tmp_path / "run", **given)

    def top(folder):
        rows = csv.DictReader((folder / "ranking.csv").read_text().splitlines())
        return [row["id"] for row in rows][:30]

    assert run.ids.tolist() == top(rankers) != top(world.refs)


def test_a_later_format_is_refused(copy):
    manifest = copy / "references.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 2', 1))
    with pytest.raises(LeakgaugeError, match="Upgrade leakgauge"):
        ReferenceFolder(copy)
