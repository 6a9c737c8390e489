"""Decisions at a cut-off, and a credit model whose scores a remedy ruins at the same accuracy."""

from dataclasses import replace
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import accuracy_score, brier_score_loss, roc_auc_score

import leakgauge
from helpers import strict_json
from leakgauge import LeakgaugeError
from leakgauge.audits.write.page.numbers import up
from leakgauge.comparisons.stored import StoredAudit
from leakgauge.remedies.cut_off import ChangedDecisions, CutOff
from leakgauge.remedies.options import Option
from leakgauge_models.tasks import ModelSpec
from leakgauge_models.tasks.class_outputs import log_of
from leakgauge_models.training import CloneTrainer
from one_process import one_process
from owners import fit_first_half, halves, saved
from privacy import SHAREABLE
from remedy_steps import offer_only

pytestmark = pytest.mark.usefixtures("in_process")
SHRINKING = {"min_samples_leaf": 90, "max_features": 2}


def outcomes(classes, outputs):
    outputs = (log_of(np.array(outputs)) if classes else np.array(outputs)).astype(np.float32)
    errors = np.zeros(len(outputs))
    return SimpleNamespace(
        classes=tuple(classes), outputs=outputs, errors=errors, are_margins=False
    )


def counted(written, old, new):
    cut_off = CutOff.parse(written).for_model(ModelSpec(shape=(1,), classes=old.classes))
    found = ChangedDecisions.between(old, new, cut_off)
    return found.before, found.after, found.rose_above, found.fell_below, found.changed_class


def test_a_score_that_equals_the_cut_off_reaches_it_whatever_the_order_of_classes():
    shares = np.arange(101) / 100
    old = outcomes(["no", "yes"], np.column_stack([1 - shares, shares]))
    new = outcomes(["yes", "no"], np.column_stack([shares, 1 - shares]))
    for percent in range(1, 100):
        assert counted(f"{percent}%", old, new) == (101 - percent, 101 - percent, 0, 0, 0)
    assert counted("NO=0.9", old, new)[0] == 11


def test_with_more_classes_it_is_on_the_highest_probability_unless_one_is_named():
    old = outcomes("abc", [[0.9, 0.1, 0], [0.9, 0.1, 0], [0.4, 0.3, 0.3], [0, 0.1, 0.9]])
    new = outcomes("abc", [[0.1, 0.9, 0], [0.5, 0.5, 0], [0.1, 0.1, 0.8], [0, 0.2, 0.8]])
    assert counted(0.8, old, new) == (3, 3, 1, 1, 1)
    assert counted("a=0.8", old, new) == (2, 0, 0, 2, 0)


def test_for_a_regressor_it_is_on_the_prediction():
    old, new = outcomes("", [[-3.1], [-9], [140]]), outcomes("", [[-3.2], [-1], [0]])
    assert counted("-3.1", old, new) == (2, 2, 1, 1, 0)


@pytest.mark.parametrize("written", ["high", "=0.8", "yes=", "nan", "0,8", True, [0.8]])
def test_what_is_no_cut_off_is_refused(written):
    with pytest.raises(LeakgaugeError, match=r"Give a number such as 0\.8"):
        CutOff.parse(written)


def applicants(rows=2000):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 10)).round(3)).add_prefix("x")
    odds = table[["x0", "x1", "x2", "x3"]] @ [1.6, 1.2, 1, 0.8]
    return table.assign(label=np.where(random.random(rows) < expit(odds), "repaid", "default"))


def hardened(table, folder, remedy=SHRINKING, **given):
    """Hardens a forest, with only a remedy that draws all scores towards one half."""
    own = fit_first_half(RandomForestClassifier(20, random_state=0), table)
    quick = {
        "pairs": 2,
        "methods": ["rmia"],
        "canaries": 0,
        "model_options": {"allow_pickle": True},
    }
    with one_process(), pytest.MonkeyPatch.context() as patch:
        offer_only(patch, lambda *_, **__: [[Option(remedy)]])
        file = saved(own, folder / "own.joblib")
        return own, leakgauge.harden(file, out=folder / "out", **halves(table), **quick, **given)


