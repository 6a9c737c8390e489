"""The manual's examples work as they are written. manual.py explains the marks on their blocks."""

import ast
import inspect
import re

import pytest
from typer.main import get_command

import leakgauge
from e2e import manual
from helpers import ROOT
from leakgauge.cli import app as client_app
from leakgauge.studies.reading import read_study
from leakgauge_service.cli import app as service_app
from leakgauge_service.config import ServiceConfig

README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
GUIDES = [README, *sorted((ROOT / "docs/guides").glob("*.md"))]
PROGRAMS = {"leakgauge": get_command(client_app), "leakgauge-service": get_command(service_app)}


def name_of(page):
    return str(page.relative_to(ROOT))


# These pages use the default ports, so their tests must stay in one file, which has one worker.
@pytest.mark.long
@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_a_guide_runs_as_written(page, tmp_path):
    manual.follow(page, tmp_path)


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_a_guides_marks_are_known_and_its_copies_are_exact(page):
    for block in manual.blocks_of(page):
        if block.mark.startswith(manual.COPIED_FROM):
            original = ROOT / block.mark.removeprefix(manual.COPIED_FROM)
            assert block.text in original.read_text(), block.place
        elif not block.mark.startswith(manual.EXITS_WITH):
            assert block.mark in ("", manual.KEEPS_RUNNING, *manual.NOT_RUN), block.place


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_commands_and_their_flags_exist(page):
    targets = re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    for block in manual.blocks_of(page):
        if block.language != "sh":
            continue
        for words in block.commands():
            match words:
                case ["make", target, *_]:
                    assert target in targets, block.place
                case ["python", script, *_] if script.startswith("out/"):
                    pass  # an earlier command writes it
                case ["python" | "sh", script, *_] if "/" in script:
                    assert (ROOT / script).exists(), block.place
                case [program, command, *rest] if program in PROGRAMS and command != "--help":
                    parameters = PROGRAMS[program].commands[command].params
                    known = {flag for parameter in parameters for flag in parameter.opts}
                    flags = {word.partition("=")[0] for word in rest if word.startswith("--")}
                    assert flags <= known | {"--help"}, block.place


@pytest.mark.parametrize("page", GUIDES, ids=name_of)
def test_functions_and_their_arguments_exist(page):
    for block in manual.blocks_of(page):
        if block.language != "python":
            continue
        for node in ast.walk(ast.parse(block.text)):
            match node:
                case ast.Call(func=ast.Attribute(value=ast.Name(id="leakgauge"), attr=name)):
                    keywords = {keyword.arg: None for keyword in node.keywords}
                    inspect.signature(getattr(leakgauge, name)).bind(*node.args, **keywords)


def test_a_quote_may_differ_from_the_output_in_figures_only():
    output = "Training.\nrun   queries\n──────────\nlira   10,000\nSeverity: high.\n"
    assert manual.first_misquote("run queries\n───\nlira 9.5\n[...]\nhigh.", output) is None
    assert manual.first_misquote("Training.[...]Severity: low.", output) == "Severity: low."
    assert manual.first_misquote("Severity[...]Training", output) == "Training"


@pytest.fixture
def toml_example(tmp_path):
    """Saves the TOML blocks of a page under docs/ as one file, and gives its path."""

    def save(page):
        blocks = manual.blocks_of(ROOT / "docs" / page)
        file = tmp_path / "example.toml"
        file.write_text("\n".join(block.text for block in blocks if block.language == "toml"))
        return file

    return save


def test_the_examples_of_settings_are_valid(toml_example, monkeypatch):
    monkeypatch.setenv("PARTNER_KEY", "a-key-of-16-characters")
    monkeypatch.setenv("CLINIC_KEY", "another-key-of-16-characters")
    monkeypatch.setenv("GATEWAY_TOKEN", "short")
    config = ServiceConfig.from_file(toml_example("guides/serve.md"))
    assert [key.client for key in config.keys] == ["clinic"]
    config = ServiceConfig.from_file(toml_example("reference/service.md"))
    assert config.limits.of("partner").quota == 500
    config = ServiceConfig.from_file(toml_example("reference/monitoring.md"))
    assert not config.enforce.applies("training_records", "nightly-job")
    config = ServiceConfig.from_file(toml_example("reference/endpoints.md"))
    assert config.upstream.credentials.api_key == "short"
    assert "result.decision" in config.upstream.pass_fields


@pytest.mark.parametrize(
    ("page", "cells"), [("reference/studies.md", [8]), ("guides/studies.md", [8, 4])]
)
def test_the_examples_of_studies_are_valid(page, cells, toml_example):
    study = read_study(toml_example(page), (), None, None)
    assert [len(list(study.cells(experiment))) for experiment in study.experiments] == cells


def anchors_of(page):
    """Gives the anchors that GitHub makes of a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    text = page.read_text()
    links = re.findall(r"\]\(([^):]+)\)", text) + re.findall(r'<img src="([^":]+)"', text)
    broken = []
    for link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(link)
    assert not broken
