"""The limits of a page's layout, on made-up content. e2e/test_pages.py has the real pages."""

import base64
import io
import re
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from awkward_names import (
    ARABIC,
    HINDI,
    JAPANESE,
    LONGEST_ABOUT,
    MARKUP,
    UNBROKEN,
    skip_without_fonts,
)
from leakgauge.common.names import shortened_for_summary
from leakgauge.reports import plots
from leakgauge.reports.about import About
from leakgauge.reports.blocks import Code, Folded, Prose, Steps
from leakgauge.reports.brief import (
    FIRST_SCREEN_CHARACTERS,
    REST_OF_SHEET_CHARACTERS,
    Brief,
    Gate,
    Tone,
)
from leakgauge.reports.coverage import edpb_coverage
from leakgauge.reports.page import write_report
from leakgauge.reports.tables import Table
from page_faults import DESKTOP, PHONE, faults_of, opened_page

SENTENCES = (
    "An attacker who can query the model picked out 14.8% of the people whose records trained it. "
    "Ask the owner to withhold the model until somebody has retrained and measured it again. "
)
SHORT = Brief(
    heading="Membership audit",
    subject="A model",
    verdict="Severity",
    tone="grave",
    how_bad="It leaks.",
    who="Everyone.",
    first_step="Wait.",
    not_tested="Much.",
    coverage=edpb_coverage("tested"),
    identity={"The model's SHA-256": "0a" * 32},
)


def prose(characters):
    return (SENTENCES * 30)[:characters].strip()


def fullest_brief():
    """Has every field, at the sizes that brief.py allows, with names in the widest script."""
    name = shortened_for_summary(JAPANESE * 4)
    verdict = "New model: severity inconclusive. Old model: severity moderate."
    share = (FIRST_SCREEN_CHARACTERS - len(verdict) - len(name)) // 5
    headings = ["Keep in mind", "What was changed", "What it cost", "Further steps", "Who noticed?"]
    paragraph = (REST_OF_SHEET_CHARACTERS - sum(map(len, headings))) // (2 * len(headings) + 2)
    return replace(
        SHORT,
        heading="Retraining a model to leak less",
        subject=name,
        verdict=verdict,
        gate=Gate("not judged", f"G{prose(share - 1)}"),
        how_bad=f"H{prose(share - 1)}",
        caution=f"C{prose(share - 1)}",
        who=f"{name}{prose(share)}",
        first_step=f"F{prose(share - 1)}",
        facts={**About(**LONGEST_ABOUT).facts(), "Tested on": prose(60), "Date": "2030-12-31"},
        sections={heading: [prose(paragraph)] * 2 for heading in headings},
        not_tested=prose(paragraph),
        coverage=edpb_coverage("partly tested", "partly tested"),
        terms=prose(paragraph),
        identity={f"The {age} model's file, SHA-256": "0a" * 32 for age in ("new", "old")},
    )


@pytest.fixture
def page_of(tmp_path):
    def write(*blocks, brief=None):
        return write_report(tmp_path, "A title", ["A headline."], blocks, {}, "", brief=brief).page

    return write


def plot(is_compact=False):
    return plots.Plot("A plot", "A caption.", is_compact=is_compact)


def test_the_fullest_summary_fits_a_phones_screen_and_one_sheet(page_of, browser):
    assert faults_of(browser, page_of(brief=fullest_brief())) == []


