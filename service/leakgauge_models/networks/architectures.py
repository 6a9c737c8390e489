"""Networks by name. Each builder takes one input's shape and the number of classes."""

from collections.abc import Callable
from functools import partial

from torch import nn

from leakgauge_models.networks import deep, small
from leakgauge_models.networks.wide_resnet import wide_resnet

ARCHITECTURES: dict[str, Callable[[tuple[int, ...], int], nn.Module]] = {
    "mlp": small.mlp,
    "cnn": small.cnn,
    "resnet18": partial(deep.resnet, "resnet18"),
    "resnet50": partial(deep.resnet, "resnet50"),
    "vgg16": partial(deep.vgg, "D"),
    "vgg19": partial(deep.vgg, "E"),
    "wrn28-2": partial(wide_resnet, depth=28, widening=2),
    "resnext29": deep.resnext29,
    "densenet121": deep.densenet121,
}
