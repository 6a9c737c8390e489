"""The tables and models on which harden is measured, each with rows that it never sees."""

from typing import NamedTuple

import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBClassifier

from benchmarks.misread import read_table
from owners import rare_class_table

SYNTHETIC = ("synthetic-0", "synthetic-1", "synthetic-2")
REAL = ("adult", "wine", "mammography")
MODELS = {"forest": RandomForestClassifier, "xgboost": XGBClassifier}
MOST_FRESH = 20_000


class Split(NamedTuple):
    members: pd.DataFrame
    non_members: pd.DataFrame
    fresh: pd.DataFrame


def split_of(name, tables, seed=0):
    """Deals a table's distinct rows into three parts. Its labels are the numbers from 0."""
    if name in SYNTHETIC:
        table = rare_class_table(4000 + MOST_FRESH, seed + SYNTHETIC.index(name))
        table["label"] = table["label"].map({"common": 0, "usual": 1, "rare": 2})
    else:
        table = read_table(tables, name).drop_duplicates().sample(frac=1, random_state=seed)
    # Wine has under 4,000 distinct rows.
    size = 1500 if name == "wine" else 2000
    return Split(table[:size], table[size : 2 * size], table[2 * size :][:MOST_FRESH])


def fitted(kind, members):
    """Trains a model with its library's default settings."""
    return MODELS[kind](random_state=0).fit(members.drop(columns="label"), members["label"])
