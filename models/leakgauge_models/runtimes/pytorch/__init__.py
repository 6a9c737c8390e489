"""torch modules, and their .pt2 files. torch is imported only once there is such a model."""

from leakgauge_models.runtimes.pytorch.modules import is_torch_module

__all__ = ["is_torch_module"]
