"""The docs' examples, as they are written."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from helpers import BIN, ROOT, strict_json
from leakgauge.studies.reading import read_study
from leakgauge_service.config import ServiceConfig

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.long
def test_a_first_audit_from_the_shell_and_from_python(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (shell,), (python,) = (blocks("docs/audit.md", language) for language in ("sh", "python"))
    assert len(python.splitlines()) < 10
    activated = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    for line, runs in ((["sh", "-ec", shell], 7), ([sys.executable, "-c", python], 2)):
        subprocess.run(line, cwd=tmp_path, env=activated, check=True)
        figures = strict_json(tmp_path / "report/report.json")
        assert len(figures["runs"]) == runs and figures["finding"]["identified"] > 20


def test_settings_are_valid(tmp_path, monkeypatch):
    monkeypatch.setenv("PARTNER_KEY", "a-key-of-16-characters")
    (file := tmp_path / "example.toml").write_text(*blocks("docs/service.md", "toml"))
    assert ServiceConfig.from_file(file).limits.of("partner").quota == 500
    file.write_text(*blocks("docs/blocking.md", "toml"))
    assert not ServiceConfig.from_file(file).enforce.applies("training_records", "nightly-job")
    monkeypatch.setenv("GATEWAY_TOKEN", "short")
    file.write_text(*blocks("docs/proxy.md", "toml"))
    assert ServiceConfig.from_file(file).upstream.credentials.api_key == "short"
    file.write_text(*blocks("docs/studies.md", "toml"))
    study = read_study(file, (), None, None)
    assert len([*study.cells(*study.experiments)]) == 8


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        text = (page.parent / path if path else page).read_text().lower()
        text = re.sub("[`']", "", text)  # which an anchor leaves out
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert not anchor or anchor in [heading.replace(" ", "-") for heading in headings]
