"""The labels that an owner's training function is given."""

import numpy as np
import pytest

from leakgauge_models.data import Dataset
from leakgauge_models.inputs.layout import Layout
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.training.function_trainer import FunctionTrainer
from leakgauge_models.training.progress import ignore_progress


@pytest.mark.parametrize(
    ("classes", "task", "expected"),
    [
        (("0.5", "1.25", "3"), None, [0.5, 1.25, 3.0]),
        (("0,5", "1,25", "3"), "regression", [0.5, 1.25, 3.0]),
        (("1", "2", "3"), "regression", [1, 2, 3]),
        (("1.1", "1.2", "1.10"), "classification", ["1.1", "1.2", "1.10"]),
        (("a", "b", "c"), None, ["a", "b", "c"]),
    ],
)
def test_measurements_are_numbers_and_classes_keep_their_names(classes, task, expected, tmp_path):
    (file := tmp_path / "own.py").write_text("def fit(x, y):\n    return y\n")
    options = ModelOptions(task=task)
    data = Dataset(np.zeros((3, 2), "f4"), np.arange(3), np.array(["p", "q", "r"]), classes)
    trainer = FunctionTrainer.of(f"{file}:fit", options)
    given = trainer.train(data, Layout.between((2,), None, options), 0, ignore_progress)
    assert given.tolist() == expected
