"""Distillation on new records: a model learns from teachers, and never sees a member itself."""

from pydantic import Field

from leakgauge_models.common import Settings


class Distillation(Settings):
    """How a model is distilled. The student's other settings are those of its trainer."""

    folds: int = Field(default=5, ge=2, le=20)  # each has a teacher that is trained without it
    copies: int = Field(default=4, ge=1, le=100)  # the new records that are made from each member

    def __str__(self) -> str:
        return "distillation"
