"""What the page says of an audit that attacked a stand-in, and not the owner's own model."""

from leakgauge.audits.judge.result import AuditResult


def scope(result: AuditResult) -> list[str]:
    """Says, above all else, that the figures are of the recipe. It is empty for other audits."""
    if result.setup.deployed is None:
        return []
    text = (
        "This audit describes your way of training (the recipe), and not the deployed model "
        "itself. No non-members were given, so a stand-in model was trained in the same way on "
        f"{result.members:,} of your {result.members + result.non_members:,} {result.units.noun} "
        "and attacked, with the others as its non-members."
    )
    if result.deployed_fit is not None and result.deployed_fit.difference is None:
        text += " Your own model fits its members as the stand-in does."
    if result.setup.options.training.named:
        text += " The result holds only if your model was really trained in the way that you named."
    return [text]
