"""Audits that count persons, and that judge each group against its own non-members."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.references import ReferenceFolder, References
from owners import fit_first_half, halves, noisy_table
from simulations import visits

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["rmia"]}
VISITS = visits(np.random.default_rng(0), 500, 8)
FOREST = fit_first_half(RandomForestClassifier(10, random_state=0), VISITS.drop(columns="patient"))


def test_patients_who_were_split_at_random_are_not_confounded(tmp_path):
    made = leakgauge.audit(FOREST, person="patient", out=tmp_path, **halves(VISITS), **QUICK)
    figures = made.figures
    assert not figures["confounded"] and figures["leakage_detected"]
    assert (figures["unit"], figures["members"], figures["non_members"]) == ("persons", 250, 250)
    risk = pd.read_csv(tmp_path / "risk.csv")
    by_person = risk.groupby("person").agg({"score": "mean", "member": "min", "flagged": "mean"})
    # Against 250 non-members, p ≤ 1% leaves room for one of them to score as high.
    bar = by_person["score"][by_person["member"] == 0].nlargest(2).iloc[-1]
    members = by_person[by_person["member"] == 1]
    assert (members["flagged"] == (members["score"] > bar)).all()
    assert members["flagged"].sum() == figures["finding"]["identified"] > 50
    stored = ReferenceFolder(tmp_path / "references")
    trained = pd.DataFrame(References.load(stored).trained.T)
    assert (trained.groupby(stored.candidates.persons).nunique() == 1).all(axis=None)


def test_a_person_in_both_files_is_a_member_and_is_reported(tmp_path):
    given = {"members": VISITS[:404], "non_members": VISITS[404:800], "person": "patient"}
    made = leakgauge.audit(FOREST, out=tmp_path, pairs=0, **given).figures
    assert (made["members"], made["non_members"], made["checks"]["persons_in_both"]) == (51, 49, 1)
    with pytest.raises(LeakgaugeError, match="100 who are on both sides"):
        leakgauge.audit(
            FOREST,
            out=tmp_path,
            **given | {"members": VISITS[:800:2], "non_members": VISITS[1:800:2]},
        )


def test_a_rare_class_fails_its_gate_though_the_whole_passes(tmp_path):
    table = noisy_table(3000)
    table["label"] = (np.random.default_rng(1).random(3000) < 0.04 + 0.04 * (table["x0"] > 0)) * 1
    forest = fit_first_half(RandomForestClassifier(30, random_state=0), table)
    given = {"fail_above": "50%", "fail_above_group": "50%", **halves(table), **QUICK}
    made = leakgauge.audit(forest, out=tmp_path, **given)
    worst, (failure,) = made.figures["worst_group"], made.figures["gate_failures"]
    assert worst["name"] == "1" and "class “1”" in failure and made.figures["severity"] == "high"
    risk = pd.read_csv(tmp_path / "risk.csv").query("label == 1")
    inside, outside = (risk["score"][risk["member"] == side] for side in (1, 0))
    assert (
        worst["own_threshold"]["identified"] == (inside > outside.max()).sum() > 0.8 * len(inside)
    )
    assert worst["own_threshold"]["aim"] == pytest.approx(1 / (len(outside) + 1))
    page = made.page.read_text()
    assert page.index("The worst is class “1”") < page.index("<img") < page.index("<details")
