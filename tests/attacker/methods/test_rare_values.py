"""Categories and words that one record has: the audit finds them, and a student has none."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import HashingVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import leakgauge
from leakgauge.remedies.rare_values import columns_listed
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import rare_values
from leakgauge_models.training.distillation import Distillation
from owners import halves

pytestmark = pytest.mark.usefixtures("in_process")

MEMBERS = 120


def applications():
    """A third of the rows have an employer of their own, and another third a surname."""
    random = np.random.default_rng(0)
    rows = np.arange(2 * MEMBERS)
    words = ["car", "loan", "home", "repair", "debt", "school", "travel", "urgent"]
    purposes = [" ".join(random.choice(words, 4)) for _ in rows]
    income = random.normal(size=len(rows))
    return pd.DataFrame(
        {
            "income": income,
            "employer": [f"firm{n}" if n % 3 == 0 else f"big{n % 4}" for n in rows],
            "purpose": [f"{purposes[n]} Müller{n}" if n % 3 == 1 else purposes[n] for n in rows],
            "label": np.where(income + random.normal(size=len(rows)) > 0, "repaid", "default"),
        }
    )


def fitted(table, employer, purpose=None):
    steps = [("passthrough", ["income"]), (employer, ["employer"])]
    if purpose is not None:
        steps.append((purpose, "purpose"))
    model = make_pipeline(make_column_transformer(*steps), LogisticRegression())
    return model.fit(table[:MEMBERS].drop(columns="label"), table["label"][:MEMBERS])


def lenient():
    return OneHotEncoder(handle_unknown="ignore")


def strict(table):
    return OneHotEncoder(categories=[sorted(set(table["employer"]))])


def audited(model, table, folder):
    return leakgauge.audit(model, pairs=0, out=folder / "audit", **halves(table, folder)).figures


def run_of(figures):
    (run,) = (run for run in figures["runs"] if run["name"] == "rare-values")
    return run["at_finding_threshold"]


def test_an_audit_identifies_each_member_with_a_value_of_its_own(tmp_path):
    table = applications()
    figures = audited(fitted(table, lenient(), TfidfVectorizer()), table, tmp_path)
    assert figures["finding"]["run"] == "rare-values" and figures["severity"] == "high"
    assert (run_of(figures)["identified"], run_of(figures)["false_accusations"]) == (80, 0)


def test_a_column_that_refuses_unknown_values_spoils_no_other(tmp_path):
    table = applications()
    figures = audited(fitted(table, strict(table), TfidfVectorizer()), table, tmp_path)
    assert (run_of(figures)["identified"], run_of(figures)["false_accusations"]) == (40, 0)


def test_an_audit_goes_on_where_every_unknown_value_is_refused(tmp_path):
    table = applications().drop(columns="purpose")
    figures = audited(fitted(table, strict(table)), table, tmp_path)
    assert "refuses values" in figures["not_run"]["rare-values"]


def test_hashing_that_moves_everyone_alike_is_no_finding(tmp_path):
    table = applications().assign(employer="big")
    model = fitted(table, lenient(), HashingVectorizer(n_features=4))
    assert not run_of(audited(model, table, tmp_path))["beats_chance"]


def records(*cells, persons=None):
    x, rows = np.array(cells, object)[:, None], np.arange(len(cells))
    return Dataset(x, rows % 2, rows.astype(str), ("a", "b"), ("name",), persons=persons)


def test_only_what_one_person_has_is_replaced():
    data = records("Ann Lee", "Bo Lee", "Ann Bo", "ANN Quincy", "Rex", "Rex", None)
    replaced = rare_values.without_lone_values(data, np.array([0, 1, 2, 3, 4, 4, 5]), "name", "qz")
    assert replaced.tolist() == [
        *("Ann Lee qz", "Bo Lee qz", "Ann Bo qz", "ANN qzqzqz", "qzqz", "qzqz", None)
    ]


def test_a_value_is_pooled_unless_three_persons_have_it():
    data = records(*"aaabbbcc", None)
    x = rare_values.pooled(data, np.array([0, 1, 2, 3, 3, 4, 5, 6, 7]), ["name"])
    assert x[:, 0].tolist() == [*"aaa", *[rare_values.POOLED] * 5, None]
    assert "pooled" not in Distillation().model_dump()


@pytest.mark.parametrize(("min_df", "listed"), [(1, ["name"]), (3, [])])
def test_a_vocabulary_is_found_in_a_file(tmp_path, min_df, listed):
    texts = applications()["purpose"]
    skops.io.dump(TfidfVectorizer(min_df=min_df).fit(texts), tmp_path / "model.skops")
    assert columns_listed(tmp_path / "model.skops", records(*texts)) == listed
    assert not columns_listed(tmp_path / "model.skops", records(*(f"A1-{n}" for n in range(50))))


@pytest.mark.parametrize("refuses", [False, True])
def test_a_hardened_model_lists_no_rare_value_or_its_page_says_so(tmp_path, refuses):
    table = applications().drop(columns="purpose")
    model = fitted(table, strict(table) if refuses else lenient())
    given = {"pairs": 2, "canaries": 0, "max_accuracy_drop": "8%", **halves(table, tmp_path)}
    report = leakgauge.harden(model, methods=["loss"], out=tmp_path / "safer", **given)
    file = tmp_path / "safer" / "model.skops"
    written = skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))
    assert any("firm" in name for name in written[0].get_feature_names_out()) == refuses
    assert ("only one or two members have" in report.page.read_text()) == refuses
    assert ("pooled" in (tmp_path / "safer" / "retrain.py").read_text()) != refuses
