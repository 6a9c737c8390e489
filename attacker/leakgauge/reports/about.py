"""What the owner says of a model, so that its page makes sense to someone who does not know it."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, StringConstraints

from leakgauge_models.common import Settings, label_text


def _on_one_line(text: Any) -> Any:
    return " ".join(text.split()) if isinstance(text, str) else text


def _by_label(names: Any) -> Any:
    """Spells each class as a model's classes are spelt, so that 1, "1.0" and True are all "1"."""
    pairs = list(names.items()) if isinstance(names, Mapping) else names
    are_pairs = isinstance(pairs, list | tuple) and all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs
    )
    if not are_pairs:
        raise ValueError('give each class with its name, as in { "1" = "Readmitted" }')
    by_label = {label_text(label): name for label, name in pairs}
    if len(by_label) < len(pairs):
        raise ValueError("one class is named twice")
    return by_label


_OneLine = BeforeValidator(_on_one_line)
# The limits keep the summary on one sheet.
_Name = Annotated[str, StringConstraints(min_length=1, max_length=100), _OneLine]
_Sentence = Annotated[str, StringConstraints(min_length=1, max_length=200), _OneLine]


class About(Settings):
    """The table `[about]` of a settings file. It changes words on the page, and no figure."""

    purpose: _Sentence | None = None
    owner: _Name | None = None
    membership_reveals: _Sentence | None = None
    class_names: Annotated[dict[str, _Name], BeforeValidator(_by_label)] = Field(
        default_factory=dict
    )

    def facts(self) -> dict[str, str]:
        """Gives those that were stated, by their labels on the page."""
        labelled = {
            "Purpose": self.purpose,
            "Owner": self.owner,
            "Being in the training data reveals": self.membership_reveals,
        }
        return {label: value for label, value in labelled.items() if value is not None}

    def class_name(self, name: str) -> str:
        """Gives a class's plain name, or its own if it has none."""
        return self.class_names.get(name, name)
