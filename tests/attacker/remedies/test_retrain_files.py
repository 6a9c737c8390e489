"""Which files retrain.py finds, writes and refuses to replace, and when harden keeps it."""

import runpy
import shutil
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline

import leakgauge
from leakgauge import LeakgaugeError
from leakgauge.remedies.options import Option
from leakgauge_models.runtimes import ModelOptions, open_runtime
from owners import halves, saved
from remedy_steps import offer_only
from retrain_cases import (
    INPUTS,
    TABLE,
    TIGHT,
    X,
    Y,
    assert_same_answers,
    linear,
)
from retrain_steps import hardened, run_apart, run_here

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def written(tmp_path):
    own, files = saved(linear().fit(X, Y), tmp_path / "own.skops"), halves(TABLE, tmp_path)
    with hardened(own, files, tmp_path / "safer", TIGHT) as made:
        return made


def test_other_members_and_another_path(written, tmp_path, capsys):
    TABLE[100:].to_parquet(members := tmp_path / "next.parquet")
    run_here(written.script, members, "--out", out := tmp_path / "models/next.skops")
    expected = linear().set_params(**TIGHT).fit(INPUTS[100:], TABLE["label"][100:])
    np.testing.assert_allclose(open_runtime(out, ModelOptions()).estimator.coef_, expected.coef_)
    assert capsys.readouterr().out == f"Wrote {out}, trained on 300 records.\n"
    assert {stat.S_IMODE(file.stat().st_mode) for file in (out, written.script)} == {0o600}


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("safer/model.skops", "harden's own model"),
        ("own.skops", "is not from this script"),
        ("link.skops", "is not from this script"),
        ("members.csv", "written as a .skops file"),
        ("safer", "written as a .skops file"),
    ],
)
def test_it_replaces_no_file_but_its_own(out, message, written, tmp_path):
    (tmp_path / "link.skops").symlink_to(tmp_path / "own.skops")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    with pytest.raises(SystemExit, match=message):
        run_here(written.script, "--out", tmp_path / out)
    assert before == {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}


def test_it_says_what_is_missing(written, tmp_path):
    TABLE.drop(columns="x3").to_csv(members := tmp_path / "next.csv", index=False)
    with pytest.raises(SystemExit, match="x3"):
        run_here(written.script, members)
    written.model.unlink()
    with pytest.raises(SystemExit, match=r"model\.skops is missing"):
        run_here(written.script)


def test_a_moved_folder_with_the_members_inside(tmp_path):
    (out := tmp_path / "safer").mkdir()
    with hardened(linear().fit(X, Y == 1), halves(TABLE, out), out, TIGHT) as written:
        run_here(written.script)
    moved = out.rename(tmp_path / "moved")
    run_here(moved / "retrain.py")
    assert open_runtime(moved / "retrained.skops", ModelOptions()).estimator.C == 0.01


@pytest.mark.parametrize("labels", [Y, Y == 1], ids=["plain calls", "steps"])
def test_records_in_memory(labels, tmp_path, capsys):
    with hardened(linear().fit(X, labels), halves(TABLE), tmp_path / "safer", TIGHT) as written:
        model = runpy.run_path(str(written.script))["train"](X, labels, seed=3)
    expected = linear().set_params(**TIGHT).fit(X, labels)
    np.testing.assert_allclose(model.predict_proba(INPUTS), expected.predict_proba(INPUTS))
    with pytest.raises(SystemExit):
        run_here(written.script)
    assert "required: members" in capsys.readouterr().err
    run_here(written.script, halves(TABLE, tmp_path)["members"])
    assert_same_answers(written, INPUTS)


def test_train_refuses_labels_that_do_not_fit(tmp_path):
    with hardened(linear().fit(X, Y == 1), halves(TABLE), tmp_path / "safer", TIGHT) as written:
        train = runpy.run_path(str(written.script))["train"]
    for y, message in [(Y[:9], "y has 9 values"), (Y.where(Y > 0), "missing"), (Y + 1, "'2'")]:
        with pytest.raises(LeakgaugeError, match=message):
            train(X, y)


OWN_STEP = """
from sklearn.preprocessing import StandardScaler

class Scaler(StandardScaler):
    pass
"""


def test_the_owners_own_class_is_found_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "own_step.py").write_text(OWN_STEP)
    monkeypatch.syspath_prepend(tmp_path)
    own = make_pipeline(__import__("own_step").Scaler(), linear()).fit(X, Y)
    files, settings = halves(TABLE, tmp_path), {"logisticregression__C": 0.01}
    with hardened(own, files, tmp_path / "safer", settings) as written:
        run_apart(written.script)
    assert_same_answers(written, INPUTS)
    del sys.modules["own_step"]


OWN_TRAINER = """
from sklearn.linear_model import LogisticRegression

def fit(x, y, epochs=100):
    return LogisticRegression(max_iter=epochs).fit(x, y)
"""


def test_names_that_held_only_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "own_trainer.py").write_text(OWN_TRAINER)
    files = {role: file.name for role, file in halves(TABLE, tmp_path).items()}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    given = {"trainer": "own_trainer:fit"}
    with hardened(linear().fit(X, Y), files, Path("safer"), {"epochs": 2}, **given) as written:
        written.model = written.model.absolute()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (elsewhere / "own_trainer.py").write_text("raise RuntimeError('another file of that name')")
    monkeypatch.chdir(elsewhere)
    run_here(written.script)
    assert_same_answers(written, INPUTS)


def test_harden_keeps_the_script_only_beside_its_model(tmp_path, in_process, monkeypatch):
    offer_only(monkeypatch, lambda *_: [[Option({"min_samples_leaf": 20})]])
    own, out = RandomForestClassifier(5, random_state=0).fit(X, Y), tmp_path / "safer"
    given = {"out": out, "pairs": 2, "methods": ["rmia"], **halves(TABLE, tmp_path)}
    script = out / "retrain.py"
    out.mkdir()
    script.write_text("# mine\n")
    with pytest.raises(LeakgaugeError, match=r"retrain\.py is not from"):
        leakgauge.harden(own, **given)
    script.unlink()

    assert leakgauge.harden(own, max_accuracy_drop="30%", **given).script == script
    ours = script.read_text()
    script.write_text(ours + "# mine\n")
    with pytest.raises(LeakgaugeError, match=r"retrain\.py is not from"):
        leakgauge.harden(own, **given)
    assert script.read_text() == ours + "# mine\n"
    script.write_text(ours)

    copy = shutil.copytree(out, tmp_path / "copy")
    for name in ("trials", "before", "after"):
        shutil.rmtree(copy / name)
    run_here(copy / "retrain.py")
    assert (copy / "retrained.skops").is_file()

    # A tree of one leaf keeps no accuracy, so no model is written.
    offer_only(monkeypatch, lambda *_: [[Option({"min_samples_leaf": 200})]])
    assert leakgauge.harden(own, **given).script is None
    assert not script.exists()
