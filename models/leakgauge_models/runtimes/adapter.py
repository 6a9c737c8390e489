"""A runtime as a Model: inputs in one layout, and outputs in the form of its task."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from leakgauge_models.common import Array, digest, joined, label_text, rng_for
from leakgauge_models.common.errors import LeakgaugeError, ModelFailed, describe
from leakgauge_models.common.jobs import stop_if_unwanted
from leakgauge_models.common.spelling import all_whole
from leakgauge_models.data import Dataset
from leakgauge_models.data.schema import choose_type, model_types
from leakgauge_models.inputs import TEXT_INPUT, Columns, as_matrix, cells
from leakgauge_models.inputs.column_types import TEXT, ColumnType
from leakgauge_models.inputs.layout import Layout, Port, wire_shape
from leakgauge_models.runtimes.base import ModelOptions, Remark, Runtime
from leakgauge_models.tasks import (
    Classification,
    Gradients,
    LanguageModelling,
    ModelSpec,
    Regression,
    Task,
)
from leakgauge_models.tasks.class_outputs import MIN_PROBABILITY

if TYPE_CHECKING:
    from pandas import DataFrame

Names = tuple[str, ...] | None
_PROBE_ROWS, _PROBE_TEXTS, _VALUES_A_PASS = 32, 4, 2**19
_ROWS_A_TURN = 256


class ModelAdapter:
    """A runtime as a Model. `sample` fills in what it does not say; `probe` runs it once."""

    def __init__(
        self, runtime: Runtime, options: ModelOptions, sample: Dataset | None, probe: bool = True
    ) -> None:
        self.runtime, self.kind = runtime, options.outputs or runtime.outputs
        if sample is not None:
            runtime.learn_columns(sample)
        port = runtime.tensor
        if options.shape:
            port = Port("", port.dtype if port else np.dtype(np.float32), (-1, *options.shape))
        shape, names = _input_of(runtime.columns, port, options, sample)
        # A model that names its one column keeps that name to itself.
        is_text = cells.is_text_input(sample.columns if sample and len(names or ()) == 1 else names)
        is_array = bool(options.array or (sample and sample.is_array))
        self.column_types = _column_types(runtime, names, sample) if names else None
        self.layout = Layout.between(shape, port, options, is_array)
        first = runtime.inputs[0].shape[:1] if runtime.inputs else ()
        self._fixed_rows = first[0] if first and first[0] > 0 else None
        usual_rows = runtime.max_rows or _VALUES_A_PASS // int(np.prod(shape)) + 1
        rows = self._fixed_rows or options.batch or usual_rows
        self._is_batch_stated = bool(self._fixed_rows or options.batch)
        self.rows_a_pass = min(rows, runtime.row_limit or rows)
        self.spec = ModelSpec.bare(shape, TEXT_INPUT if is_text else names, is_array).changed(
            max_tokens=runtime.max_tokens, is_language_model=runtime.task is LanguageModelling
        )
        self.example = _example(self.spec, runtime, sample)
        # Made-up numbers would not do for a column of text or of categories.
        probe = probe and (sample is not None or not runtime.columns or not runtime.classes)
        runtime.take_classes(options.classes or (sample.classes if sample else ()))
        raw = self._run(self.example)[0] if probe else None
        task = _task_of(runtime, options, raw, sample)
        self.raw_width = None if raw is None else raw.shape[1]  # of the first outputs
        if raw is not None:
            with _explained():
                self.kind = task.output_kind(raw, self.kind)
        width = runtime.width if raw is None or self.kind == "labels" else raw.shape[1]
        labels = sample.classes if sample else ()
        classes = task.classes(options.classes or runtime.classes, width, labels)
        self.spec = self.spec.changed(classes=classes, dtypes=self._published_dtypes())
        self.task = task(self.spec)
        runtime.take_classes(classes)
        answers = None if raw is None else self.task.outputs(raw, self.kind).round(3)
        # Among so many numbers, some would round otherwise in another process.
        answers = None if self.spec.is_language_model else answers
        self.fingerprint = digest(
            runtime.fingerprint, options.pixel_settings().model_dump(), classes, answers
        )
        if is_text and runtime.writes_special_tokens(self.example[:, 0].tolist()):
            self.fingerprint = digest(self.fingerprint, "special tokens as written")
        self.endpoints = ("label",) if self.kind == "labels" else self.task.endpoints
        if runtime.differentiable and self.kind != "labels" and classes:
            with suppress(ModelFailed):
                self.gradients(self.example[:2], np.zeros(len(self.example[:2]), int), True)
                self.endpoints += ("gradient",)

    def predict(self, inputs: Array) -> Array:
        return self.task.outputs(self._checked(self._run(inputs)[0]), self.kind)

    def predict_with(self, inputs: Array, names: Sequence[str]) -> tuple[Array, list[Array]]:
        """Gives what `predict` does, and these other outputs of the same prediction."""
        raw, *others = self._run(inputs, names)
        return self.task.outputs(self._checked(raw), self.kind), others

    def gradients(self, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        def run(part: Array, wanted: Array) -> tuple[Array, ...]:
            runtime: Any = self.runtime
            return tuple(runtime.gradients(part, wanted, of_confidence, self.kind))

        with _explained():
            native = self.layout.to_native(as_matrix(inputs, self.column_types))
            logits, loss, gradient = self._in_passes(run, native, labels)
        return Gradients(logits, loss, self.layout.gradient_from_native(gradient))

    def share_between_clients(self) -> None:
        """Prepares it for a service, where one client's long request must let others through."""
        self.runtime.share_between_clients()
        if self.runtime.runs_alone and not self._is_batch_stated:
            self.rows_a_pass = min(self.rows_a_pass, _ROWS_A_TURN)

    def native(self, inputs: Array) -> tuple[Array, Columns]:
        return self.layout.to_native(inputs), self.column_types

    def one_pass_of_examples(self) -> Array:
        rows = self._fixed_rows or min(self.rows_a_pass, len(self.example))
        return self.example[np.arange(rows) % len(self.example)]

    def logits_of_frame(self, frame: "DataFrame") -> Array:
        """The model called directly on a table with its columns, which no code of ours has read."""

        def run(rows: Array) -> tuple[Array]:
            return (self.runtime.predict_frame(frame.iloc[rows]).reshape(len(rows), -1),)

        with _explained():
            (raw,) = self._in_passes(run, np.arange(len(frame)))
        return self.task.outputs(raw, self.kind)

    def remarks(self, members: Array) -> list[Remark]:
        """The runtime's remarks. A check that fails is a doubt, since it might have raised one."""
        try:
            return self.runtime.remarks(*self.native(members))
        except Exception as error:
            text = (
                "The checks that the model gets the inputs of its training failed to run: "
                f"{type(error).__name__}. Make sure that it can score all of its members."
            )
            return [Remark(text, is_doubt=True)]

    def _published_dtypes(self) -> tuple[str, ...] | None:
        """The columns' types for Describe. An upstream's are unknown: it gets cells as sent."""
        if not self.column_types or self.runtime.is_remote:
            return None
        types = self.column_types.values()
        return tuple("" if t is None else "str" if t.long_integers else t.dtype for t in types)

    def _checked(self, raw: Array) -> Array:
        """The first raw outputs settle their kind, and a classifier's later ones must be alike."""
        if self.raw_width is None:
            with _explained():
                self.kind = self.task.output_kind(raw, self.kind)
            self.raw_width = raw.shape[1]
        if self.spec.classes and raw.shape[1] != self.raw_width:
            change = f"{raw.shape[1]} values a row, where it gave {self.raw_width} before"
            raise ModelFailed(f"The model gave {change}.", f"the model gave {change}")
        return raw

    def _run(self, inputs: Array, others: Sequence[str] = ()) -> list[Array]:
        """Gives the runtime's raw outputs and then the `others`, each as [rows, width]."""

        def run(part: Array) -> tuple[Array, ...]:
            if others:
                outputs = self.runtime.predict_with(part, self.column_types, others)
            else:
                outputs = [self.runtime.predict(part, self.column_types)]
            for output in outputs:
                if output.shape[:1] != (len(part),):
                    raise ModelFailed(f"The model gave shape {output.shape} for {len(part)} rows.")
            return tuple(output.reshape(len(part), -1) for output in outputs)

        with _explained():
            return self._in_passes(run, self.native(inputs)[0])

    def _in_passes(self, run: Callable[..., tuple[Array, ...]], *arrays: Array) -> list[Array]:
        """Runs in batches. One of a fixed size is filled with copies of the last row."""
        count, parts = len(arrays[0]), []
        for start in range(0, count, self.rows_a_pass):
            stop_if_unwanted()
            rows = np.arange(
                start, start + (self._fixed_rows or min(self.rows_a_pass, count - start))
            )
            parts.append(run(*(array[rows.clip(max=count - 1)] for array in arrays)))
        return [joined(column)[:count] for column in zip(*parts, strict=True)]


