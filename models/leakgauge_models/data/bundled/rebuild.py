"""Rebuild the Fashion-MNIST files that ship in the package, from the full data set."""

from pathlib import Path

import numpy as np

from leakgauge_models import data

full = data.load_data("fashion-mnist-full")
folder = Path(__file__).parent
for split, rows in {"candidates": slice(0, 10_000), "auxiliary": slice(10_000, 12_000)}.items():
    np.savez_compressed(
        folder / f"fashion-mnist-{split}.npz",
        x=full.x[rows, 0],
        y=full.y[rows].astype(np.uint8),
        classes=np.array(full.classes),
    )
