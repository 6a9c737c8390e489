"""Tiny image classifiers of timm and Hugging Face, behind their own preprocessing."""

import numpy as np
import pytest
import torch
from PIL import Image

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.remedies.new_model import write_model
from leakgauge_models.runtimes import ModelOptions, open_runtime
from leakgauge_models.tasks.calibration import Curve
from remedy_steps import planned, rewritten

timm, transformers = pytest.importorskip("timm"), pytest.importorskip("transformers")
pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["rmia"], "epochs": 2}
CLASSES = ("dark", "light")
Y = np.arange(80) % 2
PIXELS = np.random.default_rng(0).integers(0, 128, (80, 20, 26, 3)) + 100 * Y[:, None, None, None]
IMAGES = [Image.fromarray(each.astype(np.uint8)) for each in PIXELS]


class OfTimm:
    def __init__(self):
        settings = {"input_size": (3, 16, 16), "crop_pct": 0.8, "label_names": [*CLASSES]}
        self.module = timm.create_model(
            "test_resnet", num_classes=2, pretrained_cfg_overlay=settings
        )
        self.steps = timm.data.create_transform(**timm.data.resolve_model_data_config(self.module))

    def __call__(self, images):
        return self.module(torch.stack([*map(self.steps, images)]))

    def save(self, folder):
        named = {"label_names": [*CLASSES]}
        timm.models.save_for_hf(self.module, folder, named, safe_serialization=True)


class OfHuggingFace:
    def __init__(self):
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.ViTConfig(
            image_size=16,
            patch_size=8,
            intermediate_size=16,
            id2label=dict(enumerate(CLASSES)),
            **sizes,
        )
        self.module = transformers.ViTForImageClassification(config)
        self.steps = transformers.ViTImageProcessor(size={"height": 16, "width": 16})

    def __call__(self, images):
        return self.module(**self.steps(images, return_tensors="pt")).logits

    def save(self, folder):
        self.module.save_pretrained(folder)
        self.steps.save_pretrained(folder)


@pytest.fixture(scope="module", params=[OfTimm, OfHuggingFace])
def tuned(request, tmp_path_factory):
    """The model, and a folder with it before (base/) and after (tuned/) its training."""
    torch.manual_seed(0)
    model, folder = request.param(), tmp_path_factory.mktemp("hub")
    model.save(folder / "base")
    adam = torch.optim.Adam(model.module.parameters(), 0.002)
    for _ in range(25):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(model(IMAGES[:40]), torch.tensor(Y[:40])).backward()
        adam.step()
    model.module.eval()
    model.save(folder / "tuned")
    return model, folder


def image_folders(folder, images):
    for number, image in enumerate(images):
        place = folder / ("members" if number < 40 else "non_members") / CLASSES[Y[number]]
        place.mkdir(parents=True, exist_ok=True)
        image.save(place / f"{number:02}.png")
    return {name: folder / name for name in ("members", "non_members")}


def test_a_folder_is_served_as_its_library_runs_it(tuned, tmp_path, served_scores):
    (model, folder), files = tuned, image_folders(tmp_path, IMAGES)
    own = model(IMAGES[:40:2] + IMAGES[1:40:2]).softmax(1).numpy(force=True)
    np.testing.assert_allclose(served_scores(folder / "tuned", files["members"]), own, atol=1e-5)


def test_references_start_from_the_base_and_images_may_differ_in_size(tuned, tmp_path):
    model, folder = tuned
    images = [image.resize((26 + n % 3, 20 + n % 5)) for n, image in enumerate(IMAGES)]
    given = {"base": folder / "base", **image_folders(tmp_path, images), **QUICK}
    made = leakgauge.audit(folder / "tuned", out=tmp_path / "out", **given).figures
    assert "started from the weights of base" in made["references"]["assumed"][0]
    right = model(images[:40]).argmax(1).numpy() == Y[:40]
    assert made["checks"]["accuracy"]["members"] == right.mean() > 0.9


def test_a_base_that_the_model_is_not_from_is_refused(tuned, tmp_path):
    model, folder = tuned
    torch.manual_seed(1)
    type(model)().save(other := tmp_path / "other")
    given = {"base": other, **image_folders(tmp_path, IMAGES), **QUICK}
    with pytest.raises(LeakgaugeError, match="not fine-tuned from"):
        leakgauge.audit(folder / "tuned", out=tmp_path / "out", **given)


def test_harden_writes_a_folder_of_the_same_library(tuned, tmp_path):
    folder, files = tuned[1], image_folders(tmp_path, IMAGES)
    with planned(folder / "tuned", files, tmp_path, base=folder / "base") as (plan, given):
        written = rewritten(plan, given, plan.ladders[0][0])
    names = [{file.name for file in each.iterdir()} for each in (written, folder / "tuned")]
    assert names[0] == names[1]
    assert open_runtime(written, ModelOptions()).classes == CLASSES


def test_a_distilled_folder_says_how_it_was_trained(tuned, tmp_path):
    folder, files = tuned[1], image_folders(tmp_path, IMAGES)
    with planned(folder / "tuned", files, tmp_path, base=folder / "base", epochs=3) as (
        plan,
        given,
    ):
        curve = Curve(slope=2, offsets=(("dark", 1), ("light", 0)))
        trainer = plan.ladders[-1][0].applied_to(plan.trainer).calibrated(curve)
        write_model(trainer, plan.audit.setup.records, given.model.model, 0, tmp_path)
    with planned(tmp_path / "model", files, tmp_path / "later", base=folder / "base") as (plan, _):
        assert plan.trainer.stated_settings == trainer.stated_settings
        assert (plan.trainer.distillation.folds, plan.trainer.curve.slope) == (5, 2)
