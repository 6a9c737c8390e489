"""A scikit-learn estimator or Pipeline."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from leakgauge_models import cells
from leakgauge_models.arrays import Array
from leakgauge_models.labels import label_text
from leakgauge_models.runtimes.base import Columns, Port, Runtime
from leakgauge_models.runtimes.options import OutputKind

_METHODS: dict[OutputKind, str] = {
    "probabilities": "predict_proba",
    "logits": "decision_function",
    "labels": "predict",
}


class EstimatorRuntime(Runtime):
    def __init__(self, estimator: Any, outputs: OutputKind | None = None) -> None:
        self.estimator = estimator
        offered = [kind for kind, method in _METHODS.items() if hasattr(estimator, method)]
        self.outputs = outputs if outputs in offered else offered[0]
        if hasattr(estimator, "feature_names_in_"):
            self.columns = tuple(map(str, estimator.feature_names_in_))
        elif hasattr(estimator, "n_features_in_"):
            self.inputs = [Port("input", np.dtype(np.float64), (-1, estimator.n_features_in_))]
        if hasattr(estimator, "classes_"):
            self.classes = tuple(map(label_text, estimator.classes_))
        encoded = dict(_categories(estimator, self.columns))
        self._of_objects = [name for name, known in encoded.items() if known.dtype.kind == "O"]
        texts = {name: {c for c in known if isinstance(c, str)} for name, known in encoded.items()}
        self.categories = {name: frozenset(known) for name, known in texts.items() if known}

    def predict(self, inputs: Array, columns: Columns) -> Array:
        given = estimator_inputs(inputs, self.columns)
        if self.columns:
            # An encoder that met True, False and NaN together compares objects, not numbers.
            given = given.astype({n: object for n in self._of_objects if n not in self.categories})
        return np.asarray(getattr(self.estimator, _METHODS[self.outputs or "labels"])(given))


def estimator_inputs(inputs: Array, columns: Columns) -> Any:
    """A DataFrame where there are `columns`, else a matrix."""
    if columns:
        return cells.to_frame(inputs, columns)
    if not cells.are_cells(inputs):
        return inputs.reshape(len(inputs), -1)
    return cells.to_frame(inputs, [*map(str, range(inputs.shape[1]))]).to_numpy()


def _categories(step: Any, names: Sequence[Any] | None) -> Iterator[tuple[str, Array]]:
    """Each input column that reaches a fitted encoder unchanged, with the categories seen."""
    if names is None:
        return
    if hasattr(step, "best_estimator_"):
        yield from _categories(step.best_estimator_, names)
    elif hasattr(step, "steps"):
        changing = (part for _, part in step.steps if type(part).__name__ != "SimpleImputer")
        yield from _categories(next(changing, None), names)
    elif hasattr(step, "transformers_"):
        for _, part, chosen in step.transformers_:
            if isinstance(chosen, list | tuple | np.ndarray) or hasattr(chosen, "tolist"):
                by_name = all(isinstance(each, str) for each in chosen)
                yield from _categories(part, [*(chosen if by_name else np.array(names)[chosen])])
    elif len(getattr(step, "categories_", ())) == len(names):
        yield from zip(map(str, names), getattr(step, "categories_", ()), strict=True)
