"""Text models of transformers and scikit-learn, against those libraries called directly."""

import json
import shutil
import weakref

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline, make_union

import text_models
from helpers import opened
from leakgauge import LeakgaugeError
from leakgauge_models.runtimes.text import language_model
from leakgauge_models.tasks.token_scores import TokenScores, prefix_rows
from text_models import CONTEXT, dataset, loaded, log_probabilities, saved, sentences

TEXTS = [*sentences(12, 5, (1, 30)), "b", "naïve 東京 🙂", sentences(1, 6, (90, 91))[0]]
INPUTS = dataset(TEXTS).x


def require_scores(model, module, tokenizer):
    tokens = TokenScores(model.predict(INPUTS))
    for row, text in enumerate(TEXTS):
        values, ranks = log_probabilities(module, tokenizer, text)
        assert tokens.log_probabilities[row, tokens.scored[row]] == pytest.approx(values, abs=1e-4)
        assert tokens.ranks[row, tokens.scored[row]] == pytest.approx(ranks, abs=1)
    return tokens


def test_batches_give_what_each_text_alone_gives_and_a_long_one_is_cut(language):
    module, tokenizer = loaded(language / "tuned")
    tokens = require_scores(opened(language / "tuned"), module, tokenizer)
    assert tokens.cut.tolist() == [len(tokenizer(text)["input_ids"]) > CONTEXT for text in TEXTS]
    assert tokens.cut[-1]
    assert (tokens.ends.max(axis=1) == [*map(len, TEXTS)])[~tokens.cut].all()
    assert TokenScores(opened(language / "tuned", context=5).predict(INPUTS)).counts.max() == 5


def test_only_one_batch_of_logits_is_held_and_batches_go_by_length(language, monkeypatch):
    monkeypatch.setattr(language_model, "_LOGITS_A_BATCH", 500 * 200)
    model, earlier, shapes = opened(language / "tuned"), [], []

    def note(module, arguments, output):
        assert not any(each() is not None for each in earlier)
        earlier.append(weakref.ref(output.untyped_storage()))
        shapes.append(output.shape[:2])

    model.runtime.module.lm_head.register_forward_hook(note)
    tokens = TokenScores(model.predict(dataset(sentences(100, 7, (2, 30))).x))
    sizes = [rows * length for rows, length in shapes]
    assert len(sizes) > 5
    assert max(sizes) <= 200
    assert sum(sizes) < 1.15 * tokens.counts.sum()


def test_a_prefix_gets_the_first_of_the_whole_texts_scores(language):
    model, prefixes = opened(language / "tuned"), [" ".join(t.split()[:4]) for t in TEXTS]
    direct = model.predict(dataset(prefixes).x)
    derived = prefix_rows(model.predict(INPUTS), [*map(len, prefixes)])
    assert derived[:, : direct.shape[1]] == pytest.approx(direct, abs=1e-4)
    assert not derived[:, direct.shape[1] :].any()


def test_a_lora_adapter_runs_on_its_base_wherever_that_has_moved(language, tmp_path):
    import peft

    module, tokenizer = loaded(shutil.copytree(language / "base", tmp_path / "base"))
    settings = peft.LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True, init_lora_weights=False)
    adapted = peft.get_peft_model(module, settings).eval()
    adapter = saved(tmp_path / "adapter", adapted)
    require_scores(opened(adapter), adapted, tokenizer)
    shutil.rmtree(tmp_path / "base")
    with pytest.raises(LeakgaugeError, match="Give --base"):
        opened(adapter)
    require_scores(opened(adapter, base=str(language / "base")), adapted, tokenizer)


def test_a_models_own_code_runs_only_when_told_to(language, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "code")
    )
    monkeypatch.syspath_prepend(tmp_path / "code")
    folder, mark = shutil.copytree(language / "base", tmp_path / "own"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"open({str(mark)!r}, 'w').close()\n"
        "from transformers import GPT2Config, GPT2LMHeadModel\n"
        "class OwnConfig(GPT2Config): model_type = 'own'\n"
        "class OwnForCausalLM(GPT2LMHeadModel): config_class = OwnConfig\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {
        "AutoConfig": "own.OwnConfig",
        "AutoModelForCausalLM": "own.OwnForCausalLM",
    }
    (folder / "config.json").write_text(json.dumps(config))
    assert opened(folder).task.scores_tokens  # by the library's own class
    for change in ({"_attn_implementation_internal": "some/kernel"}, {"model_type": "own"}):
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(LeakgaugeError, match="--trust-remote-code"):
            opened(folder)
    assert not mark.exists()
    assert opened(folder, trust_remote_code=True).task.scores_tokens
    assert mark.exists()


def test_a_folder_that_lacks_a_part_is_refused(language, tmp_path):
    bare = saved(tmp_path / "bare", text_models.language_model())
    with pytest.raises(LeakgaugeError, match="no tokenizer"):
        opened(bare)
    assert opened(bare, base=str(language / "base")).spec.max_tokens == CONTEXT
    headless = saved(tmp_path / "encoder", text_models.encoder(), loaded(language / "base")[1])
    with pytest.raises(LeakgaugeError, match="neither a causal language model nor"):
        opened(headless)


def test_a_sequence_classifier_from_a_folder_a_pair_a_pipeline_or_our_file(language, tmp_path):
    import transformers

    module, tokenizer = text_models.encoder(["b", "a", "c"]), loaded(language / "base")[1]
    alone = (tokenizer(t, return_tensors="pt", truncation=True, max_length=CONTEXT) for t in TEXTS)
    with torch.no_grad():
        expected = torch.cat([module(**each).logits for each in alone]).numpy()
    pipeline = transformers.pipeline(
        "text-classification", module, tokenizer=tokenizer, device="cpu"
    )
    folder, file = saved(tmp_path / "model", module, tokenizer), tmp_path / "reference.textmodel"
    opened(folder).runtime.save(file, INPUTS)
    module.train()
    for source in (folder, (module, tokenizer), pipeline, file):
        model = opened(source)
        assert model.spec.classes == ("b", "a", "c")
        assert model.predict(INPUTS) == pytest.approx(expected, abs=1e-5)
    assert module.training


def test_a_pipeline_that_starts_with_vectorisers_takes_texts():
    frame = text_models.labelled(60)
    both = make_union(TfidfVectorizer(), CountVectorizer(analyzer="char"))
    pipeline = make_pipeline(both, MultinomialNB()).fit(frame["text"], frame["label"])
    logits = opened(pipeline).predict(INPUTS)
    assert np.exp(logits) == pytest.approx(pipeline.predict_proba(TEXTS), abs=1e-9)
    with pytest.raises(LeakgaugeError, match="opens files"):
        opened(pipeline.set_params(featureunion__tfidfvectorizer__input="filename"))
