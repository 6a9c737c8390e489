"""What the aimed disguises identify, and how many of their queries a real service matches.

The service's ordinary data are never among the attacker's records. `--tables` is the folder that
misread.py describes.
"""

import lightgbm
import numpy as np
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from benchmarks.misread import read_table
from leakgauge.common.service_process import serving, training
from leakgauge.evaluation.leakage import first_alarm
from leakgauge_models.common import write_json
from leakgauge_models.data import load_data
from owners import saved

DISGUISES = None, "noise=0.3", "blend=0.5", "crafted"
MEMBERS, ORDINARY = 1500, 900
MODELS = {
    "forest": RandomForestClassifier(),
    "LightGBM": lightgbm.LGBMClassifier(n_jobs=1, verbose=-1),
}


def aimed_disguises(folder, options):
    if options.only in "demo":
        _demo(folder / "demo", options.repeats)
    if options.tables is None:
        raise leakgauge.LeakgaugeError("The tables need --tables.")
    for table in ("adult", "wine"):
        for name in MODELS:
            if options.only in f"{table} {name}":
                seeds = range(options.repeats)
                figures = [_table(folder, options.tables, table, name, seed) for seed in seeds]
                _show(f"{table}, {name}", figures)


def _demo(folder, repeats):
    references = leakgauge.rank("fashion-mnist", arch="mlp", pairs=6, out=folder / "references")
    figures = []
    for seed in range(repeats):
        target, recipe = folder / f"target-{seed}", ("--arch", "mlp", "--seed", seed)
        with training(target, folder / "training.log", "--data", "fashion-mnist", *recipe):
            pass
        config = {"monitor": {"ordinary_data": "fashion-mnist:auxiliary", "all_clients": False}}
        members = load_data(target / "members.npz").ids
        figures.append(_attacks(target, config, references, members, 2000, target))
    _show("The demo's target", figures)


def _table(folder, tables, table, name, seed):
    out = folder / f"{table}-{name}-{seed}"
    out.mkdir()
    rows = read_table(tables, table).drop_duplicates()
    rows = rows.sample(2 * MEMBERS + ORDINARY, random_state=seed)
    parts = {
        "members": rows[:MEMBERS],
        "candidates": rows[: 2 * MEMBERS],
        "ordinary": rows[2 * MEMBERS :],
    }
    for part, frame in parts.items():
        frame.to_csv(out / f"{part}.csv", index=False)
    model = clone(MODELS[name]).set_params(random_state=seed)
    model.fit(parts["members"].drop(columns="label"), parts["members"]["label"])
    if name == "forest":
        file = saved(model, out / "model.skops")
    else:
        model.booster_.save_model(file := out / "model.txt")
    references = leakgauge.rank(out / "candidates.csv", like=file, pairs=6, out=out / "references")
    config = {
        "members": "members.csv",
        "monitor": {"ordinary_data": "ordinary.csv", "all_clients": False},
    }
    members = load_data(out / "candidates.csv").ids[:MEMBERS]
    return _attacks(file, config, references, members, 500, out)


def _attacks(model, config, references, members, top, out):
    """For each disguise: members identified, others flagged, the share matched, and any alarm."""
    write_json(out / "service.json", {**config, "log": "queries.sqlite"})
    figures = []
    with serving(model, out / "service.log", "--config", out / "service.json") as service:
        for number, disguise in enumerate(DISGUISES):
            given = {"method": "lira", "top": top, "fpr": "1%", "disguise": disguise}
            name = f"run-{number}"
            run = leakgauge.attack(
                service.address, references=references, client=name, out=out / name, **given
            )
            is_member = np.isin(run.ids, members)
            matched = run.exposure.training_record_near_matches / run.exposure.queries
            found, false = (run.flagged & is_member).sum(), run.flagged[~is_member].mean()
            figures.append([found, false, matched, first_alarm(run) is not None])
    return figures


def _show(title, figures):
    for disguise, by_seed in zip(DISGUISES, np.swapaxes(figures, 0, 1), strict=True):
        found, false, matched, alarms = by_seed.T
        print(
            f"{title}, {disguise or 'plain'}: {found.mean():.0f} members "
            f"({', '.join(f'{each:.0f}' for each in found)}), {false.mean():.1%} of others "
            f"flagged, {matched.mean():.1%} of queries matched (at most {matched.max():.1%}), "
            f"an alarm in {alarms.sum():.0f} of {len(alarms)}",
            flush=True,
        )
