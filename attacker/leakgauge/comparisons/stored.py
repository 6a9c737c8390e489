"""A finished audit, as its folder or its report.json alone has it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from leakgauge.audits.judge.groups import POOLED
from leakgauge.audits.judge.guarantee import Guarantee
from leakgauge.audits.judge.outcomes import AuditOutcomes
from leakgauge.evaluation.intervals import Measured
from leakgauge.reports.about import About
from leakgauge.reports.coverage import Coverage
from leakgauge.reports.report import FIGURES_FILE, PAGE_FILE
from leakgauge.reports.stored import StoredPart, StoredReferences
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.settings import read_document
from leakgauge_models.common.storage import FORMAT, require_known_format
from leakgauge_models.tasks import Task, task_named

_SEVERITIES = ("not detected", "low", "moderate", "high")


class Share(StoredPart):
    """A share of members identified, and the false-positive rate that it was held to."""

    tpr: Measured
    aim: float | None = None


class _Finding(Share):
    run: str | None = None
    identified: int | None = None
    beats_chance: bool = True  # earlier releases wrote null for one that did not
    knows_part_of_training_set: bool = False


class _Bound(StoredPart):
    share: float
    aim: float


class StoredGroup(StoredPart):
    name: str
    own_threshold: Share | None = None
    upper_bound: float | None = None


class _WorstGroup(StoredGroup):
    by: str


class _Auc(Measured):
    model_config = StoredPart.model_config


class _Accuracy(StoredPart):
    overall: dict[str, Measured] = Field(default_factory=dict)
    classes: dict[str, Measured] = Field(default_factory=dict)


class _Fit(StoredPart):
    non_members: float | None  # None for an endpoint that only generates


class _Checks(StoredPart):
    accuracy: _Fit


class _Run(StoredPart):
    name: str


class _Items(StoredPart):
    of_members: int
    unexplained: int
    patterns: int = 0


class StoredRecitation(StoredPart):
    tested: bool
    detected: bool | None
    members: int | None
    non_members: int | None
    members_tested: int
    non_members_tested: int
    items: _Items | None = None

    @property
    def share_recited(self) -> float:
        return (self.members or 0) / max(1, self.members_tested)

    @property
    def unexplained_items(self) -> int:
        return self.items.unexplained if self.items else 0


class _About(About):
    model_config = StoredPart.model_config


class _Brief(StoredPart):
    """What a comparison repeats of an audit's own summary."""

    who: str
    caution: str
    coverage: list[Coverage]
    identity: dict[str, str]
    facts: dict[str, str] = Field(default_factory=dict)


class Figures(StoredPart):
    """What a comparison reads of an audit's report.json."""

    leakage_detected: bool | None
    confounded: bool
    members: int
    non_members: int
    finding: _Finding | None
    auc: _Auc
    groups: dict[str, list[StoredGroup]]
    checks: _Checks
    references: StoredReferences
    runs: list[_Run]
    provenance: dict[str, Any]
    task: str = "classification"
    model_type: str | None = None
    unit: str = "records"
    policy: str | None = None
    severity: str | None = None
    upper_bound: _Bound | None = None
    accuracy: _Accuracy = _Accuracy()
    doubts: list[str] = Field(default_factory=list)
    share_scored: float = 1.0
    aim: float | None = None
    worst_group: _WorstGroup | None = None
    unnamed_group_is_worst: bool = False
    weaknesses: list[str] | None = None
    weakness_accepted: bool = False
    recipe_audit: dict[str, Any] | None = None
    recitation: StoredRecitation | None = None
    about: _About = _About()
    brief: _Brief | None = None


