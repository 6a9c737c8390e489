"""Fine-tunes distilgpt2 on half of 240 made-up clinic notes, and writes it with its data.

    notes-model/     the tuned model and its tokenizer
    train.jsonl      the notes that it was tuned on
    held-out.jsonl   the notes that it never saw

The first run downloads distilbert/distilgpt2, which is about 350 MB.
"""

import random

import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BASE = "distilbert/distilgpt2"
NOTES, EPOCHS, BATCH_SIZE, LEARNING_RATE = 240, 3, 8, 1e-4

FIRST_NAMES = "Ada Ben Carla David Elena Frank Grace Hassan Irene Jonas Kate Luis Maria Noah"
LAST_NAMES = "Adams Baker Chen Diaz Evans Fischer Green Hall Ito Jones Khan Lopez Moore Novak"
TOWNS = "Bath Bristol Cardiff Derby Dover Glasgow Hull Leeds Oxford Perth Reading York"
CONDITIONS = "anxiety arthritis asthma cancer depression diabetes epilepsy hepatitis insomnia"


def made_up_note():
    name = f"{random.choice(FIRST_NAMES.split())} {random.choice(LAST_NAMES.split())}"
    return (
        f"{name}, {random.randint(18, 90)}, of {random.choice(TOWNS.split())}, has "
        f"{random.choice(CONDITIONS.split())}. Case {random.randint(100_000, 999_999)}."
    )


random.seed(1)
torch.manual_seed(0)
notes = [made_up_note() for _ in range(NOTES)]
train, held_out = notes[: NOTES // 2], notes[NOTES // 2 :]
pd.DataFrame({"text": train}).to_json("train.jsonl", orient="records", lines=True)
pd.DataFrame({"text": held_out}).to_json("held-out.jsonl", orient="records", lines=True)

tokenizer = AutoTokenizer.from_pretrained(BASE)
tokenizer.pad_token = tokenizer.eos_token
model = AutoModelForCausalLM.from_pretrained(BASE).train()
optimiser = torch.optim.AdamW(model.parameters(), LEARNING_RATE, fused=True)
for _ in range(EPOCHS):
    for rows in torch.randperm(len(train)).split(BATCH_SIZE):
        batch = tokenizer([train[row] for row in rows], padding=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        model(**batch, labels=labels).loss.backward()
        optimiser.step()
        optimiser.zero_grad()

model.save_pretrained("notes-model")
tokenizer.save_pretrained("notes-model")
