"""An audit's settings.toml repeats it, holds no secret, and replaces no file of the owner's."""

import os
import shutil
import stat
import tomllib
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from typer.testing import CliRunner

import leakgauge
from helpers import ROOT, opened, strict_json
from leakgauge import LeakgaugeError
from leakgauge.audits.write.settings_text import audit_settings
from leakgauge.cli import app
from leakgauge_models.data import load_data
from option_steps import audit_options
from owners import fit_first_half, halves, noisy_table, saved

TABLE = noisy_table(120, 3)
FOREST = fit_first_half(RandomForestClassifier(3, random_state=0), TABLE)
FILES = {"members": "members.csv", "non_members": "non_members.csv"}
QUICK = {"pairs": 0, "methods": "loss", "fpr": "10%"}
OWN = (
    "# Reviewed by the claims team.\nmodel = 'model.skops'\nmembers = 'members.csv'\n"
    "non-members = 'non_members.csv'\npairs = 0\nmethod = 'loss'\nout = '.'\n"
)
FITTING = """
from sklearn.ensemble import RandomForestClassifier
import pandas as pd
from pathlib import Path
from ours.sizes import TREES

def fit(x, y):
    return RandomForestClassifier(TREES, random_state=0).fit(x, y)

def model():
    table = pd.read_csv(Path(__file__).parents[1] / "members.csv")
    return fit(table.drop(columns="label"), table["label"])
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """The working folder, with a model and its records. The folder above it has none."""
    folder = tmp_path / "project"
    folder.mkdir()
    halves(TABLE, folder)
    saved(FOREST, folder / "model.skops")
    monkeypatch.chdir(folder)
    return folder


def findings(figures):
    names = ("finding", "auc", "severity", "groups", "gate_failures", "references")
    return {name: figures[name] for name in names}


def run(*words):
    return CliRunner().invoke(app, [*map(str, words)], catch_exceptions=False)


@pytest.mark.usefixtures("in_process")
def test_it_repeats_the_audit_from_another_folder(project, monkeypatch):
    given = {
        "pairs": 2,
        "workers": 1,
        "methods": "lira",
        "fpr": "10%",
        "seed": 5,
        "top": np.int64(20),
    }
    first = leakgauge.audit("model.skops", out="report", fail_above=0, **FILES, **given)
    stored = project / "report/settings.toml"
    text = stored.read_text()
    assert stat.S_IMODE(stored.stat().st_mode) == 0o600
    assert first.passed is False

    monkeypatch.chdir(project.parent)
    assert run("audit", "--settings", stored, "--out", "again").exit_code == 3
    assert findings(strict_json("again/report.json")) == findings(first.figures)
    assert Path("again/settings.toml").read_text() == text
    assert str(project) not in Path("again/index.html").read_text()

    references = {file: file.stat().st_mtime_ns for file in project.glob("report/references/*/*")}
    in_place = leakgauge.audit(settings=stored, about={"owner": "Claims team"})
    assert findings(in_place.figures) == findings(first.figures)
    assert references and all(file.stat().st_mtime_ns == at for file, at in references.items())
    assert tomllib.loads(stored.read_text()) == tomllib.loads(text) | {
        "about": {"owner": "Claims team"}
    }


def test_it_finds_the_owners_modules_from_another_folder(project, monkeypatch):
    Path("ours").mkdir()
    Path("ours/sizes.py").write_text("TREES = 3")
    Path("ours/fitting.py").write_text(FITTING)
    given = QUICK | {"pairs": 2, "workers": 2, "trainer": "ours.fitting:fit"}
    text = audit_settings(audit_options(model="ours.fitting:model", out="report", **FILES, **given))
    monkeypatch.chdir(project.parent)
    Path("stored.toml").write_text(text)
    before = os.environ.get("PYTHONPATH")

    report = leakgauge.audit(settings="stored.toml", out="report")

    assert report.figures["references"]["made_by"] == "4 references trained by ours.fitting:fit"
    assert report.auc > 0.55 and os.environ.get("PYTHONPATH") == before
    assert Path("report/settings.toml").read_text() == text


@pytest.mark.usefixtures("in_process")
def test_it_outlasts_an_interruption_of_the_audit_that_it_started(monkeypatch):
    first = leakgauge.audit("model.skops", out="report", **FILES, **QUICK)
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr("leakgauge.audits.runner.write_membership", interrupt)
        leakgauge.audit(settings="report/settings.toml")
    assert not first.page.exists()
    assert leakgauge.audit(settings="report/settings.toml").auc == first.auc


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.usefixtures("in_process")
def test_it_refuses_to_run_without_what_was_an_object():
    frame = TABLE[60:]
    first = leakgauge.audit(FOREST, members="members.csv", non_members=frame, out="report", **QUICK)
    text = Path("report/settings.toml").read_text()
    assert "# Give non-members again. It was an object in Python, of the type DataFrame." in text

    with pytest.raises(LeakgaugeError, match="Give again: model, non-members"):
        run("audit", "--settings", "report/settings.toml")
    with pytest.raises(LeakgaugeError, match="Give again: non-members"):
        run("audit", "model.skops", "--settings", "report/settings.toml")
    again = leakgauge.audit(FOREST, non_members=frame, settings="report/settings.toml")
    assert findings(again.figures) == findings(first.figures)


def test_an_endpoints_audit_stores_no_secret_and_repeats_with_them(serve, monkeypatch):
    members, key = load_data("members.csv"), "a-key-of-16-characters"
    service = serve(
        opened(FOREST, members),
        members,
        keys=[{"client": "audit", "key": key, "scopes": ["score", "label"]}],
    )
    monkeypatch.setenv("GATEWAY", "hunter2")
    headers = ["X-Gateway: Bearer $GATEWAY", "X-Plain: hunter2", "X-Mixed: hunter2$GATEWAY"]
    first = leakgauge.audit(
        service.address, api_key=key, headers=headers, out="r", **FILES, **QUICK
    )

    text = Path("r/settings.toml").read_text()
    assert key not in text and "hunter2" not in text
    assert "X-Gateway: Bearer $GATEWAY" in text
    monkeypatch.delenv("LEAKGAUGE_API_KEY", raising=False)
    with pytest.raises(LeakgaugeError, match="LEAKGAUGE_API_KEY, which is unset"):
        leakgauge.audit(settings="r/settings.toml")
    monkeypatch.setenv("LEAKGAUGE_API_KEY", key)
    monkeypatch.setenv("LEAKGAUGE_HEADER_X_PLAIN", "hunter2")
    with pytest.raises(LeakgaugeError, match="LEAKGAUGE_HEADER_X_MIXED, which is unset"):
        leakgauge.audit(settings="r/settings.toml")
    monkeypatch.setenv("LEAKGAUGE_HEADER_X_MIXED", "hunter2")
    assert leakgauge.audit(settings="r/settings.toml").auc == first.auc
    assert tomllib.loads(Path("r/settings.toml").read_text()) == tomllib.loads(text)


@pytest.mark.parametrize(
    ("given", "lacking"),
    [
        ({"model": "http://me:hunter2@127.0.0.1:1/invocations"}, "model"),
        ({"model": "http://127.0.0.1:1/score?code=hunter2"}, "model"),
        ({"model": "http://127.0.0.1:1/hunter2hunter2hunter2/score"}, "model"),
        ({"model": "http://me:hunter2/x@127.0.0.1:1/"}, "model"),
        ({"cluster": "tls://me:hunter2@127.0.0.1:1"}, "cluster"),
        ({"cluster": "me:hunter2@127.0.0.1:1"}, "cluster"),
        ({"model_options": {"name": "http://me:hunter2@127.0.0.1:1/m"}}, "name"),
        ({"base": "http://127.0.0.1:1/base?token=hunter2"}, "base"),
        ({"operator_key": "hunter2"}, "--operator-key"),
        ({"like": FOREST}, "like"),
        ({"model": (FOREST, "hunter2")}, "model"),
        ({"auxiliary": os.fsdecode(b"caf\xe9.csv")}, "auxiliary"),
    ],
)
def test_what_cannot_be_stored_must_be_given_again(given, lacking, monkeypatch):
    monkeypatch.delenv("LEAKGAUGE_OPERATOR_KEY", raising=False)
    options = audit_options(**{"model": "127.0.0.1:1", "out": ".", **FILES, **given})
    Path("stored.toml").write_text(audit_settings(options))
    assert "hunter2" not in Path("stored.toml").read_text()
    with pytest.raises(LeakgaugeError, match=f"(Give again:|give) {lacking}\\."):
        audit_options(settings="stored.toml")
    assert audit_options(settings="stored.toml", **given).model == options.model


@pytest.mark.parametrize(
    ("cloud", "route"),
    [
        ("sagemaker", "/endpoints/readmission-2027-01-02/invocations"),
        ("vertex", "/v1/projects/123456789012/locations/x/endpoints/1234567890123456789:predict"),
    ],
)
def test_a_cloud_endpoints_name_is_no_secret(cloud, route):
    url = f"http://127.0.0.1:1{route}"
    given = {"model_options": {"cloud": cloud}, "out": ".", **FILES}
    assert tomllib.loads(audit_settings(audit_options(model=url, **given)))["model"] == url
    assert "hunter2" not in audit_settings(audit_options(model=f"{url}?key=hunter2", **given))


def test_the_owners_own_variable_is_kept_and_a_mappings_values_are_not(monkeypatch):
    monkeypatch.setenv("TEAM_KEY", "hunter2")
    Path("own.toml").write_text(OWN + "api-key = '$TEAM_KEY'")
    options = audit_options(model="127.0.0.1:1", settings="own.toml", headers={"X-Key": "$hunter2"})
    stored = tomllib.loads(audit_settings(options))
    assert stored["api-key"] == "$TEAM_KEY"
    assert stored["header"] == ["X-Key: $LEAKGAUGE_HEADER_X_KEY"]


@pytest.mark.usefixtures("in_process")
def test_the_owners_own_settings_are_never_replaced():
    Path("settings.toml").write_text(OWN)
    for seed in (1, 2):
        done = run("audit", "--settings", "settings.toml", "--seed", seed)
        assert done.exit_code == 0 and "stored in settings-used.toml" in done.stderr
        assert "Share only that page, summary.md and report.json." in done.stdout
        assert Path("settings.toml").read_text() == OWN
        assert audit_options(settings="settings-used.toml").seed == seed

    Path("settings-used.toml").write_text(OWN)
    with pytest.raises(LeakgaugeError, match=r"settings-used\.toml is not from leakgauge"):
        run("audit", "--settings", "settings.toml")
    assert Path("index.html").exists() and Path("settings-used.toml").read_text() == OWN


@pytest.mark.usefixtures("in_process")
def test_stored_settings_that_were_edited_are_the_owners():
    leakgauge.audit("model.skops", out="report", **FILES, **QUICK)
    stored = Path("report/settings.toml")
    edited = stored.read_text() + "# With another seed?\n"
    stored.write_text(edited)
    leakgauge.audit(settings=stored, seed=3)
    assert stored.read_text() == edited

    stored.unlink()
    leakgauge.audit(settings="report/settings-used.toml")
    assert [file.name for file in Path("report").glob("*.toml")] == ["settings.toml"]
    assert audit_options(settings=stored).seed == 3


@pytest.mark.usefixtures("in_process")
def test_a_dry_run_in_the_file_prints_the_forecast_and_is_no_pass():
    Path("own.toml").write_text(OWN + "dry-run = true")
    before = set(Path().iterdir())
    done = run("audit", "--settings", "own.toml")
    assert done.exit_code == 1 and "queries" in done.stdout and "Full report" not in done.stdout
    assert "Nothing was audited" in done.output
    assert run("audit", "--settings", "own.toml", "--dry-run").exit_code == 0
    assert set(Path().iterdir()) == before


@pytest.mark.usefixtures("in_process")
def test_harden_is_repeated_as_a_whole(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/released/format-1-further", tmp_path / "copy"))
    # The example has no trial models of distillation, which would take most of the time.
    monkeypatch.setattr("leakgauge.remedies.distilling.of_model", lambda *_: [])
    given = {"by": "ward", "fpr": "10%", "methods": "lira", "pairs": 2, "workers": 1, **FILES}
    first = leakgauge.harden("model.skops", max_accuracy_drop="20%", out="harden", **given)
    before = Path("harden/before/report.json").stat().st_mtime_ns

    monkeypatch.chdir(tmp_path)
    again = leakgauge.harden(settings="copy/harden/settings.toml")
    for field in ("identified", "identified_before", "settings", "drops", "passed"):
        assert getattr(again, field) == getattr(first, field)
    assert Path("copy/harden/before/report.json").stat().st_mtime_ns == before

    for part in ("before", "after"):
        with pytest.raises(LeakgaugeError, match="give `leakgauge harden` the settings in the"):
            leakgauge.audit(settings=f"copy/harden/{part}/settings.toml", out="other")
    with pytest.raises(LeakgaugeError, match="Give the folder to write"):
        leakgauge.audit(settings="copy/harden/settings.toml")