def test_crowded_charts_and_wide_tables_fit(page_of, browser):
    names = [JAPANESE, ARABIC, HINDI, MARKUP, UNBROKEN]
    random = np.random.default_rng(0)
    crowd = [(0.9 + x / 500, 0.1 + y / 50, "fits") for x, y in random.normal(size=(40, 2))]
    costly = {"a": plots.Progress(np.array([5, 10**9]), 10**10, 7)}
    figure = "100.00% (99.12–100.00)"
    page = page_of(
        plots.trade_off(plot(), [*crowd, (0.8, 0.01, "chosen")], 0.85, "accuracy", UNBROKEN),
        plots.found_against_cost(plot(is_compact=True), costly),
        plots.lines(plot(is_compact=True), names, {UNBROKEN: range(5)}, MARKUP, JAPANESE),
        plots.histogram(plot(), random.normal(size=8) * 1e7, np.arange(8) < 4, "Score"),
        Prose(UNBROKEN, [f"It identified {figure} of them. " * 9]),
        Steps("Steps", names),
        Code("Code", "", UNBROKEN * 3),
        Folded(
            "Tables",
            [
                Table(
                    "", "", ["", *[heading] * count], [[name, *[figure] * count] for name in names]
                )
                for heading in ("Share", UNBROKEN)
                for count in (1, 3, 4, 12)
            ],
        ),
    )
    assert faults_of(browser, page) == []


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (
            ".headline { width: 500px } .note { font-size: 10px !important }"
            ".x-ticks span { left: 50% !important } .whole { white-space: normal; display: block;"
            "width: 3em } .first-screen { margin-top: 500px }",
            {
                "phone, scrolls sideways",
                "desktop, small text",
                "paper, small print",
                "phone, overlap",
                "phone, split figure",
                "phone, past the first screen",
            },
        ),
        (
            "td { min-width: 90em !important } .y-ticks span { left: -9em }"
            ".sign-off { margin-top: 900px !important } @page { size: letter }",
            {
                "desktop, scrolls sideways",
                "phone, cut off",
                "paper, cut off",
                "paper, not A4",
                "paper, small print",
            },
        ),
        (
            ".sign-off { margin-top: 900px !important; break-before: page }",
            {"paper, not one sheet", "paper, not on the sheet"},
        ),
    ],
    ids=["cramped", "too wide", "too long"],
)
def test_each_check_finds_its_fault(page_of, browser, damage, expected):
    table = Table("A table", "", ["Run", "Share"], [["a", "7.5% (1.1–17.4)"]])
    page = page_of(table, plots.lines(plot(), "ab", {"a": [1, 2]}, "x", "y"), brief=SHORT)
    page.write_text(page.read_text().replace("</style>", f"{damage}</style>"))
    assert expected <= {fault.partition(":")[0] for fault in faults_of(browser, page)}


@pytest.mark.parametrize(
    ("picture", "expected"),
    [
        (b'<svg xmlns="http://www.w3.org/2000/svg"><text>1</text></svg>', "text in a picture"),
        (b"<svg", "broken picture"),
    ],
)
def test_the_checks_of_pictures_find_their_faults(page_of, browser, picture, expected):
    page = page_of(plots.lines(plot(), "ab", {"a": [1, 2]}, "x", "y"))
    replacement = f"base64,{base64.b64encode(picture).decode()}"
    page.write_text(re.sub(r'base64,[^"]+', replacement, page.read_text(), count=1))
    assert f"phone, {expected}: A plot" in faults_of(browser, page)


def test_plots_with_nothing_or_little_to_draw_fit(page_of, browser):
    everyone = np.ones(3, bool)
    page = page_of(
        plots.found_against_cost(plot(), {"no threshold": None}),
        plots.found_against_cost(plot(), {"one query": plots.Progress(np.array([1]), 1, 1)}),
        plots.roc_curves(plot(), {"only members": (np.zeros(3), everyone)}),
        plots.histogram(plot(), np.zeros(3), everyone, "Score"),
        plots.lines(plot(), ["a"], {"not reached": [np.nan]}, "x", "y"),
        plots.trade_off(plot(), [(0.5, 0.0, "as it is")], None, "accuracy", "y"),
    )
    assert faults_of(browser, page) == []


def pixels_of(element):
    return np.array(Image.open(io.BytesIO(element.screenshot())).convert("RGB")).astype(int)


def test_tones_and_gates_differ_in_shape(page_of, browser):
    briefs = [replace(SHORT, tone=tone) for tone in get_args(Tone)]
    briefs += [replace(SHORT, gate=Gate(each, "")) for each in ("passed", "failed", "not judged")]
    shapes = set()
    for brief in briefs:
        with opened_page(browser, page_of(brief=brief)) as tab:
            tab.add_style_tag(content="* { color: #000 !important; background: #fff !important }")
            shapes.add(pixels_of(tab.locator(".icon").last).tobytes())
    assert len(shapes) == len(briefs)


