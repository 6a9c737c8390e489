"""What a user asks of an audit, apart from the model and the records."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from leakgauge.audits.gate import Gate
from leakgauge.audits.risk_files import MAX_IMAGES
from leakgauge_models.common import LeakgaugeError


@dataclass(frozen=True)
class AuditSettings:
    out: Path
    pairs: int
    methods: Sequence[str] | None
    top: int | str
    fpr: float
    prior: float
    budget: int | None
    by: str | None
    images: int
    gate: Gate
    seed: int
    workers: int | None
    progress: bool

    def __post_init__(self) -> None:
        if self.pairs < 2:
            reason = "one plays the model in rehearsal"
            raise LeakgaugeError(f"An audit needs 2 or more --pairs: {reason}.")
        if not 0 <= self.images <= MAX_IMAGES:
            raise LeakgaugeError(f"--images is at most {MAX_IMAGES}.")
        if self.gate.auc is not None and not 0.5 <= self.gate.auc <= 1:
            raise LeakgaugeError("--fail-above-auc is from 0.5 to 1.")
        if self.budget is not None and self.budget < 20:
            raise LeakgaugeError("An audit needs a --budget of 20 queries or more.")