@dataclass(frozen=True)
class StoredAudit:
    name: str
    folder: Path
    document: dict[str, Any]
    figures: Figures
    outcomes: AuditOutcomes | None

    @classmethod
    def read(cls, path: Path, name: str) -> Self:
        """Reads an audit's folder, its page or its report.json."""
        file = path
        if path.is_dir():
            file = path / FIGURES_FILE
        elif path.name == PAGE_FILE:
            file = path.with_name(FIGURES_FILE)
        if not file.is_file() or file.suffix.lower() != ".json":
            raise LeakgaugeError(f"No audit at {path}. Give an audit's folder, or its report.json.")
        document = read_document(file)
        require_known_format(document.get("format", FORMAT), file)
        if "options" in document:
            raise LeakgaugeError(
                f"{path} is from `leakgauge harden`. Give its folder before/ or after/."
            )
        if "provenance" not in document:
            raise LeakgaugeError(f"{file} is not the report of an audit.")
        figures = Figures.checked(document, file)
        outcomes = AuditOutcomes.read(file.parent, figures.provenance)
        return cls(name, file.parent, document, figures, outcomes)

    @property
    def task(self) -> type[Task]:
        return task_named(self.figures.task)

    @property
    def model_name(self) -> str | None:
        """The name of the model's file, or its address."""
        described = self.figures.provenance.get("model")
        return None if described is None else str(described).partition(" (SHA")[0]

    @property
    def model_hash(self) -> str | None:
        """The SHA-256 of the model's file. An endpoint or an object has none."""
        found = re.search(r"\(SHA-256 (\w+)\)$", str(self.figures.provenance.get("model")))
        return found[1] if found else None

    @property
    def model_fingerprint(self) -> str | None:
        return self.figures.provenance.get("model fingerprint")

    @property
    def date(self) -> str | None:
        """The day on which it finished, such as 2027-01-31."""
        finished = self.figures.provenance.get("finished")
        return None if finished is None else str(finished)[:10]

    def is_graver_than(self, other: Self) -> bool:
        """Whether its severity is the higher. One that is inconclusive or unknown has no rank."""
        own, theirs = self.figures.severity, other.figures.severity
        if own not in _SEVERITIES or theirs not in _SEVERITIES:
            return False
        return _SEVERITIES.index(own) > _SEVERITIES.index(theirs)

    @property
    def recitation(self) -> StoredRecitation | None:
        """Its figures of recitation, if it tested that."""
        stored = self.figures.recitation
        return stored if stored and stored.tested else None

    @property
    def has_pooled_class(self) -> bool:
        """Whether some class has no line of its own, so that its size must not be shown."""
        names = [group.name for group in self.figures.groups.get("class", ())]
        return self.task.scores_classes and (POOLED in names or not names)

    def pools(self, by: str, name: str) -> bool:
        """Whether a group of this name may be among those that it found too small to name."""
        if by not in self.figures.groups or name == POOLED:
            return False
        names = [group.name for group in self.figures.groups[by]]
        return name not in names and (POOLED in names or not names)

    @property
    def is_accepted_as_weak(self) -> bool:
        """Whether the audit is weak, and was made with --accept-weak."""
        return bool(self.weaknesses) and self.figures.weakness_accepted

    @property
    def detection(self) -> _Finding | None:
        """The finding, if it beat chance."""
        finding = self.figures.finding
        return finding if finding and finding.beats_chance else None

    @property
    def bound_in_a_group(self) -> float | None:
        """The largest share identified that it leaves possible in any class or group."""
        groups = [group for table in self.figures.groups.values() for group in table]
        bounds = [group.upper_bound for group in groups if group.upper_bound is not None]
        return max(bounds, default=None)

    @property
    def identified(self) -> int | None:
        """How many members it identified, or None where an inconclusive audit found nobody."""
        if self.detection is not None:
            return self.detection.identified
        return None if self.figures.upper_bound is None else 0

    @property
    def guarantee(self) -> Guarantee | None:
        stored = self.document.get("guarantee")
        return Guarantee.checked(stored, self.folder / FIGURES_FILE) if stored else None

    @property
    def breaks_its_guarantee(self) -> bool:
        return self.guarantee is not None and self.guarantee.violated

    @property
    def has_attackers_threshold(self) -> bool:
        """Whether it is from a release that set thresholds on references, not on non-members."""
        return self.figures.aim is None and "upper_bound" not in self.document

    @property
    def weaknesses(self) -> list[str]:
        """Why the audit could have missed leakage, with remedies. Empty for a strong one."""
        figures = self.figures
        if figures.weaknesses is not None:
            return figures.weaknesses
        found = []
        if figures.references.count == 0:
            found.append(
                "It trained no references. Give --pairs 2 or more, and --like or --trainer if the "
                "model does not show how it was trained."
            )
        elif not figures.references.matched:
            found.append("It had no references trained as the model was. Give --like or --trainer.")
        if figures.share_scored < 1:
            found.append("It did not score every record. Raise --budget, or leave it out.")
        return found

    @property
    def share(self) -> Share | None:
        """The share identified. Where none beat chance, it is what guessing gives, or more."""
        bound = self.figures.upper_bound
        if bound is None:
            return self.detection
        guessed = min(bound.aim, bound.share)
        return Share(tpr=Measured(value=guessed, low=0, high=bound.share), aim=bound.aim)