@pytest.mark.parametrize("kind", ["cost", "none found", "roc", "lines"])
def test_lines_that_coincide_all_show(page_of, browser, kind):
    names = "abcdef"
    scores = np.arange(200) % 70, np.arange(200) % 70 > 20
    if kind == "roc":
        drawn = plots.roc_curves(plot(), dict.fromkeys(names, scores))
    elif kind == "lines":
        drawn = plots.lines(plot(), "xyz", dict.fromkeys(names, (1, 1, 1)), "x", "y")
    else:
        found_at = np.arange(1, 90) if kind == "cost" else np.arange(0)
        run = plots.Progress(found_at, 100, None)
        drawn = plots.found_against_cost(plot(), dict.fromkeys(names, run))
    with opened_page(browser, page_of(drawn), PHONE) as tab:
        picture = pixels_of(tab.locator(".picture"))
        symbols = [pixels_of(each) for each in tab.locator(".legend img").all()[: len(names)]]
    colours = {tuple(symbol[len(symbol) // 2, symbol.shape[1] // 2]) for symbol in symbols}
    assert len(colours) == len(names)
    for colour in colours:
        assert (abs(picture - colour).max(axis=2) < 12).sum() >= 15


def test_a_ticks_label_is_at_its_value(page_of, browser):
    points = [(0.6, 0.0, "fits"), (0.7, 0.2, "as it is"), (0.8, 0.3, "fits")]
    page = page_of(plots.trade_off(plot(), points, None, "accuracy", "y"))
    for size in (PHONE, DESKTOP):
        with opened_page(browser, page, size) as tab:
            picture = tab.locator(".picture img")
            rows, columns = np.nonzero((pixels_of(picture) == (0xD5, 0x5E, 0)).all(axis=2))
            corner = picture.bounding_box()
            x = tab.locator(".x-ticks").get_by_text("70%").bounding_box()
            y = tab.locator(".y-ticks").get_by_text("20%").bounding_box()
        assert x["x"] + x["width"] / 2 == pytest.approx(corner["x"] + columns.mean(), abs=2)
        assert y["y"] + y["height"] / 2 == pytest.approx(corner["y"] + rows.mean(), abs=2)


@pytest.mark.filterwarnings("error")
def test_the_browser_sets_a_charts_names_in_a_font_of_their_script(page_of, browser):
    skip_without_fonts()
    drawn = plots.lines(plot(), "ab", dict.fromkeys([JAPANESE, HINDI], (1, 2)), "x", "y")
    with opened_page(browser, page_of(drawn)) as tab:
        tools = tab.context.new_cdp_session(tab)
        root = tools.send("DOM.getDocument")["root"]["nodeId"]
        tools.send("CSS.enable")
        names = tools.send("DOM.querySelectorAll", {"nodeId": root, "selector": ".legend span"})
        japanese, hindi = (
            str(tools.send("CSS.getPlatformFontsForNode", {"nodeId": node}))
            for node in names["nodeIds"]
        )
    assert "CJK" in japanese and "Devanagari" in hindi


@pytest.mark.parametrize("sentence", [f"In “{ARABIC}”, 45% leak.", "In مرضى, 45% leak."])
def test_a_figure_stays_after_a_right_to_left_name(page_of, browser, sentence):
    left_of = """(paragraph, text) => {
        const node = [...paragraph.childNodes].find(each => each.textContent.includes(text));
        const leaf = node.firstChild ?? node, range = document.createRange();
        range.setStart(leaf, leaf.data.indexOf(text));
        range.setEnd(leaf, leaf.data.indexOf(text) + text.length);
        return range.getBoundingClientRect().left;
    }"""
    with opened_page(browser, page_of(Prose("Words", [sentence]))) as tab:
        paragraph = tab.locator(".prose p")
        assert paragraph.inner_text() == sentence
        assert paragraph.evaluate(left_of, "مرضى") < paragraph.evaluate(left_of, "45")


def test_a_narrow_table_keeps_its_columns_and_a_wide_one_labels_its_values(page_of, browser):
    header = ["Measure", "Before", "After", MARKUP]
    row = ["Accuracy", "60.7% (55.7–65.6)", "53.3% (48.3–58.0)", "5 points, missed"]
    page = page_of(Table("Quality", "", header, [row], fault="missed"))
    heading_of = "cell => getComputedStyle(cell, '::before').content"
    with opened_page(browser, page) as tab:
        assert tab.locator("thead").is_visible()
        assert tab.locator(".fault").all_inner_texts() == ["5 points, missed"]
        tab.set_viewport_size(PHONE)
        assert tab.locator("thead").is_hidden()
        headings = [cell.evaluate(heading_of) for cell in tab.locator("td").all()]
    assert [heading[1:-1].replace('\\"', '"') for heading in headings] == header[1:]


def test_compact_plots_stand_side_by_side_where_there_is_room(page_of, browser):
    pair = [plots.lines(plot(is_compact=True), "ab", {"a": [1, 2]}, "x", "y") for _ in range(2)]
    with opened_page(browser, page_of(*pair)) as tab:
        for size, shared in [(DESKTOP, "y"), (PHONE, "x")]:
            tab.set_viewport_size(size)
            first, second = (each.bounding_box() for each in tab.locator(".picture").all())
            assert first[shared] == second[shared] and first != second
