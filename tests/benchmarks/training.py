"""`leakgauge rank` against a plain PyTorch loop. Each has one single-threaded process a core."""

import shutil
from functools import partial
from itertools import count

import loky
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, TensorDataset

import leakgauge
from benchmarks.ratios import show, take_turns, timed
from leakgauge.references import ReferenceFolder
from leakgauge_models.common import read_arrays
from leakgauge_models.data import load_data
from leakgauge_models.networks.architectures import cnn, mlp
from leakgauge_models.training import resolve_recipe


class Transformed(Dataset):
    """As torchvision's own CIFAR10 class gives its images."""

    def __init__(self, x, y, mean, deviation, shift):
        from torchvision import transforms

        self.images, self.y = np.ascontiguousarray(x.transpose(0, 2, 3, 1)), y
        crop = transforms.RandomCrop(x.shape[2:], padding=shift, padding_mode="edge")
        steps = transforms.RandomHorizontalFlip(), crop, transforms.ToTensor()
        self.transform = transforms.Compose([*steps, transforms.Normalize(mean, deviation)])

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        from PIL import Image

        return self.transform(Image.fromarray(self.images[row])), self.y[row]


def plain_loop(file, recipe, seed):
    """The same network and recipe on a random half. Gives the accuracy on the other half."""
    torch.manual_seed(seed)
    # As leakgauge does; without it this side would be slower still.
    torch.set_flush_denormal(True)
    with np.load(file) as stored:
        x, y = stored["x"], torch.tensor(stored["y"]).long()
    inside, outside = torch.randperm(len(y)).chunk(2)
    pixels = torch.tensor(x).float().div_(255)
    deviation, mean = torch.std_mean(pixels[inside], (0, 2, 3), keepdim=True)
    pixels.sub_(mean).div_(deviation)
    data = TensorDataset(pixels[inside], y[inside])
    if recipe.shift:
        data = Transformed(x[inside], y[inside], mean.flatten(), deviation.flatten(), recipe.shift)
    loader = DataLoader(data, recipe.batch_size, shuffle=True)
    model = {"mlp": mlp, "cnn": cnn}[recipe.arch](x.shape[1:], 10)
    rate, decay = recipe.learning_rate, recipe.weight_decay
    optimiser = torch.optim.AdamW(model.parameters(), rate, weight_decay=decay)
    if recipe.optimiser == "sgd":
        optimiser = torch.optim.SGD(model.parameters(), rate, 0.9, 0, decay, nesterov=True)
    steps = recipe.epochs * len(loader)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, cycle_momentum=False)
    for _ in range(recipe.epochs):
        for batch, labels in loader:
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(model(batch), labels).backward()
            optimiser.step()
            schedule.step()
    with torch.no_grad():
        predicted = torch.cat([model.eval()(part) for part in pixels.split(256)]).argmax(dim=1)
    return (predicted == y)[outside].float().mean().item()


def _compare(work, data, recipe, pairs, folder, repeats):
    data.save(file := folder / "data.npz")
    recipe.write(folder / "recipe.json")
    cores, accuracy = loky.cpu_count(), {"leakgauge": [], "plain loop": []}
    our_seeds, plain_seeds = count(), count()

    def ours():
        shutil.rmtree(out := folder / "refs", ignore_errors=True)
        given = {"recipe": folder / "recipe.json", "pairs": pairs, "workers": cores}
        seconds, _ = timed(partial(leakgauge.rank, file, out=out, seed=next(our_seeds), **given))
        files = map(ReferenceFolder(out).model_file, range(2 * pairs))
        signals = [read_arrays(each, "signals.")[0] for each in files]
        right = [(each["logits"].argmax(axis=1) == data.y)[~each["trained"]] for each in signals]
        accuracy["leakgauge"].append(np.concatenate(right).mean())
        return 120 * pairs / seconds

    def plain():
        seeds = [next(plain_seeds) for _ in range(2 * pairs)]

        def train_all():
            with loky.ProcessPoolExecutor(cores, env={"OMP_NUM_THREADS": "1"}) as pool:
                return [*pool.map(partial(plain_loop, file, recipe), seeds)]

        seconds, accuracies = timed(train_all)
        accuracy["plain loop"] += accuracies
        return 120 * pairs / seconds

    speeds = take_turns({"leakgauge": ours, "plain loop": plain}, repeats)
    goal = 3 if torch.cpu._is_avx512_bf16_supported() else 2
    show(work, "references a minute", speeds, "plain loop", goal)
    means = (f"{side} {np.mean(values):.1%}" for side, values in accuracy.items())
    print("  held-out accuracy:", ", ".join(means), flush=True)


def mlp_references(folder, options):
    data, recipe = load_data("fashion-mnist"), resolve_recipe("mlp")
    _compare("16 mlp references", data, recipe, 8, folder, options.repeats)


def cnn_references(folder, options):
    recipe = resolve_recipe("cnn", epochs=5).changed(flip=True, shift=4)
    pairs, data = (loky.cpu_count() + 1) // 2, load_data(options.cifar10)
    _compare("cnn references, 5 augmented epochs", data, recipe, pairs, folder, options.repeats)
