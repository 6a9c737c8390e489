"""A table with each kind of column that CatBoost takes, and owners' ways of preparing it."""

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier

QUIET = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
CATEGORIES = ["ward", "zip", "grade", "smoker"]


def _patients(rows=600):
    random = np.random.default_rng(0)
    ward, code, grade = random.integers(6, size=(3, rows))
    smoker, has_no_grade = random.random((2, rows)) < 0.3
    x = random.integers(-128, 128, (2, rows)) / 64
    risk = x[0] + ward % 2 + code % 3 + np.where(has_no_grade, 3, grade % 2) + 1.5 * smoker
    risk += random.normal(size=rows)
    wards = np.array(["East", "West", "North Wing", "Süd", "Annex", None], object)
    table = {
        "age": x[0],
        "ward": wards[ward],
        "zip": np.array(["00501", "02134", "07030", "10001", "60601", "94110"], object)[code],
        "dose": np.where(random.random(rows) < 0.1, np.nan, x[1]),
        "grade": np.where(has_no_grade, np.nan, grade + 1),
        "smoker": smoker,
    }
    return pd.DataFrame(table), risk


INPUTS, RISK = _patients()
IS_ILL = np.median(RISK) < RISK
TABLE = INPUTS.assign(label=np.where(IS_ILL, "ill", "well"))
HALF = len(TABLE) // 2


def filled(table=INPUTS, ward="missing", grade=-1):
    """The inputs as most owners give them to CatBoost, which refuses blanks and floats."""
    return table.assign(
        ward=table["ward"].fillna(ward), grade=table["grade"].fillna(grade).astype(int)
    )


def trained(x=None, y=TABLE["label"], kind=CatBoostClassifier, **settings):
    """A model of the first half of the records."""
    x = filled() if x is None else x
    usual = {"iterations": 40, "learning_rate": 0.3, "cat_features": CATEGORIES, **QUIET}
    return kind(**usual | settings).fit(x[:HALF], y[:HALF])


def saved(model, folder):
    model.save_model(file := folder / "owners.cbm")
    return file
