"""Text models as they are published: resized, with added tokens, multimodal, or quantised."""

import shutil

import pytest
import torch

import leakgauge
import text_models
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge_models.runtimes import ModelOptions
from leakgauge_models.tasks.token_scores import TokenScores
from leakgauge_models.training.fine_tuning import FineTuner
from text_models import dataset, loaded, log_probabilities, saved, sentences, tuned, write_texts

peft, transformers = pytest.importorskip("peft"), pytest.importorskip("transformers")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
TEXTS = sentences(6, 1)
LAYERS = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
LAYERS |= {"num_attention_heads": 2}
OF_TEXT = {**LAYERS, "vocab_size": 500, "num_key_value_heads": 1, "head_dim": 16}
OF_IMAGES = {**LAYERS, "image_size": 16, "patch_size": 8}


def adapter_on(module, **settings):
    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **settings)
    return peft.get_peft_model(module, config).eval()


def require_same(model, module, tokenizer, texts=TEXTS):
    tokens = TokenScores(model.predict(dataset(texts).x))
    for row, text in enumerate(texts):
        own = tokens.log_probabilities[row, tokens.scored[row]]
        assert own == pytest.approx(log_probabilities(module, tokenizer, text)[0], abs=1e-3)


def require_tunable(base, model):
    """A reference fits its texts better than the base does. Gives that reference."""
    data, options = dataset(TEXTS), ModelOptions(learning_rate=0.01)
    reference = FineTuner.of(str(base), options, 4, model).train_model(data, data, 0)
    before = TokenScores(opened(base).predict(data.x)).means
    assert TokenScores(reference.predict(data.x)).means.mean() > before.mean() + 0.01
    return reference.adapter


@pytest.mark.parametrize(
    ("rows", "settings"),
    [
        (512, {"target_modules": ["c_fc"], "modules_to_save": ["wte", "lm_head"]}),
        (576, {"target_modules": ["c_fc", "wte"]}),
        (501, {"target_modules": ["c_fc"]}),
    ],
)
def test_an_adapter_keeps_the_size_that_its_embeddings_had(rows, settings, tmp_path):
    tokenizer = text_models.tokenizer()
    module = loaded(saved(tmp_path / "base", text_models.language_model(544), tokenizer))[0]
    tokenizer.add_tokens(["<user>"])
    module.resize_token_embeddings(rows, mean_resizing=False)
    adapted, texts = adapter_on(module, **settings), [f"<user>{text}" for text in TEXTS]
    require_same(opened(saved(tmp_path / "adapter", adapted, tokenizer)), adapted, tokenizer, texts)


@pytest.mark.usefixtures("in_process")
def test_a_model_with_added_chat_tokens_is_audited_against_its_own_base(language, tmp_path):
    module, tokenizer = loaded(language / "base")
    tokenizer.add_special_tokens({"additional_special_tokens": ["<|user|>", "<|done|>"]})
    module.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64, mean_resizing=False)
    chats = [f"<|user|>{text}<|done|>" for text in sentences(120, 1, words=(4, 16))]
    model = saved(
        tmp_path / "chat", tuned(module, tokenizer, chats[:60], None, 4, 0.003), tokenizer
    )
    figures = leakgauge.audit(
        model,
        base=language / "base",
        members=write_texts(tmp_path / "in.jsonl", chats[:60]),
        non_members=write_texts(tmp_path / "out.jsonl", chats[60:]),
        pairs=2,
        methods=["base-ratio", "lira"],
        model_options={"learning_rate": 0.003},
        out=tmp_path / "report",
    ).figures
    aucs = {run["name"]: run["leakage"]["auc"]["value"] for run in figures["runs"]}
    assert figures["leakage_detected"] and min(aucs["base-ratio"], aucs["lira"]) > 0.8


def multimodal(name):
    if not hasattr(transformers, f"{name}Config"):
        pytest.skip(f"this release of transformers has no {name}")
    parts = {"text_config": {**OF_TEXT}, "vision_config": {**OF_IMAGES}}
    if name == "Qwen3_5":
        parts["text_config"] |= {"layer_types": ["linear_attention", "full_attention"]}
        parts["text_config"] |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
        parts["vision_config"] = {"depth": 1, "hidden_size": 32, "intermediate_size": 32}
        parts["vision_config"] |= {"num_heads": 2, "out_hidden_size": 32}
    torch.manual_seed(0)
    config = getattr(transformers, f"{name}Config")(**parts)
    return getattr(transformers, f"{name}ForConditionalGeneration")(config).eval()


