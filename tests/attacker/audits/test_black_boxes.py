"""A table model that shows nothing of its training gets references that are chosen to suit it."""

import sys
from itertools import count

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier

import leakgauge
from audited import audited
from helpers import opened
from leakgauge.audits import preparing
from leakgauge.references import family_search
from leakgauge_service.log.reading import read_entries
from owners import features, fit_first_half, forest, halves, noisy_table, patients, read_scores

pytestmark = pytest.mark.usefixtures("in_process")
TABLE = noisy_table(noise=2)
INPUTS = TABLE.drop(columns="label")
FOREST = fit_first_half(RandomForestClassifier(20, random_state=0), TABLE)
LINEAR = fit_first_half(LogisticRegression(), TABLE)
QUICK = {"pairs": 2, "methods": ["lira"]}


@pytest.fixture(autouse=True)
def short_search(monkeypatch):
    """Leaves out the slow families, which references/test_family_search.py covers."""
    quick = {name: family_search.FAMILIES[name] for name in ("forest", "linear")}
    monkeypatch.setattr(family_search, "FAMILIES", quick)
    monkeypatch.setattr(family_search, "_MAX_TRIALS", 4)


def of_predictions(outputs, out, table=TABLE, **given):
    columns = ["prediction"] if outputs.ndim == 1 else ["0", "1"]
    saved = pd.DataFrame(outputs, columns=columns).assign(id=table.index)
    files = halves(table.assign(id=table.index))
    return audited(None, out, predictions=saved, id="id", **files, **QUICK | given)


def rows_scored(running):
    return sum(entry["rows"] for entry in read_entries(running.core.log.path))


def test_a_forest_gets_forests_of_its_size_as_onnx_and_as_predictions(tmp_path):
    graph = to_onnx(FOREST, INPUTS.to_numpy("f4")[:1], options={"zipmap": False})
    (file := tmp_path / "model.onnx").write_bytes(graph.SerializeToString())
    given = halves(TABLE.assign(id=TABLE.index)) | QUICK | {"id": "id"}
    planned = leakgauge.audit(file, out=tmp_path / "onnx", dry_run=True, **given)
    assert "4 references of the family that answers most like the model" in planned.text

    made = audited(file, tmp_path / "onnx", **given)
    references = made.figures["references"]
    assert references["chosen"]["family"] == "forest" and not references["matched"]
    assert references["chosen"]["settings"]["n_estimators"] == 20
    assert references["fit"]["fits"] and made.figures["weaknesses"] == []
    assert "references that are forests, with n_estimators=20" in made.page
    assert f"lie {references['fit']['distance']:.1f} times as far" in made.page

    saved = of_predictions(FOREST.predict_proba(INPUTS), tmp_path / "saved")
    assert saved.figures["references"]["chosen"] == references["chosen"]
    scores = (read_scores(tmp_path / name / "risk.csv") for name in ("onnx", "saved"))
    pd.testing.assert_series_equal(*scores, rtol=1e-4)


def test_a_linear_model_passes_a_gate_and_a_second_audit_reuses_its_references(tmp_path):
    made = of_predictions(LINEAR.predict_proba(INPUTS), tmp_path, fail_above="5%")
    assert made.passed and made.figures["references"]["chosen"]["family"] == "linear"
    reference = tmp_path / "references/models/pair000a.safetensors"
    written = reference.stat().st_mtime_ns
    of_predictions(LINEAR.predict_proba(INPUTS), tmp_path)
    assert reference.stat().st_mtime_ns == written


def test_a_model_just_under_the_limit_does_not_pass_without_its_recipe(tmp_path):
    outputs = FOREST.predict_proba(INPUTS)
    roomy = of_predictions(outputs, tmp_path, fail_above="90%")
    assert roomy.passed
    limit = 1.35 * roomy.figures["finding"]["identified"] / 300
    (failure,) = of_predictions(outputs, tmp_path, fail_above=limit).figures["gate_failures"]
    assert failure.startswith("not judged: the model is near the limit")


def test_a_regressor_gets_references_too(tmp_path):
    table = TABLE.assign(label=100 * INPUTS["x0"] + np.random.default_rng(1).normal(500, 80, 600))
    outputs = fit_first_half(Ridge(), table).predict(INPUTS)
    made = of_predictions(outputs, tmp_path, table, fail_above="5%")
    assert made.passed and made.figures["references"]["chosen"]["family"] == "linear"


def _refitted():
    model = RandomForestClassifier(20, random_state=0).fit(INPUTS, TABLE["label"])
    return model.predict_proba(INPUTS)


def _with_columns_swapped():
    return FOREST.predict_proba(INPUTS.assign(x1=INPUTS["x2"], x2=INPUTS["x1"], x3=INPUTS["x4"]))


def _of_another_family():
    return fit_first_half(KNeighborsClassifier(15), TABLE).predict_proba(INPUTS)


