"""The column `risk`, against what audits really flag."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression

import leakgauge
from leakgauge.audits.judge.risk import corrected
from leakgauge_models.risk import RehearsedRisk
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(1200)
FOREST = fit_first_half(RandomForestClassifier(15, random_state=0), TABLE)
QUICK = {"pairs": 4, "methods": ["rmia"], "fpr": "5%"}


def audited(model, out, table=TABLE, **options):
    report = leakgauge.audit(model, out=out, **halves(table), **QUICK | options)
    return report, pd.read_csv(out / "risk.csv")


def assert_foretells_flags(rows):
    members = rows[rows["member"] == 1]
    assert members["risk"].mean() == pytest.approx(members["flagged"].mean(), abs=0.05)
    is_high = members["risk"] > members["risk"].median()
    assert members["flagged"][is_high].mean() > members["flagged"][~is_high].mean() + 0.1
    assert rows["risk"].between(0.001, 0.999).all()
    assert (rows["risk_if_removed"] <= rows["risk"]).all()


def test_risk_foretells_a_forests_flags_and_owes_nothing_to_membership(tmp_path):
    _, rows = audited(FOREST, tmp_path)
    assert_foretells_flags(rows)
    inside, outside = (rows["risk"][rows["member"] == side].mean() for side in (1, 0))
    assert inside == pytest.approx(outside, abs=0.05)
    assert rows["risk_if_removed"].mean() == pytest.approx(0.05, abs=0.015)


def test_a_regressor_has_risks(tmp_path):
    table = TABLE.assign(label=TABLE.iloc[:, 0] + np.random.default_rng(0).normal(size=len(TABLE)))
    model = fit_first_half(RandomForestRegressor(8, max_features=2, random_state=0), table)
    assert_foretells_flags(audited(model, tmp_path, table, methods=["lira"])[1])


def test_references_that_leak_less_than_the_model_do_not_lower_the_risk(tmp_path):
    linear = fit_first_half(LogisticRegression(), TABLE)
    _, rows = audited(FOREST, tmp_path, like=linear)
    members = rows[rows["member"] == 1]
    assert members["flagged"].mean() > 0.2
    assert members["risk"].mean() == pytest.approx(members["flagged"].mean(), abs=0.02)


def test_a_misread_model_keeps_the_risk_that_its_references_show(tmp_path):
    halved = TABLE.assign(**{name: TABLE[name] / 2 for name in TABLE.columns.drop("label")})
    report, rows = audited(FOREST, tmp_path, halved)
    assert report.severity == "inconclusive"
    assert rows["risk"].mean() > 0.25 > 2 * rows["flagged"].mean()


def test_risk_is_blank_without_references(tmp_path):
    _, rows = audited(FOREST, tmp_path, pairs=0, methods=["loss"])
    assert rows[["risk", "risk_if_removed"]].isna().all(axis=None)


def test_a_group_that_the_references_miss_gets_its_real_risk():
    random = np.random.default_rng(0)
    rare = np.arange(4000) < 400
    flagged = random.random(4000) < np.where(rare, 0.9, 0.1)
    flat = np.full(4000, 0.1)
    everyone = np.ones(4000, bool)
    risk = corrected(RehearsedRisk(flat, flat, 0.01), flagged, everyone, flat, [rare, ~rare])
    assert risk[rare].mean() == pytest.approx(0.9, abs=0.06)
    assert risk[~rare].mean() == pytest.approx(0.1, abs=0.02)
