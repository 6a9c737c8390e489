"""The labels that a model gives beside its scores.

They need not be the classes with the highest scores: the model may have a threshold of its own.
"""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from leakgauge_models.common import Array, ModelFailed, label_text
from leakgauge_models.common.errors import TooManyRows
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import cells
from leakgauge_models.runtimes.adapter import ModelAdapter
from leakgauge_models.runtimes.aligned import Aligned
from leakgauge_models.tasks import Model

_ROWS_AT_ONCE = 8192
_LABEL_NAME = re.compile(
    r"(.*\.)?((output_|pred(icted)?_)?(labels?|class(es)?(_ids?)?|decisions?)|predict(ions?)?)",
    re.IGNORECASE,
)


class OwnLabels:
    """Finds a model's outputs of labels by a test prediction, and reads them from then on."""

    def __init__(self, model: ModelAdapter) -> None:
        self._model = model
        # For each output of labels, how it spells each class. The model's main decision is first.
        self.spellings: dict[str, tuple[str, ...]] = {}
        if not model.task.scores_classes:
            return
        example, outputs = _test_prediction(model)
        if not outputs:
            return
        logits = model.predict(example)
        highest = logits.argmax(axis=1)
        numbers = tuple(map(str, range(len(model.spec.classes))))
        # --classes may have renamed the classes that the model itself has.
        candidates = [model.runtime.classes or model.spec.classes, model.spec.classes, numbers]
        for name in sorted(outputs, key=lambda name: not _LABEL_NAME.fullmatch(name)):
            if spelling := _spelling_of(name, outputs[name], highest, candidates):
                self.spellings[name] = spelling
        if not self.spellings and len(numbers) == 2:
            self.spellings = _lone_threshold(outputs, logits[:, 1] - logits[:, 0], candidates)

    def predict(self, inputs: Array) -> tuple[Array, dict[str, Array]]:
        """Returns the logits [rows, classes], and each output's labels as their columns [rows]."""
        names = list(self.spellings)
        logits, outputs = self._model.predict_with(inputs, names)
        return logits, {
            name: _as_columns(values, self.spellings[name])
            for name, values in zip(names, outputs, strict=True)
        }


def own_decisions(model: Model, data: Dataset) -> Array | None:
    """Returns the model's own label for each record, as a column [N]. None if it only scores."""
    adapter = model.adapter if isinstance(model, Aligned) else model
    if not isinstance(adapter, ModelAdapter):
        return None
    reader = OwnLabels(adapter)
    if not reader.spellings:
        return None
    main_output = next(iter(reader.spellings))
    parts = []
    for batch in data.batches(_ROWS_AT_ONCE):
        inputs = cells.rearranged(batch, model.spec.columns, adapter.spec.columns)
        _, labels = reader.predict(inputs)
        parts.append(labels[main_output])
    columns = np.concatenate(parts)
    return model.candidates_columns(columns) if isinstance(model, Aligned) else columns


def _test_prediction(model: ModelAdapter) -> tuple[Array, dict[str, Array]]:
    """Returns some inputs that the model takes at once, and its other outputs for them."""
    example = model.one_pass_of_examples()
    while True:
        try:
            return example, model.runtime.other_outputs(*model.native(example))
        except TooManyRows:
            example = example[: len(example) // 2]
            if not len(example):
                raise


def _spelling_of(
    name: str, values: Array, highest: Array, candidates: Sequence[tuple[str, ...]]
) -> tuple[str, ...] | None:
    """Finds which of the candidate spellings an output has. None if it does not hold labels."""
    if values.shape[:1] != highest.shape or values.size != highest.size:
        return None
    texts = _as_texts(values)
    agreement = {
        spelling: (texts == np.array(spelling)[highest]).mean()
        for spelling in candidates
        if np.isin(texts, spelling).all()
    }
    if not agreement:
        return None
    best = max(agreement, key=agreement.__getitem__)
    # A leaf's number looks like a class's, so it must bear a label's name or prove to be one.
    is_proven = agreement[best] == 1 and len(set(highest)) > 1
    return best if is_proven or _LABEL_NAME.fullmatch(name) else None


def _lone_threshold(
    outputs: Mapping[str, Array], scores: Array, candidates: Sequence[tuple[str, ...]]
) -> dict[str, tuple[str, ...]]:
    """Finds the output that gives the second class just where the score is high, if one does."""
    found = {}
    for name, values in outputs.items():
        if values.size != scores.size:
            continue
        texts = _as_texts(values)
        for spelling in reversed(candidates):
            first, second = (scores[texts == label] for label in spelling)
            covers_all = len(first) + len(second) == len(scores)
            if covers_all and min(len(first), len(second)) > 1 and first.max() < second.min():
                found[name] = spelling
    return found if len(found) == 1 else {}


def _as_texts(values: Array) -> Array:
    return np.array([label_text(value) for value in values.ravel()])


def _as_columns(values: Array, spelling: Sequence[str]) -> Array:
    column_of = {label: column for column, label in enumerate(spelling)}
    columns = np.array([column_of.get(label_text(value), -1) for value in values.ravel()])
    if len(columns) != len(values) or columns.min() < 0:
        raise ModelFailed(
            "The model gave a label that is none of its classes.",
            "the model gave a label that is none of its classes",
        )
    return columns
