"""Write a tiny example of everything that users store, with the leakgauge that is installed.

    PYTHONPATH=tests python -m released.make_examples tests/released/format-N

Run it once for each new format, at the commit that releases it. The records are made up.
"""

import os
import shutil
import sys
import sysconfig
import zipfile
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import leakgauge
from e2e.processes import service
from helpers import command
from released import examples

FOREST_TRAINER = """from sklearn.ensemble import RandomForestClassifier


def fit(x, y, seed):
    return RandomForestClassifier(3, random_state=seed).fit(x.reshape(len(x), -1), y)
"""
TORCH_TRAINER = """import torch


def fit(x, y):
    net = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 3))
    adam = torch.optim.Adam(net.parameters(), 0.1)
    for _ in range(30):
        adam.zero_grad()
        torch.nn.functional.cross_entropy(net(torch.tensor(x)), torch.tensor(y)).backward()
        adam.step()
    return net
"""
STUDY = """data = "images.npz"
pairs = 2

[models.small]
arch = "mlp"
recipe = { epochs = 40, learning_rate = 0.03 }

[[experiments]]
title = "Stored replies"
targets = "small"
methods = ["lira", "imia-pgd"]
sizes = 30
metrics = ["auc", "queries"]

[[experiments]]
title = "Live"
targets = "small"
sizes = 60
fpr = "10%"
tolerated = 5
metrics = ["found", "first-alarm"]
"""


def write_inputs():
    random = np.random.default_rng(0)
    for name, count in (("images", 120), ("auxiliary", 30)):
        y = np.arange(count) % 3
        x = random.integers(0, 200, (count, 4, 4)) + 50 * (np.arange(4) == y[:, None, None])
        np.savez(f"{name}.npz", x=x.astype(np.uint8), y=y)
    table = pd.DataFrame(
        {
            "patient": [f"P{number:03}" for number in range(160)],
            "age": random.integers(20, 80, 160),
            "dose": np.where(random.random(160) < 0.1, np.nan, random.normal(size=160).round(3)),
            "ward": random.choice(["north", "south", "=east"], 160),
        }
    )
    table["outcome"] = np.where(table["age"] + random.normal(0, 25, 160) > 50, "worse", "stable")
    table[:80].to_csv("train.csv", index=False)
    table[80:].to_csv("test.csv", index=False)
    encoding = make_column_transformer((OneHotEncoder(), ["ward"]), remainder="passthrough")
    model = make_pipeline(encoding, RandomForestClassifier(5, random_state=0))
    model.fit(table[:80].drop(columns=["patient", "outcome"]), table["outcome"][:80])
    skops.io.dump(model, "model.skops")
    table["seen"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(160) % 5, "D")
    table.assign(smoker=table["age"] % 2 == 0).astype({"ward": "category"}).to_parquet(
        "all.parquet"
    )
    texts = {"forest.py": FOREST_TRAINER, "net.py": TORCH_TRAINER, "study.toml": STUDY}
    for name, text in {**texts, "service.toml": examples.SERVICE}.items():
        Path(name).write_text(text)


class Interrupted(leakgauge.RemoteTarget):
    """Ctrl-C comes once the service has answered a request, with that reply unread."""

    def request(self, endpoint, inputs, labels, traffic):
        pending = super().request(endpoint, inputs, labels, traffic)

        def finish():
            reply = pending()
            if traffic.requests == examples.REQUESTS_BEFORE_INTERRUPTION:
                raise KeyboardInterrupt
            return reply

        return finish


def write_outputs():
    for name, flags in examples.TARGETS.items():
        command("leakgauge-service", "train", *flags, "--out", name)
    for name, given in examples.REFERENCES.items():
        leakgauge.rank(**given, out=name)
    with service("target", "log/queries.sqlite", "--config", "service.toml") as (process, at, _):
        for name, given in {**examples.FINISHED, **examples.INTERRUPTED}.items():
            kind = Interrupted if name in examples.INTERRUPTED else leakgauge.RemoteTarget
            with kind(at, client=name) as target, suppress(KeyboardInterrupt):
                leakgauge.attack(target, **given, out=name)
        process.terminate()
        process.wait()
    leakgauge.report([*examples.FINISHED], truth="target/membership.csv", out="report", price=1)
    leakgauge.audit(**examples.AUDIT, out="audit")
    leakgauge.study("study.toml", out="study")


def remove_paths(folder):
    """A study's report names its data's folder, and torch.export stores stack traces."""

    def cleaned(content):
        for path in (folder, sysconfig.get_path("purelib")):
            content = content.replace(f"{path}{os.sep}".encode(), b"")
        return content

    (report := folder / "study/report.json").write_bytes(cleaned(report.read_bytes()))
    for path in folder.rglob("*.pt2"):
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in parts.items():
                archive.writestr(name, cleaned(content) if name.endswith(".json") else content)


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_inputs()
        write_outputs()
        remove_paths(Path.cwd())
        shutil.copytree(scratch, out, ignore=shutil.ignore_patterns("__pycache__"))