@pytest.mark.parametrize("outputs", [_refitted, _with_columns_swapped, _of_another_family])
def test_references_that_only_resemble_the_model_earn_it_no_pass(tmp_path, outputs):
    made = of_predictions(outputs(), tmp_path, fail_above="5%")
    assert made.figures["gate_failures"]
    assert made.figures["weaknesses"] or made.figures["doubts"]


def test_a_refitted_model_is_doubted_and_given_no_risks_though_no_family_fits_it(tmp_path):
    made = of_predictions(_refitted(), tmp_path, fail_above="5%", accept_weak=True)
    assert made.figures["severity"] == "inconclusive" and not made.passed
    assert "as if it had trained on them" in made.figures["doubts"][0]
    assert made.risk["risk"].isna().all()


def test_a_sound_model_of_another_family_can_pass_as_weak(tmp_path):
    made = of_predictions(_of_another_family(), tmp_path, fail_above="20%", accept_weak=True)
    assert made.passed and made.figures["weaknesses"] and made.risk["risk"].isna().all()


def test_labels_alone_keep_the_built_in_references_and_the_audit_weak(tmp_path):
    made = of_predictions(LINEAR.predict(INPUTS), tmp_path)
    assert "built-in" in made.figures["references"]["made_by"] and made.figures["weaknesses"]


def test_labels_that_are_written_as_probabilities_leave_the_audit_weak(tmp_path):
    made = of_predictions(np.eye(2)[LINEAR.predict(INPUTS)], tmp_path)
    assert made.figures["references"]["fit"] is None and made.figures["weaknesses"]


def test_chosen_references_are_not_taken_for_the_owners_training(tmp_path):
    with pytest.raises(leakgauge.LeakgaugeError, match="Canaries test the model's own training"):
        of_predictions(FOREST.predict_proba(INPUTS), tmp_path, canaries=100)
    with pytest.raises(leakgauge.LeakgaugeError, match="does not show how"):
        leakgauge.harden(lambda x: FOREST.predict_proba(x), out=tmp_path, **halves(TABLE))


def test_a_raw_table_is_disguised_for_references_that_could_not_be_stored(tmp_path, monkeypatch):
    table = patients()
    model = forest(table[:221])
    table["seen"] = pd.date_range("2020-01-01", periods=len(table))[::-1].to_numpy()[
        np.random.default_rng(0).permutation(len(table))
    ]
    monkeypatch.setitem(sys.modules, "skops.io", None)
    given = {"label": "outcome", "id": "patient", "pairs": 2, **halves(table)}

    def answer(frame):
        return model.predict_proba(frame[features(patients()).columns])

    made = audited(answer, tmp_path, **given)
    assert made.figures["references"]["chosen"]["family"] == "forest"
    assert not list(tmp_path.glob("references/models/*.skops"))
    assert not [name for name in made.figures["not_run"] if name.startswith("careful")]


@pytest.mark.parametrize(
    ("budget", "checks", "replies"), [(None, 69, 150), (720, 45, 37), (645, 45, 0)]
)
def test_an_endpoint_is_sent_what_was_forecast(tmp_path, serve, budget, checks, replies):
    running = serve(opened(LINEAR))
    given = {"budget": budget, **halves(TABLE), **QUICK}
    planned = leakgauge.audit(running.address, out=tmp_path / "out", dry_run=True, **given)
    made = audited(running.address, tmp_path / "out", **given)
    sent = 600 + checks + replies
    assert f"Expect {sent} queries" in planned.text and rows_scored(running) == sent
    assert made.figures["references"]["chosen"]["replies"] == replies
    assert made.figures["share_scored"] == 1


@pytest.mark.parametrize("chose_at_first", [True, False])
def test_an_interrupted_audit_pays_for_no_reply_again(tmp_path, serve, monkeypatch, chose_at_first):
    running = serve(opened(LINEAR), limits={"max_rows": 100})
    given = {"out": tmp_path / "out", **halves(TABLE), **QUICK}
    request, numbers = leakgauge.RemoteTarget.request, count(1)

    def interrupting(target, *asked):
        if next(numbers) == 6:
            raise KeyboardInterrupt
        return request(target, *asked)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(leakgauge.RemoteTarget, "request", interrupting)
        if not chose_at_first:  # as in a release that chose no family
            patch.setattr(preparing, "with_family", lambda setup: setup)
        leakgauge.audit(running.address, **given)
    chosen = leakgauge.audit(running.address, **given).figures["references"]["chosen"]
    assert (chosen is not None) == chose_at_first
    assert rows_scored(running) == 600 + 69 + 150 * chose_at_first


def test_an_endpoint_that_adds_noise_stays_weak(tmp_path, serve):
    running = serve(opened(LINEAR), disclosure={"noise": 1})
    made = audited(running.address, tmp_path / "out", **halves(TABLE), **QUICK)
    assert made.figures["references"]["fit"] is None and made.figures["weaknesses"]
