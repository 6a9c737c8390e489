"""Which of the attacks in paragraph 55 of the EDPB's Opinion 28/2024 were tested.

The European Data Protection Board (EDPB) gives them as examples of what a model can be tested
against. The table says only what was tried, and draws no legal conclusion.
"""

from dataclasses import dataclass
from typing import Literal

Extent = Literal["tested", "partly tested", "not tested"]

TITLE = "Tests named in the EDPB's Opinion 28/2024"
CAPTION = (
    "The European Data Protection Board (EDPB) lists these attacks in paragraph 55. This table "
    "says which were tried. It is no legal conclusion."
)


@dataclass(frozen=True)
class Coverage:
    """One attack, with its meaning in plain words."""

    attack: str
    meaning: str
    extent: Extent


def edpb_coverage(membership: Extent, regurgitation: Extent = "not tested") -> list[Coverage]:
    """Gives the table's rows. leakgauge has no test of the other four attacks."""
    return [
        Coverage("Membership inference", "Telling who was in the training data", membership),
        Coverage("Regurgitation", "Making the model repeat training data", regurgitation),
        Coverage("Attribute inference", "Inferring a hidden fact about a person", "not tested"),
        Coverage("Exfiltration", "Taking data out of the model or its system", "not tested"),
        Coverage("Model inversion", "Working back from answers to inputs", "not tested"),
        Coverage("Reconstruction", "Rebuilding whole training records", "not tested"),
    ]
