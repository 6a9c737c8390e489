"""What the owner says of a model, so that its page makes sense to someone who does not know it."""

from typing import Annotated

from pydantic import Field, StringConstraints

from leakgauge_models.common import Settings

# The limits keep the summary on one sheet.
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
_Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]


class About(Settings):
    """The table `[about]` of a settings file. It changes words on the page, and no figure."""

    purpose: _Sentence | None = None
    owner: _Name | None = None
    membership_reveals: _Sentence | None = None
    class_names: dict[str, _Name] = Field(default_factory=dict)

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
