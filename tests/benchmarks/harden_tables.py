"""What harden gains on tables, whether its limits hold on fresh rows, and how long it takes."""

import json
import re
import subprocess
import sys
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import skops.io
from sklearn.metrics import brier_score_loss, roc_auc_score
from xgboost import XGBClassifier

import leakgauge
from benchmarks.harden_cases import MODELS, REAL, SYNTHETIC, fitted, split_of
from benchmarks.ratios import timed
from helpers import command

LIMITS = {"accuracy": 0.02, "roc-auc": 0.02, "brier": 0.01}
RESAMPLES = 100


def tables(folder, options):
    names = [*SYNTHETIC, *(REAL if options.tables else ())]
    worst_classes = []
    for name, kind in product(names, MODELS):
        if options.only in f"{name} {kind}":
            (here := folder / f"harden-{name}-{kind}").mkdir()
            print(f"{name}, {kind}")
            worst_classes.append(_case(here, kind, split_of(name, options.tables)))
    print(f"The worst class, as a mean of {len(worst_classes)}: {np.mean(worst_classes):.1%}")


def _case(here, kind, split):
    """Hardens one model, and gives the share identified in the worst class of the result."""
    own = fitted(kind, split.members)
    file = _saved(own, kind, here)
    split.members.to_csv(here / "members.csv", index=False)
    split.non_members.to_csv(here / "others.csv", index=False)
    given = [file, "--members", here / "members.csv", "--non-members", here / "others.csv"]
    audit_seconds, _ = timed(partial(command, "leakgauge", "audit", *given, "--out", here / "one"))
    keep = [f"--keep={name}={limit}" for name, limit in LIMITS.items()]
    line = [Path(sys.executable).with_name("leakgauge"), "harden", *given, *keep]
    seconds, ended = timed(
        partial(subprocess.run, [*line, "--out", here / "safe"], capture_output=True, text=True)
    )
    assert ended.returncode in (0, 1, 3) and (here / "safe/report.json").exists(), ended.stderr
    made = json.loads((here / "safe/report.json").read_text())
    print(f"  {made['chosen'] or 'no option fits'}; {len(made['missed_limit'])} missed first")
    print(f"  exit code {ended.returncode} {made['gate_failures']}; severity {made['severity']}")
    print(f"  {seconds:.0f} s, or {seconds / audit_seconds:.1f} audits")
    print(f"  {re.search('Expect roughly.*', ended.stderr)[0]}")
    overall, worst = _identified(here / "safe/before")
    print(f"  before: {overall:.1%} identified, and {worst:.1%} in the worst class")
    if made["model"]:
        overall, worst = _identified(here / "safe/after")
        print(f"  after: {overall:.1%} identified, and {worst:.1%} in the worst class")
        print(f"  canaries: {made['canaries']}")
        new = _loaded(here / "safe" / made["model"])
        print(f"  {type(new).__name__} on fresh rows: {_costs(own, new, split.fresh)}")
    sys.stdout.flush()
    return worst


def _saved(model, kind, folder):
    if kind == "xgboost":
        model.save_model(folder / "own.ubj")
        return folder / "own.ubj"
    skops.io.dump(model, folder / "own.skops")
    return folder / "own.skops"


def _loaded(file):
    if file.suffix == ".skops":
        return skops.io.load(file, trusted=skops.io.get_untrusted_types(file=file))
    model = XGBClassifier()
    model.load_model(file)
    return model


def _identified(audit):
    """The best run's share overall, and in the worst class, whether or not it beat chance."""
    step = leakgauge.compare([audit] * 2, out=audit.with_name(f"{audit.name}-same")).figures
    overall, *others = step["steps"][0]["leakage"]
    by_class = [each["after"]["value"] for each in others if each["group"] is not None]
    return overall["after"]["value"], max(by_class)


def _costs(own, new, fresh):
    """Words what the new model loses in each measure, with a bootstrap's standard error."""
    x, y = fresh.drop(columns="label"), fresh["label"].to_numpy()
    old_scores, new_scores = own.predict_proba(x), new.predict_proba(x)

    def lost(rows):
        before, after = _measures(old_scores[rows], y[rows]), _measures(new_scores[rows], y[rows])
        return {name: before[name] - after[name] for name in before}

    random = np.random.default_rng(0)
    resampled = [lost(random.integers(len(y), size=len(y))) for _ in range(RESAMPLES)]
    return ", ".join(
        f"{name} loses {drop:.4f} ± {np.std([each[name] for each in resampled]):.4f}"
        for name, drop in lost(slice(None)).items()
    )


def _measures(scores, y):
    """Each measure, with its sign turned where that makes a higher value better."""
    is_right = scores.argmax(axis=1) == y
    ranked = scores[:, 1] if scores.shape[1] == 2 else scores
    return {
        "accuracy": is_right.mean(),
        "balanced-accuracy": np.mean([is_right[y == label].mean() for label in np.unique(y)]),
        "roc-auc": roc_auc_score(y, ranked, multi_class="ovr"),
        "brier": -brier_score_loss(y, ranked),
    }
