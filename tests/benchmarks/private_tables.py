"""What the private EBM of `harden --epsilon` costs on Adult, and what it still leaks."""

import numpy as np
import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.metrics import brier_score_loss, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from xgboost import XGBClassifier

import leakgauge
from benchmarks.misread import FILES
from leakgauge import LeakgaugeError
from remedy_steps import planned, written

MEMBERS = 2000, 16_000
NON_MEMBERS = 4000
EPSILONS = 1, 8


def private_ebm(folder, options):
    """Writes the search's first private option, and gives each file a plain audit of its own."""
    if options.tables is None:
        raise LeakgaugeError("Give --tables.")
    table = _adult(options.tables)
    others, fresh = table[:NON_MEMBERS], table[NON_MEMBERS + max(MEMBERS) :]
    for size in MEMBERS:
        if options.only not in f"{size} members":
            continue
        members = table[NON_MEMBERS : NON_MEMBERS + size]
        files = {"members": members, "non_members": others[:size]}
        owners = _xgboost(members)
        _show(f"{size:,} members, XGBoost", [owners], owners, files, fresh, folder / f"own-{size}")
        for epsilon in EPSILONS:
            (out := folder / f"ebm-{size}-{epsilon}").mkdir()
            with planned(owners, files, out, epsilon=epsilon) as (plan, given):
                option = next(ladder[0] for ladder in plan.ladders if ladder[0].is_private)
                models = []
                for _ in range(options.repeats):
                    file = written(plan, given, option)
                    models.append(skops.io.load(file, trusted=["numpy.dtype"]))
            _show(f"{size:,} members, {option.name}", models, file, files, fresh, out / "audit")


def _adult(folder):
    """Reads its distinct rows in a random order, with text as text and "?" as a missing cell."""
    table = pd.read_csv(folder / FILES["adult"], header=None, skipinitialspace=True, na_values="?")
    table.columns = [*(f"x{n}" for n in range(table.shape[1] - 1)), "label"]
    table["label"] = table["label"].str.startswith(">").astype(int)
    return table.drop_duplicates().sample(frac=1, random_state=0)


def _xgboost(members):
    x = members.drop(columns="label")
    text = OneHotEncoder(handle_unknown="ignore"), list(x.select_dtypes(exclude="number"))
    encoding = make_column_transformer(text, remainder="passthrough")
    return make_pipeline(encoding, XGBClassifier(random_state=0)).fit(x, members["label"])


def _show(name, models, audited, files, fresh, out):
    """Prints the models' quality on fresh rows, and what the audit of one of them finds."""
    x, y = fresh.drop(columns="label"), fresh["label"]
    chances = [model.predict_proba(x)[:, 1] for model in models]
    qualities = {
        "AUC": [roc_auc_score(y, p) for p in chances],
        "accuracy": [np.mean((p > 0.5) == y) for p in chances],
        "Brier": [brier_score_loss(y, p) for p in chances],
    }
    parts = [f"{k} {np.mean(v):.3f} ({min(v):.3f} to {max(v):.3f})" for k, v in qualities.items()]
    figures = leakgauge.audit(audited, **files, out=out).figures
    # The best run's share, whether or not it beat chance.
    step = leakgauge.compare([out] * 2, out=out.with_name(f"{out.name}-same")).figures["steps"][0]
    parts += [f"identified {step['leakage'][0]['after']['value']:.2%}", figures["severity"]]
    if figures["guarantee"]:
        parts.append(f"canaries' bound {figures['guarantee']['lower_bound']:.2f}")
    print(f"{name}, on {len(fresh):,} fresh rows: {', '.join(parts)}", flush=True)
