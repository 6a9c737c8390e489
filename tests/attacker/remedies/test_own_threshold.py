"""The limit on accuracy is for the decisions that the owner's model really makes."""

import pandas as pd
import pytest
import skops.io
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import FixedThresholdClassifier

import leakgauge


def test_harden_goes_by_predict_and_not_by_the_highest_score(tmp_path, in_process):
    x, y = make_classification(800, 6, weights=[0.8], flip_y=0.15, random_state=0)
    forest = RandomForestClassifier(20, random_state=0)
    model = FixedThresholdClassifier(forest, threshold=0.15).fit(x[:400], y[:400])
    own = model.score(x[400:], y[400:])
    assert (model.predict_proba(x[400:]).argmax(axis=1) == y[400:]).mean() > own + 0.1
    table = pd.DataFrame(x).add_prefix("x").assign(label=y)
    records = {"members": table[:400], "non_members": table[400:]}
    made = leakgauge.harden(model, out=tmp_path, max_accuracy_drop="5%", pairs=2, **records)
    file = tmp_path / "model.skops"
    written = skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))
    new = written.score(x[400:], y[400:])
    reported = made.figures["comparison"]["accuracy"][0]
    assert (reported["before"]["value"], reported["after"]["value"]) == pytest.approx((own, new))
    assert made.figures["within_limit"] and new >= own - 0.05
