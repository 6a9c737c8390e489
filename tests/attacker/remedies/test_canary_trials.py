"""Canaries: how they are made and dealt, and what is found in models whose leakage is known."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier

from leakgauge.references.folder import CANDIDATES_FILE
from leakgauge.remedies.canaries import (
    CANARY_MODELS,
    DUPLICATE,
    KINDS,
    MISLABELLED,
    REPEATED,
    canary_design,
    with_canaries,
)
from leakgauge.remedies.canary_findings import CanaryFindings, exposure_of
from leakgauge.remedies.canary_trials import exposures
from leakgauge.remedies.options import UNCHANGED
from leakgauge.remedies.trials import Trials
from leakgauge_models.data import Dataset
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.tasks import Regression
from leakgauge_models.training import TrainerChoice
from leakgauge_models.training.distillation import Distillation

pytestmark = pytest.mark.usefixtures("in_process")

# Its scores are noise, which its seed and the input decide.
IGNORES_ITS_DATA = """
import numpy as np

def fit(x, y, seed):
    weights = np.random.default_rng(seed).normal(size=(x.shape[1], 3))

    def predict(batch):
        odds = np.exp(np.sin(50 * np.asarray(batch) @ weights))
        return odds / odds.sum(axis=1, keepdims=True)

    return predict
"""


def records(count=1200, **more):
    """Three classes that lie well apart. The first half of the records are the members."""
    y = np.arange(count) % 3
    x = np.random.default_rng(0).normal(size=(count, 6)) + 2 * np.eye(6)[y]
    data = Dataset(x.astype("f4"), y, np.arange(count).astype(str), ("0", "1", "2"), **more)
    return data, np.arange(count) < count // 2


def measurements():
    data, member = records()
    values, y = np.unique(data.x[:, 0].astype(float).round(3), return_inverse=True)
    return Dataset(data.x, y, data.ids, tuple(map(str, values))), member


def regression(data):
    return Regression(data.bare_spec)


def made(data, member, task=None, seed=0):
    design = canary_design(data, member, None)
    random = np.random.default_rng(seed)
    return design, with_canaries(data, member, design, task or data.spec.task, random)


def found(folder, data, member, task=None, seed=0, distillation=None, **choice):
    """Each kind's exposure, by its name, in models of a `like` or a `trainer`."""
    design, rows = made(data, member, task, seed)
    rows.save(folder / CANDIDATES_FILE)
    trainer = TrainerChoice(**choice).resolve(ModelOptions(), folder)
    if distillation:
        trainer = trainer.distilled(distillation)
    trials = Trials(folder, rows, trainer, design, seed)
    trials.train({UNCHANGED: CANARY_MODELS}, lambda _, tasks, __: [run(folder) for run in tasks])
    assert not trials.failures
    each = exposures(trials, design, UNCHANGED, task or data.spec.task, 0.01)
    return {exposure.kind: exposure for exposure in each}


def test_every_model_has_all_the_members_and_each_canary_is_in_one():
    data, member = records()
    design, rows = made(data, member)
    trained = np.stack([design.trained(index, rows, 0) for index in range(CANARY_MODELS)])
    assert np.array_equal(rows.x[:600], data.x[member]) and trained[:, :600].all()
    assert trained[:, 600:].sum(axis=1).tolist() == [24] * CANARY_MODELS  # 4% of 600
    for kind in KINDS:
        assert (trained[:, design.rows_of(kind)].sum(axis=0) == 1).all()
    repeated = design.rows_of(REPEATED)
    second_copies = repeated + len(repeated)
    assert np.array_equal(trained[:, repeated], trained[:, second_copies])
    assert np.array_equal(rows.y[repeated], rows.y[second_copies])
    assert np.abs(rows.x[repeated] - rows.x[second_copies]).max() < 0.3


