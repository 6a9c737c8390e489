"""Which categories a CatBoost model has met: for reading records, and for doubting that reading."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs.rare_values import POOLED, rare_cells
from leakgauge_models.runtimes.catboost_parts.inputs import CatBoostInputs
from leakgauge_models.runtimes.catboost_parts.settings import import_catboost, records_training
from leakgauge_models.runtimes.catboost_parts.spelling import (
    UNSEEN,
    learned_spelling,
    possible_texts,
)
from leakgauge_models.runtimes.remarks import MANY_UNKNOWN, Remark

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_TREES = 300  # that are exported. Later ones add many tables, but few of single columns
_HASH_FACTOR = 0x4906BA494954CB65  # with which CatBoost makes a table's key of a category's hash
_UNIMPORTANT = 1.0  # per cent of the model's importance of features
_REMEDY = (
    "CatBoost takes any other text for a new category, which would hide what it has learned. "
    "Write the column in the files as training gave it to CatBoost, with its blanks filled in."
)


class _Memory:
    """What a model remembers of categories, as far as some records and some texts show it."""

    def __init__(
        self, model: Any, inputs: CatBoostInputs, rows: Array, further_texts: Iterable[str] = ()
    ) -> None:
        self._model = model
        self.frame = inputs.frame(rows)
        self.names = [inputs.names[place] for place in inputs.categorical]
        texts = {POOLED, *further_texts}.union(*(self.frame[name] for name in self.names))
        # Those of the texts that are in a column's own table of counts. A one-hot column has no
        # table, and CatBoost cannot export those of a model that reads free text.
        self.tables = {} if inputs.free_text else self._read_tables(inputs, sorted(texts))

    def knows(self, name: str, rows: Array, texts: Sequence[str]) -> Array:
        """A mask [rows] of the texts that the column's table has, or that change an answer."""
        if not len(rows):
            return np.zeros(0, bool)
        both = self.frame.iloc[np.tile(rows, 2)].assign(**{name: [*texts, *[UNSEEN] * len(rows)]})
        answers = self._model.predict(both, prediction_type="RawFormulaVal", thread_count=1)
        with_texts, with_unseen = np.reshape(answers, (2, len(rows), -1))
        is_stored = np.array([text in self.tables.get(name, ()) for text in texts])
        return np.asarray(is_stored | (with_texts != with_unseen).any(axis=1))

    def knows_cells(self, name: str) -> Array:
        """A mask [N] of the records whose own category it knows."""
        return self.knows(name, np.arange(len(self.frame)), list(self.frame[name]))

    def _read_tables(self, inputs: CatBoostInputs, texts: Sequence[str]) -> dict[str, set[str]]:
        with_texts = self.frame.iloc[[0] * len(texts)].assign(**{self.names[0]: texts})
        exported = _exported(self._model, _pool(inputs, with_texts))
        hashes = exported["features_info"]["cat_features_hash"]
        key_of = {entry["value"]: _table_key(entry["hash"]) for entry in hashes}
        tables = {}
        for identifier, table in exported.get("ctr_data", {}).items():
            first, *others = json.loads(identifier)["identifier"]
            if others or first["combination_element"] != "cat_feature_value":
                continue
            # The list has each key as text, and then its counts as numbers.
            keys = {entry for entry in table["hash_map"] if isinstance(entry, str)}
            name = self.names[first["cat_feature_index"]]
            tables[name] = {text for text in texts if key_of.get(text) in keys}
        return tables


def with_spellings(model: Any, inputs: CatBoostInputs, records: Array) -> CatBoostInputs:
    """Learns from some records how the model's training spelt each categorical column."""
    rows = records.reshape(len(records), -1)
    texts = [text for place in inputs.categorical for text in possible_texts(rows[:, place])]
    memory = _Memory(model, inputs, rows, texts)
    spellings = {}
    for place, name in zip(inputs.categorical, memory.names, strict=True):
        spellings[place] = learned_spelling(rows[:, place], partial(memory.knows, name))
        # The model may know the next column's categories only together with this one's.
        memory.frame[name] = spellings[place].texts(rows[:, place])
        if place in inputs.spellings and not memory.knows_cells(name).any():
            spellings[place] = inputs.spellings[place]  # since the model itself shows nothing
    return replace(inputs, spellings=spellings)