def _task_of(
    runtime: Runtime, options: ModelOptions, raw: Array | None, sample: Dataset | None
) -> type[Task]:
    """The task that the model has, or that the user states, or that its labels make clear."""
    if runtime.task is not None:
        if options.task not in (None, runtime.task.name):
            raise LeakgaugeError(f"The model is for {runtime.task.name}. Leave out --task.")
        return runtime.task
    if options.task == LanguageModelling.name:
        raise LeakgaugeError(
            "A language model is a Hugging Face folder or name, the pair (model, tokenizer), or "
            "the URL of a /v1/completions endpoint."
        )
    if options.task is not None:
        return Regression if options.task == Regression.name else Classification
    has_classes = options.classes or runtime.classes or options.outputs or runtime.outputs
    # A server that says nothing of its outputs is judged by whether the labels have fractions.
    is_silent = runtime.is_remote and runtime.width is None
    is_lone = runtime.width == 1 or bool(is_silent and sample and not all_whole(sample.classes))
    is_lone = is_lone if raw is None else raw.shape[1] == 1 and raw.dtype.kind == "f"
    is_clear = is_lone and not has_classes and sample and sample.has_measured_labels
    return Regression if is_clear else Classification


def _input_of(
    columns: Names, port: Port | None, options: ModelOptions, sample: Dataset | None
) -> tuple[tuple[int, ...], Names]:
    if columns:
        return (len(columns),), columns
    if sample is not None:
        return sample.x.shape[1:], sample.columns
    if options.array and port and min(port.shape[1:], default=0) > 0:
        return port.shape[1:], None
    if (shape := wire_shape(port.shape[1:] if port else (), options.channels_last)) is None:
        raise LeakgaugeError(
            "The model does not say what it takes. Give its data with --members, or the shape "
            "of one row, as in --model-option shape=3,32,32."
        )
    return shape, None


