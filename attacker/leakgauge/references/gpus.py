"""This machine's GPUs, and which of them each worker sees."""

import os
from pathlib import Path

VISIBLE = "CUDA_VISIBLE_DEVICES"


def visible_gpus() -> list[str]:
    """Their names, as CUDA takes them. They are found without torch, which is slow to import."""
    present = ",".join(str(n) for n, _ in enumerate(Path("/dev").glob("nvidia[0-9]*")))
    names = [name.strip() for name in os.environ.get(VISIBLE, present).split(",")]
    return [name for name in names if name not in ("", "-1")]


def usable_gpus() -> list[str]:
    """Those that torch can use. A build for the CPU alone can use none."""
    names = visible_gpus()
    if not names:
        return []
    import torch

    return names[: torch.cuda.device_count()]


def in_turn(workers: int) -> list[str]:
    """For each worker, all the GPUs with another one first, which is then its "cuda".

    A user's trainer can thus still use several. Empty where there is no choice.
    """
    gpus = visible_gpus()
    if len(gpus) < 2:
        return []
    firsts = (worker % len(gpus) for worker in range(workers))
    return [",".join(gpus[first:] + gpus[:first]) for first in firsts]
