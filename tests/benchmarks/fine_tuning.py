"""An audit of a pretrained network that its owner fine-tuned, with each kind of reference."""

from functools import partial

import torch
from PIL import Image

import leakgauge
from benchmarks.ratios import timed
from leakgauge_models.data import load_data
from leakgauge_models.training.steps import has_bfloat16

BASE, MEMBERS, EPOCHS = "timm/resnet18.a1_in1k", 500, 8
REFERENCES = {
    "her architecture": {"pairs": 2},
    "the built-in cnn": {"pairs": 2, "arch": "cnn"},
    "none": {"pairs": 0},
}


def _fine_tune(data, file):
    """By a recipe that is not the one an audit assumes."""
    import timm

    torch.manual_seed(0)
    model = timm.create_model(f"hf-hub:{BASE}", pretrained=True, num_classes=len(data.classes))
    steps = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = torch.stack([steps(Image.fromarray(image[0]).convert("RGB")) for image in data.x])
    adam, y = torch.optim.Adam(model.parameters(), 5e-4), torch.tensor(data.y)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(32):
            adam.zero_grad()
            with torch.autocast("cpu", enabled=has_bfloat16(torch.device("cpu"))):
                loss = torch.nn.functional.cross_entropy(model(x[rows]), y[rows])
            loss.backward()
            adam.step()
    torch.save(model.state_dict(), file)


def resnet18(folder, options):
    images = load_data("fashion-mnist")
    files = {"members": folder / "tuned-on.npz", "non_members": folder / "held-out.npz"}
    for file, start in zip(files.values(), (0, MEMBERS), strict=True):
        images.take(slice(start, start + MEMBERS)).save(file)
    _fine_tune(images.take(slice(MEMBERS)), weights := folder / "tuned.pt")
    for name, given in REFERENCES.items():
        audit = partial(leakgauge.audit, BASE, weights=weights, out=folder / name, **files, **given)
        seconds, made = timed(audit)
        figures = made.figures
        print(
            f"References: {name}. {figures['finding'] and figures['finding']['identified']} of "
            f"{MEMBERS} found, AUC {figures['auc']['value']:.3f}, in {seconds:.0f} s.",
            *figures["references"]["assumed"],
            figures["checks"]["accuracy"],
            flush=True,
        )
