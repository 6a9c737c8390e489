"""The example GitHub Actions workflow: actionlint accepts it, and its commands do their job."""

import os
import shutil
import subprocess

import pandas as pd
import pytest
import yaml

from helpers import BIN, ROOT

EXAMPLE = ROOT / "examples/pipeline"
WORKFLOW = EXAMPLE / "github-workflow.yml"
STEPS = {
    step["name"]: step
    for job in yaml.safe_load(WORKFLOW.read_text())["jobs"].values()
    for step in job["steps"]
    if "name" in step
}
# GitHub's command, for a repository whose last release, if any, is the folder $RELEASE.
GH = """#!/bin/bash
case "$1 $2" in
  "release list") if [ -d "$RELEASE" ]; then echo 1; else echo 0; fi ;;
  "release download") mkdir "$6" && cp "$RELEASE/$4" "$6" ;;
  "release upload") cp "$4" "$RELEASE" ;;
  *) exit 2 ;;
esac
"""


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_actionlint_accepts_it():
    linted = subprocess.run(["actionlint", WORKFLOW], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout + linted.stderr


@pytest.mark.long
def test_a_pull_request_that_leaks_more_than_the_last_release_is_stopped(tmp_path):
    repository = shutil.copytree(EXAMPLE, tmp_path / "repository")
    release, shown = tmp_path / "release", tmp_path / "shown.md"
    (tmp_path / "gh").write_text(GH)
    (tmp_path / "gh").chmod(0o755)
    environment = os.environ | {
        "PATH": f"{tmp_path}:{BIN}:{os.environ['PATH']}",
        "GITHUB_STEP_SUMMARY": str(shown),
        "RELEASE": str(release),
        "TAG": "v1",
    }

    def run(name):
        command = ["bash", "-e", "-c", STEPS[name]["run"]]
        return subprocess.run(command, cwd=repository, env=environment).returncode

    assert [run("Train"), run("Audit"), run("Compare with the last release")] == [0, 0, 0]
    assert "no release to compare with" in shown.read_text()
    release.mkdir()
    assert run("Compare with the last release") == 1  # this release has no report yet
    shutil.rmtree(repository / "last-release")
    shutil.copytree(repository / "audit", repository / "pages/audit")
    assert run("Attach the report") == 0

    training = repository / "train.py"
    training.write_text(
        training.read_text().replace("early_stopping_rounds=30", "use_best_model=False")
    )
    assert [run("Train"), run("Audit"), run("Compare with the last release")] == [0, 3, 3]
    assert run("Show the summaries") == 0
    assert shown.read_text().count("Release gate: failed") == 2
    assert "Leakage rose" in shown.read_text()
    most_exposed = pd.read_csv(repository / "audit/risk.csv")["id"][0]
    for kept in STEPS["Keep the pages"]["with"]["path"].split():
        assert most_exposed not in (repository / kept).read_text()
