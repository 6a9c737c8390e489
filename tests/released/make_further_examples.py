"""Write the examples that make_examples.py leaves out: hardening, comparisons, texts and blocks.

    PYTHONPATH=tests python -m released.make_further_examples tests/released/format-N-further

Run it once for each new format, at the commit that releases it. The records are made up.
"""

import os
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import skops.io
from sklearn.ensemble import RandomForestClassifier

import leakgauge
import text_models
from e2e.processes import service
from helpers import command
from owners import fit_first_half, halves, noisy_table
from released import further_examples as examples


def write_inputs():
    table = noisy_table(240, columns=3)
    table["ward"] = table.index % 2
    halves(table, Path())
    forest = RandomForestClassifier(5, random_state=0)
    skops.io.dump(fit_first_half(forest, table), "model.skops")

    tokenizer, members = text_models.tokenizer(260), text_models.sentences(30, 1, (3, 6))
    text_models.saved(Path("base"), model := text_models.language_model(260), tokenizer)
    text_models.saved(Path("tuned"), text_models.tuned(model, tokenizer, members), tokenizer)
    others = text_models.sentences(30, 2, (3, 6))
    text_models.write_texts("members.jsonl", members)
    text_models.write_texts("texts.jsonl", [*members, *others])
    Path("service.toml").write_text(examples.SERVICE)


def write_outputs():
    leakgauge.harden(**examples.HARDEN, out="harden")
    leakgauge.audit(**examples.AUDIT, out="audit")
    leakgauge.compare(["audit", "harden/after"], out="comparison")
    leakgauge.rank(**examples.TEXT_REFERENCES, out="refs-text")
    with service("tuned", "log/queries.sqlite", "--config", "service.toml") as (process, at, _):
        with leakgauge.RemoteTarget(at, client="exempt") as target:
            leakgauge.attack(target, **examples.TEXT_RUN, out="run-text")
        for client in ("blocked", "lifted"):
            with leakgauge.RemoteTarget(at, client=client) as target:
                leakgauge.attack(target, **examples.TEXT_RUN, out=f"run-{client}")
        command("leakgauge-service", "lift", "lifted", "--target", at)
        process.terminate()
        process.wait()
    shutil.rmtree("run-lifted")
    # What the release itself read from its log, for later releases to agree with.
    listed = command("leakgauge-service", "log", "log/queries.sqlite", "--format", "jsonl")
    Path("log/entries.jsonl").write_text(listed.stdout)
    for left_by_reading in Path("log").glob("queries.sqlite-*"):
        left_by_reading.unlink()


def remove_paths(folder):
    """The service's settings and messages name the folder that it ran in."""
    for path in folder.rglob("service/service.*"):
        path.write_bytes(path.read_bytes().replace(f"{folder}{os.sep}".encode(), b""))


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        write_inputs()
        write_outputs()
        remove_paths(Path.cwd())
        shutil.copytree(scratch, out, ignore=shutil.ignore_patterns("__pycache__"))
