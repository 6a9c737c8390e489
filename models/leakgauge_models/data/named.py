"""Public data sets by name."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from leakgauge_models.common import LeakgaugeError, choose
from leakgauge_models.data.arrays import from_arrays, load_npz
from leakgauge_models.data.dataset import Dataset
from leakgauge_models.data.image_folders import load_folder, resized


@dataclass(frozen=True)
class NamedData:
    """A public data set, and the splits that it comes in."""

    load_split: Callable[[str], Dataset]
    splits: tuple[str, ...]  # the default first, then the default auxiliary data

    def load(self, split: str | None) -> Dataset:
        """Loads a split. "all" joins the others, with ids such as "train/17"."""
        choose("split", split or self.splits[0], dict.fromkeys([*self.splits, "all"]))
        if split != "all":
            return self.load_split(split or self.splits[0])
        parts = {name: self.load_split(name) for name in self.splits}
        return replace(
            parts[self.splits[0]],
            x=np.concatenate([part.x for part in parts.values()]),
            y=np.concatenate([part.y for part in parts.values()]),
            ids=np.concatenate([np.char.add(f"{name}/", part.ids) for name, part in parts.items()]),
        )


def data_home() -> Path:
    return Path(os.environ.get("LEAKGAUGE_DATA") or Path.home() / ".cache" / "leakgauge")


def _bundled(split: str) -> Dataset:
    return load_npz(Path(__file__).parent / "bundled" / f"fashion-mnist-{split}.npz")


def _from_torchvision(name: str, files: str, split: str) -> Dataset:
    from torchvision import datasets

    part = {"split": split} if name == "STL10" else {"train": split == "train"}
    try:
        source = getattr(datasets, name)(data_home(), download=True, **part)
    except (OSError, RuntimeError):
        raise LeakgaugeError(
            f"Could not download {name}. Put {files.format(home=data_home())}, "
            "or set LEAKGAUGE_DATA to a folder that has the data."
        ) from None
    if name == "STL10":
        x = resized(source.data.transpose(0, 2, 3, 1), 32)
        y = source.labels
    else:
        x = np.asarray(source.data)
        y = source.targets
    return from_arrays(x, np.asarray(y), classes=np.array(source.classes))


def _cinic10(split: str) -> Dataset:
    folder = data_home() / "cinic10"
    if not (folder / split).is_dir():
        raise LeakgaugeError(
            f"CINIC-10 is not downloaded for you. Unpack its train, valid and test folders "
            f"into {folder}, or set LEAKGAUGE_DATA to a folder that has cinic10."
        )
    return load_folder(folder / split)


def _torchvision(name: str, files: str) -> NamedData:
    return NamedData(partial(_from_torchvision, name, files), ("train", "test"))


NAMED = {
    "fashion-mnist": NamedData(_bundled, ("candidates", "auxiliary")),
    "fashion-mnist-full": _torchvision(
        "FashionMNIST", "its four *-ubyte files, unpacked, in {home}/FashionMNIST/raw"
    ),
    "cifar10": _torchvision("CIFAR10", "cifar-10-python.tar.gz in {home}"),
    "cifar100": _torchvision("CIFAR100", "cifar-100-python.tar.gz in {home}"),
    "stl10": _torchvision("STL10", "stl10_binary.tar.gz in {home}"),
    "cinic10": NamedData(_cinic10, ("train", "valid", "test")),
}
