"""The parts of the summary that depend on the kind of model."""

from dataclasses import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Account:
    """What was done to the model and what came of it. Each list holds plain sentences.

    Attributes:
        changes: How the new model was trained, or why there is none.
        costs: What it lost in quality.
        caveats: What qualifies the verdict, beyond what the two audits show.
        steps: What else the officer can ask for.
        not_tested: What this kind of work leaves open.
        missed_quality: Whether the new model lost more quality than was allowed.
        changes_outcomes: Whether it does clearly worse for some people, even within the limits.
        file_lists_values: Whether rare values of members can be read in the new model's file.
    """

    changes: list[str]
    costs: list[str] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)
    not_tested: list[str] = field(default_factory=list)
    missed_quality: bool = False
    changes_outcomes: bool = False
    file_lists_values: bool = False


STRONGER_REMEDY = "Ask the owner whether giving up more quality would buy a stronger remedy."
NO_GUARANTEE = "This gives no guarantee of privacy."
