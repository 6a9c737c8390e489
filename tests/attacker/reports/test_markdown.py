"""summary.md says what the page's summary says, and users' text in it stays text."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from leakgauge.reports.brief import Brief, Gate
from leakgauge.reports.coverage import edpb_coverage
from leakgauge.reports.markdown import as_markdown

WORD_JOINER = "\u2060"
PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
BRIEF = Brief(
    heading="Membership audit",
    subject="model.cbm",
    verdict="Severity: low",
    tone="mild",
    gate=Gate("not judged", "The audit was weak."),
    how_bad="3 of 200 were identified.",
    caution="The leak may be larger.",
    who="No group stands out.",
    first_step="Ask for a stronger audit.",
    facts={"Owner": "Claims team"},
    sections={
        "Also found": ["It recites."],
        "Further cautions": ["A stand-in was attacked."],
        "Would you have noticed?": ["Yes.", "It took 9 queries."],
    },
    not_tested="Other attacks.",
    coverage=edpb_coverage("partly tested"),
    terms="A member was in training.",
    identity={"Model's SHA-256": "ab12"},
)
PLAIN_STRUCTURE = [token.type for token in PARSER.parse(as_markdown(BRIEF))]


def lines_shown(markdown):
    """The lines that a reader sees. It fails on any markup within a line, but for bold."""
    lines = []
    for token in PARSER.parse(markdown):
        if token.type == "inline":
            assert {part.type for part in token.children} <= {"text", "strong_open", "strong_close"}
            lines.append("".join(part.content for part in token.children))
    return lines


def test_all_that_qualifies_the_verdict_comes_before_the_folded_details():
    unfolded, _, folded = as_markdown(BRIEF).partition("<details>")
    assert lines_shown(unfolded) == [
        "Membership audit: model.cbm",
        "Severity: low. 3 of 200 were identified.",
        "Release gate: not judged. The audit was weak.",
        "Caution. The leak may be larger.",
        "Also found. It recites.",
        "Further cautions. A stand-in was attacked.",
        "Most at risk. No group stands out.",
        "First step. Ask for a stronger audit.",
        "Not tested. Other attacks.",
        "Attacks named in the EDPB's Opinion 28/2024. Partly tested: membership inference. "
        "Not tested: regurgitation, attribute inference, exfiltration, model inversion, "
        "reconstruction.",
    ]
    assert lines_shown(f"<details>{folded}") == [
        "Owner: Claims team",
        "Model's SHA-256: ab12",
        "Would you have noticed? Yes. It took 9 queries.",
        "Terms. A member was in training.",
    ]


MARKUP = ["*", "_", "`", "[a](b)", "![", "<b>", "</details>", "&amp;", "\\", "|", "~~", "#", "$"]
OTHERS = ["\n\n# ", "\n- ", "\r", "1. ", "@a", "a://b", "www.", " ", "x", "保険"]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(MARKUP + OTHERS), min_size=1, max_size=6).map("".join))
def test_a_name_stays_text(name):
    name = f"{name}." if name.isspace() else name
    markdown = as_markdown(replace(BRIEF, subject=name, who=name, facts={"Owner": name}))
    assert [token.type for token in PARSER.parse(markdown)] == PLAIN_STRUCTURE
    lines = [line.replace(WORD_JOINER, "") for line in lines_shown(markdown)]
    if "\r" not in name:  # which is spelt out
        on_one_line = " ".join(name.split())
        for label in ("Membership audit:", "Most at risk.", "Owner:"):
            assert f"{label} {on_one_line}" in lines


@pytest.mark.parametrize("name", ["@claims", "#12", "https://x.test", "www.x.test", ":smile:"])
def test_a_name_notifies_and_links_to_nothing_on_github(name):
    heading = lines_shown(as_markdown(replace(BRIEF, subject=name)))[0]
    assert name not in heading and name in heading.replace(WORD_JOINER, "")
