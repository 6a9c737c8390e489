"""The part of a page that is written for a privacy officer, who is new to this field.

Every page but a study's opens with a `Brief`. The page, summary.md and a notebook all show the same
one. It names no run, flag, parameter or file of ours, since those are for the engineer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from leakgauge.reports.coverage import Coverage

# No tone means safe. "mild" is for a low or undetected leak, and "unknown" for an unsettled one.
Tone = Literal["grave", "concerning", "mild", "unknown"]

# tests/attacker/reports/test_layout.py measures a summary of these two sizes, in a wide font.
# What a phone's first screen holds of the fields from `verdict` to `first_step`.
FIRST_SCREEN_CHARACTERS = 680
# What one sheet of A4 holds of `sections`, `not_tested` and `terms`, beside everything else.
REST_OF_SHEET_CHARACTERS = 1840
# The headings of sections that hold what the first screen had no room for. They are never folded.
ALSO_FOUND = "Also found"
FURTHER_CAUTIONS = "Further cautions"


@dataclass(frozen=True)
class Gate:
    """The result of a release gate, with its reason in one short sentence."""

    outcome: Literal["passed", "failed", "not judged"]
    reason: str


@dataclass(frozen=True, kw_only=True)
class Brief:
    """A summary that prints on one sheet. The fields down to `first_step` fit a phone's screen.

    Attributes:
        heading: The kind of page, such as "Membership audit".
        subject: What it is about, such as the model's name.
        verdict: A few words, such as "Severity: high" or "Leakage rose".
        tone: The colour of the verdict.
        gate: None where no gate was set.
        how_bad: What was found.
        caution: Why the verdict may understate or overstate the leak, if it may.
        who: Who is most at risk.
        first_step: What an officer can do first, with no engineer.
        facts: Short values by their labels, such as the owner and the date.
        sections: Further paragraphs by their headings.
        not_tested: What the work leaves open.
        coverage: Which of the tests that the EDPB names were made.
        terms: Defines the words that the summary cannot do without.
        identity: Hashes by their labels, which tie a signed sheet to one model.
    """

    heading: str
    subject: str
    verdict: str
    tone: Tone
    gate: Gate | None = None
    how_bad: str
    caution: str = ""
    who: str
    first_step: str
    facts: dict[str, str] = field(default_factory=dict)
    sections: dict[str, list[str]] = field(default_factory=dict)
    not_tested: str
    coverage: list[Coverage]
    terms: str = ""
    identity: dict[str, str] = field(default_factory=dict)

    @property
    def room_on_first_screen(self) -> int:
        """How many more characters the first screen holds."""
        texts = [self.verdict, self.how_bad, self.caution, self.who, self.first_step]
        if self.gate is not None:
            texts.append(self.gate.reason)
        return FIRST_SCREEN_CHARACTERS - sum(map(len, texts))

    @property
    def room_on_sheet(self) -> int:
        """How many more characters the rest of the sheet holds. It is negative if it overflows."""
        texts = [self.not_tested, self.terms]
        for heading, paragraphs in self.sections.items():
            texts += [heading, *paragraphs]
        return REST_OF_SHEET_CHARACTERS - sum(map(len, texts))

    def with_sections(self, sentences: Mapping[str, Sequence[str]]) -> Self:
        """Gives a copy with a paragraph under each heading that has any sentences."""
        sections = {heading: [" ".join(each)] for heading, each in sentences.items() if each}
        return replace(self, sections=sections)
