"""Built-in networks that are distilled on new records, or calibrated."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import leakgauge
from leakgauge_models.common import LeakgaugeError, rng_for
from leakgauge_models.data import Dataset, load_data
from leakgauge_models.networks.architectures import ARCHITECTURES
from leakgauge_models.networks.network import Network
from leakgauge_models.tasks.calibration import Curve
from leakgauge_models.training import Recipe, RecipeTrainer
from leakgauge_models.training.distillation import Distillation
from leakgauge_models.training.recipe_training import train_by_recipe
from leakgauge_service.models.target_folder import train_target

DISTILLATION = Distillation(folds=3, copies=2)
PLAIN = RecipeTrainer(Recipe(arch="mlp", epochs=30, batch_size=50, learning_rate=0.01))


def curve_for(classes):
    """A curve that lists the classes backwards, with the offsets 0, ½, 1… in their own order."""
    offsets = [(name, place / 2) for place, name in enumerate(classes)]
    return Curve(slope=0.6, offsets=offsets[::-1])


def fitted(trainer, data, step=lambda: None):
    return trainer.fit(data, np.arange(len(data)) % 2 == 0, rng_for(0), step).signals


def test_a_student_learns_the_task_and_not_its_mislabelled_members(world):
    true = world.candidates.y
    is_wrong = np.arange(len(true)) % 20 == 0
    data = replace(world.candidates, y=np.where(is_wrong, (true + 5) % 10, true))
    plain, student = (
        fitted(trainer, data)["logits"].argmax(axis=1) == data.y
        for trainer in (PLAIN, PLAIN.distilled(DISTILLATION))
    )
    assert plain[is_wrong].mean() > 0.9 and student[is_wrong].mean() < 0.25
    assert student[1::2].mean() > plain[1::2].mean() - 0.02


def test_progress_counts_the_teachers_epochs(world):
    trainer, steps = PLAIN.with_settings({"epochs": 5}).distilled(DISTILLATION), []
    fitted(trainer, world.candidates, lambda: steps.append(1))
    assert len(steps) == trainer.steps == 3 * 5 + 3


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_a_new_image_lies_between_a_member_and_a_near_one(dtype):
    # Two groups of plain images, which are dark or light.
    tones = np.r_[0:90:10, 165:255:10]
    x = np.broadcast_to(tones[:, None, None, None], (18, 3, 40, 70))
    x = x.astype(dtype) if dtype == np.uint8 else (x / 255).astype(dtype)
    data = Dataset(x, np.zeros(18, int), np.arange(18).astype(str), ("a",))
    new = data.kind.new_records(data, 20, rng_for(0))
    assert new.dtype == dtype and new.shape == (360, 3, 40, 70)
    new_tones = replace(data, x=new).inputs()[:, 0, 0, 0] * 255
    moves = np.abs(new_tones - np.tile(tones, 20))
    assert moves.min() > 0.99 and 20 < moves.max() <= 40
    assert not ((new_tones > 80.5) & (new_tones < 164.5)).any()


@pytest.mark.parametrize("arch", ["mlp", "cnn", "wrn28-2"])
def test_a_curve_changes_the_last_layer_alone(arch, world):
    data, recipe = world.candidates.take(slice(20)), Recipe(arch=arch, epochs=1)
    plain, calibrated = (
        train_by_recipe(each, data.spec, data, rng_for(0))
        for each in (recipe, recipe.changed(curve=curve_for(data.classes)))
    )
    expected = softmax(0.6 * plain.logits_of(data) + np.arange(10) / 2, axis=1)
    np.testing.assert_allclose(softmax(calibrated.logits_of(data), axis=1), expected, atol=1e-5)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_ends_in_a_linear_layer(arch):
    import torch

    with torch.device("meta"):
        *_, last = ARCHITECTURES[arch]((3, 32, 32), 7).modules()
    assert isinstance(last, torch.nn.Linear) and last.out_features == 7


def test_the_file_of_a_student_shows_no_value_of_one_member(tmp_path):
    random = rng_for(0)
    table = pd.DataFrame(
        {"pay": random.normal(50, 10, 200).round(3), "job": ["cook", "clerk"] * 100}
    )
    table.loc[:9, "job"] = [f"rare{number}" for number in range(10)]
    table.loc[:9, "pay"] = 77.125
    table.assign(label=1 * (table["pay"] > 50)).to_csv(source := tmp_path / "all.csv", index=False)
    table = load_data(source)
    found = {}
    for name, trainer in ("plain", PLAIN), ("student", PLAIN.distilled(DISTILLATION)):
        train_target(str(source), trainer.recipe, tmp_path / name)
        found[name] = Network.load(tmp_path / name / "model.safetensors")
    assert any("rare" in level for level in found["plain"].encoder.columns[1].levels)
    assert found["student"].encoder.columns[1].levels == ("clerk", "cook")
    assert found["plain"].spec.high[0] == table.x[:, 0].max() != found["student"].spec.high[0]


def test_a_recipe_without_them_is_stored_as_it_always_was():
    assert not {"distillation", "curve"} & PLAIN.recipe.model_dump().keys()


def test_other_settings_drop_the_curve_and_dp_sgd_drops_the_distillation():
    trainer = PLAIN.distilled(DISTILLATION).calibrated(curve_for("ab"))
    assert (PLAIN.calibration_floor, trainer.calibration_floor) == (0, None)
    shorter, private = (trainer.with_settings({name: 3}) for name in ("epochs", "epsilon"))
    assert (shorter.distillation, shorter.curve) == (DISTILLATION, None)
    assert (private.distillation, private.curve, private.calibration_floor) == (None, None, None)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"epsilon": 1, "distillation": {}}, "guarantee would not cover"),
        ({"epsilon": 1, "curve": curve_for("ab")}, "guarantee would not cover"),
        ({"distillation": {"teachers": "networks"}}, "teachers must be clones"),
        ({"curve": curve_for("ab").changed(floor=0.1)}, "floor must be 0"),
        ({"curve": curve_for("ab")}, "fitted to other classes"),
    ],
)
def test_a_recipe_that_cannot_be_followed_is_refused(keys, message, world):
    with pytest.raises(LeakgaugeError, match=message):
        RecipeTrainer(PLAIN.recipe.changed(**keys)).require_trainable(world.candidates)


@pytest.fixture(scope="module")
def target(world, tmp_path_factory):
    trainer = PLAIN.with_settings({"epochs": 6}).distilled(DISTILLATION)
    folder = tmp_path_factory.mktemp("distilled")
    train_target(
        str(world.data), trainer.calibrated(curve_for(world.candidates.classes)).recipe, folder
    )
    return folder


def test_a_later_audit_trains_its_references_alike(target, world, tmp_path, in_process):
    world.candidates.take(~world.member(world.candidates.ids)).save(tmp_path / "others.npz")
    files = {"members": target / "members.npz", "non_members": tmp_path / "others.npz"}
    made = leakgauge.audit(target, pairs=2, methods=["rmia"], out=tmp_path / "out", **files)
    stored = json.loads((tmp_path / "out/references/references.json").read_text())
    assert stored["recipe"] == json.loads((target / "recipe.json").read_text())
    assert not made.doubts
    # The offsets name every class, however few people it has.
    assert made.figures["runs"][0]["references"]["recipe"]["curve"]["offsets"] == []


def test_the_ranking_by_losses_in_training_is_refused(target, world, tmp_path, in_process):
    with pytest.raises(LeakgaugeError, match="never sees a member"):
        leakgauge.rank(
            world.data, recipe=target / "recipe.json", pairs=1, ranking="lt-iqr", out=tmp_path
        )
