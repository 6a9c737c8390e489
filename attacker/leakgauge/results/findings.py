"""Each run with all that a report says of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leakgauge.common.quantities import percent
from leakgauge.evaluation.leakage import Flags, Leakage, assess, blocked_at, first_alarm
from leakgauge.results.prices import Prices
from leakgauge.runs.folder import Run, RunManifest
from leakgauge.runs.notes import remarks
from leakgauge_models.common import Array, LeakgaugeError
from leakgauge_models.data.membership import members_among, read_membership
from leakgauge_models.training import target_manifest


@dataclass(frozen=True)
class Finding:
    """A run with its name and prices, and with its leakage if the truth is known."""

    name: str
    run: Run
    prices: Prices
    member: Array | None = None
    leakage: Leakage | None = None

    @property
    def manifest(self) -> RunManifest:
        return self.run.manifest

    @property
    def flags(self) -> Flags | None:
        return self.leakage.flags if self.leakage else None

    @property
    def blocked_at(self) -> int | None:
        return blocked_at(self.run)

    @property
    def money(self) -> float | None:
        return self.prices.money(self.run.cost.queries, self.run.cost.tokens)

    @property
    def spent(self) -> str:
        return self.prices.in_words(self.run.cost.queries, self.run.cost.tokens)

    @property
    def flagged(self) -> int | None:
        """How many records the run flagged, or None if it had no threshold."""
        return None if self.run.flagged is None else int(self.run.flagged.sum())

    @property
    def notes(self) -> list[str]:
        notes = remarks(self.run)
        asked = self.manifest.settings.fpr
        flags = self.flags
        if flags and self.manifest.threshold.source != "given" and (flags.fpr.low or 0) > asked:
            notes.append(
                f"Its real false-positive rate, {flags.fpr.value:.2%}, is clearly above the "
                f"{percent(asked)} asked for. Judge what it found by the real rate."
            )
        return notes

    def document(self) -> dict[str, Any]:
        """The run's figures for a report.json. They name no record and no class."""
        stored = self.manifest.model_dump(mode="json", exclude={"format", "scores_fingerprint"})
        stored["cost"]["money"] = self.money
        for key in ("references", "ranking_references"):
            if stored[key]:
                _remove_classes(stored[key]["recipe"])
        return {
            "name": self.name,
            **stored,
            "first_alarm": first_alarm(self.run),
            "blocked_at": self.blocked_at,
            "leakage": self.leakage.model_dump(mode="json") if self.leakage else None,
            "leakage_missing": None if self.leakage else "no truth was given",
            "notes": self.notes,
            "flagged": self.flagged,
        }


def _remove_classes(recipe: dict[str, Any]) -> None:
    """A recipe may list every class, and so name one that has only a few people."""
    if recipe.get("reading"):
        recipe["reading"]["classes"] = None
    if recipe.get("meanings"):
        recipe["meanings"] = []
    if recipe.get("curve"):
        recipe["curve"]["offsets"] = []


def examine(
    runs: Sequence[Run], truth_file: Path | None, prices: Prices, encoding: str | None = None
) -> tuple[list[Finding], Mapping[str, bool] | None]:
    """Gives a finding for each run, and the true membership of each id if there is a file of it."""
    names = _distinct_names([run.path for run in runs])
    if truth_file is None:
        return [Finding(name, run, prices) for name, run in zip(names, runs, strict=True)], None
    truth = read_membership(truth_file, encoding)
    findings = []
    for name, run in zip(names, runs, strict=True):
        _require_same_target(run, truth_file)
        member = members_among(run.ids, truth, truth_file)
        findings.append(Finding(name, run, prices, member, assess(run, member, truth)))
    return findings, truth


def _distinct_names(paths: Sequence[Path]) -> list[str]:
    """Names each run by its folder, or by its path where two folders have one name."""
    names = [path.resolve().name for path in paths]
    counts = Counter(names)
    return [
        name if counts[name] == 1 else str(path) for name, path in zip(names, paths, strict=True)
    ]


def _require_same_target(run: Run, truth_file: Path) -> None:
    """Refuses another target's truth, which would make a leaking model look safe."""
    beside = truth_file.with_name(target_manifest.MANIFEST_FILE)
    if truth_file.name != "membership.csv" or not beside.is_file():
        return
    target = target_manifest.TargetManifest.read(beside)
    if target.model_fingerprint != run.manifest.target.fingerprint:
        raise LeakgaugeError(
            f"{run.path} queried another model than the one in {truth_file.parent}. "
            "Give that model's membership file."
        )
