"""A LoRA adapter gives the outputs that peft gives without merging it."""

import json

import pytest
import torch

import leakgauge
import text_models
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.tasks.token_scores import TokenScores
from leakgauge_models.training.fine_tuning import FineTuner
from text_models import dataset, loaded, log_probabilities, saved, sentences

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
TEXTS = sentences(6, 1)


def adapter_on(module, scale=1.0, **settings):
    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **settings)
    adapted = peft.get_peft_model(module, config).eval()
    for name, weight in adapted.named_parameters():
        if "lora_B" in name or "lora_embedding_B" in name:
            weight.data *= scale
    return adapted


def require_same(outputs, module, tokenizer, within=1e-4):
    tokens = TokenScores(outputs)
    for row, text in enumerate(TEXTS):
        expected = log_probabilities(module, tokenizer, text)[0]
        own = tokens.log_probabilities[row, tokens.scored[row]]
        assert own == pytest.approx(expected, abs=within)


@pytest.mark.parametrize("target", ["lm_head", "wte"])
def test_an_adapter_on_one_of_two_tied_layers_leaves_the_other_alone(language, tmp_path, target):
    module, tokenizer = loaded(language / "base")
    adapted = adapter_on(module, target_modules=[target, "c_fc"])
    model = opened(folder := saved(tmp_path / "adapter", adapted))
    require_same(model.predict(dataset(TEXTS).x), adapted, tokenizer)
    settings = json.loads((file := folder / "adapter_config.json").read_text())
    file.write_text(json.dumps(settings | {"lora_alpha": 99}))
    assert opened(folder).fingerprint != model.fingerprint


def test_a_slight_adapter_on_a_half_precision_base_is_not_rounded_away(language, tmp_path):
    module, tokenizer = loaded(language / "base")
    adapted = adapter_on(module.bfloat16(), 0.002, target_modules=["c_fc", "c_attn"])
    model = opened(saved(tmp_path / "adapter", adapted), dtype="bfloat16", batch=1)
    require_same(model.predict(dataset(TEXTS).x), adapted, tokenizer)


def test_an_adapter_that_merges_exactly_is_the_same_model_as_its_merged_folder(language, tmp_path):
    module, tokenizer = loaded(language / "base")
    adapted = adapter_on(module, target_modules=["c_fc"])
    model = opened(saved(tmp_path / "adapter", adapted))
    merged = saved(tmp_path / "merged", adapted.merge_and_unload(), tokenizer)
    assert model.fingerprint == opened(merged).fingerprint


def test_a_reference_is_the_adapter_that_it_trained(language, tmp_path):
    adapted = adapter_on(loaded(language / "base")[0], target_modules=["lm_head"])
    model, data = opened(saved(tmp_path / "adapter", adapted)), dataset(TEXTS)
    options = ModelOptions(learning_rate=0.05)
    reference = FineTuner.of(str(language / "base"), options, 5, model).train_model(data, data, 0)
    embeddings = reference.adapter.runtime.module.get_input_embeddings().weight
    assert embeddings.equal(loaded(language / "base")[0].get_input_embeddings().weight)
    before = TokenScores(opened(language / "base").predict(data.x)).means
    assert (TokenScores(reference.predict(data.x)).means > before + 0.2).all()


def test_a_stored_reference_keeps_a_head_that_was_trained_apart(language, tmp_path):
    module, tokenizer = loaded(language / "base")
    adapted = adapter_on(module, target_modules=["c_fc"], modules_to_save=["lm_head"])
    adapted.base_model.model.lm_head.modules_to_save["default"].weight.data *= 1.5
    model, file = opened(saved(tmp_path / "adapter", adapted)), tmp_path / "one.textmodel"
    model.runtime.save(file, dataset(TEXTS).x)
    require_same(opened(file).predict(dataset(TEXTS).x), adapted, tokenizer)


@pytest.mark.usefixtures("in_process")
def test_an_audit_refuses_a_model_that_a_direct_call_scores_otherwise(language, tmp_path):
    """Virtual tokens come before the text, and so shift its logits."""
    settings = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    model = peft.get_peft_model(loaded(language / "tuned")[0], settings), text_models.tokenizer()
    files = {"members": language / "members.jsonl", "non_members": language / "others.jsonl"}
    with pytest.raises(LeakgaugeError, match="direct call on one text"):
        leakgauge.audit(model, **files, pairs=0, methods="loss", out=tmp_path)