def _column_types(runtime: Runtime, names: tuple[str, ...], sample: Dataset | None) -> Columns:
    stored: list[ColumnType | None] = [None] * len(names)
    wanted, cells_of = runtime.schema, None
    if sample is not None and sample.column_types:
        sample = sample.shaped_for(
            ModelSpec(shape=(len(names),), classes=(), columns=names), "The model"
        )
        stored, cells_of = [*sample.column_types.values()], sample.x.T.__getitem__
    known = model_types(wanted, names, stored, cells_of)
    text = {*wanted.text, *wanted.categories}
    types = {}
    for name, of_file, of_model in zip(names, stored, known, strict=True):
        if name in text and of_model is None and (of_file is None or of_file.kind != TEXT):
            of_model = ColumnType(dtype="str")
        types[name] = choose_type(of_file, of_model)
    return types


def _example(spec: ModelSpec, runtime: Runtime, sample: Dataset | None) -> Array:
    if sample is not None:
        rows = _PROBE_TEXTS if runtime.max_tokens else _PROBE_ROWS
        spread = sample.take(slice(None, None, len(sample) // rows + 1))
        return spread.shaped_for(spec, "The model").inputs()
    unit = rng_for(0, "probe").random((_PROBE_ROWS, *spec.shape), np.float32)
    return spec.kind.made_up(unit, runtime.schema.text)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ModelFailed:
        raise
    except Exception as error:
        raise ModelFailed(f"The model failed: {describe(error)}") from None


class Aligned:
    """A model in the candidates' order. A class that it never met gets a probability of 0."""

    def __init__(self, own: ModelAdapter, spec: ModelSpec, meanings: Mapping[str, str]) -> None:
        """Lines it up. `meanings` has the label that each of its own codes stands for."""
        no_classes = spec.changed(classes=(), is_language_model=own.spec.is_language_model)
        self.adapter, self.spec = own, spec if own.spec.classes else no_classes
        self.fingerprint, self.endpoints = own.fingerprint, own.endpoints
        classes = [meanings.get(name, name) for name in own.spec.classes]
        place = {label_text(name).casefold(): n for n, name in enumerate(classes)}
        place |= {name: number for number, name in enumerate(classes)}
        self._places = np.array(
            [place.get(name, place.get(label_text(name).casefold(), -1)) for name in spec.classes]
        )

    @property
    def own(self) -> ModelAdapter:
        return self.adapter

    def predict(self, inputs: Array) -> Array:
        if not len(inputs):
            return np.empty((0, self.spec.task.width))
        own_form = cells.rearranged(inputs, self.spec.columns, self.adapter.spec.columns)
        outputs = self.adapter.predict(own_form)
        return self._reordered(outputs) if self.spec.classes else outputs

    def gradients(self, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        answer = self.adapter.gradients(inputs, self._places[labels].clip(min=0), of_confidence)
        return Gradients(self._reordered(answer.logits), answer.loss, answer.gradient)

    def columns_of_own(self, own_columns: Array) -> Array:
        """The candidates' columns for these of the model's. A class that they lack gets -1."""
        column_of = {own: column for column, own in enumerate(self._places.tolist())}
        return np.array([column_of.get(own, -1) for own in own_columns.tolist()])

    def _reordered(self, logits: Array) -> Array:
        never = logits.max(axis=1, keepdims=True) + np.log(MIN_PROBABILITY)
        return np.concatenate([logits, never], axis=1)[:, self._places]
