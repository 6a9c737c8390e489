"""What a task states about itself: its phrases, its usual methods and its measures of quality."""

from dataclasses import dataclass

from leakgauge_models.common import Array

ACCURACY = "accuracy"
BALANCED = "balanced accuracy"
R_SQUARED = "R²"
ROC_AUC = "ROC AUC"
BRIER = "Brier score"
LOG_LOSS = "log loss"
LOWER_IS_BETTER = frozenset({BRIER, LOG_LOSS})
# These need a classifier's scores, and the last two need them to be probabilities.
OF_SCORES = (ROC_AUC, BRIER, LOG_LOSS)
OF_PROBABILITIES = (BRIER, LOG_LOSS)


def worsening(measure: str, before: float, after: float) -> float:
    """By how much a measure got worse. It is negative for a gain."""
    return after - before if measure in LOWER_IS_BETTER else before - after


@dataclass(frozen=True)
class Words:
    """The phrases in which pages and messages speak of a task."""

    # The title and the format of the figure that `Task.accuracy` gives.
    measure_title: str = "Accuracy"
    measure_format: str = ".1%"
    # What `Task.groups` gives, and what one group of records is then called.
    group_noun: str = "label"
    group_title: str = "quarter of the label"
    # What an attacker must hold.
    records: str = "records and labels"
    # The flag that gives a way to train references, as --trainer also does.
    training_flag: str = "--like"
    # What an attacker reads in a reply, where that is not obvious, with and without `label_only`.
    attacker_reads: str | None = None
    attacker_reads_of_labels: str | None = None
    # Advice for a service that gives scores, where its callers may well not need them.
    withholding_advice: str | None = None
    # The doubt about a model that fits its own members poorly. `accuracy` is filled in.
    poor_fit: str = "The model fits its own members poorly. Its inputs may be in the wrong form."
    # Ways in which the files may differ from training, to list before and after those of inputs.
    first_misreadings: tuple[str, ...] = ()
    last_misreadings: tuple[str, ...] = ()


@dataclass(frozen=True)
class UsualMethods:
    """The names of the methods that an audit runs when it is given none, in their order."""

    # These read the scores of each record once. The first also runs on the ranking's top alone.
    with_references: tuple[str, ...] = ("learned", "lira", "rmia", "loss")
    without_references: tuple[str, ...] = ("loss",)
    # These read one generated reply for each record, where the model can generate.
    of_replies: tuple[str, ...] = ()
    # These are added for conversations, which may have been trained on whole.
    for_conversations: tuple[str, ...] = ()
    # These need the label endpoint. Searches also need references, and records that can be moved.
    searches: tuple[str, ...] = ()
    instead_of_searches: tuple[str, ...] = ()


@dataclass(frozen=True)
class Quality:
    """A measure of how well a model predicts, with what each record adds to its sampling error."""

    value: float
    parts: Array  # [records]: to first order, the error is the sum of these
    is_share: bool  # whether it lies in [0, 1], so that its interval should too
