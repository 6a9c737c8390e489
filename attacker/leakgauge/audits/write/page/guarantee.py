"""A claim of differential privacy beside the bounds that were measured, in words."""

import math

from leakgauge.audits.judge.guarantee import Guarantee


def sentences(guarantee: Guarantee | None) -> list[str]:
    """Gives one paragraph, or none where nothing was claimed or tested."""
    if guarantee is None:
        return []
    claimed = guarantee.claimed_epsilon
    if claimed:
        parts = [f"The claim is ε = {claimed:g}, at δ = {guarantee.delta:g}."]
    else:
        parts = [f"No ε is claimed. The bounds here are at δ = {guarantee.delta:g}."]
    if guarantee.lower_bound is not None:
        parts.append(
            f"Its training has {_at_least(guarantee.lower_bound)}, with 95% confidence: "
            f"{guarantee.right:,} of {guarantee.guesses:,} guesses were right about "
            f"{guarantee.canaries:,} canaries. Those are made-up records, each put in training or "
            "left out at random."
        )
    else:
        parts.append("Its training was not tested with canaries, which takes --trainer.")
    if guarantee.records_bound is not None:
        parts.append(f"The members identified imply {_at_least(guarantee.records_bound)}.")
    if guarantee.violated:
        parts.append(
            f"So the claimed ε = {claimed:g} does not hold. Check the clipping, the noise and the "
            "accounting, and that the noise has no fixed seed."
        )
    elif claimed:
        parts.append("The claim is not contradicted, and no audit can prove it.")
    return [" ".join(parts)]


def _at_least(bound: float) -> str:
    return f"ε ≥ {math.floor(100 * bound) / 100:.2f}"


def scope() -> str:
    """What the ε of a model that harden wrote does and does not cover."""
    return (
        "The guarantee is for adding or removing one member, and is weaker for a person with "
        "several records. It covers the model's file. It takes as public the non-members, the "
        "number of members, the columns with their types, the classes, your code, and any "
        "pretrained base. It does not cover the choice among the options above, or the figures in "
        "this report, which were worked out from the members with no noise."
    )
