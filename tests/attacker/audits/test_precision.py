"""A language model and its base run in one type, and a result that rounding may hide is doubted."""

from functools import partial

import numpy as np
import pytest
import torch

import leakgauge
from helpers import opened
from leakgauge.references.pretrained import PretrainedModel
from leakgauge.runs.folder import read_run
from leakgauge.targets import ModelTarget
from leakgauge_models.runtimes import ModelOptions
from text_models import dataset, loaded, saved, sentences, tuned

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture
def audit(language, tmp_path):
    files = {"members": language / "members.jsonl", "non_members": language / "others.jsonl"}
    given = {"base": language / "base", "pairs": 0, "methods": "base-ratio"}
    return partial(leakgauge.audit, **files, **given, out=tmp_path / "out")


def scores(report):
    return read_run(report.page.parent / "runs/base-ratio").scores


def rounding_doubts(report):
    return [each for each in report.figures["doubts"] if "rounding could hide" in each]


def lightly_tuned(language):
    module, tokenizer = loaded(language / "base")
    return tuned(module, tokenizer, sentences(80, 1), rate=5e-6), tokenizer


@pytest.mark.parametrize("half", ["bfloat16", "float16"])
def test_a_base_is_rounded_as_the_models_folder_was(audit, language, tmp_path, half):
    module, tokenizer = loaded(language / "base")
    report = audit(saved(tmp_path / "half", module.to(getattr(torch, half)), tokenizer))
    assert not scores(report).any()
    stated = f"The model and its base ran in float32, with weights that were rounded to {half}."
    assert stated in report.page.read_text()


def test_a_base_computes_in_the_type_of_a_model_in_memory(audit, language):
    module, tokenizer = loaded(language / "base")
    report = audit((module.bfloat16(), tokenizer))
    assert abs(scores(report)).mean() < 1e-4
    assert "The model and its base ran in bfloat16." in report.page.read_text()


def test_tuning_that_rounding_could_hide_is_doubted_and_passes_no_gate(audit, language):
    module, tokenizer = lightly_tuned(language)
    in_float32 = audit((module, tokenizer))
    assert scores(in_float32).any() and not rounding_doubts(in_float32)
    with pytest.raises(leakgauge.LeakgaugeError, match="inconclusive") as raised:
        audit((module.bfloat16(), tokenizer), fail_above="60%", accept_weak=True)
    assert rounding_doubts(raised.value.report)


def test_tuning_far_past_rounding_is_not_doubted(audit, language):
    module, tokenizer = loaded(language / "tuned")
    report = audit((module.bfloat16(), tokenizer))
    assert report.figures["leakage_detected"] and not rounding_doubts(report)


def test_an_endpoints_type_can_be_stated(audit, language, serve):
    service = serve(opened(language / "base", dtype="bfloat16"))
    assert "does not say in which type" in audit(service.address).page.read_text()
    report = audit(service.address, model_options={"dtype": "bfloat16"})
    assert abs(scores(report)).mean() < 1e-4


@pytest.mark.parametrize(
    ("name", "stated", "doubts"), [("base", None, 1), ("base", "float32", 0), ("tuned", None, 0)]
)
def test_replies_of_an_unknown_type_are_doubted_where_they_are_near_the_base(
    language, name, stated, doubts
):
    from leakgauge.audits.check.precision import rounding_remarks

    model, data = opened(language / name, dtype="bfloat16"), dataset(sentences(20, 1))
    base = PretrainedModel.of(
        language / "base", ModelOptions(dtype=stated), model.spec, data, False
    )
    found = rounding_remarks(
        base, ModelTarget(model).describe(), np.arange(20), model.predict(data.x)
    )
    assert ["rounding could hide" in each.text for each in found] == [True] * doubts
