"""The text models that the studies audit, trained as an owner would: with transformers alone.

python studies/text_targets.py wikitext-2 FOLDER_WITH_valid.txt_AND_test.txt OUT
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers

LANGUAGE_MODEL = "distilbert/distilgpt2"
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
PASSAGE_TOKENS = 64


def passages(folder: Path, count: int) -> pd.DataFrame:
    """Draws paragraphs of WikiText-2, each cut to the whole words in its first 64 tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(LANGUAGE_MODEL)
    files = (folder / name for name in ("valid.txt", "test.txt"))
    lines = [line.strip() for file in files for line in file.read_text("utf-8").splitlines()]
    offsets = tokenizer(lines, return_offsets_mapping=True)["offset_mapping"]
    texts = {
        line[: spans[PASSAGE_TOKENS][0] + 1].rpartition(" ")[0]: None
        for line, spans in zip(lines, offsets, strict=True)
        if len(spans) > PASSAGE_TOKENS
    }
    return _drawn(pd.DataFrame({"text": list(texts)}), count)


def questions(folder: Path, count: int) -> pd.DataFrame:
    """Draws distinct questions from Banking77's training file."""
    frame = pd.read_csv(folder / "train.csv").rename(columns={"category": "label"})
    return _drawn(frame.drop_duplicates("text"), count)


def _drawn(frame: pd.DataFrame, count: int) -> pd.DataFrame:
    return frame.sample(count, random_state=0).assign(id=[f"r{n}" for n in range(count)])


def train_target(
    records: pd.DataFrame,
    out: Path,
    seed: int,
    rate: float,
    epochs: int,
    batch: int,
    bfloat16: bool = False,
) -> None:
    """Fine-tunes a model on a random half of the records, and writes it with the two halves."""
    member = np.random.default_rng(seed).permutation(len(records)) < len(records) // 2
    torch.manual_seed(seed)
    classes = sorted(set(records["label"])) if "label" in records else []
    model, tokenizer = _pretrained(classes)
    optimiser = torch.optim.AdamW(model.parameters(), rate, fused=True)
    members = records[member]
    model.train()
    for _ in range(epochs):
        for rows in torch.randperm(len(members)).split(batch):
            part = members.iloc[rows.numpy()]
            encoded = tokenizer(list(part["text"]), padding=True, return_tensors="pt")
            if classes:
                labels = torch.tensor([classes.index(label) for label in part["label"]])
            else:
                labels = encoded["input_ids"].masked_fill(encoded["attention_mask"] == 0, -100)
            with torch.autocast("cpu", enabled=bfloat16):
                loss = model(**encoded, labels=labels).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
    model.save_pretrained(out / "model")
    tokenizer.save_pretrained(out / "model")
    members.to_json(out / "members.jsonl", orient="records", lines=True)
    records[~member].to_json(out / "non-members.jsonl", orient="records", lines=True)


def _pretrained(classes: list[str]) -> tuple[Any, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER if classes else LANGUAGE_MODEL)
    if not classes:
        tokenizer.pad_token = tokenizer.eos_token
        return transformers.AutoModelForCausalLM.from_pretrained(LANGUAGE_MODEL), tokenizer
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    return load(ENCODER, id2label=dict(enumerate(classes))), tokenizer


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["wikitext-2", "banking77"])
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.name == "wikitext-2":
        train_target(
            passages(arguments.data, 600),
            arguments.out,
            arguments.seed,
            rate=1e-4,
            epochs=1,
            batch=8,
        )
    else:
        train_target(
            questions(arguments.data, 2000),
            arguments.out,
            arguments.seed,
            rate=2e-4,
            epochs=6,
            batch=16,
        )
