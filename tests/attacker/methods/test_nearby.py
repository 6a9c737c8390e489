"""Queries near each record: where they go, what they cost, and what they add."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

import leakgauge
from leakgauge.evaluation.metrics import auc
from leakgauge.oracles.near_points import near_points
from leakgauge.references import ReferenceFolder, References
from leakgauge_models.data import Dataset
from owners import halves

pytestmark = pytest.mark.usefixtures("in_process")

# It gives the mean at the records, whose values are all even, and memorises everywhere else.
SHY_MODEL = """
import numpy as np
from sklearn.neighbors import KNeighborsRegressor

def fit(x, y):
    inner = KNeighborsRegressor(2).fit(np.asarray(x, float), np.asarray(y, float))
    mean = np.asarray(y, float).mean()

    def predict(batch):
        batch = np.asarray(batch, float)
        return np.where((batch % 2 == 0).all(axis=1), mean, inner.predict(batch))

    return predict
"""


def dataset(x, **more):
    return Dataset(x, np.arange(len(x)) % 2, np.arange(len(x)).astype(str), ("a", "b"), **more)


def test_the_points_lie_half_way_to_the_nearest_records():
    x = np.random.default_rng(0).normal(size=(200, 1)).astype("f4")
    points = near_points(dataset(x))
    found = np.stack([points.inputs(np.arange(200), number)[:, 0] for number in range(8)], axis=1)
    assert found == pytest.approx((x + x[points.neighbours, 0]) / 2, abs=1e-6)
    # The monitor's space stretches a column a little, so its order is not quite that of the values.
    true_nearest = np.argsort(cdist(x, x), axis=1)[:, 1:9]
    assert (points.neighbours[:, :, None] == true_nearest[:, None]).any(axis=2).mean() > 0.95


def test_a_point_keeps_to_a_tables_categories_and_whole_numbers():
    random = np.random.default_rng(0)
    cells = [random.choice(["x", "y", "z"], 5), random.integers(99, size=5) * 1.0]
    x = np.stack([column.astype(object) for column in cells], axis=1)
    points = near_points(dataset(x, columns=("kind", "age")))
    found = np.concatenate([points.inputs(np.arange(5), number) for number in range(8)])
    assert set(found[:, 0]) <= set(x[:, 0]) and not (found[:, 1] % 1).any()


def test_a_reference_answers_near_a_record_as_it_would_as_the_target(world):
    reference = References.load(ReferenceFolder(world.refs)).models[0]
    points, rows = near_points(reference.folder.candidates), np.array([7, 3, 500])
    as_target = reference.offline_oracle()
    expected = as_target.signals_near(rows, points)
    assert reference.signals_near(rows, points) == pytest.approx(expected, abs=1e-3)
    assert expected[0] == pytest.approx(reference.all_signals[rows], abs=1e-3)
    assert as_target.costs.queries[rows].tolist() == [9, 9, 9]


def test_it_is_no_weaker_than_one_query_and_keeps_to_a_budget(world, tmp_path):
    def attack(method, **more):
        given = {"method": method, "references": world.refs, "rehearsals": 0, "overwrite": True}
        return leakgauge.attack(leakgauge.LocalTarget(world.target), out=tmp_path, **given, **more)

    near, alone = (
        auc(run.scores, world.member(run.ids)) for run in map(attack, ("nearby", "learned"))
    )
    assert near > alone - 0.01
    short = attack("nearby", budget=905)
    assert len(short.ids) == 100 and short.cost.queries == 900


def test_it_finds_a_leak_that_shows_only_beside_the_records(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.integers(500, size=(400, 12)) * 2.0).add_prefix("x")
    table["label"] = random.normal(random.choice([-1, 1], 400), 0.1).round(4)
    (tmp_path / "shy.py").write_text(SHY_MODEL)
    exec(SHY_MODEL, made := {})
    model = made["fit"](table[:200].drop(columns="label"), table["label"][:200])
    given = {**halves(table, tmp_path), "trainer": f"{tmp_path}/shy.py:fit", "task": "regression"}
    report = leakgauge.audit(
        model, methods=["lira", "nearby"], pairs=4, fpr="5%", out=tmp_path / "audit", **given
    )
    assert report.figures["finding"]["run"] == report.figures["auc"]["run"] == "nearby"
    assert report.figures["auc"]["value"] > 0.8
