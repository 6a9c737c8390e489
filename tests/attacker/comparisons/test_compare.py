"""Real audits of a tame model and of one that memorises, side by side."""

import json
import math
import shutil

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, recall_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from typer.testing import CliRunner

import leakgauge
from helpers import ROOT, strict_json
from leakgauge import LeakgaugeError
from leakgauge.audits.judge.groups import POOLED
from leakgauge.cli import app
from one_process import one_process
from owners import fit_first_half, halves, noisy_table

TABLE = noisy_table(1200).assign(label=lambda own: own["label"].map({0: "no", 1: "<b>yes"}))
TAME = fit_first_half(LogisticRegression(), TABLE)
LEAKY = fit_first_half(KNeighborsClassifier(30, weights="distance"), TABLE)


@pytest.fixture(scope="module")
def audits(tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("audits"), halves(TABLE)
    # Other row numbers, and 400 of the same non-members.
    fewer = {"members": parts["members"][::-1], "non_members": parts["non_members"][200:]}
    with one_process():
        for name, model, given in [
            ("tame", TAME, parts),
            ("leaky", LEAKY, parts),
            ("fewer", LEAKY, fewer | {"fpr": "2%", "seed": 1}),
            ("weak", TAME, parts | {"pairs": 0, "methods": ["loss"]}),
        ]:
            leakgauge.audit(model, out=folder / name, **{"pairs": 2, "methods": ["rmia"], **given})
    return folder


def compare(audits, *names, **more):
    return leakgauge.compare([audits / name for name in names], out=audits / "out", **more)


def test_a_rise_fails_the_gate_and_a_fall_passes_it(audits):
    for names, code in (("tame", "leaky"), 3), (("leaky", "tame"), 0):
        line = ["compare", *(str(audits / name) for name in names), "--out", str(audits / "out")]
        assert CliRunner().invoke(app, line).exit_code == 0
        assert CliRunner().invoke(app, [*line, "--fail-on-rise"]).exit_code == code
        figures = strict_json(audits / "out/report.json")
        assert figures["leakage_rose"] == bool(code) and figures["steps"][0]["paired"] == 1200
        assert {each["direction"] for each in figures["steps"][0]["leakage"]} == {
            "rose" if code else "fell"
        }
    assert "<b>" not in (page := (audits / "out/index.html").read_text()) and "&lt;b&gt;yes" in page


def test_figures_are_the_audits_and_scikit_learns(audits):
    (step,) = compare(audits, "tame", "leaky").figures["steps"]
    audit = strict_json(audits / "leaky/report.json")
    assert step["leakage"][0]["after"]["value"] == audit["finding"]["tpr"]["value"]
    assert step["leakage"][0]["after"] == audit["finding"]["tpr"]
    assert step["leakage"][1]["after"]["value"] == pytest.approx(audit["auc"]["value"])
    truth, said = TABLE["label"][600:], LEAKY.predict(TABLE[600:].drop(columns="label"))
    expected = [(truth == said).mean(), balanced_accuracy_score(truth, said)]
    scores = LEAKY.predict_proba(TABLE[600:].drop(columns="label"))
    of_truth = scores[range(len(truth)), LEAKY.classes_.searchsorted(truth)]
    is_second = truth == LEAKY.classes_[1]
    expected += [roc_auc_score(is_second, scores[:, 1]), brier_score_loss(is_second, scores[:, 1])]
    expected += [-np.log(of_truth.clip(1e-4)).mean(), *recall_score(truth, said, average=None)]
    assert [each["after"]["value"] for each in step["accuracy"]] == pytest.approx(expected)


def test_an_audit_has_not_changed_from_itself_and_each_is_compared_with_the_last(audits):
    first, second = compare(audits, "tame", "leaky", "leaky").figures["steps"]
    assert (first["after"], second["after"]) == ("leaky (2)", "leaky (3)")
    assert {each["direction"] for each in second["leakage"] + second["accuracy"]} == {
        "within chance"
    }


def test_records_are_paired_by_their_contents_and_shares_taken_at_one_aim(audits):
    made = compare(audits, "leaky", "fewer", fail_on_rise=True).figures
    assert made["steps"][0]["paired"] == 1000 and made["gate_failures"] == []
    assert made["steps"][0]["leakage"][0]["aim"] == 0.02
    assert "at a 2% false-positive rate (the page of leaky has a lower one)" in made["headline"][1]


def test_shared_reports_alone_are_compared_with_wider_ranges(audits, tmp_path):
    for name in ("tame", "leaky", "fewer"):
        shutil.copy(audits / name / "report.json", tmp_path / f"{name}.json")
    (alone,) = compare(tmp_path, "tame.json", "leaky.json").figures["steps"]
    (whole,) = compare(audits, "tame/index.html", "leaky/report.json").figures["steps"]
    assert alone["paired"] == 0 and alone["leakage"][0]["direction"] == "rose"
    assert [each["group"] for each in alone["accuracy"]] == [
        each["group"] for each in whole["accuracy"]
    ]
    assert alone["accuracy"][0]["change"]["low"] < whole["accuracy"][0]["change"]["low"] - 0.01
    with pytest.raises(LeakgaugeError, match=r"different false-positive rates, 1% and 2%.*--fpr"):
        compare(tmp_path, "leaky.json", "fewer.json", fail_on_rise=True)


def test_a_weaker_audit_cannot_pass_the_gate(audits):
    with pytest.raises(LeakgaugeError, match="weak is a weak audit"):
        compare(audits, "tame", "weak", fail_on_rise=True)
    assert strict_json(audits / "out/report.json")["gate_failures"][0].startswith("not judged")


@pytest.mark.parametrize(
    ("earlier", "later", "said"),
    [
        ({}, {"references": {"matched": True, "count": 2}}, "weaker audit"),
        ({}, {"members": 30}, "under half as many"),
        ({"groups": {"column": []}}, {}, "lacks the --by"),
        ({}, {"doubts": ["?"]}, "misread"),
        ({}, {"confounded": True}, "confounded"),
    ],
)
def test_nor_can_one_that_could_hide_a_rise(earlier, later, said, audits, tmp_path):
    for name, changes in ("a.json", earlier), ("b.json", later):
        (tmp_path / name).write_text(json.dumps(strict_json(audits / "tame/report.json") | changes))
    with pytest.raises(LeakgaugeError, match=said):
        compare(tmp_path, "a.json", "b.json", fail_on_rise=True)


def test_a_class_that_an_audit_pools_is_not_named(audits, tmp_path):
    document = strict_json(shutil.copytree(audits / "tame", tmp_path / "a") / "report.json")
    del document["groups"]["class"][1]
    (tmp_path / "a/report.json").write_text(json.dumps(document))
    (step,) = compare(tmp_path, "a", "a").figures["steps"]
    assert [each["group"] for each in step["accuracy"]] == [*[None] * 5, "<b>yes", POOLED]


def test_an_audit_of_the_first_release_opens(tmp_path):
    made = leakgauge.compare([ROOT / "tests/released/format-1/audit"] * 2, out=tmp_path).figures
    assert made["steps"][0]["leakage"][0]["after"]["value"] == 0.225


@pytest.mark.parametrize("order", [1, -1])
def test_such_an_audit_is_said_to_have_another_threshold_and_to_need_making_again(order, tmp_path):
    early = shutil.copytree(ROOT / "tests/released/format-1/audit", tmp_path / "early")
    both = [early, ROOT / "tests/released/format-1-further/audit"][::order]
    with pytest.raises(LeakgaugeError) as raised:
        leakgauge.compare(both, out=tmp_path / "out", fail_on_rise=True)
    for text in (str(raised.value), " ".join(raised.value.report.figures["headline"])):
        assert "early was made by an earlier release, which set its threshold on the ref" in text
        assert "Audit the model of early again with this release" in text
        assert "different false-positive rates" not in text and "weaker" not in text
    assert "only a report.json" not in raised.value.report.page.read_text()


def test_the_sentences_and_tables_have_the_audits_own_figures(audits):
    made = compare(audits, "tame", "leaky")
    audit, (step,) = strict_json(audits / "leaky/report.json"), made.figures["steps"]
    own = [audit["finding"], *(each["own_threshold"] for each in audit["groups"]["class"])]
    shares = [each for each in step["leakage"] if each["aim"]]
    assert [(each["after"], each["aim"]) for each in shares] == [(o["tpr"], o["aim"]) for o in own]
    for each in shares:
        value, low, high = (100 * each["change"][key] for key in ("value", "low", "high"))
        ends = f"{math.floor(10 * low) / 10:+.1f} to {math.ceil(10 * high) / 10:+.1f}"
        # Once in its sentence, and once in the table.
        assert made.page.read_text().count(f"{value:+.1f} points ({ends})") == 2


def test_bad_input_is_named_and_no_audit_is_replaced(audits, tmp_path):
    document = strict_json(audits / "tame/report.json")
    for name, content in (
        ("other", {"a": 1}),
        ("cut", {**document, "auc": 3}),
        ("by", {**document, "unit": "persons"}),
    ):
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    for given, said in [
        ("absent", "No audit at"),
        ("other.json", "not the report of an audit"),
        ("cut.json", "cut.json: auc"),
        ("by.json", "both had --person"),
    ]:
        with pytest.raises(LeakgaugeError, match=said):
            leakgauge.compare([audits / "tame", tmp_path / given], out=tmp_path / "out")
    with pytest.raises(LeakgaugeError, match="from 2 to 50 audits"):
        leakgauge.compare(audits / "tame", out=tmp_path)
    with pytest.raises(LeakgaugeError, match="would be replaced"):
        leakgauge.compare([audits / "tame", audits / "leaky"], out=audits / "tame")
