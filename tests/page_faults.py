"""Opens a report's page on a phone, on a desktop and on paper, and lists what is wrong with it."""

import io
import math
from contextlib import contextmanager
from pathlib import Path

from pypdf import PdfReader

from helpers import strict_json

PHONE = {"width": 375, "height": 667}
DESKTOP = {"width": 1280, "height": 800}
PAPER = {"width": 703, "height": 1046}  # A4 inside the page's margins, in pixels
_A4_POINTS = (595, 842)
_SMALLEST_POINTS = 11 * 72 / 96
_BLANKS = ["Name", "Role", "Date", "Decision", "Signature"]
_LAYOUT_FAULTS = Path(__file__).with_suffix(".js").read_text()


@contextmanager
def opened_page(browser, file, size=DESKTOP):
    """A tab with the page unfolded. It fails if the page breaks its policy or asks for a file."""
    with browser.new_context(viewport=size) as context:
        tab, complaints = context.new_page(), []
        tab.on("console", lambda message: complaints.append(message.text))
        tab.on("request", lambda sent: sent.url == file.as_uri() or complaints.append(sent.url))
        tab.goto(file.as_uri())
        tab.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        yield tab
        assert complaints == []


def faults_of(browser, file):
    """Each fault reads “where, kind: detail”. A summary is checked against its report.json."""
    brief = strict_json(file.with_name("report.json")).get("brief")
    with opened_page(browser, file) as tab:
        found = {"desktop": tab.evaluate(_LAYOUT_FAULTS)}
        tab.set_viewport_size(PHONE)
        found["phone"] = tab.evaluate(_LAYOUT_FAULTS)
        if brief:
            found["phone"] += _first_screen_faults(tab, brief)
        tab.set_viewport_size(PAPER)
        tab.emulate_media(media="print")
        sheets = printed(tab)
        found["paper"] = [*tab.evaluate(_LAYOUT_FAULTS), *_type_faults(sheets)]
        if brief:
            found["paper"] += _sheet_faults(sheets, brief)
    return [f"{where}, {fault}" for where, faults in found.items() for fault in faults]


def printed(tab):
    return PdfReader(io.BytesIO(tab.pdf(prefer_css_page_size=True))).pages


def _first_screen_faults(tab, brief):
    texts = [brief[name] for name in ("verdict", "how_bad", "caution", "who", "first_step")]
    if gate := brief["gate"]:
        texts += [f"Release gate: {gate['outcome']}", gate["reason"]]
    for text in filter(None, texts):
        box = tab.locator("main").get_by_text(text).first.bounding_box()
        if box is None:
            yield f"past the first screen: “{text}” is hidden"
        elif (bottom := box["y"] + box["height"]) > PHONE["height"]:
            yield f"past the first screen: “{text}” ends at {bottom:.0f} px"


def _sheet_faults(sheets, brief):
    first, second = ("".join(sheet.extract_text().split()) for sheet in sheets[:2])
    size = sheets[0].mediabox.width, sheets[0].mediabox.height
    if math.dist(size, _A4_POINTS) > 2:
        yield f"not A4: {size}"
    if not second.startswith("Fortheengineer"):
        yield f"not one sheet: the second starts with “{second[:40]}”"
    for text in [*_BLANKS, *brief["identity"].values()]:
        if "".join(text.split()) not in first:
            yield f"not on the sheet: {text}"


def _type_faults(sheets):
    """A browser shrinks a page that is too wide for the paper, and only the PDF shows that."""
    sizes = []

    def measure(text, page_matrix, text_matrix, font, size):
        if text.strip():
            sizes.append(size * abs(page_matrix[0] * text_matrix[0]))

    for sheet in sheets[:2]:  # all sheets are shrunk alike
        sheet.extract_text(visitor_text=measure)
    if min(sizes) < _SMALLEST_POINTS - 0.05:
        yield f"small print: {min(sizes):.1f} points"
