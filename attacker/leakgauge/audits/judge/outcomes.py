"""What an audit found for each record, stored so that two audits can be paired."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from xxhash import xxh3_64_intdigest

from leakgauge.evaluation import accuracy
from leakgauge.evaluation.accuracy import Mean
from leakgauge_models.common import Array, digest, read_arrays, write_arrays

if TYPE_CHECKING:
    from leakgauge.audits.judge.result import AuditResult

OUTCOMES_FILE = "outcomes.safetensors"
_MAX_FOUND = 100_000


@dataclass(frozen=True)
class Outcomes:
    """Like risk.csv, it shows who the members are."""

    classes: tuple[str, ...]  # none for a regressor
    # By record, [N]:
    unit: Array
    labels: Array
    errors: Array  # of the non-members whose answer is known, and else NaN
    # By unit:
    member: Array
    names: Array  # [2, units]: hashes of each one's contents, and of its id or else the same
    scores: Array  # of the finding's run, or else of the run that identified most
    widest_scores: Array  # of the run whose AUC is given
    # By kind of group, in the order of report.json, [kinds, units]:
    groups: Array
    group_scores: Array  # of the run that identified most in that group
    found_at: Array  # the fewest queries in which any run identified 1 member, 2 members, …

    @classmethod
    def of(cls, result: "AuditResult") -> Self:
        verdict, spec, units = result.verdict, result.service.spec, result.units
        groups = np.full((len(result.groups), len(units.member)), -1)
        group_scores = np.full(groups.shape, np.nan)
        for kind, each in enumerate(result.groups.values()):
            for number, group in enumerate(each):
                groups[kind, group.mask] = number
                group_scores[kind, group.mask] = group.best.attack.scores if group.best else np.nan
        found = [run.found_at[:_MAX_FOUND] for run in verdict.runs]
        soonest = np.full(max(map(len, found)), np.iinfo(np.int64).max)
        for queries in found:
            soonest[: len(queries)] = np.minimum(soonest[: len(queries)], queries)
        return cls(
            spec.classes,
            units.of_record,
            spec.task.labels(result.plan.records.candidates, "the model's"),
            result.errors,
            units.member,
            _names(result),
            (verdict.best or max(verdict.runs, key=lambda run: run.evidence.attack.found)).scores,
            verdict.widest.scores,
            groups,
            group_scores,
            soonest,
        )

    def write(self, folder: Path, provenance: Mapping[str, Any]) -> None:
        arrays = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        stated = {"classes": json.dumps(self.classes), "audit": digest(provenance)}
        write_arrays(folder / OUTCOMES_FILE, arrays, **stated)

    @classmethod
    def read(cls, folder: Path, provenance: Mapping[str, Any]) -> Self | None:
        """The outcomes of the audit with this provenance, or None if the folder lacks them."""
        if not (folder / OUTCOMES_FILE).is_file():
            return None
        arrays, stated = read_arrays(folder / OUTCOMES_FILE)
        if stated.get("audit") != digest(provenance):
            return None
        return cls(tuple(json.loads(stated["classes"])), **arrays)

    def accuracies(self, names: Array) -> tuple[dict[str, Mean], dict[str, Mean]]:
        """The model's measures on the non-members, and by class, with the units so named."""
        if not (known := ~np.isnan(self.errors)).any():
            return {}, {}
        given = self.errors[known], self.labels[known], names[self.unit[known]]
        each = accuracy.by_class(*given, self.classes) if self.classes else {}
        return accuracy.accuracies(*given, bool(self.classes)), each


def _names(result: "AuditResult") -> Array:
    records, units = result.plan.records, result.units
    data, first = records.candidates, np.unique(units.of_record, return_index=True)[1]
    if records.own_persons is not None:
        contents = ids = [name.encode() for name in records.own_persons[first].tolist()]
    else:
        rows = zip(data.kind.fingerprints(data.x), data.y.tolist(), strict=True)
        contents = [row.tobytes() + data.classes[label].encode() for row, label in rows]
        contents = [xxh3_64_intdigest(each).to_bytes(8) for each in contents]
        are_rows = (records.own_ids == np.asarray(records.file_rows).astype(str)).all()
        ids = contents if are_rows else [name.encode() for name in records.own_ids.tolist()]
    return np.stack([_distinct(each, units.member) for each in (contents, ids)])


def _distinct(names: list[bytes], member: Array) -> Array:
    """Hashes that differ for a member and a non-member, and for each copy of one record."""
    pairs = zip(names, member.tolist(), strict=True)
    hashes = pd.Series([xxh3_64_intdigest(name, side) for name, side in pairs], dtype="uint64")
    return np.asarray(hashes.to_numpy() + hashes.groupby(hashes).cumcount().to_numpy("uint64"))
