"""Works out what a model takes and what it predicts, where it does not say so itself.

The evidence is the runtime, the user's options, and a sample of the records if there is one.
"""

import numpy as np

from leakgauge_models.common import Array, LeakgaugeError, rng_for
from leakgauge_models.common.spelling import all_whole
from leakgauge_models.data import Dataset
from leakgauge_models.data.schema import choose_type, model_types
from leakgauge_models.inputs import TEXT_INPUT, Columns, Port, kind_of_columns
from leakgauge_models.inputs.column_types import TEXT, ColumnType
from leakgauge_models.inputs.layout import wire_shape
from leakgauge_models.runtimes.base import Runtime
from leakgauge_models.runtimes.general_options import GeneralOptions
from leakgauge_models.tasks import Classification, ModelSpec, Regression, Task

Names = tuple[str, ...] | None
_EXAMPLE_ROWS = 32
_EXAMPLE_TEXTS = 4  # for a model that reads tokens, which is slow


def input_port(runtime: Runtime, options: GeneralOptions) -> Port | None:
    """Returns the model's one input tensor, with the shape that the user states, if any."""
    port = runtime.tensor
    if not options.shape:
        return port
    dtype = port.dtype if port else np.dtype(np.float32)
    return Port("", dtype, (-1, *options.shape))


def shape_and_names(
    runtime: Runtime, options: GeneralOptions, sample: Dataset | None
) -> tuple[tuple[int, ...], Names]:
    """Returns the shape of one record, and the names of its columns if it has any."""
    if runtime.columns:
        return (len(runtime.columns),), runtime.columns
    if sample is not None:
        return sample.x.shape[1:], sample.columns
    port = input_port(runtime, options)
    native_shape = port.shape[1:] if port else ()
    if options.array and min(native_shape, default=0) > 0:
        return native_shape, None
    shape = wire_shape(native_shape, options.channels_last)
    if shape is None:
        raise LeakgaugeError(
            "The model does not say what it takes. Give its data with --members, or the shape "
            "of one row, as in --model-option shape=3,32,32."
        )
    return shape, None


def published_names(names: Names, sample: Dataset | None) -> Names:
    """Returns the columns that callers see. A bare text has one name, whatever the model's is."""
    is_one_column = len(names or ()) == 1
    columns = sample.columns if sample and is_one_column else names
    return TEXT_INPUT if kind_of_columns(columns).is_one_value else names


def column_types(runtime: Runtime, names: tuple[str, ...], sample: Dataset | None) -> Columns:
    """Settles each column's type, between what the file has and what the model expects."""
    schema = runtime.schema
    file_types: list[ColumnType | None] = [None] * len(names)
    cells_at = None
    if sample is not None and sample.column_types:
        spec = ModelSpec(shape=(len(names),), classes=(), columns=names)
        sample = sample.shaped_for(spec, "The model")
        file_types = list(sample.column_types.values())
        cells_at = sample.x.T.__getitem__
    expected_types = model_types(schema, names, file_types, cells_at)
    text_columns = {*schema.text, *schema.categories}
    types = {}
    for name, in_file, expected in zip(names, file_types, expected_types, strict=True):
        is_text_in_file = in_file is not None and in_file.kind == TEXT
        if name in text_columns and expected is None and not is_text_in_file:
            expected = ColumnType(dtype="str")
        types[name] = choose_type(in_file, expected)
    return types


def example_inputs(spec: ModelSpec, runtime: Runtime, sample: Dataset | None) -> Array:
    """Returns a few inputs to try the model on: from across the sample, or else made up."""
    if sample is not None:
        rows = _EXAMPLE_TEXTS if spec.reads_tokens else _EXAMPLE_ROWS
        spread = sample.take(slice(None, None, len(sample) // rows + 1))
        return spread.shaped_for(spec, "The model").inputs()
    uniform = rng_for(0, "probe").random((_EXAMPLE_ROWS, *spec.shape), np.float32)
    return spec.kind.made_up(uniform, runtime.schema.text)


def choose_task(
    runtime: Runtime, options: GeneralOptions, raw: Array | None, sample: Dataset | None
) -> type[Task]:
    """Returns the task that the model declares, or the user states, or the labels make clear.

    `raw` is the model's outputs for the example inputs, if it has been run.
    """
    if runtime.task is not None:
        if options.task not in (None, runtime.task.name):
            raise LeakgaugeError(f"The model is for {runtime.task.name}. Leave out --task.")
        return runtime.task
    if (stated := options.stated_task) is not None:
        stated.require_can_be_stated()
        return stated
    is_classifier = options.classes or runtime.classes or options.outputs or runtime.outputs
    if is_classifier or not sample:
        return Classification
    if _gives_one_number(runtime, raw, sample) and sample.has_measured_labels:
        return Regression
    return Classification


def _gives_one_number(runtime: Runtime, raw: Array | None, sample: Dataset) -> bool:
    if raw is not None:
        return raw.shape[1] == 1 and raw.dtype.kind == "f"
    if runtime.is_remote and runtime.width is None:
        # A server that says nothing of its outputs is judged by whether the labels have fractions.
        return not all_whole(sample.classes)
    return runtime.width == 1
