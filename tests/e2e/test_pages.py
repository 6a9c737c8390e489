"""The pages of real commands in a browser, with awkward names in all that a user names.

The demo's page and an adapter's are opened by the tests that make them, since those are slow.
"""

import shutil

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from awkward_names import ARABIC, HINDI, JAPANESE, LONGEST_ABOUT, MARKUP, UNBROKEN
from leakgauge import LocalTarget
from one_process import one_process
from owners import fit_first_half, halves, noisy_table, saved
from page_faults import faults_of, opened_page

RUNS = [f"{UNBROKEN}-a", f"a-{UNBROKEN}", f"b-{UNBROKEN}", JAPANESE, ARABIC, HINDI]
STUDY = f"""
title = '{MARKUP} {UNBROKEN}'
data = "data.npz"
pairs = 1

[models.{UNBROKEN}]
arch = "mlp"
recipe = {{ epochs = 3 }}

[[experiments]]
title = "{JAPANESE}"
targets = "{UNBROKEN}"
methods = ["loss", "lira"]
sizes = ["10%", "20%", "40%", "bottom 20%", "bottom 40%"]
metrics = ["auc", "accuracy"]
plot = "line"

[[experiments]]
title = "{ARABIC}"
targets = "{UNBROKEN}"
methods = ["loss", "lira"]
plot = "scatter"

[[experiments]]
title = "{HINDI}"
targets = "{UNBROKEN}"
plot = "histogram"
"""


@pytest.fixture(scope="module")
def clinic_files(tmp_path_factory):
    """A forest that leaks, with its records, as arguments of `audit` and `harden`."""
    folder = tmp_path_factory.mktemp("awkward")
    table = noisy_table(800, noise=2)
    table["label"] = np.array([UNBROKEN, JAPANESE])[table["label"]]
    model = fit_first_half(RandomForestClassifier(8, random_state=0), table)
    table[HINDI] = np.resize([ARABIC, MARKUP, f"{JAPANESE}{UNBROKEN}"], len(table))
    return {
        "model": saved(model, folder / f"{JAPANESE}_{UNBROKEN}.skops"),
        **halves(table, folder),
        "label": "label",
        "by": HINDI,
        "about": LONGEST_ABOUT,
        "pairs": 2,
    }


@pytest.fixture(scope="module")
def audit(clinic_files, tmp_path_factory):
    with one_process():
        out = tmp_path_factory.mktemp("audit")
        return leakgauge.audit(**clinic_files, fail_above="2%", out=out)


@pytest.fixture(scope="module")
def harden(clinic_files, tmp_path_factory):
    given = {"methods": ["rmia"], "max_accuracy_drop": "5%", "fail_above": "30%"}
    with one_process():
        return leakgauge.harden(**clinic_files, **given, out=tmp_path_factory.mktemp("harden"))


@pytest.fixture(scope="module")
def compare(harden, tmp_path_factory):
    folder = tmp_path_factory.mktemp("compare")
    names = {"after": f"{ARABIC} {UNBROKEN}", "before": f"{JAPANESE}{UNBROKEN}"}
    audits = [shutil.copytree(harden.page.with_name(old), folder / names[old]) for old in names]
    return leakgauge.compare(audits, fail_on_rise=True, out=folder / "out")


@pytest.fixture(scope="module")
def report(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    given = {"references": world.refs, "method": "lira", "fpr": "5%", "top": 300}
    run = leakgauge.attack(LocalTarget(world.target), **given, out=folder / "run")
    runs = [shutil.copytree(run.path, folder / name) for name in RUNS]
    return leakgauge.report(runs, truth=world.truth, price=2, out=folder / "out")


@pytest.fixture(scope="module")
def study(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    shutil.copy(world.data, folder)
    (folder / "study.toml").write_text(STUDY)
    with one_process():
        return leakgauge.study(folder / "study.toml", out=folder / "out")


@pytest.mark.parametrize("command", ["audit", "harden", "compare", "report", "study"])
def test_a_page_fits_a_phone_a_desktop_and_paper(command, request, browser):
    made = request.getfixturevalue(command)
    assert ("brief" in made.figures) == (command != "study")
    assert faults_of(browser, made.page) == []


def test_a_legend_has_each_runs_whole_name(report, browser):
    with opened_page(browser, report.page) as tab:
        legends = [legend.all_inner_texts() for legend in _legends(tab)]
    assert legends == [RUNS, [*RUNS, "chance"]]


def _legends(tab):
    return [legend.locator("li") for legend in tab.locator(".legend").all()]


def test_a_name_that_looks_like_markup_shows_as_it_is(audit, browser):
    with opened_page(browser, audit.page) as tab:
        assert MARKUP in tab.locator("tbody th").all_inner_texts()
        assert tab.locator("script").count() == 0
