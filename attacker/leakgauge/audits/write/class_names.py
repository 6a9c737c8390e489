"""Checks the plain names that the owner gives to classes, before an audit does any work."""

import difflib
from collections import Counter

from leakgauge.reports.about import About
from leakgauge_models.common import LeakgaugeError, some_of
from leakgauge_models.common.spelling import plain
from leakgauge_models.tasks import ModelSpec


def require_class_names(about: About, spec: ModelSpec) -> None:
    """Refuses a name for a class that the model lacks, and one name for two classes."""
    if not about.class_names:
        return
    if not spec.task.scores_classes:
        raise LeakgaugeError("about.class_names is for a classifier, and this model has no class.")
    for key in about.class_names:
        if key not in spec.classes:
            raise LeakgaugeError(
                f"about.class_names has {some_of([key])}, which is no class of the model. "
                f"{_hint(key, spec.classes)}"
            )
    name, count = Counter(map(about.class_name, spec.classes)).most_common(1)[0]
    if count > 1:
        raise LeakgaugeError(
            f"With about.class_names, {count} classes would be called {name!r}. Give each its own."
        )


def _hint(key: str, classes: tuple[str, ...]) -> str:
    by_spelling = {plain(name): name for name in classes}
    nearest = difflib.get_close_matches(plain(key), by_spelling, n=1)
    if nearest:
        return f"Did you mean {some_of([by_spelling[nearest[0]]])}?"
    return f"Its classes are {some_of(classes, 10)}."
