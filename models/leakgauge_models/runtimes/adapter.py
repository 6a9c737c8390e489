"""Makes a runtime a Model: inputs in one layout, and outputs in the form of its task."""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from leakgauge_models.common import Array, digest, joined
from leakgauge_models.common.errors import ModelFailed, describe
from leakgauge_models.common.jobs import stop_if_unwanted
from leakgauge_models.data import Dataset
from leakgauge_models.inputs import Columns, ColumnType, Layout, as_matrix
from leakgauge_models.runtimes import spec_inference
from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.runtimes.general_options import GeneralOptions
from leakgauge_models.runtimes.remarks import Remark
from leakgauge_models.tasks import Gradients, ModelSpec, Task
from leakgauge_models.tasks.completions import Completion
from leakgauge_models.tasks.generation import GENERATE, GenerationRequest

if TYPE_CHECKING:
    from pandas import DataFrame

_VALUES_A_PASS = 2**19
_ROWS_A_TURN = 256  # in a service, for a model that can answer only one caller at a time


class ModelAdapter:
    """A runtime as a Model. It batches the inputs, and checks and converts the outputs."""

    def __init__(
        self, runtime: Runtime, options: GeneralOptions, sample: Dataset | None, probe: bool = True
    ) -> None:
        """`sample` fills in what the runtime does not say. With `probe`, it is run once too."""
        self.runtime = runtime
        self.kind = options.outputs or runtime.outputs  # of the raw outputs
        self.raw_width: int | None = None  # of the first raw outputs, once there are any
        self._settle_inputs(options, sample)
        self._settle_batches(options)
        self.example = spec_inference.example_inputs(self.spec, runtime, sample)
        # A server's scores may come by name, so the runtime needs the classes before it runs.
        runtime.take_classes(options.classes or (sample.classes if sample else ()))
        raw = self._probe(sample) if probe else None
        self._settle_task(options, sample, raw)
        self.fingerprint = self._fingerprint(options, raw)
        self.endpoints = self._endpoints()

    # The steps of __init__, in order.

    def _settle_inputs(self, options: GeneralOptions, sample: Dataset | None) -> None:
        """Sets the columns' types, the layout, and a spec that has no task yet."""
        runtime = self.runtime
        if sample is not None:
            runtime.learn_columns(sample)
            runtime.learn_spellings(sample)
        shape, names = spec_inference.shape_and_names(runtime, options, sample)
        is_array = bool(options.array or (sample and sample.is_array))
        self.column_types = spec_inference.column_types(runtime, names, sample) if names else None
        port = spec_inference.input_port(runtime, options)
        self.layout = Layout.between(shape, port, options, is_array)
        spec = ModelSpec.bare(shape, spec_inference.published_names(names, sample), is_array)
        self.spec = spec.changed(max_tokens=runtime.max_tokens)

    def _settle_batches(self, options: GeneralOptions) -> None:
        """Sets how many rows the model is given at once."""
        runtime = self.runtime
        self._fixed_rows = _fixed_batch_size(runtime)
        stated_rows = self._fixed_rows or options.batch
        self._is_batch_stated = bool(stated_rows)
        rows = stated_rows or runtime.max_rows or _VALUES_A_PASS // math.prod(self.spec.shape) + 1
        self.rows_a_pass = min(rows, runtime.row_limit or rows)

    def _probe(self, sample: Dataset | None) -> Array | None:
        """Returns the raw outputs for the example, or None if the model is better not run yet."""
        if not self.runtime.scores_prompts:
            return None
        # Made-up numbers would not do for a column of text or of categories.
        if sample is None and self.runtime.columns and self.runtime.classes:
            return None
        return self._run(self.example)[0]

    def _settle_task(
        self, options: GeneralOptions, sample: Dataset | None, raw: Array | None
    ) -> None:
        """Sets the task and the kind of outputs, and completes the spec."""
        runtime = self.runtime
        task = spec_inference.choose_task(runtime, options, raw, sample)
        width = runtime.width
        if raw is not None:
            self.raw_width = raw.shape[1]
            self._settle_kind(task, raw)
            if self.kind != "labels":
                width = self.raw_width
        labels = sample.classes if sample else ()
        classes = task.classes(options.classes or runtime.classes, width, labels)
        spec = self.spec.changed(classes=classes, dtypes=self._published_dtypes())
        self.spec = spec.with_task(task)
        self.task = task(self.spec)
        runtime.take_classes(classes)

    def _settle_kind(self, task: type[Task], raw: Array) -> None:
        """Finds whether the outputs are logits, probabilities or labels."""
        if self.runtime.has_linear_head and self.kind == "logits":
            return  # a barely trained head's logits can look like a multi-label model's outputs
        with _explained():
            self.kind = task.output_kind(raw, self.kind)

    def _published_dtypes(self) -> tuple[str, ...] | None:
        """The columns' types for Describe. An upstream's are unknown: it gets cells as sent."""
        if not self.column_types or self.runtime.is_remote:
            return None
        return tuple(map(_published_dtype, self.column_types.values()))

    def _fingerprint(self, options: GeneralOptions, raw: Array | None) -> str:
        """Hashes the model, how it is read, and its answers to the example."""
        answers = None
        if raw is not None:
            answers = self.task.fingerprinted(self.task.outputs(raw, self.kind))
        pixels = options.pixel_settings().model_dump()
        fingerprint = digest(self.runtime.fingerprint, pixels, self.spec.classes, answers)
        if self.spec.kind.is_one_value:
            texts = self.example[:, 0].tolist()
            if self.runtime.writes_special_tokens(texts):
                return digest(fingerprint, "special tokens as written")
        return fingerprint

    def _endpoints(self) -> tuple[str, ...]:
        """Lists the calls that it can answer. Gradients are offered only if a trial succeeds."""
        if self.kind == "labels":
            return ("label",)
        if self.runtime.generates:
            return (*self.task.endpoints, GENERATE) if self.runtime.scores_prompts else (GENERATE,)
        if not (self.runtime.differentiable and self.task.scores_classes):
            return self.task.endpoints
        inputs = self.example[:2]
        try:
            self.gradients(inputs, np.zeros(len(inputs), int), of_confidence=True)
        except ModelFailed:
            return self.task.endpoints
        return (*self.task.endpoints, "gradient")

    @property
    def has_lone_score(self) -> bool:
        """Whether it gives one score a row, which is read as the second class's."""
        return self.task.scores_classes and self.kind != "labels" and self.raw_width == 1

    @property
    def scores_replies(self) -> bool:
        return self.runtime.scores_replies

    # Running the model.

    def predict(self, inputs: Array) -> Array:
        outputs, _ = self.predict_with(inputs, ())
        return outputs

    def predict_with(self, inputs: Array, names: Sequence[str]) -> tuple[Array, list[Array]]:
        """Returns what `predict` does, and these other outputs of the same prediction."""
        raw, *others = self._run(inputs, names)
        self._check_form(raw)
        return self.task.outputs(raw, self.kind), others

    def gradients(self, inputs: Array, labels: Array, of_confidence: bool) -> Gradients:
        def run(batch: Array, batch_labels: Array) -> tuple[Array, ...]:
            return self.runtime.gradients(batch, batch_labels, of_confidence, self.kind)

        with _explained():
            native = self.layout.to_native(as_matrix(inputs, self.column_types))
            logits, loss, gradient = self._in_passes(run, native, labels)
        return Gradients(logits, loss, self.layout.gradient_from_native(gradient))

    def generate(self, requests: Sequence[GenerationRequest]) -> list[Completion]:
        with _explained():
            return self.runtime.generate(requests)

    def stream(self, request: GenerationRequest) -> Generator[Completion, None, None]:
        """Yields an answer piece by piece. Closing the generator ends the work."""
        with _explained():
            yield from self.runtime.stream(request)

    def share_between_clients(self) -> None:
        """Prepares it for a service, where one client's long request must let others through."""
        self.runtime.share_between_clients()
        if self.runtime.runs_alone and not self._is_batch_stated:
            self.rows_a_pass = min(self.rows_a_pass, _ROWS_A_TURN)

    def native(self, inputs: Array) -> tuple[Array, Columns]:
        """Returns the arguments with which the runtime predicts on these inputs."""
        return self.layout.to_native(inputs), self.column_types

    def one_pass_of_examples(self) -> Array:
        """Returns as many example inputs as the model takes in one call."""
        rows = self._fixed_rows or min(self.rows_a_pass, len(self.example))
        return self.example[np.arange(rows) % len(self.example)]

    def logits_of_frame(self, frame: "DataFrame") -> Array:
        """Calls the model directly on a table with its columns, which no code of ours has read."""

        def run(rows: Array) -> tuple[Array]:
            return (self.runtime.predict_frame(frame.iloc[rows]).reshape(len(rows), -1),)

        with _explained():
            (raw,) = self._in_passes(run, np.arange(len(frame)))
        return self.task.outputs(raw, self.kind)

    def remarks(self, members: Array) -> list[Remark]:
        """Returns the runtime's remarks. A check that fails is a doubt: it might have had one."""
        try:
            return self.runtime.remarks(*self.native(members))
        except Exception as error:
            text = (
                "The checks that the model gets the inputs of its training failed to run: "
                f"{type(error).__name__}. Make sure that it can score all of its members."
            )
            return [Remark(text, is_doubt=True)]

    def _check_form(self, raw: Array) -> None:
        """The first raw outputs settle their kind, and a classifier's later ones must be alike."""
        if self.raw_width is None:
            self._settle_kind(type(self.task), raw)
            self.raw_width = raw.shape[1]
        if self.task.scores_classes and raw.shape[1] != self.raw_width:
            change = f"{raw.shape[1]} values a row, where it gave {self.raw_width} before"
            raise ModelFailed(f"The model gave {change}.", f"the model gave {change}")

    def _run(self, inputs: Array, others: Sequence[str] = ()) -> list[Array]:
        """Returns the runtime's raw outputs and then the `others`, each as [rows, width]."""

        def run(batch: Array) -> tuple[Array, ...]:
            if others:
                outputs = self.runtime.predict_with(batch, self.column_types, others)
            else:
                outputs = [self.runtime.predict(batch, self.column_types)]
            for output in outputs:
                if output.shape[:1] != (len(batch),):
                    raise ModelFailed(f"The model gave shape {output.shape} for {len(batch)} rows.")
            return tuple(output.reshape(len(batch), -1) for output in outputs)

        with _explained():
            return self._in_passes(run, self.layout.to_native(inputs))

    def _in_passes(self, run: Callable[..., tuple[Array, ...]], *arrays: Array) -> list[Array]:
        """Runs in batches. One of a fixed size is filled with copies of the last row."""
        count = len(arrays[0])
        results = []
        for start in range(0, count, self.rows_a_pass):
            stop_if_unwanted()
            size = self._fixed_rows or min(self.rows_a_pass, count - start)
            rows = np.arange(start, start + size).clip(max=count - 1)
            results.append(run(*(array[rows] for array in arrays)))
        return [joined(parts)[:count] for parts in zip(*results, strict=True)]


def _fixed_batch_size(runtime: Runtime) -> int | None:
    """Returns the number of rows that the model must be given, if it takes no other."""
    shape = runtime.inputs[0].shape if runtime.inputs else ()
    return shape[0] if shape and shape[0] > 0 else None


def _published_dtype(column_type: ColumnType | None) -> str:
    if column_type is None:
        return ""
    return "str" if column_type.long_integers else column_type.dtype


@contextmanager
def _explained() -> Iterator[None]:
    """Turns any error of the owner's code into ModelFailed."""
    try:
        yield
    except ModelFailed:
        raise
    except Exception as error:
        raise ModelFailed(f"The model failed: {describe(error)}") from None
