"""A student learns from new records alone, each labelled by a teacher that never saw its fold."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import TEXT_INPUT, cells
from leakgauge_models.inputs.new_records import near_pairs
from leakgauge_models.tasks import Regression
from leakgauge_models.training.distillation import Distillation, deal, lessons

RANDOM = np.random.default_rng


def dataset(x, y, classes=("a", "b"), **more):
    return Dataset(x, np.asarray(y), np.arange(len(x)).astype(str), classes, **more)


def table(**columns):
    x = cells.from_columns(list(columns.values()))
    return dataset(x, np.arange(len(x)) % 2, columns=tuple(columns))


def teaching(members, predict):
    """Makes a `teach` whose teachers all answer by this function."""
    return lambda data, seed: SimpleNamespace(spec=members.spec, predict=predict)


def undecided(inputs):
    return np.zeros((len(inputs), 2))


def test_no_teacher_labels_a_record_that_was_made_from_what_it_trained_on():
    """Each person has a town of her own, so a new record's town shows whom it came from."""
    persons = np.repeat(np.arange(40), 3)
    members = table(town=[f"town {n}" for n in persons], age=RANDOM(0).normal(size=120))
    members = replace(members, persons=persons)
    asked = []

    def teach(data, seed):
        def predict(inputs):
            asked.append((set(data.x[:, 0]), set(inputs[:, 0])))
            return undecided(inputs)

        return SimpleNamespace(spec=members.spec, predict=predict)

    taught = lessons(members, teach, Distillation(copies=6, sharpness=1), RANDOM(0))
    assert len(asked) == 10  # each teacher, on its new records and on its fold
    for trained_on, labelled in asked:
        assert (len(trained_on), len(labelled), len(trained_on | labelled)) == (32, 8, 40)
    assert taught.records.persons is None and len(taught.records) == len(taught.targets) > 700


def test_each_fold_gets_its_share_of_a_small_class():
    members = dataset(np.zeros((100, 1), "f4"), [0] * 95 + [1] * 5)
    fold_of = deal(members, 5, RANDOM(0))
    assert np.bincount(fold_of).tolist() == [20] * 5 and sorted(fold_of[95:]) == [0, 1, 2, 3, 4]
    with pytest.raises(LeakgaugeError, match="two persons"):
        deal(replace(members, persons=np.zeros(100)), 5, RANDOM(0))


def test_partners_are_the_nearest_other_points():
    points = RANDOM(0).normal(size=(1200, 3))
    own, partners = near_pairs(points, 3, RANDOM(0))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    ranks = distances.argsort(axis=1).argsort(axis=1)[own, partners]
    assert set(ranks) == set(range(1, 9)) and np.bincount(own).tolist() == [3] * 1200


def test_new_cells_are_valid_for_their_columns():
    random = RANDOM(0)
    members = table(
        amount=random.exponential(size=200),
        income=random.integers(10**6, size=200),
        code=random.choice([10, 250, 251, 9000], 200),
        gaps=np.where(random.random(200) < 0.3, np.nan, random.normal(size=200)),
        empty=np.full(200, np.nan),
        constant=np.full(200, 7),
        colour=["only one", None, *random.choice(["red", "blue"], 198).tolist()],
    )
    new = members.kind.new_records(members, 2, random)
    assert cells.text_columns(new).tolist() == [False] * 6 + [True]
    amount, income, code, gaps, empty, constant, _ = cells.numbers(new).T
    old = cells.numbers(members.x)
    assert old[:, 0].min() < amount.min() and amount.max() < old[:, 0].max()
    assert not np.isin(amount, old[:, 0]).any()
    assert not (income % 1).any() and not np.isin(income, old[:, 1]).any()
    assert set(code) == {10, 250, 251, 9000} and set(constant) == {7}
    assert np.isnan(gaps).mean() == pytest.approx(0.3, abs=0.1) and np.isnan(empty).all()
    assert set(new[:, 6]) == {"only one", None, "red", "blue"}


