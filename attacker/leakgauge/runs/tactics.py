"""What a careful client does to get past a monitor, or through noise."""

from dataclasses import replace
from typing import Any, Self

from pydantic import Field, model_validator

from leakgauge.methods.base import AttackContext
from leakgauge_models.common import Settings
from leakgauge_models.inputs import Disguise

USUAL_COVER_RATIO, _MAX_STRIDE = 9, 10_000


class Tactics(Settings):
    disguise: str | None = None
    repeats: int = Field(default=1, ge=1, le=1024)
    cover_ratio: int = Field(default=0, ge=0, le=1000)
    clients: int = Field(default=1, ge=1, le=1000)

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.stride > _MAX_STRIDE:
            raise ValueError(f"repeats and cover may take at most {_MAX_STRIDE:,} queries a probe")
        return self

    @property
    def stride(self) -> int:
        """The queries that one probe takes."""
        return self.repeats * (1 + self.cover_ratio)

    @property
    def tactics(self) -> dict[str, Any]:
        """Those that are in use."""
        return self.model_dump(include={*Tactics.model_fields}, exclude_defaults=True)

    @property
    def in_words(self) -> str:
        words = {
            "disguise": "disguised by {}",
            "repeats": "{:,} repeats",
            "cover_ratio": "{:,} cover queries a probe",
            "clients": "{:,} clients",
        }
        return ", ".join(words[name].format(value) for name, value in self.tactics.items())

    def applied_to(self, context: AttackContext) -> AttackContext:
        """The context with the records as they will be sent, and references that get the same."""
        disguise, seed = self.disguise and Disguise.parse(self.disguise), context.seed
        if context.references and (disguise or self.repeats > 1):
            references = context.references.queried_as(disguise or None, self.repeats, seed)
            context = replace(context, references=references)
        if not disguise:
            return context
        folder = context.references.folder if context.references else None
        others = {name: getattr(context, name) for name in ("auxiliary", "non_members")}
        return replace(
            context,
            candidates=folder.candidates
            if folder
            else context.candidates.disguised(disguise, seed),
            **{name: data and data.disguised(disguise, seed) for name, data in others.items()},
        )
