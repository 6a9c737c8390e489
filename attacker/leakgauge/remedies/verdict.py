"""The first sentences of harden's report: the severity before and after, and what follows."""

from collections.abc import Iterator

from leakgauge.remedies.result import HardenResult


def paragraphs(result: HardenResult) -> Iterator[str]:
    before, after = result.severities
    if result.after is None:
        yield f"The model was not hardened, and its severity remains “{before}”."
        return
    yield f"{_lead(result)} The severity was “{before}” before, and is “{after}” after."
    if result.failures:
        yield f"Do not release it yet: {'; '.join(result.failures)}."
    if obstacle := result.obstacle:
        yield obstacle.remedy
    elif after == "high":
        yield (
            "A larger --max-accuracy-drop may allow a stronger remedy. To have harden fail on "
            "such a result, give --fail-above or --fail-above-group."
        )
    if result.weakness_accepted:
        yield (
            "The new model's audit is weak, which --accept-weak accepted, so the model may leak "
            f"far more than it shows. {' '.join(result.after.weaknesses)}"
        )


def _lead(result: HardenResult) -> str:
    before, after = result.severities
    if after == "high":
        return f"The new model {'still leaks' if before == 'high' else 'leaks'} badly."
    if result.obstacle:
        return "It is not known whether the new model is safer."
    if result.failures:
        return "The new model does not meet what was asked."
    if after == "not detected":
        return "No leakage was detected in the new model, which does not show that it is private."
    return "The new model still leaks." if before != "not detected" else "The new model leaks."
