"""Audits that need less: of saved outputs, and with no references."""

import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from leakgauge import LeakgaugeError
from owners import fit_first_half, halves, noisy_table, read_scores

pytestmark = pytest.mark.usefixtures("in_process")
QUICK = {"pairs": 2, "methods": ["rmia"]}
PLAIN = noisy_table(400)
PLAIN["label"] = PLAIN["label"].map({0: "no", 1: "yes"})
FOREST = fit_first_half(RandomForestClassifier(20, random_state=0), PLAIN)
TABLE = PLAIN.assign(id=[f"P{n}" for n in range(400)])
OUTPUTS = pd.DataFrame(FOREST.predict_proba(PLAIN.drop(columns="label")), columns=["no", "yes"])
OUTPUTS = OUTPUTS.assign(id=TABLE["id"]).sample(frac=1, random_state=0)


def scores(out, model=None, table=TABLE, **given):
    made = leakgauge.audit(model, out=out, **halves(table), **given)
    return made, read_scores(out / "risk.csv")


def test_saved_outputs_give_the_scores_of_the_model(tmp_path):
    _, own = scores(tmp_path / "own", FOREST, **QUICK)
    OUTPUTS[["yes", "id", "no"]].to_csv(file := tmp_path / "outputs.csv", index=False)
    made, saved = scores(tmp_path / "saved", predictions=file, like=FOREST, **QUICK)
    pd.testing.assert_series_equal(saved, own, rtol=1e-5)
    assert "no query was sent" in " ".join(made.text.split())


def test_no_pairs_trains_nothing_and_needs_no_inputs(tmp_path):
    made, own = scores(tmp_path / "own", FOREST, pairs=0, methods=["loss"])
    assert made.figures["references"]["count"] == 0 and made.figures["leakage_detected"]
    assert not (tmp_path / "own/references").exists()
    given = {"predictions": OUTPUTS[["id", "yes"]], "methods": ["loss"]}
    made, saved = scores(tmp_path / "saved", table=TABLE[["id", "label"]], **given)
    pd.testing.assert_series_equal(saved, own, rtol=1e-5)
    assert made.figures["leakage_detected"] and not made.figures["confounded"]


@pytest.mark.parametrize(
    ("outputs", "said"),
    [
        (OUTPUTS[1:], "has no row for the ids"),
        (pd.concat([OUTPUTS, OUTPUTS[:1]]), "repeat|twice|already"),
        (OUTPUTS.set_axis(["a", "b", "id"], axis=1), "needs a column for each class"),
        (OUTPUTS.assign(yes=OUTPUTS["yes"].where(OUTPUTS["id"] != "P7")), "output is missing"),
        (OUTPUTS.set_axis(["yes", "no", "id"], axis=1), "order|--classes"),
    ],
)
def test_outputs_that_do_not_fit_the_records_are_refused(tmp_path, outputs, said):
    with pytest.raises(LeakgaugeError, match=said):
        scores(tmp_path, predictions=outputs, pairs=0)


def test_a_file_without_the_ids_names_their_flag(tmp_path):
    OUTPUTS.drop(columns="id").to_csv(file := tmp_path / "outputs.csv")
    with pytest.raises(LeakgaugeError, match="Name it with --id"):
        scores(tmp_path / "out", predictions=file, pairs=0)