def test_a_name_does_not_stay_with_the_rest_of_its_record():
    members = table(name=[str(n) for n in range(300)], place=np.arange(300) + 0.5)
    new = members.kind.new_records(members, 10, RANDOM(0))
    assert abs(np.corrcoef(new[:, 0].astype(float), new[:, 1].astype(float))[0, 1]) < 0.06


@pytest.mark.parametrize(("values", "can_be_avoided"), [(8, True), (2, False)])
def test_no_new_record_equals_a_member_where_others_are_possible(values, can_be_avoided):
    members = dataset(RANDOM(0).integers(values, size=(300, 4)).astype("f4"), np.arange(300) % 2)
    records, _ = lessons(members, teaching(members, undecided), Distillation(), RANDOM(0))
    copies = set(map(tuple, records.x)) & set(map(tuple, members.x))
    assert len(records) > 800 and bool(copies) != can_be_avoided


def test_shuffling_parts_a_share_of_each_records_cells():
    members = dataset(RANDOM(0).normal(size=(500, 1)).repeat(2, axis=1), np.arange(500) % 2)
    for share in (0, 0.3):
        distillation = Distillation(shuffled=share)
        records, _ = lessons(members, teaching(members, undecided), distillation, RANDOM(0))
        assert np.corrcoef(records.x.T)[0, 1] == pytest.approx((1 - share) ** 2, abs=0.06)


def test_a_lone_member_is_not_copied_where_most_members_are_alike():
    x = np.zeros((300, 3), "f4")
    x[:40] = RANDOM(0).permutation(np.argwhere(np.ones((5, 5, 5))) + 1)[:40]
    members = dataset(x, np.arange(300) % 2)
    records, _ = lessons(members, teaching(members, undecided), Distillation(), RANDOM(0))
    assert set(map(tuple, records.x)) & set(map(tuple, x)) == {(0, 0, 0)}


def test_teachers_are_calibrated_on_their_folds_and_labels_are_drawn_from_them():
    x = RANDOM(0).normal(size=(4000, 1)).astype("f4")
    members = dataset(x, (RANDOM(1).random(4000) < expit(x[:, 0])).astype(int))
    too_sure = teaching(members, lambda inputs: np.c_[0 * inputs, 2 * inputs + 1])
    for sharpness in (1, 2):
        distillation = Distillation(copies=2, sharpness=sharpness)
        records, targets = lessons(members, too_sure, distillation, RANDOM(0))
        expected = expit(sharpness * records.x[:, 0])
        assert np.abs(targets[:, 1] - expected).mean() < 0.02
        high = records.x[:, 0] > 0
        assert records.y[high].mean() == pytest.approx(expected[high].mean(), abs=0.03)


def test_the_student_gets_each_class_of_the_members_and_no_other():
    x = RANDOM(0).normal(size=(100, 2)).astype("f4")
    members = dataset(x, [0] * 99 + [2], ("usual", "absent", "of one member"))
    teach = teaching(members, lambda inputs: np.tile([0.0, 0.0, -30.0], (len(inputs), 1)))
    records, targets = lessons(members, teach, Distillation(), RANDOM(0))
    assert np.bincount(records.y).tolist() == [390, 0, 10] and not targets[:, 1].any()


def test_a_regressors_labels_are_its_teachers_predictions_within_the_members_range():
    x = RANDOM(0).normal(size=(60, 1)).astype("f4")
    members = dataset(x, np.arange(60) % 3, ("0", "0.5", "1"))
    teacher = SimpleNamespace(spec=members.spec.with_task(Regression), predict=lambda own: own)
    records, _ = lessons(members, lambda *_: teacher, Distillation(), RANDOM(0))
    assert Regression.training_labels(records).tolist() == records.x[:, 0].clip(0, 1).tolist()


def test_no_new_records_are_made_of_free_text():
    notes = [f"seen on day {n} for a cough" for n in range(20)]
    texts = dataset(cells.from_columns([notes]), np.arange(20) % 2, columns=TEXT_INPUT)
    for data in (texts, table(note=notes, age=np.arange(20))):
        assert not data.kind.makes_new_records(data)
