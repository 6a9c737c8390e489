"""Flips, shifts and cut-outs of a whole batch at once."""

import torch
from torch import Tensor

from leakgauge_models.training.recipe import Recipe


def augment(images: Tensor, recipe: Recipe, random: torch.Generator) -> Tensor:
    """Flips, shifts and cuts out each of [rows, channels, height, width], in a new tensor."""
    if not (recipe.flip or recipe.shift or recipe.cutout):
        return images
    count, channels, height, width = images.shape

    def draw(low: int, high: int) -> Tensor:
        return torch.randint(low, high, (count, 1), generator=random).to(images.device)

    down = torch.arange(height, device=images.device).expand(count, -1)
    across = torch.arange(width, device=images.device).expand(count, -1)
    # A flip and a shift only choose where each pixel is read from; edges repeat.
    rows = (down + draw(-recipe.shift, recipe.shift + 1)).clamp(0, height - 1)
    columns = (across + draw(-recipe.shift, recipe.shift + 1)).clamp(0, width - 1)
    if recipe.flip:
        columns = torch.where(draw(0, 2) == 1, width - 1 - columns, columns)
    sources = (rows[:, :, None] * width + columns[:, None, :]).view(count, 1, -1)
    moved = images.flatten(2).gather(2, sources.expand(-1, channels, -1)).view(images.shape)
    if recipe.cutout:
        top = down - draw(0, height) + recipe.cutout // 2
        left = across - draw(0, width) + recipe.cutout // 2
        tall = (top >= 0) & (top < recipe.cutout)
        wide = (left >= 0) & (left < recipe.cutout)
        moved.masked_fill_(tall[:, None, :, None] & wide[:, None, None, :], 0)
    return moved