def test_each_kind_has_a_wrong_label_and_only_the_copies_are_near_a_member():
    data, member = records(persons=np.arange(1200) // 2)
    design, rows = made(data, member)
    for kind in KINDS:
        canaries = rows.take(design.rows_of(kind))
        distances = np.linalg.norm(canaries.x[:, None] - data.x, axis=2)
        source = distances.argmin(axis=1)
        assert (canaries.y != data.y[source]).all() and distances.min(axis=1).max() < 0.2
        assert (member[source] == (kind != MISLABELLED)).all()
        assert (distances.min(axis=1) > 0).all() == (kind != MISLABELLED)
        assert not np.isin(canaries.persons, rows.persons[:600]).any()


def test_canaries_of_8_bit_images_are_such_images():
    x = np.random.default_rng(0).integers(256, size=(120, 1, 8, 8), dtype=np.uint8)
    data = Dataset(x, np.arange(120) % 2, np.arange(120).astype(str), ("a", "b"))
    design, rows = made(data, np.arange(120) < 60)
    differences = rows.x[design.rows_of(DUPLICATE), None].astype(int) - x[:60]
    assert (
        rows.x.dtype == np.uint8 and np.abs(differences).max(axis=(2, 3, 4)).min(axis=1).max() < 14
    )


@pytest.mark.parametrize(
    ("members", "rare", "most", "count"),
    [
        (2000, 1000, None, 360),  # 80 records in a model
        (2000, 46, None, 90),  # 20 records, or they would swamp the rare class
        (100_000, 50_000, None, 990),
        (2000, 1000, 100, 90),
        (2000, 1000, 0, 0),
        (200, 100, None, 72),
        (20, 10, None, 18),
    ],
)
def test_the_number_of_canaries(members, rare, most, count):
    rows = np.arange(2 * members)
    data = Dataset(rows[:, None].astype("f4"), (rows < rare) * 1, rows.astype(str), ("a", "b"))
    assert canary_design(data, rows < members, most).count == count


@pytest.mark.parametrize("like", [RandomForestClassifier(20), DecisionTreeClassifier()])
def test_a_memorising_classifiers_canaries_are_found(like, tmp_path):
    by_kind = found(tmp_path, *records(), like=like)
    assert all(exposure.beats_chance for exposure in by_kind.values())
    assert by_kind[REPEATED].share > (0.9 if isinstance(like, RandomForestClassifier) else 0.15)


def test_a_memorising_regressors_canaries_are_found(tmp_path):
    data, member = measurements()
    by_kind = found(tmp_path, data, member, regression(data), like=KNeighborsRegressor(1))
    assert all(exposure.beats_chance for exposure in by_kind.values())
    assert by_kind[REPEATED].share > 0.9


def test_a_model_that_ignores_its_data_is_at_chance(tmp_path):
    (tmp_path / "noise.py").write_text(IGNORES_ITS_DATA)
    for seed in range(5):
        by_kind = found(tmp_path, *records(), seed=seed, trainer=f"{tmp_path}/noise.py:fit")
        assert not CanaryFindings(after=tuple(by_kind.values())).stay_exposed(0.01)
        assert all(each.identified.low <= 0.01 <= each.identified.high for each in by_kind.values())


def test_copies_get_past_distillation_which_hides_a_lone_canary(tmp_path):
    data, member = measurements()
    given = {"distillation": Distillation(), "like": KNeighborsRegressor(3)}
    by_kind = found(tmp_path, data, member, regression(data), **given)
    assert by_kind[REPEATED].beats_chance and not by_kind[MISLABELLED].beats_chance


@pytest.mark.parametrize("shift", [0, 2.5])
def test_the_interval_covers_the_true_share(shift):
    """Canaries differ in difficulty, and their noise has long tails."""
    task, random = records()[0].spec.task, np.random.default_rng(0)

    def exposure(count):
        trained = np.arange(count) % CANARY_MODELS == np.arange(CANARY_MODELS)[:, None]
        noise = random.standard_t(5, trained.shape)
        signals = random.normal(-3, 1, count) + noise + shift * trained
        return exposure_of(MISLABELLED, signals, trained, task, 0.01, random)

    truth = exposure(60_000).share
    draws = [exposure(120) for _ in range(100)]
    assert sum(each.identified.low <= truth <= each.identified.high for each in draws) >= 97
    if not shift:
        assert truth == pytest.approx(0.01, abs=0.002)
        assert sum(each.beats_chance for each in draws) <= 4
