"""The array type of signatures. Shapes are given beside each use."""

from typing import Any

import numpy.typing as npt

Array = npt.NDArray[Any]