@pytest.fixture(scope="module")
def credit(tmp_path_factory):
    """The credit model, held to accuracy alone and not calibrated."""
    table, folder = applicants(), tmp_path_factory.mktemp("credit")
    lifted = ["roc-auc=none", "brier=none"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CloneTrainer, "calibration_floor", None)
        own, made = hardened(table, folder, max_accuracy_drop="2%", keep=lifted, cut_off=0.8)
    x, repaid = table[1000:].drop(columns="label"), table["label"][1000:] == "repaid"
    old, new = (model.predict_proba(x)[:, 1] for model in (own, joblib.load(made.model)))
    return SimpleNamespace(**locals())


def test_lost_approvals_are_counted_and_lead_the_page(credit):
    approved, made = int((credit.old >= 0.8 - 1e-9).sum()), credit.made
    assert approved > 140 and credit.new.max() < 0.8
    assert accuracy_score(credit.repaid, credit.new > 0.5) > 0.75 and made.accuracy_drop < 0.01
    assert made.decisions == made.figures["cut_off"]
    audit_after = strict_json(credit.folder / "out/after/report.json")
    expected = {"class": "repaid", "fell_below": approved, "rose_above": 0, "share_after": 0}
    assert expected.items() <= made.decisions.items()
    refused = (credit.old <= 0.2 + 1e-9).mean()
    assert made.decisions["other_class"]["share_before"] == pytest.approx(refused)
    bound = max(each["upper_bound"] for each in audit_after["groups"]["class"])
    assert audit_after["worst_group"] is None and f"(up to {up(bound)})" in made.text
    top = made.page.read_text().partition('<div class="headline">')[2].partition("</div>")[0]
    for text in (top, " ".join(made.summary.split())):
        assert f"class “repaid”, {approved} of 1,000 decisions" in text
        assert f"goes from {approved / 1000:.1%} to 0.0%" in text
        assert "If your cut-off is on the probability of class “default” instead" in text
        assert "review your cut-off" in text and "in the Brier score" in text


def test_the_measures_are_those_of_the_written_model(credit):
    measures = credit.made.figures["measures"]
    for name, score in (("ROC AUC", roc_auc_score), ("Brier score", brier_score_loss)):
        expected = [score(credit.repaid, each.round(9)) for each in (credit.old, credit.new)]
        assert [measures[name]["before"], measures[name]["after"]] == pytest.approx(expected, 1e-4)
        assert measures[name]["limit"] is measures[name]["kept"] is None
    assert credit.made.drops["Brier score"] == pytest.approx(expected[1] - expected[0])
    assert credit.made.drops["Brier score"] > 0.02


def test_by_default_such_scores_do_not_pass_even_after_an_earlier_releases_audit(credit):
    first_audit = credit.folder / "out/before"
    stored = StoredAudit.read(first_audit, "before")
    replace(stored.outcomes, outputs=None).write(first_audit, stored.figures.provenance)
    _, made = hardened(credit.table, credit.folder, max_accuracy_drop="2%", cut_off="repaid=0.8")
    assert f"type is {type(joblib.load(made.model)).__name__}, where" in made.page.read_text()
    assert StoredAudit.read(first_audit, "before").outcomes.outputs is None  # it was reused
    assert made.figures["measures"]["ROC AUC"]["kept"] is True
    assert made.passed and made.figures["calibrated"]
    assert "It was calibrated" in " ".join(made.text.split())
    new = joblib.load(made.model).predict_proba(credit.x)[:, 1]
    old_error, new_error = (brier_score_loss(credit.repaid, each) for each in (credit.old, new))
    assert new_error <= old_error + 0.01 and (new >= 0.8).mean() > 0.1
    assert made.decisions["share_after"] == (new >= 0.8).mean()
    assert made.decisions["other_class"] is None


def test_the_decisions_on_a_class_of_few_people_are_private(tmp_path):
    table = applicants(400)
    table.loc[table.index % 200 < 3, "label"] = "kuru"
    _, made = hardened(
        table, tmp_path, {"min_samples_leaf": 10}, max_accuracy_drop="50%", cut_off="kuru=0.1"
    )
    shared = [file.read_text() for file in tmp_path.rglob("*") if file.name in SHAREABLE]
    assert not [text for text in [*shared, made.text, made.summary] if "kuru" in text]
    assert made.figures["cut_off"] is None and "or above" not in made.text
    assert strict_json(tmp_path / "out/retraining.json")["cut_off"] == made.decisions
    assert made.decisions["class"] == "kuru" and "only in retraining.json" in made.page.read_text()
