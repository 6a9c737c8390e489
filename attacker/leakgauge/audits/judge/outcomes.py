"""What an audit found for each record, stored so that two audits can be paired."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from xxhash import xxh3_64_intdigest

from leakgauge.audits.check.predictions import Predictions
from leakgauge.audits.folder import OUTCOMES_FILE
from leakgauge.audits.judge.groups import POOLED, SMALLEST_GROUP
from leakgauge.audits.judge.measurements import Measurements
from leakgauge.audits.judge.verdict import JudgedRun
from leakgauge.audits.read.persons import identities
from leakgauge.audits.read.records import Records
from leakgauge.evaluation import accuracy
from leakgauge.evaluation.accuracy import Mean
from leakgauge_models.common import Array, digest, read_arrays, write_arrays
from leakgauge_models.tasks import Task

_MAX_FOUND = 100_000


@dataclass(frozen=True)
class AuditOutcomes:
    """An audit's result by record. Like risk.csv, it shows who the members are."""

    classes: tuple[str, ...]  # of the model, if its task has any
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
    # As in `Predictions`. An audit by an earlier release has no outputs.
    outputs: Array | None = None
    are_margins: bool = False
    # By unit, for a language model that was tested for recitation:
    recited: Array | None = None  # 1 or 0, and NaN where no answer was tested
    leaked_items: Array | None = None  # how many of its personal items came out

    @property
    def predictions(self) -> Predictions:
        return Predictions(self.errors, self.outputs, self.are_margins)

    @property
    def is_partly_answered(self) -> bool:
        """Whether only some non-members have an answer, as under a budget at an endpoint."""
        known = ~np.isnan(self.errors[~self.member[self.unit]])
        return bool(known.any() and not known.all())

    @property
    def answered(self) -> Array:
        """Whether each unit [units] has a record whose error is known."""
        return np.bincount(self.unit, ~np.isnan(self.errors)) > 0

    def without_answers(self, units: Array) -> Self:
        """The outcomes as if these units [units] had not been asked about."""
        return replace(self, errors=self.predictions.without(units[self.unit]).errors)

    def write(self, folder: Path, provenance: Mapping[str, Any]) -> None:
        arrays = {
            name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)
        }
        metadata = {
            "classes": json.dumps(self.classes),
            "audit": digest(provenance),
            "are_margins": json.dumps(self.are_margins),
        }
        write_arrays(folder / OUTCOMES_FILE, arrays, **metadata)

    @classmethod
    def read(cls, folder: Path, provenance: Mapping[str, Any]) -> Self | None:
        """The outcomes of the audit with this provenance, or None if the folder lacks them."""
        if not (folder / OUTCOMES_FILE).is_file():
            return None
        arrays, metadata = read_arrays(folder / OUTCOMES_FILE)
        if metadata.get("audit") != digest(provenance):
            return None
        are_margins = json.loads(metadata.get("are_margins", "false"))
        return cls(tuple(json.loads(metadata["classes"])), are_margins=are_margins, **arrays)

    def qualities(
        self, task: Task | type[Task], names: Array | None = None
    ) -> tuple[dict[str, Mean], dict[str, Mean]]:
        """The model's measures on the non-members: overall, and by class.

        `names` [units] are for pairing with another audit. By default, units are numbered.
        """
        units = self.unit if names is None else names[self.unit]
        overall = self.predictions.qualities(task, self.labels, units)
        if not (overall and task.scores_classes):
            return overall, {}
        known = ~np.isnan(self.errors)
        errors, labels = self.errors[known], self.labels[known]
        return overall, accuracy.by_class(errors, labels, units[known], self.classes)

    def accuracy_of_pool(self, pooled: Collection[str], names: Array | None = None) -> Mean | None:
        """The accuracy on the non-members of these classes together. None if they are too few."""
        units = self.unit if names is None else names[self.unit]
        numbers = [number for number, name in enumerate(self.classes) if name in pooled]
        rows = ~np.isnan(self.errors) & np.isin(self.labels, numbers)
        if len(np.unique(units[rows])) < SMALLEST_GROUP:
            return None
        one_class = np.zeros(rows.sum(), int)
        return accuracy.by_class(self.errors[rows], one_class, units[rows], [POOLED])[POOLED]


def outcomes_of(result: Measurements) -> AuditOutcomes:
    verdict = result.verdict
    records = result.setup.records
    spec = result.service.spec
    groups = np.full((len(result.groups), len(result.units.member)), -1)
    group_scores = np.full(groups.shape, np.nan)
    for kind, table in enumerate(result.groups.values()):
        for number, group in enumerate(table):
            groups[kind, group.mask] = number
            if group.best is not None:
                group_scores[kind, group.mask] = group.best.attack.scores
    strongest = verdict.best or max(verdict.runs, key=lambda run: run.evidence.attack.found)
    recitation = result.recitation if result.recitation and result.recitation.is_tested else None
    return AuditOutcomes(
        classes=spec.classes,
        unit=result.units.of_record,
        labels=spec.task.labels(records.candidates, "the model's"),
        errors=result.predictions.errors,
        member=result.units.member,
        names=_names(records),
        scores=strongest.scores,
        widest_scores=verdict.widest.scores,
        groups=groups,
        group_scores=group_scores,
        found_at=_soonest(verdict.runs),
        outputs=result.predictions.outputs,
        are_margins=result.predictions.are_margins,
        recited=np.where(recitation.tested, recitation.recited, np.nan) if recitation else None,
        leaked_items=recitation.items_by_unit if recitation else None,
    )


def _soonest(runs: Sequence[JudgedRun]) -> Array:
    """The fewest queries in which any run identified one member, two members, and so on."""
    by_run = [run.found_at[:_MAX_FOUND] for run in runs]
    soonest = np.full(max(map(len, by_run)), np.iinfo(np.int64).max)
    for queries in by_run:
        soonest[: len(queries)] = np.minimum(soonest[: len(queries)], queries)
    return soonest


def _names(records: Records) -> Array:
    """Two hashes for each unit, [2, units]: of its contents, and of its id."""
    if records.own_persons is not None:
        _, first_records = np.unique(records.units.of_record, return_index=True)
        contents = [name.encode() for name in identities(records.own_persons[first_records])]
        ids = contents
    else:
        data = records.candidates
        contents = [
            xxh3_64_intdigest(row.tobytes() + data.classes[label].encode()).to_bytes(8)
            for row, label in zip(data.kind.fingerprints(data.x), data.y.tolist(), strict=True)
        ]
        # A row's number would pair it with another record, once the file has changed.
        are_row_numbers = (records.own_ids == np.asarray(records.file_rows).astype(str)).all()
        ids = contents if are_row_numbers else [id.encode() for id in records.own_ids.tolist()]
    member = records.units.member
    return np.stack([_distinct(contents, member), _distinct(ids, member)])


def _distinct(names: list[bytes], member: Array) -> Array:
    """Hashes that differ for a member and a non-member, and for each copy of one record."""
    pairs = zip(names, member.tolist(), strict=True)
    hashes = pd.Series([xxh3_64_intdigest(name, side) for name, side in pairs], dtype="uint64")
    return np.asarray(hashes.to_numpy() + hashes.groupby(hashes).cumcount().to_numpy("uint64"))
