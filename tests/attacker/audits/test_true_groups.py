"""Classes and groups neither merge nor vanish, whatever their names and sizes."""

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

from audited import audited
from leakgauge.audits.judge.groups import POOLED, group_names
from leakgauge.common.names import shortened
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 4, "methods": ["rmia"]}
UNNAMED = "A group too small to name is far more exposed"


def with_rare_class(members, non_members, names=("common", "usual", "rare")):
    """Two classes that are easy to predict, and a rare one that a forest can only memorise."""
    table = noisy_table(1200, noise=0.05)
    label = np.array(names, object)[table["label"]]
    label[:members] = label[600 : 600 + non_members] = names[2]
    return table.assign(label=label)


def audit_forest(table, out, **given):
    model = fit_first_half(RandomForestClassifier(30, random_state=0), table)
    return audited(model, out, **halves(table), **QUICK, **given)


def test_classes_whose_long_names_begin_alike_stay_apart(tmp_path):
    start = (
        "Other specified disorders of the blood and blood-forming organs, not elsewhere classified"
    )
    table = with_rare_class(30, 30, ("none", f"{start}: mild", f"{start}: severe"))
    made = audit_forest(table, tmp_path, fail_above_group="60%")
    assert {each["name"] for each in made.figures["groups"]["class"]} == {*table["label"]}
    worst = made.figures["worst_group"]
    assert (worst["name"], worst["members"]) == (f"{start}: severe", 30)
    assert "severe”" in made.figures["gate_failures"][0]
    assert start not in made.page and len(made.table("Leakage by class")) == 3


def test_names_that_differ_only_in_the_middle_are_shown_whole():
    names = [f"{'a' * 60}{middle}{'z' * 60}" for middle in "12"]
    assert len(shortened(names[0])) < 80
    assert [shortened(name, names) for name in names] == names


@pytest.mark.parametrize(
    "values",
    [
        np.array([1234567890123.0, 1234567890124.0]),
        np.array(["(missing)", None], object),
        np.array(["a" * 200 + "1", "a" * 200 + "2"], object),
    ],
)
def test_different_values_are_different_groups(values):
    assert len({*group_names(values)}) == 2


def test_a_class_that_is_called_as_the_pool_is_not_the_pool():
    assert group_names(np.array([POOLED], object))[0] != POOLED


@pytest.mark.parametrize("non_members", [18, 2, 0])
def test_a_class_too_small_to_name_decides_severity_and_gates(tmp_path, non_members):
    made = audit_forest(with_rare_class(18, non_members), tmp_path, fail_above_group="60%")
    assert made.figures["severity"] == "high" and made.figures["unnamed_group_is_worst"]
    assert made.figures["gate_failures"] == [
        "more than 60% of the members of a group too small to name were identified"
    ]
    assert UNNAMED in made.page and UNNAMED in made.terminal
    assert "The worst is" not in made.page
    assert "rare" not in made.page + made.terminal + str(made.figures)
    assert made.risk.query("label == 'rare' and member == 1")["flagged_in_group"].sum() >= 15


def test_report_json_does_not_name_a_tiny_class_that_was_given_with_classes(tmp_path):
    table, classes = with_rare_class(8, 8), ["common", "usual", "rare"]
    model = fit_first_half(
        XGBClassifier(n_estimators=5), table.assign(label=table["label"].map(classes.index))
    )
    made = audited(model, tmp_path, model_options={"classes": classes}, **halves(table), **QUICK)
    assert made.figures["runs"][0]["references"] and "rare" not in str(made.figures)


def test_a_stray_record_does_not_dilute_the_group_that_it_is_pooled_with(tmp_path):
    table = with_rare_class(25, 25)
    site = np.where(table["label"] == "rare", "north", np.where(table.index % 2, "east", "west"))
    site[[*range(100, 119), *range(700, 719)]] = "island"
    table["label"] = table["label"].mask(table.index == 50, "stray")
    model = fit_first_half(RandomForestClassifier(30, random_state=0), table)
    given = {"by": "site", "fail_above_group": "90%", **halves(table.assign(site=site)), **QUICK}
    made = audited(model, tmp_path, **given)
    assert made.risk.query("by == 'north' and member == 1")["flagged_in_by"].mean() > 0.9
    assert not made.passed and "not judged" not in made.figures["gate_failures"][0]


def test_many_small_groups_raise_no_alarm_by_chance(tmp_path):
    table = noisy_table(1200)
    model = fit_first_half(LogisticRegression(), table)
    sites = table.assign(site=[f"site {n % 60}" for n in range(1200)])
    made = audited(model, tmp_path, by="site", fail_above_group="20%", **halves(sites), **QUICK)
    assert made.passed and made.figures["severity"] == "not detected"
