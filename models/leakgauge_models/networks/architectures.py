"""The built-in networks, with the stems and heads that are usual for 32×32 images.

torchvision is imported on use: it takes a second, and the small networks do without it.
"""

import math
from collections.abc import Callable
from functools import partial

from torch import Tensor, nn


def mlp(shape: tuple[int, ...], classes: int) -> nn.Module:
    """A perceptron with one hidden layer."""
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
            height = height // 2
            width = width // 2
        layers += [nn.BatchNorm2d(filters), nn.ReLU(inplace=True)]
        channels = filters
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(channels * height * width, classes))


def resnet(name: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    from torchvision.models import get_model

    return _with_small_stem(get_model(name, num_classes=classes), shape[0])


def resnext29(shape: tuple[int, ...], classes: int) -> nn.Module:
    """ResNeXt-29 2×64d: three stages of three blocks, two groups of 64 channels."""
    from torchvision.models.resnet import Bottleneck, ResNet

    network = ResNet(Bottleneck, [3, 3, 3, 1], groups=2, width_per_group=64)
    network.layer4 = nn.Identity()
    network.fc = nn.Linear(1024, classes)
    return _with_small_stem(network, shape[0])


def vgg(layout: str, shape: tuple[int, ...], classes: int) -> nn.Module:
    from torchvision.models.vgg import cfgs, make_layers

    features = make_layers(cfgs[layout], batch_norm=True)
    features[0] = nn.Conv2d(shape[0], 64, 3, padding=1)
    # Five poolings need 32 pixels a side.
    padding = nn.ZeroPad2d((0, max(0, 32 - shape[2]), 0, max(0, 32 - shape[1])))
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, classes)
    return nn.Sequential(padding, features, *head)


def densenet121(shape: tuple[int, ...], classes: int) -> nn.Module:
    from torchvision.models import get_model

    network = get_model("densenet121", num_classes=classes)
    network.features.conv0 = nn.Conv2d(shape[0], 64, 3, padding=1, bias=False)
    network.features.pool0 = nn.Identity()
    return nn.Sequential(network)


def _with_small_stem(network: nn.Module, channels: int) -> nn.Module:
    network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    return network


class _Block(nn.Module):
    """A wide ResNet's residual block, which activates before each convolution."""

    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(before), nn.ReLU())
        self.residual = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(after),
            nn.ReLU(),
            nn.Conv2d(after, after, 3, padding=1, bias=False),
        )
        reshapes = before != after or stride != 1
        self.project = nn.Conv2d(before, after, 1, stride, bias=False) if reshapes else None

    def forward(self, inputs: Tensor) -> Tensor:
        active = self.activate(inputs)
        shortcut = inputs if self.project is None else self.project(active)
        outputs: Tensor = shortcut + self.residual(active)
        return outputs


def wide_resnet(shape: tuple[int, ...], classes: int, depth: int, widening: int) -> nn.Module:
    """Zagoruyko and Komodakis's pre-activation network, which torchvision lacks."""
    layers: list[nn.Module] = [nn.Conv2d(shape[0], 16, 3, padding=1, bias=False)]
    channels = 16
    for stage, width in enumerate([16 * widening, 32 * widening, 64 * widening]):
        for block in range((depth - 4) // 6):
            halves_image = stage > 0 and block == 0
            layers.append(_Block(channels, width, stride=2 if halves_image else 1))
            channels = width
    layers += [nn.BatchNorm2d(channels), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(channels, classes))


def use_group_norm(module: nn.Module) -> None:
    """Puts group normalisation in place of each batch normalisation, which mixes records."""
    for name, layer in module.named_children():
        if isinstance(layer, nn.BatchNorm2d):
            channels = layer.num_features
            setattr(module, name, nn.GroupNorm(math.gcd(8, channels), channels))
        else:
            use_group_norm(layer)


# Each builder takes one input's shape and the number of classes.
ARCHITECTURES: dict[str, Callable[[tuple[int, ...], int], nn.Module]] = {
    "mlp": mlp,
    "cnn": cnn,
    "resnet18": partial(resnet, "resnet18"),
    "resnet50": partial(resnet, "resnet50"),
    "vgg16": partial(vgg, "D"),
    "vgg19": partial(vgg, "E"),
    "wrn28-2": partial(wide_resnet, depth=28, widening=2),
    "resnext29": resnext29,
    "densenet121": densenet121,
}
