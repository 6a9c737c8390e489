"""Trains a random forest on half of 442 patients, and writes it with its data.

    model.skops    the model: a Pipeline that encodes two text columns, and then a forest
    train.csv      the patients that it was trained on
    test.csv       the patients that it never saw
    patients.csv   all of them together, as an attacker would hold them

The records are the diabetes patients that come with scikit-learn (Efron, Hastie, Johnstone and
Tibshirani, 2004). The outcome is whether the disease progressed more than the median.
"""

import argparse

import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--model", default="model.skops", help="the model's file")
parser.add_argument("--min-samples-leaf", type=int, default=1, help="the forest's smallest leaf")
arguments = parser.parse_args()

patients, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
patients["sex"] = patients["sex"].map({1: "group 1", 2: "group 2"})
patients["weight"] = pd.cut(patients["bmi"], [0, 25, 30, 99], labels=["normal", "over", "obese"])
features = list(patients)
patients["outcome"] = (progression > progression.median()).map({True: "worse", False: "stable"})
patients.insert(0, "patient", [f"P{number:03}" for number in range(len(patients))])

train, test = train_test_split(patients, test_size=0.5, random_state=0)
patients.to_csv("patients.csv", index=False)
train.to_csv("train.csv", index=False)
test.to_csv("test.csv", index=False)

encoding = make_column_transformer((OneHotEncoder(), ["sex", "weight"]), remainder="passthrough")
forest = RandomForestClassifier(50, min_samples_leaf=arguments.min_samples_leaf, random_state=0)
model = make_pipeline(encoding, forest).fit(train[features], train["outcome"])
skops.io.dump(model, arguments.model)
