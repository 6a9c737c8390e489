"""Does ranking save tokens? The cost of so many members, by ranking and by prefix.

python studies/text_ranking.py wikitext-2 FOLDER_WITH_valid.txt_AND_test.txt OUT
python studies/text_ranking.py banking77 FOLDER_WITH_train.csv OUT

Run it again to resume. Every score is from `leakgauge attack`, over the wire.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import transformers
from sklearn.metrics import roc_auc_score
from text_targets import ENCODER, LANGUAGE_MODEL, passages, questions, train_target

import leakgauge

PAIRS = 4
SEEDS = (0, 1, 2)
FPR = 0.01
RANDOM_ORDERS = 200


@dataclass(frozen=True)
class Design:
    records: Callable[[Path, int], pd.DataFrame]
    count: int
    base: str
    rate: float
    epochs: int
    batch: int
    methods: tuple[str, ...]
    prefixes: tuple[int, ...]  # in words. 0 is the whole text
    wanted: tuple[int, ...]  # members


DESIGNS = {
    "wikitext-2": Design(
        records=passages,
        count=800,
        base=LANGUAGE_MODEL,
        rate=2e-5,
        epochs=1,
        batch=8,
        methods=("lira", "error-zone"),
        prefixes=(0, 24, 12),
        wanted=(10, 25, 50),
    ),
    "banking77": Design(
        records=questions,
        count=2000,
        base=ENCODER,
        rate=2e-4,
        epochs=6,
        batch=16,
        methods=("lira", "loss"),
        prefixes=(0, 8, 4),
        wanted=(10, 25, 50),
    ),
}


def rankings(design: Design, out: Path) -> dict[str, pd.Series]:
    """Trains the references, and gives the ids in the order of each ranking."""
    orders = {}
    for name in ("lgr", "base-loss"):
        leakgauge.rank(
            out / "candidates.jsonl",
            out=out / "references",
            base=design.base,
            epochs=design.epochs,
            model_options={"learning_rate": design.rate},
            pairs=PAIRS,
            ranking=name,
            progress=True,
        )
        orders[name] = pd.read_csv(out / "references" / "ranking.csv")["id"]
    return orders


@contextmanager
def serving(target: Path) -> Iterator[str]:
    command = [sys.executable, "-m", "leakgauge_service", "serve", target / "model"]
    command += ["--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0", "--log", target / "log"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as service:
        try:
            yield service.stdout.readline().split()[-1]
        finally:
            service.terminate()


def scores(design: Design, out: Path, target: Path) -> dict[tuple[str, int], pd.DataFrame]:
    """Each method's score of every candidate, for each prefix, with the tokens that it cost."""
    found = {}
    tokenizer = transformers.AutoTokenizer.from_pretrained(design.base)
    texts = pd.read_json(out / "candidates.jsonl", lines=True).set_index("id")["text"]
    with serving(target) as address:
        for prefix in design.prefixes:
            runs = [target / f"{method}-{prefix}" for method in design.methods]
            for method, run in zip(design.methods, runs, strict=True):
                if not (run / "run.json").exists():
                    leakgauge.attack(
                        address,
                        method=method,
                        references=out / "references",
                        base=design.base,
                        disguise=f"prefix={prefix}" if prefix else None,
                        reuse=() if run == runs[0] else runs[0],
                        rehearsals=0,
                        out=run,
                        progress=True,
                    )
            paid = pd.read_csv(runs[0] / "scores.csv", index_col="id")
            if "tokens" not in paid:  # a classifier's service counts none
                sent = texts.str.split().str[: prefix or None].str.join(" ")
                paid["tokens"] = sent.map(lambda text: len(tokenizer(text)["input_ids"]))
            for method, run in zip(design.methods, runs, strict=True):
                scored = pd.read_csv(run / "scores.csv", index_col="id")
                found[method, prefix] = scored.assign(tokens=paid["tokens"])
    return found


def costs(scored: pd.DataFrame, order: pd.Series, wanted: int) -> tuple[float, float, float]:
    """The tokens, queries and false accusations until so many members are flagged."""
    rows = scored.loc[order]
    count = np.searchsorted((rows["flagged"] & rows["member"]).cumsum(), wanted) + 1
    if count > len(rows):
        return np.nan, np.nan, np.nan
    sent = rows[:count]
    return sent["tokens"].sum(), count, (sent["flagged"] & ~sent["member"]).sum()


def measure(design: Design, out: Path, orders: dict[str, pd.Series]) -> Iterator[dict[str, object]]:
    for seed in SEEDS:
        target = out / f"target{seed}"
        members = pd.read_json(target / "members.jsonl", lines=True)["id"]
        # The orders that each ranking's costs are averaged over.
        by_ranking = {name: [order] for name, order in orders.items()}
        by_ranking["random"] = [
            orders["lgr"].sample(frac=1, random_state=draw) for draw in range(RANDOM_ORDERS)
        ]
        for (method, prefix), scored in scores(design, out, target).items():
            member, score = scored.index.isin(members), scored["score"]
            # One threshold for every order, set in hindsight, so that only the order differs.
            outside = np.sort(score[~member])
            flagged = score > outside[-1 - int(FPR * len(outside))]
            scored = scored.assign(member=member, flagged=flagged)
            overall = {"auc": roc_auc_score(member, score), "found": (flagged & member).sum()}
            for ranking, tried in by_ranking.items():
                for wanted in design.wanted:
                    spent = np.mean([costs(scored, order, wanted) for order in tried], axis=0)
                    named = dict(zip(["tokens", "queries", "false"], spent, strict=True))
                    cell = {"method": method, "prefix": prefix, "ranking": ranking}
                    yield {"seed": seed, **cell, "members": wanted, **named, **overall}


def mean_and_range(values: pd.Series) -> str:
    if missed := values.isna().sum():
        return f"not reached on {missed} of {len(values)}"
    return f"{values.mean():,.0f} ({values.min():,.0f} to {values.max():,.0f})"


def main(design: Design, data: Path, out: Path) -> None:
    records = design.records(data, design.count)
    out.mkdir(parents=True, exist_ok=True)
    records.to_json(out / "candidates.jsonl", orient="records", lines=True)
    orders = rankings(design, out)
    for seed in SEEDS:
        if not (out / f"target{seed}" / "non-members.jsonl").exists():
            train_target(
                records, out / f"target{seed}", seed, design.rate, design.epochs, design.batch
            )
    results = pd.DataFrame(measure(design, out, orders))
    results.to_csv(out / "results.csv", index=False)
    print(results.groupby(["method", "prefix"])[["auc", "found"]].mean().round(3), end="\n\n")
    cells = results.groupby(["method", "prefix", "ranking", "members"])
    print("Tokens for so many members, over the targets:")
    print(cells["tokens"].agg(mean_and_range).unstack().to_string(), end="\n\n")
    print(cells[["queries", "false"]].mean().round(1).unstack().to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=DESIGNS)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    main(DESIGNS[arguments.name], arguments.data, arguments.out)
