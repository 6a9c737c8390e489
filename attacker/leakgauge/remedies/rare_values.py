"""Keeps members' rare categories and words out of a student, and finds any in a written model."""

import re
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from leakgauge.audits.plan.rare_values import answers, is_loaded_here
from leakgauge.audits.plan.runs import RARE_VALUES
from leakgauge.audits.plan.setup import AuditSetup
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.methods.base import spread
from leakgauge.remedies.options import Ladder, Option
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import rare_values
from leakgauge_models.inputs.words import words_of
from leakgauge_models.runtimes.boosters.catboost_models import CatBoostRuntime
from leakgauge_models.runtimes.boosters.options import BoosterOptions
from leakgauge_models.training import Trainer
from leakgauge_models.training.external import ExternalTrainer

_TRIAL_MEMBERS = 500
_SHARE_LISTED = 0.1  # fewer of a column's rare values may be among a file's words by chance
_SHORTEST_SOUGHT = 4  # characters
_CELLS_SOUGHT = 50  # of a column, since each takes a pass over the file
_JSON_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")


def with_pooling(ladders: list[Ladder], setup: AuditSetup, trainer: Trainer) -> list[Ladder]:
    """Has each distillation pool the rare values of the columns that may hold unknown ones."""
    if not any(option.distillation for ladder in ladders for option in ladder):
        return ladders
    columns = _open_columns(setup, trainer)
    if not columns:
        return ladders

    def pooling(option: Option) -> Option:
        if option.distillation is None:
            return option
        return replace(option, distillation=option.distillation.changed(pooled=columns))

    return [list(map(pooling, ladder)) for ladder in ladders]


def share_identified(audit: StoredAudit) -> float:
    """The share of members that an audit identified by their rare values, if that beat chance."""
    for run in audit.document["runs"]:
        if run["name"] == RARE_VALUES and run["at_finding_threshold"]["beats_chance"]:
            return float(run["at_finding_threshold"]["tpr"]["value"])
    return 0.0


def columns_listed(model: Path, members: Dataset) -> list[str]:
    """Names the columns whose rare values can be read in a model's file or folder."""
    columns = rare_values.named_values(members)
    if not columns:
        return []
    hashed = _columns_hashed(model, members)
    text = "\n".join(_texts_in(model))
    words = set(words_of(text))
    listed = []
    for name, column in columns.items():
        # Any file has numbers and short words of its own.
        rare = rare_values.rare_words(column, members.persons)
        by_word = [
            words.issuperset(word.split())
            for word in rare
            if len(word) >= _SHORTEST_SOUGHT and not word.isdigit()
        ]
        cells = sorted(rare_values.rare_cells(column, members.persons))
        cells = [cell for cell in cells if len(cell) >= _SHORTEST_SOUGHT]
        by_cell = [_holds(text, cells[row]) for row in spread(len(cells), _CELLS_SOUGHT)]
        if name in hashed or any(
            found and np.mean(found) >= _SHARE_LISTED for found in (by_word, by_cell)
        ):
            listed.append(name)
    return listed


def _columns_hashed(model: Path, members: Dataset) -> list[str]:
    """Names the columns whose rare values a CatBoost file holds as hashes, which a guess finds."""
    if model.suffix.lower() not in CatBoostRuntime.suffixes:
        return []
    stored = CatBoostRuntime.load(model, BoosterOptions()).holds_categories(members)
    listed = []
    for name, column in rare_values.named_values(members).items():
        rare = rare_values.rare_cells(column, members.persons)
        is_rare = np.array([cell in rare for cell in column])
        if name in stored and is_rare.any() and stored[name][is_rare].mean() >= _SHARE_LISTED:
            listed.append(name)
    return listed


def _holds(text: str, cell: str) -> bool:
    """Whether the cell is in the text, and not as a part of a longer number."""
    return cell in text and re.search(rf"(?<!\d){re.escape(cell)}(?!\d)", text) is not None


def _texts_in(model: Path) -> Iterator[str]:
    for file in sorted(model.rglob("*")) if model.is_dir() else [model]:
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                yield from (_as_text(archive.read(name)) for name in archive.namelist())
        elif file.is_file():
            yield _as_text(file.read_bytes())


def _as_text(contents: bytes) -> str:
    if contents.startswith(b"\x93NUMPY"):
        holds_text = b"'<U" in contents[:64]
        return contents.decode("utf-32-le", "replace") if holds_text else ""
    return _JSON_ESCAPE.sub(lambda code: chr(int(code[1], 16)), contents.decode(errors="replace"))


def _open_columns(setup: AuditSetup, trainer: Trainer) -> tuple[str, ...]:
    """Names the columns in which the owner's model takes a value that it never met."""
    members = setup.records.candidates.take(setup.records.member)
    names = list(rare_values.named_values(members))
    if not names:
        return ()
    takes, record = _test_of_records(setup, trainer, members), members.take(slice(1))
    unknown = {name: rare_values.with_cells(record, name, [rare_values.POOLED]) for name in names}
    return tuple(name for name, x in unknown.items() if takes(replace(record, x=x)))


def _test_of_records(
    setup: AuditSetup, trainer: Trainer, members: Dataset
) -> Callable[[Dataset], bool]:
    """Gives a test of whether the model takes records. A small one stands for an endpoint's."""
    if is_loaded_here(setup):
        return partial(answers, setup)
    if not isinstance(trainer, ExternalTrainer):
        return lambda _: True  # a built-in network takes any value
    try:
        small = trainer.train_model(members, members.take(spread(len(members), _TRIAL_MEMBERS)), 0)
    except LeakgaugeError:
        return lambda _: False

    def takes(records: Dataset) -> bool:
        try:
            small.predict(records.inputs())
        except LeakgaugeError:
            return False
        return True

    return takes
