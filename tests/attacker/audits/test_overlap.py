"""Members among the non-members hide leakage. Records that are equal by chance do not."""

import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from owners import fit_first_half, halves, noisy_table

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["rmia"], "fail_above": "90%"}


def forest(table):
    return fit_first_half(RandomForestClassifier(10, random_state=0), table)


def test_files_that_overlap_pass_no_gate(tmp_path):
    table = noisy_table(400)
    files = halves(table)
    files["non_members"] = pd.concat([table[240:], table[:40]], ignore_index=True)
    with pytest.raises(leakgauge.LeakgaugeError, match="40 non-members are exact copies"):
        leakgauge.audit(forest(table), **files, **QUICK, out=tmp_path)


@pytest.mark.parametrize("columns", [2, 4])
def test_records_that_are_equal_by_chance_raise_no_doubt(tmp_path, columns):
    table = noisy_table(400, columns).round()
    figures = leakgauge.audit(forest(table), **halves(table), **QUICK, out=tmp_path).figures
    assert figures["checks"]["records_in_both"] > 20 and figures["doubts"] == []
