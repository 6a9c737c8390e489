"""A study finds its stored runs by name, so a name must not depend on the release."""

import shutil
from importlib.metadata import version

import leakgauge
from helpers import ROOT


def test_another_version_finds_every_stored_run(tmp_path, monkeypatch):
    installed = tmp_path / "site/leakgauge-7.0.0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: leakgauge\nVersion: 7.0.0\n")
    monkeypatch.syspath_prepend(installed.parent)
    assert version("leakgauge") == "7.0.0"

    stored = ROOT / "tests/released/format-1"
    out = shutil.copytree(stored / "study", tmp_path / "study")
    leakgauge.study(stored / "study.toml", out=out)

    for folder in ("runs", "work/targets", "work/references", "work/services"):
        before = {path.name for path in (stored / "study" / folder).iterdir()}
        assert {path.name for path in (out / folder).iterdir()} == before
