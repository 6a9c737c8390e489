"""Trains a CatBoost model on 442 patients, and writes it with its data beside this file.

    model.cbm      the model, which has one categorical feature
    patients.csv   all the patients, with a column `split` of train, validation or test

The records are the diabetes patients that come with scikit-learn (Efron, Hastie, Johnstone and
Tibshirani, 2004). The outcome is 1 if the disease progressed more than the median.
"""

from pathlib import Path

import numpy as np
from catboost import CatBoostClassifier
from sklearn.datasets import load_diabetes

here = Path(__file__).parent

patients, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
patients["sex"] = patients["sex"].map({1: "A", 2: "B"})
features = list(patients)
patients["outcome"] = (progression > progression.median()).astype(int)
patients["patient"] = [f"P{number:03}" for number in range(len(patients))]
patients["split"] = np.random.default_rng(0).choice(
    ["train", "validation", "test"], len(patients), p=[0.45, 0.1, 0.45]
)
patients.to_csv(here / "patients.csv", index=False)

train = patients[patients["split"] == "train"]
validation = patients[patients["split"] == "validation"]
model = CatBoostClassifier(
    iterations=200,
    learning_rate=0.1,
    cat_features=["sex"],
    early_stopping_rounds=30,
    allow_writing_files=False,
    verbose=False,
)
model.fit(train[features], train["outcome"], eval_set=(validation[features], validation["outcome"]))
model.save_model(here / "model.cbm")
