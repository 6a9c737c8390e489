"""A language model's scores through the service, against a plain batched transformers loop."""

from functools import partial

import numpy as np
import pandas as pd
import torch

from benchmarks.ratios import fastest, show, take_turns, timed
from leakgauge import RemoteTarget
from leakgauge.common.service_process import serving
from leakgauge.targets import BudgetedTarget
from leakgauge_models.tasks.token_scores import TokenScores
from text_models import dataset, loaded, sentences

MODEL, TEXTS = "distilbert/distilgpt2", 128


def plain_loop(model, tokenizer, texts, batch):
    """Each text's log-probabilities. It sorts by length, which few such loops trouble to."""
    found = {}
    order = np.argsort([len(ids) for ids in tokenizer(texts)["input_ids"]]).tolist()
    for rows in (order[start : start + batch] for start in range(0, len(order), batch)):
        given = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        with torch.inference_mode():
            logs = model(**given, use_cache=False).logits[:, :-1].log_softmax(-1)
            own = logs.gather(-1, given["input_ids"][:, 1:, None])[..., 0]
        for row, values, mask in zip(rows, own, given["attention_mask"], strict=True):
            found[row] = values[mask[1:] > 0].numpy()
    return np.concatenate([found[row] for row in range(len(texts))])


def scoring(folder, options):
    texts = sentences(TEXTS, words=(8, 40))
    if options.texts:
        texts = pd.read_json(options.texts, lines=True)["text"][:TEXTS].tolist()
    (model, tokenizer), data, answers = loaded(MODEL), dataset(texts), {}
    tokenizer.pad_token = tokenizer.eos_token
    count = sum(map(len, tokenizer(texts)["input_ids"]))
    data.save(members := folder / "texts.npz")

    def speed(name, work):
        seconds, answers[name] = timed(work)
        return count / seconds

    with (
        serving(MODEL, folder / "lm.log", "--members", members, "--log", folder / "lm") as service,
        RemoteTarget(service.address) as target,
    ):

        def served():
            tokens = TokenScores(BudgetedTarget(target).ask("score", data.x)[0])
            return tokens.log_probabilities[tokens.scored]

        loops = {f"a loop of {n}": partial(plain_loop, model, tokenizer, texts, n) for n in (8, 32)}
        sides = {n: partial(speed, n, work) for n, work in {"leakgauge": served, **loops}.items()}
        speeds = take_turns(sides, options.repeats)
    peer = fastest(speeds, loops)
    show(f"Scoring {count:,} tokens with {MODEL}", "tokens/s", speeds, peer, 0.8)
    print(
        f"Log-probabilities differ by at most {abs(answers['leakgauge'] - answers[peer]).max():.1e}"
    )
