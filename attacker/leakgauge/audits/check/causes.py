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
    "it was trained on more records than the members' file holds. Give all its training records "
    "as members, and non-members that it never saw."
)


def difference(agreement: Agreement) -> str:
    """Says how a model that disagrees with its references does so."""
    if agreement.seems_to_know_non_members:
        how = "fits the non-members clearly better, as if it had trained on them"
    elif agreement.fits_members_worse:
        how = "fits its own members clearly worse"
    else:
        how = "gives away clearly fewer members to the same attack"
    return f"Beside its references, which are models that were trained like it, the model {how}."


def likely_cause(agreement: Agreement, data: Dataset, spec: ModelSpec, by_position: bool) -> str:
    """Names what most often brings such a difference about, and the remedy."""
    misread = _misreading(data, spec, by_position)
    if agreement.seems_to_know_non_members:
        return f"{_SEEN} {_UNLIKE}"
    if agreement.fits_members_worse and not agreement.looks_refitted:
        return f"The files probably differ from what it was trained on. {misread} {_UNLIKE}"
    seen = "It may have seen some of the non-members, or it may be misread."
    return f"{seen} {misread} {_UNLIKE}"


def _misreading(data: Dataset, spec: ModelSpec, by_position: bool) -> str:
    suspects = []
    if not spec.classes and not spec.is_language_model:
        suspects.append("a label that was transformed, as by a logarithm, or is in other units")
        suspects.append("an offset such as exposure")
    if data.texts is not None:
        suspects.append("a prompt template, cleaning or a tokenizer that differs from training's")
        if spec.is_language_model:
            suspects.append("tuning on only a part of each text, such as its answer")
    elif data.columns:
        suspects.append("a scaler or an encoder that is kept apart from the model")
        suspects.append("columns that are swapped or in other units")
    else:
        suspects.append("inputs that training scaled, normalised or resized")
    if by_position:
        suspects.append("an order of columns that may not be the order of training")
    if spec.classes:
        suspects.append("labels that were recoded or have changed")
    return (
        f"Look for {'; '.join(suspects)}. Check too that no row is in the wrong file, such as a "
        "validation row among the members, or a non-member that it was trained on. Give the model "
        "with all its steps, and the records as it was given them."
    )
