"""Users give one flat set of options, and each family of formats declares its own."""

import textwrap
import typing

import numpy as np
import pytest

from helpers import opened, records
from leakgauge import LeakgaugeError
from leakgauge_models.common.registry import REGISTERED
from leakgauge_models.inputs import as_matrix
from leakgauge_models.runtimes import FORMATS, ModelOptions, Runtime, formats
from leakgauge_models.runtimes.boosters.options import BoosterOptions
from leakgauge_models.runtimes.general_options import GeneralOptions
from leakgauge_models.tasks import TASKS, Regression

KEYS = """
pixels mean deviation channels_last task outputs output classes shape batch trust allow_pickle
trust_remote_code context dtype rounded_to learning_rate name columns array weights base preprocess
cropped rounds request response rows timeout
"""


def test_users_give_the_keys_of_all_formats_in_one_mapping():
    assert list(ModelOptions().model_dump()) == KEYS.split()
    assert ModelOptions(rounds=2).model_dump(exclude_unset=True) == {"rounds": 2}
    options = ModelOptions.checked({"rounds": "3", "trust": "a,b", "dtype": "BFloat16"})
    assert (options.rounds, options.trust, options.dtype) == (3, ("a", "b"), "bfloat16")
    with pytest.raises(LeakgaugeError, match="added_tokens"):
        ModelOptions.checked({"added_tokens": []})


def test_any_registered_task_can_be_stated_and_no_other():
    class Counting(Regression):
        name = "counting"

    refusal = "task: Input should be 'classification', 'language-model' or 'regression'"
    with pytest.raises(LeakgaugeError, match=refusal):
        ModelOptions.checked({"task": "counting"})
    TASKS.register(Counting)
    try:
        assert ModelOptions.checked({"task": " Counting"}).stated_task is Counting
    finally:
        TASKS.remove(Counting)
        REGISTERED.remove(Counting)


def test_a_family_has_only_the_general_keys_and_its_own():
    assert BoosterOptions.model_fields.keys() - GeneralOptions.model_fields.keys() == {"rounds"}


@pytest.mark.parametrize("model_format", FORMATS)
def test_a_format_is_typed_against_a_part_of_what_users_give(model_format):
    methods = [
        getattr(model_format, name) for name in ("load", "wrap") if name in vars(model_format)
    ]
    assert methods
    for method in methods:
        declared = typing.get_type_hints(method)["options"]
        assert declared is not ModelOptions
        assert issubclass(ModelOptions, declared)


def test_the_example_of_a_new_format_works(tmp_path):
    example = formats.__doc__.partition("decorator:\n")[2].partition("\nIts files")[0]
    names = {"np": np, "as_matrix": as_matrix, "Regression": Regression}
    names |= {"FORMATS": FORMATS, "Runtime": Runtime}
    exec(textwrap.dedent(example), names)
    try:
        np.savetxt(tmp_path / "model.weights", [1, 10])
        data = records([[1, 2], [3, 4]])
        model = opened(tmp_path / "model.weights", data)
        assert model.predict(data.inputs()).tolist() == [[21], [43]]
    finally:
        FORMATS.remove(names["LinearModel"])
        REGISTERED.remove(names["LinearModel"])