@pytest.mark.parametrize("name", ["Gemma3", "Qwen3_5", "Mistral3"])
def test_a_multimodal_model_is_a_language_model(name, tmp_path):
    module, tokenizer = multimodal(name), text_models.tokenizer()
    require_same(
        model := opened(base := saved(tmp_path / "base", module, tokenizer)), module, tokenizer
    )
    reference = require_tunable(base, model).runtime
    reference.save(file := tmp_path / "one.textmodel", None)
    require_same(opened(file), reference.module, tokenizer)


@pytest.mark.parametrize("loader", ["AutoModelForCausalLM", "AutoModelForImageTextToText"])
def test_an_adapter_on_a_multimodal_base_opens_on_the_class_that_trained_it(loader, tmp_path):
    tokenizer = text_models.tokenizer()
    base = saved(tmp_path / "base", multimodal("Qwen3_5"), tokenizer)
    module = getattr(transformers, loader).from_pretrained(base)
    adapted = adapter_on(module, target_modules=["q_proj", "up_proj"])
    require_same(model := opened(saved(tmp_path / "adapter", adapted)), adapted, tokenizer)
    require_tunable(base, model)


def test_a_model_that_reads_ahead_in_its_prompt_is_refused(tmp_path):
    module = multimodal("Gemma3")
    module.config.text_config.use_bidirectional_attention = True
    with pytest.raises(LeakgaugeError, match="reads a whole prompt at once"):
        opened(saved(tmp_path, module, text_models.tokenizer()))


def test_an_encoder_and_decoder_is_not_taken_for_a_language_model(tmp_path):
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 500}
    module = transformers.BartForConditionalGeneration(transformers.BartConfig(**sizes))
    with pytest.raises(LeakgaugeError, match="causal language model"):
        opened(saved(tmp_path, module, text_models.tokenizer()))


def test_an_adapter_with_weights_for_layers_that_its_base_lacks_is_refused(language, tmp_path):
    config = loaded(language / "base")[0].config
    config.n_layer = 2
    adapted = adapter_on(transformers.GPT2LMHeadModel(config), target_modules=["c_fc"])
    with pytest.raises(LeakgaugeError, match=r"h\.1\.mlp\.c_fc', which .* lacks"):
        opened(saved(tmp_path, adapted), base=str(language / "base"))


@pytest.mark.parametrize(
    ("card", "base"),
    [
        ("base_model:\n- owner/base\ntags:\n- chat", "owner/base"),
        ("base_model: ['owner/base']", "owner/base"),
        ('base_model: "gpt2"', "gpt2"),
        ("base_model: owner/base\nbase_model_relation: quantized", None),
        ("base_model: [unclosed", None),
    ],
)
@pytest.mark.parametrize("is_on_hub", [False, True])
def test_a_model_card_names_the_base(card, base, is_on_hub, language, tmp_path, monkeypatch):
    source = saved(tmp_path / "tuned", *loaded(language / "tuned"))
    (source / "README.md").write_text(f"---\n{card}\n---\n# Card\n", newline="\r\n")
    if is_on_hub:
        # The hub's own cache, as a download leaves it.
        for name in "owner--tuned", "owner--base", "gpt2":
            (cache := tmp_path / "hub" / f"models--{name}" / "refs").mkdir(parents=True)
            (cache / "main").write_text("0" * 40)
            shutil.copytree(source, cache.parent / "snapshots" / ("0" * 40))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
        source = "owner/tuned"
    assert opened(source).runtime.base == base


@pytest.mark.parametrize("has_adapter", [False, True])
@pytest.mark.parametrize("bits", [4, 8])
def test_references_are_tuned_from_a_quantised_base(bits, has_adapter, tmp_path):
    pytest.importorskip("bitsandbytes")
    torch.manual_seed(0)
    module = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**OF_TEXT | {"hidden_size": 64, "intermediate_size": 64})
    )
    settings = transformers.BitsAndBytesConfig(**{f"load_in_{bits}bit": True})
    load, tokenizer = transformers.AutoModelForCausalLM.from_pretrained, text_models.tokenizer()
    small = load(saved(tmp_path / "full", module), quantization_config=settings, device_map="cpu")
    base, model = saved(tmp_path / "base", small, tokenizer), None
    if has_adapter:
        adapted = adapter_on(load(base, device_map="cpu"), target_modules=["v_proj", "up_proj"])
        model = opened(saved(tmp_path / "adapter", adapted))
    require_tunable(base, model)
