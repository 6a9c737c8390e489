import csv
import shutil

import numpy as np
import pytest

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.references.collection import References
from leakgauge.references.folder import ReferenceFolder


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


def test_a_later_format_is_refused(copy):
    manifest = copy / "references.json"
    manifest.write_text(manifest.read_text().replace('"format": 1', '"format": 2', 1))
    with pytest.raises(LeakgaugeError, match="Upgrade leakgauge"):
        ReferenceFolder(copy)
