"""Reads a page's summary as a privacy officer would, who knows none of this field's words."""

import re

from leakgauge.reports.brief import FIRST_SCREEN_CHARACTERS, REST_OF_SHEET_CHARACTERS, Brief, Gate

_JARGON = re.compile(
    r"--\w|\w_\w|\.(json|csv|safetensors)\b|\b(AUC|FPR|TPR|ROC|nan)\b|[a-z“] ?None|ε"
    r"|(?i:\b(lira|rmia|imia|lgr|members?|references?|threshold|false.positive|confounded)\b)"
)
_REASSURING = re.compile(r"\b(safe|secure|anonym\w*|complian\w*|lawful)\b", re.IGNORECASE)


def stored_brief(figures):
    """The summary among the figures of a report.json."""
    fields = figures["brief"]
    return Brief(**fields | {"gate": fields["gate"] and Gate(**fields["gate"])})


def _opening(brief):
    gate = brief.gate.reason if brief.gate else ""
    return [brief.verdict, gate, brief.how_bad, brief.caution, brief.who, brief.first_step]


def _rest(brief):
    paragraphs = [paragraph for section in brief.sections.values() for paragraph in section]
    return [*brief.sections, *paragraphs, brief.not_tested, brief.terms]


def first_screen(brief):
    return " ".join(_opening(brief))


def whole_sheet(brief):
    return " ".join([brief.heading, *_opening(brief), *_rest(brief)])


def assert_fit_for_an_officer(brief):
    """Checks that it answers her questions in plain words, and in the room that it has."""
    sheet = whole_sheet(brief)
    for answer in (brief.how_bad, brief.who, brief.first_step, brief.not_tested):
        assert answer[0].isupper() and answer.endswith("."), answer
    assert _JARGON.search(sheet) is None, sheet
    assert _REASSURING.search(sheet) is None, sheet
    assert sum(map(len, _opening(brief))) <= FIRST_SCREEN_CHARACTERS, first_screen(brief)
    assert sum(map(len, _rest(brief))) <= REST_OF_SHEET_CHARACTERS, sheet
