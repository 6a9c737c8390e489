"""Networks that train in seconds or minutes on a CPU."""

import math

from torch import nn


def mlp(shape: tuple[int, ...], classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(math.prod(shape), 128), nn.ReLU(), nn.Linear(128, classes)
    )


def cnn(shape: tuple[int, ...], classes: int) -> nn.Module:
    """Four convolutions. Pooling comes before normalising, which then has a quarter to do."""
    layers: list[nn.Module] = []
    channels, height, width = shape
    for filters, pooled in [(16, True), (32, True), (64, True), (128, False)]:
        layers.append(nn.Conv2d(channels, filters, 3, padding=1, bias=False))
        if pooled and min(height, width) > 3:
            layers.append(nn.MaxPool2d(2))
            height, width = height // 2, width // 2
        layers += [nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
        channels = filters
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, classes))