def known_cells(model: Any, inputs: CatBoostInputs, records: Array) -> dict[str, Array]:
    """For each categorical column, a mask [N] of the records whose category the model holds."""
    memory = _Memory(model, inputs, records)
    return {name: memory.knows_cells(name) for name in memory.names}


def unknown_category_remarks(
    model: Any, inputs: CatBoostInputs, members: Array
) -> Iterator[Remark]:
    """Doubts each column in which many members have a category that the model never met."""
    memory = _Memory(model, inputs, members)
    tables = {} if _drops_categories(model) else memory.tables
    importance = dict(zip(inputs.names, _importance(model, inputs, memory.frame), strict=True))
    total = len(members)
    for name in memory.names:
        if name in tables:
            if count := _count_unknown(memory.frame[name].to_numpy(object), tables[name]):
                yield Remark(
                    f"In the column {name!r}, {count:,} of {total:,} members have a category "
                    "that the model never met. Either they were not in its training set, or "
                    f"training spelt it another way. {_REMEDY}",
                    is_doubt=count >= MANY_UNKNOWN * total,
                )
        elif importance[name] > _UNIMPORTANT and not _knows_any(memory, name):
            yield Remark(
                f"The model uses the column {name!r}, but knows none of the categories that "
                f"{total:,} members have there. {_REMEDY}",
                is_doubt=True,
            )


def _count_unknown(texts: Array, table: set[str]) -> int:
    # A student that learned from pooled values lacks the members' rare ones on purpose.
    excused = rare_cells(texts, None) if POOLED in table else set()
    return sum(text not in table and text not in excused for text in texts)


def _knows_any(memory: _Memory, name: str) -> bool:
    rows = np.arange(len(memory.frame))
    knows_pooled = memory.knows(name, rows, [POOLED] * len(rows)).any()
    return bool(knows_pooled or memory.knows_cells(name).any())


def _drops_categories(model: Any) -> bool:
    """Whether training left categories of its members out of the tables."""
    if not records_training(model):
        return False
    used = model.get_all_params()
    return bool(used.get("eval_fraction")) or used.get("ctr_leaf_count_limit", 2**63) < 2**63


def _importance(model: Any, inputs: CatBoostInputs, frame: "DataFrame") -> Array:
    """How much each column moves the answers in training, in per cent."""
    try:
        return np.asarray(model.get_feature_importance(None, "PredictionValuesChange"))
    except import_catboost().CatBoostError:  # it has no counts of its training rows in each leaf
        pool = _pool(inputs, frame)
        return np.asarray(model.get_feature_importance(pool, "PredictionValuesChange"))


def _exported(model: Any, pool: Any) -> Any:
    """Gives the model's first trees as JSON, with the hash of each category in the pool."""
    shorter = model.copy()
    with suppress(import_catboost().CatBoostError):  # only symmetric trees can be dropped
        shorter.shrink(min(_MOST_TREES, model.tree_count_))
    with TemporaryDirectory() as scratch:
        file = Path(scratch) / "model.json"
        shorter.save_model(str(file), format="json", pool=pool)
        return json.loads(file.read_bytes())


def _pool(inputs: CatBoostInputs, frame: "DataFrame") -> Any:
    return import_catboost().Pool(
        frame, cat_features=list(inputs.categorical), text_features=list(inputs.free_text)
    )


def _table_key(category_hash: int) -> str:
    signed = int(np.uint32(category_hash % 2**32).astype(np.int32))
    return str(_HASH_FACTOR * _HASH_FACTOR * signed % 2**64)
