"""An input kind, a task and a model format from outside leakgauge, each by one class."""

import numpy as np

from leakgauge_models.inputs import INPUT_KINDS, InputKind
from leakgauge_models.runtimes import FORMATS, Runtime
from leakgauge_models.tasks import TASKS, Task

SHAPE = (3, 20)


@INPUT_KINDS.register
class Waveforms(InputKind):
    """Unlike plain arrays, they have a second view."""

    name = "waveforms"
    views = 2

    @classmethod
    def claims(cls, shape, columns):
        return shape == SHAPE

    def view(self, inputs, number):
        return inputs * np.float32(1 - 0.001 * number)


@TASKS.register
class Regression(Task):
    """The signal is the residual."""

    name = "regression"
    predicts_numbers = True

    @classmethod
    def claims(cls, spec):
        return not spec.classes

    def labels(self, data, owner):
        return np.array(data.classes, float)[data.y]

    def disclose(self, outputs, policy, random):
        return policy.noisy(outputs, random).astype(np.float32)

    def signal(self, replies, labels, policy):
        return labels - replies[:, 0]

    def loss(self, signals):
        return signals**2

    def accuracy(self, outputs, labels):
        return 1 - self.exact_loss(outputs, labels).mean() / labels.var()


@FORMATS.register
class LeastSquares(Runtime):
    suffixes = (".lstsq",)
    saved_suffix = ".lstsq"
    can_clone = True
    task = Regression

    def __init__(self, weights):
        self.weights = weights

    @classmethod
    def load(cls, path, options):
        return cls(np.loadtxt(path))

    def save(self, path, example):
        np.savetxt(path, self.weights)

    def predict(self, inputs, columns):
        return inputs.reshape(len(inputs), -1) @ self.weights

    def fit_clone(self, data, layout, seed):
        labels = self.task(data.spec).labels(data, "")
        return type(self)(np.linalg.lstsq(data.x.reshape(len(data), -1), labels)[0])
