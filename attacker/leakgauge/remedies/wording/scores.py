"""What the new model's probabilities mean: its curve, its tilt, and where they are now off."""

from collections.abc import Iterator

from leakgauge.remedies.folder import RETRAINING_FILE
from leakgauge.remedies.result import HardenResult


def in_lead(result: HardenResult) -> Iterator[str]:
    """Names the class whose mean probability is now furthest from its true share, if any is."""
    moved = result.moved_scores
    named = [score for score in moved if score.class_name not in result.small_classes]
    if named:
        # With two classes, each is as far off as the other. The overstated one comes first.
        worst = max(named, key=lambda score: round(score.further_by, 6))
        name = result.class_name(worst.class_name)
        yield (
            f"Its probabilities of class “{name}” are now too "
            f"{'high' if worst.after > worst.true_share else 'low'}: their mean on the non-members "
            f"is {worst.after:.1%}, where the true share is {worst.true_share:.1%} and your model "
            f"gave {worst.before:.1%}."
        )
    if len(named) < len(moved):
        yield (
            "The mean probability of a pooled class has moved further from its true share. The "
            f"figures could describe a few people, so they are only in {RETRAINING_FILE}."
        )


def on_tilt(result: HardenResult) -> Iterator[str]:
    """Says which steps of the training favour rare classes, and why."""
    curve, distillation = result.trainer.curve, result.trainer.distillation
    steps = []
    if distillation and distillation.tilt > 0:
        steps.append("distillation")
    if curve and curve.tilt > 0:
        steps.append("curve")
    if not steps:
        return
    yield (
        f"Its {' and '.join(steps)} {'are' if steps[1:] else 'is'} tilted: rare classes get higher "
        "probabilities on purpose, to hold balanced accuracy."
    )
    if "curve" in steps:
        yield "--keep balanced-accuracy=none avoids a tilted curve."


def on_curve(result: HardenResult) -> Iterator[str]:
    curve = result.trainer.curve
    if curve is None:
        return
    yield (
        f"It was calibrated: a curve inside it {'changes' if curve.tilt > 0 else 'corrects'} its "
        "probabilities. The curve was fitted to trial models' answers for members that they had "
        "not trained on, and the audit is of the model with its curve."
    )
    if wrapper := result.trainer.curve_wrapper:
        yield f"To hold the curve, the model is wrapped in scikit-learn's {wrapper}."
