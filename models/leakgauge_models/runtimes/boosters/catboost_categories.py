"""Which categories a CatBoost model has met, and the check that its members have no others."""

import json
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array
from leakgauge_models.inputs.rare_values import POOLED, rare_cells
from leakgauge_models.runtimes.boosters.catboost_inputs import CatBoostInputs, knows
from leakgauge_models.runtimes.catboost_settings import import_catboost, records_training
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


def stored_categories(
    model: Any, inputs: CatBoostInputs, frame: "DataFrame"
) -> dict[str, set[str]]:
    """Finds which of the frame's texts the model's tables of counts hold, by the columns' names.

    It names only the columns that have a table of their own. One that is one-hot encoded has none,
    and CatBoost cannot export the tables of a model that reads free text.
    """
    if inputs.free_text or not inputs.categorical:
        return {}
    exported = _exported(model, inputs, frame)
    hashes = exported["features_info"]["cat_features_hash"]
    key_of = {entry["value"]: _table_key(entry["hash"]) for entry in hashes}
    stored = {}
    for identifier, table in exported.get("ctr_data", {}).items():
        first, *others = json.loads(identifier)["identifier"]
        if others or first["combination_element"] != "cat_feature_value":
            continue
        name = inputs.names[inputs.categorical[first["cat_feature_index"]]]
        # The list has each key as text, and then its counts as numbers.
        keys = {entry for entry in table["hash_map"] if isinstance(entry, str)}
        stored[name] = {text for text in set(frame[name]) if key_of.get(text) in keys}
    return stored


def unknown_category_remarks(model: Any, inputs: CatBoostInputs, members: Array) -> list[Remark]:
    """Doubts each column in which many members have a category that the model never met."""
    if not inputs.categorical:
        return []
    return list(_remarks(model, inputs, inputs.frame(members)))


def _remarks(model: Any, inputs: CatBoostInputs, frame: "DataFrame") -> Iterator[Remark]:
    # One more record shows whether the model is a student that learned from pooled values.
    names = [inputs.names[place] for place in inputs.categorical]
    with_pooled = frame.iloc[[*range(len(frame)), 0]].reset_index(drop=True)
    with_pooled.loc[len(frame), names] = POOLED
    stored = {} if _drops_categories(model) else stored_categories(model, inputs, with_pooled)
    importance = dict(zip(inputs.names, _importance(model, inputs, frame), strict=True))
    for name in names:
        texts = frame[name].to_numpy(object)
        if name in stored:
            count = _count_unknown(texts, stored[name])
            if count:
                yield Remark(
                    f"In the column {name!r}, {count:,} of {len(texts):,} members have a category "
                    "that the model never met. Either they were not in its training set, or "
                    f"training spelt it another way. {_REMEDY}",
                    is_doubt=count >= MANY_UNKNOWN * len(texts),
                )
        elif importance[name] > _UNIMPORTANT:
            if not knows(model, with_pooled, name, *_all_rows(with_pooled[name])).any():
                yield Remark(
                    f"The model uses the column {name!r}, but knows none of the categories that "
                    f"{len(texts):,} members have there. {_REMEDY}",
                    is_doubt=True,
                )


def _all_rows(column: Any) -> tuple[Array, list[str]]:
    return np.arange(len(column)), list(column)


def _count_unknown(texts: Array, stored: set[str]) -> int:
    # A student that learned from pooled values lacks the members' rare ones on purpose.
    excused = rare_cells(texts, None) if POOLED in stored else set()
    return sum(text not in stored and text not in excused for text in texts)


def _drops_categories(model: Any) -> bool:
    """Whether training left categories of its members out of the tables."""
    if not records_training(model):
        return False
    used = model.get_all_params()
    return bool(used.get("eval_fraction")) or used.get("ctr_leaf_count_limit", 2**63) < 2**63


def _importance(model: Any, inputs: CatBoostInputs, frame: "DataFrame") -> Array:
    """How much each column moves the answers in training, in per cent."""
    records = None if len(model.get_leaf_weights()) else _pool(inputs, frame)
    return np.asarray(model.get_feature_importance(records, "PredictionValuesChange"))


def _exported(model: Any, inputs: CatBoostInputs, frame: "DataFrame") -> Any:
    """Gives the model's first trees as JSON, with the hash of each of the frame's categories."""
    shorter = model.copy()
    shorter.shrink(min(_MOST_TREES, model.tree_count_))
    with TemporaryDirectory() as scratch:
        file = Path(scratch) / "model.json"
        shorter.save_model(str(file), format="json", pool=_pool(inputs, frame))
        return json.loads(file.read_bytes())


def _pool(inputs: CatBoostInputs, frame: "DataFrame") -> Any:
    return import_catboost().Pool(
        frame, cat_features=list(inputs.categorical), text_features=list(inputs.free_text)
    )


def _table_key(category_hash: int) -> str:
    signed = int(np.uint32(category_hash % 2**32).astype(np.int32))
    return str(_HASH_FACTOR * _HASH_FACTOR * signed % 2**64)
