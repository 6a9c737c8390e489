"""The pre-activation wide residual network (Zagoruyko and Komodakis), which torchvision lacks."""

from torch import Tensor, nn


class _Block(nn.Module):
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
    layers: list[nn.Module] = [nn.Conv2d(shape[0], 16, 3, padding=1, bias=False)]
    channels = 16
    for stage, width in enumerate([16 * widening, 32 * widening, 64 * widening]):
        for block in range((depth - 4) // 6):
            layers.append(_Block(channels, width, stride=2 if stage and not block else 1))
            channels = width
    layers += [nn.BatchNorm2d(channels), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(channels, classes))
