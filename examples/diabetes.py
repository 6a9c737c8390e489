"""Write a model and two CSV files to audit: model.skops, train.csv and test.csv.

The records are the 442 diabetes patients that come with scikit-learn (Efron, Hastie, Johnstone
and Tibshirani, 2004). The outcome is whether the disease progressed more than the median.
"""

import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

patients, progression = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
patients["sex"] = patients["sex"].map({1: "group 1", 2: "group 2"})
patients["weight"] = pd.cut(patients["bmi"], [0, 25, 30, 99], labels=["normal", "over", "obese"])
features = list(patients)
patients["outcome"] = (progression > progression.median()).map({True: "worse", False: "stable"})
patients.insert(0, "patient", [f"P{number:03}" for number in range(len(patients))])

train, test = train_test_split(patients, test_size=0.5, random_state=0)
train.to_csv("train.csv", index=False)
test.to_csv("test.csv", index=False)

encoding = make_column_transformer((OneHotEncoder(), ["sex", "weight"]), remainder="passthrough")
model = make_pipeline(encoding, RandomForestClassifier(50, random_state=0))
skops.io.dump(model.fit(train[features], train["outcome"]), "model.skops")
