"""torchvision's networks, with the stems and heads that are usual for 32×32 images.

torchvision is imported on use: it takes a second, and the small networks do without it.
"""

from torch import nn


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
