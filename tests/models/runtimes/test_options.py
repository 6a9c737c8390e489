"""Users give one flat set of options, and each family of formats declares its own."""

import json
import re
import typing

import pytest

import leakgauge
from helpers import ROOT, opened
from leakgauge import LeakgaugeError
from leakgauge_models.common.registry import REGISTERED
from leakgauge_models.runtimes import FORMATS, ModelOptions
from leakgauge_models.runtimes.boosters.options import BoosterOptions
from leakgauge_models.runtimes.general_options import GeneralOptions
from leakgauge_models.tasks import TASKS, Regression
from owners import halves, noisy_table

KEYS = """
pixels mean deviation channels_last task outputs output classes shape batch trust allow_pickle
trust_remote_code context dtype rounded_to learning_rate name columns array weights base preprocess
cropped rounds request response rows timeout tune trained_on penalise_repeats cloud
cloud_credentials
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


@pytest.mark.usefixtures("in_process")
def test_the_manuals_example_of_a_new_format_can_be_audited_with_a_gate(tmp_path):
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.S
    )
    exec(example, names := {})
    table = noisy_table(400, columns=3)
    means = table[:200].groupby("label").mean()
    # Its classes are in another order than the files', which its clones must follow.
    by_class = {str(label): row.tolist() for label, row in means[::-1].iterrows()}
    (model := tmp_path / "model.means").write_text(json.dumps(by_class))
    nearest_mean = FORMATS.register(names["NearestMean"])
    try:
        report = leakgauge.audit(
            model, **halves(table), methods=["lira"], fail_above="30%", out=tmp_path / "out"
        )
    finally:
        FORMATS.remove(nearest_mean)
        REGISTERED.remove(nearest_mean)
    assert (report.passed, report.doubts, report.weaknesses) == (True, [], [])
    assert report.figures["references"]["made_by"] == "16 references cloned from model.means"


def test_a_json_file_that_is_not_xgboosts_is_refused_plainly(tmp_path):
    (file := tmp_path / "model.json").write_text('{"centroids": [1, 2]}')
    with pytest.raises(
        LeakgaugeError, match="read as one that XGBoost's save_model wrote"
    ) as error:
        opened(file)
    assert "Stack trace" not in str(error.value)
