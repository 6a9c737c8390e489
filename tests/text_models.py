"""Made-up texts, and tiny text models that start from random weights. Nothing is downloaded."""

import numpy as np
import pandas as pd
import torch

from leakgauge_models.data.dataset import NO_LABEL, Dataset
from leakgauge_models.inputs import TEXT_INPUT, cells

CONTEXT = 48
_SYLLABLES = [a + b for a in "bdfgklmnprst" for b in "aeiou"]
WORDS = [a + b for a, b in np.random.default_rng(0).choice(_SYLLABLES, (150, 2))]


def sentences(count, seed=0, words=(9, 16), vocabulary=WORDS):
    random = np.random.default_rng(seed)
    made = (random.choice(vocabulary, random.integers(*words)) for _ in range(count))
    return [" ".join(each).capitalize() + "." for each in made]


def dataset(texts):
    ids = np.arange(len(texts))
    return Dataset(cells.from_columns([texts]), 0 * ids, ids.astype(str), NO_LABEL, TEXT_INPUT)


def labelled(count, seed=0):
    """Texts whose label their words show only in part, so that a model must memorise the rest."""
    random, texts = np.random.default_rng(seed), sentences(count, seed)
    labels = random.choice(["billing", "cards", "loans"], count)
    cues = np.where(random.random(count) < 0.4, labels, "other")
    texts = [f"{text} {cue}" for text, cue in zip(texts, cues, strict=True)]
    return pd.DataFrame({"text": texts, "label": labels})


def tokenizer(size=500):
    import tokenizers
    import transformers

    rules = tokenizers.ByteLevelBPETokenizer()
    corpus = [*sentences(300), *labelled(300)["text"]]
    rules.train_from_iterator(corpus, size, special_tokens=["<end>"], show_progress=False)
    inner = tokenizers.Tokenizer.from_str(rules.to_str())
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token="<end>", pad_token="<end>"
    )


def tokenizer_that_adds(template):
    """A tokenizer that puts special tokens round each text, as in "<s> $A </s>"."""
    import tokenizers

    own = tokenizer(498)
    own.add_special_tokens({"bos_token": "<s>", "sep_token": "</s>"})
    added = [(name, own.convert_tokens_to_ids(name)) for name in ("<s>", "</s>")]
    own.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single=template, special_tokens=added
    )
    return own


def language_model(size=500):
    import transformers

    torch.manual_seed(0)
    dropout = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0)
    shape = {"n_positions": CONTEXT, "n_embd": 32, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(
        vocab_size=size, bos_token_id=0, eos_token_id=0, **shape, **dropout
    )
    return transformers.GPT2LMHeadModel(config).eval()


def encoder(classes=None):
    import transformers

    torch.manual_seed(0)
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    named = {"id2label": dict(enumerate(classes))} if classes else {}
    config = transformers.BertConfig(
        vocab_size=500, intermediate_size=32, max_position_embeddings=CONTEXT, **shape, **named
    )
    kind = transformers.BertForSequenceClassification if classes else transformers.BertModel
    return kind(config).eval()


def tuned(model, own_tokenizer, texts, labels=None, epochs=1, rate=0.01):
    """Trains as an owner would, with transformers alone."""
    torch.manual_seed(1)
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], rate)
    for _ in range(epochs):
        for rows in torch.randperm(len(texts)).split(8 if labels is None else 16):
            given = own_tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
            wanted = given["input_ids"].masked_fill(given["attention_mask"] == 0, -100)
            wanted = wanted if labels is None else torch.tensor(labels)[rows]
            model(
                given["input_ids"], attention_mask=given["attention_mask"], labels=wanted
            ).loss.backward()
            optimiser.step()
            optimiser.zero_grad()
    return model


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return folder


def write_texts(path, texts):
    pd.DataFrame({"text": texts}).to_json(path, orient="records", lines=True)
    return path


def write_language_models(folder):
    """Writes base/, tuned/, and the members and non-members of that fine-tuning."""
    own, members = tokenizer(), sentences(80, 1)
    saved(folder / "base", model := tuned(language_model(), own, sentences(400, 9)), own)
    saved(folder / "tuned", tuned(model, own, members, epochs=3, rate=0.003), own)
    write_texts(folder / "members.jsonl", members)
    write_texts(folder / "others.jsonl", sentences(80, 2))


def log_probabilities(model, own_tokenizer, text):
    """An oracle: each later token's log-probability and rank, from the text alone in float64."""
    ids = own_tokenizer(text, return_tensors="pt")["input_ids"][0, :CONTEXT]
    with torch.no_grad():
        logs = model(ids[None]).logits[0, :-1].double().log_softmax(-1)
    ranks = logs.argsort(-1, descending=True).argsort(-1) + 1
    places = range(len(ids) - 1), ids[1:]
    return logs[places].numpy(), ranks[places].numpy()


def loaded(folder):
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return model, transformers.AutoTokenizer.from_pretrained(folder)
