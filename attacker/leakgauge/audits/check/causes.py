"""How the model differs from its references, and the likely cause, in the owner's terms."""

from leakgauge.audits.check.agreement import Agreement
from leakgauge_models.data import Dataset
from leakgauge_models.tasks import ModelSpec

_UNLIKE = (
    "If the files are right, its training had something that the references' lacks, such as "
    "weights on records: give that training with --trainer."
)
_SEEN = (
    "It has probably seen some or all of them, as when a final model is refitted on all rows, or "
    "it was trained on more records than were given as members. Give all its training records "
    "as members, and non-members that it never saw. If there are none, leave out --non-members, "
    "or have --split count every row as training, and its recipe is audited."
)
_OTHER_SPLIT = (
    "The split is probably not the one that it was trained on, as when the split was drawn again, "
    "or a final model was refitted on all rows."
)


def difference(agreement: Agreement) -> str:
    """Says how a model that disagrees with its references does so."""
    if agreement.seems_to_know_non_members:
        how = "fits the non-members clearly better, as if it had trained on them"
    elif agreement.fits_members_worse:
        how = "fits its own members clearly worse"
    elif agreement.lacks_the_gap:
        how = "treats the members and the non-members much alike"
    else:
        how = "gives away clearly fewer members to the same attack"
    return f"Beside its references, which are models that were made to be like it, the model {how}."


def likely_cause(agreement: Agreement, data: Dataset, spec: ModelSpec, by_position: bool) -> str:
    """Names what most often brings such a difference about, and the remedy."""
    misreading = _misreading(data, spec, by_position)
    if agreement.seems_to_know_non_members:
        return f"{_SEEN} {_UNLIKE}"
    if agreement.fits_members_worse and not agreement.looks_refitted:
        return f"The files probably differ from what it was trained on. {misreading} {_UNLIKE}"
    if agreement.lacks_the_gap:
        return f"{_OTHER_SPLIT} Otherwise it may be misread. {misreading} {_UNLIKE}"
    seen = "It may have seen some of the non-members, or it may be misread."
    return f"{seen} {misreading} {_UNLIKE}"


def _misreading(data: Dataset, spec: ModelSpec, by_position: bool) -> str:
    """Lists the ways in which the files may differ from what training was given."""
    words = spec.task.words
    suspects = [*words.first_misreadings, *data.kind.misreadings]
    if by_position:
        suspects.append("an order of columns that may not be the order of training")
    suspects += words.last_misreadings
    return (
        f"Look for {'; '.join(suspects)}. Check too that no row is on the wrong side, such as a "
        "validation row among the members, or a non-member that it was trained on. Give the model "
        "with all its steps, and the records as it was given them."
    )
