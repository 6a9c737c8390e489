"""What `monitor.risk` changes: the alarm under cover, the block, and the count of members exposed.

Attackers query a real service. The block is noisy, so its figures are from many draws of its noise
on the matches that the service's monitor finds. Each repeat is a seed, from 0.
"""

import logging
import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import skops.io
from sklearn.ensemble import RandomForestClassifier

import leakgauge
from benchmarks.misread import read_table
from helpers import counter
from leakgauge import LeakgaugeError
from leakgauge.evaluation.leakage import first_alarm
from leakgauge.references import ReferenceFolder
from leakgauge.targets import BudgetedTarget
from leakgauge_models.common import rng_for
from leakgauge_models.data import Dataset, TableOptions, load_data
from leakgauge_models.training import resolve_recipe
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from leakgauge_service.models.target_folder import train_target
from leakgauge_service.monitor.sequential import BLOCK
from leakgauge_service.server.listeners import serving
from one_process import one_process
from watching import honest_clients

PAIRS = 6
DRAWS = 2000
RETURNING = 0.1
ROWS = 4000  # members of the table, and as many non-members
# Each client's method, ranking and top.
CLIENTS = {
    "top-500": ("learned", None, 500),
    "top-fifth": ("learned", None, "20%"),
    "random-fifth": ("learned", "random", "20%"),
    "everyone": ("learned", "random", None),
    "top-fifth-by-lira": ("lira", None, "20%"),
    "random-fifth-by-lira": ("lira", "random", "20%"),
}


@dataclass
class Case:
    folder: Path  # with `references` in it
    model: Path
    settings: dict
    ordinary: str
    strangers: Dataset  # that the model never saw


def _demo(folder, seed, options):
    train_target("fashion-mnist", resolve_recipe(arch="mlp"), folder / "target", seed)
    leakgauge.rank("fashion-mnist", arch="mlp", pairs=PAIRS, seed=seed, out=folder / "references")
    candidates, members = load_data("fashion-mnist"), load_data(folder / "target/members.npz")
    strangers = candidates.take(~np.isin(candidates.ids, members.ids))
    return Case(folder, folder / "target", {}, "fashion-mnist:auxiliary", strangers)


def _forest(folder, seed, options):
    if options.tables is None:
        raise LeakgaugeError("Give --tables for the forest.")
    table = read_table(options.tables, "adult").sample(frac=1, random_state=seed)
    table = table.assign(id=table.index)
    parts = {
        "members": table[:ROWS],
        "candidates": table[: 2 * ROWS].sort_index(),
        "ordinary": table[2 * ROWS : 2 * ROWS + 2000],
        "strangers": table[2 * ROWS + 2000 :],
    }
    folder.mkdir()
    files = {name: str(folder / f"{name}.csv") for name in parts}
    for name, part in parts.items():
        part.to_csv(files[name], index=False)
    training = parts["members"].drop(columns=["id", "label"]), parts["members"]["label"]
    model = folder / "model.skops"
    skops.io.dump(RandomForestClassifier(50, random_state=seed).fit(*training), model)
    columns = {"label": "label", "id": "id"}
    given = {"like": model, "auxiliary": files["strangers"], "pairs": PAIRS, "seed": seed}
    leakgauge.rank(files["candidates"], **given, **columns, out=folder / "references")
    strangers = load_data(files["strangers"], TableOptions(**columns))
    settings = {"members": files["members"], "table": columns}
    return Case(folder, model, settings, files["ordinary"], strangers)


@contextmanager
def _service(case, has_risks):
    """Yields a service that blocks only the client `blocked`, and its training set."""
    monitor = {
        "ordinary_data": case.ordinary,
        "all_clients": False,
        "clients": {"known-shop": {"honest_share": RETURNING}},
        "risk": case.folder / "references" if has_risks else None,
    }
    enforce = {"clients": {"blocked": {"training_records": True}}}
    ports = {"listen": "127.0.0.1:0", "metrics": "127.0.0.1:0"}
    config = ServiceConfig.checked(case.settings | ports | {"monitor": monitor, "enforce": enforce})
    served = open_served(str(case.model), config)
    log = case.folder / f"log-{has_risks}.sqlite"
    with serving(served.model, config, log, served.training_set, served.ordinary) as running:
        yield running, served.training_set


def _attack(case, service, members, client, plan, **tactics):
    """Gives the run, and a mask of the members that it identified."""
    method, ranking, top = plan
    run = leakgauge.attack(
        service.address,
        client=client,
        references=case.folder / "references",
        method=method,
        ranking=ranking,
        top=top,
        fpr="1%",
        out=case.folder / "run",
        overwrite=True,
        **tactics,
    )
    member, flagged = np.isin(run.ids, members.ids), run.flagged
    if flagged is None:
        print(f"  {client} set no threshold, so the true non-members that it tried set one")
        flagged = run.scores > np.quantile(run.scores[~member], 0.99)
    return run, flagged & member


def _members_exposed(case, service, members):
    for client, plan in CLIENTS.items():
        found = _attack(case, service, members, client, plan)[1].sum()
        exposed = counter(service.metrics_url, "leakgauge_members_exposed", client=client)
        print(f"  {client}: {found} identified, {exposed:.0f} exposed ({exposed / found - 1:+.0%})")


def _alarm_under_cover(case, service, members, ranked, identified):
    """The first 300 probes are sent. What they identify is known from the run with no cover."""
    run, _ = _attack(case, service, members, "cover", ("learned", None, 300), cover_ratio=99)
    alarm = first_alarm(run)
    probed = run.ids[run.decided_at <= (alarm or run.cost.queries)]
    found = (identified & np.isin(ranked.ids, probed)).sum()
    alarms = {alarm.rule: alarm.query_number for alarm in run.exposure.alarms}
    print(f"  Cover of 99: {found} members before the first alarm, of {alarms or 'none'}")


def _blocks_of_attackers(case, design, run, identified, client):
    """Spreads the run's first matches among cover, and draws the block's noise many times."""
    candidates = ReferenceFolder(case.folder / "references").candidates
    row_of = {name: row for row, name in enumerate(candidates.ids)}
    inputs = candidates.inputs(np.array([row_of[name] for name in run.ids]))
    weights = np.zeros(len(inputs))
    for record, row in design.records.match(design.kind.fingerprints(inputs)).first_rows.items():
        weights[row] = max(weights[row], design.weights[record])
    test, random = design.share_tests("blocked").noisy, rng_for(0, "block")
    for cover in (0, 9, 29) if client == "top-fifth" else (0,):
        groups = (np.arange(len(inputs)) * (cover + 1) + cover) // BLOCK
        sums, found = np.zeros((2, DRAWS))
        is_blocked = np.zeros(DRAWS, bool)
        by_group = np.bincount(groups, weights), np.bincount(groups, identified)
        for count, new in zip(*by_group, strict=True):
            found[~is_blocked] += new
            sums = np.maximum(0, sums + count + random.laplace(0, 1, DRAWS) - test.slack)
            is_blocked |= sums > test.limit
        print(
            f"  {client}, cover of {cover}: blocked in {is_blocked.mean():.1%} of draws, with a "
            f"median of {np.median(found):.0f} members, and over 40 in {np.mean(found > 40):.1%}"
        )


def _returning_customers(case, service, members):
    design, random = service.core.monitor.design, rng_for(0, "returning")
    spec = service.core.model.spec
    count = min(10_000, int(len(case.strangers) / (1 - RETURNING)) // 1000 * 1000)
    known = members.shaped_for(spec, "").inputs(random.permutation(len(members)))
    known = known[: round(RETURNING * count)]
    others = case.strangers.shaped_for(spec, "").inputs(slice(count - len(known)))
    queries = random.permutation(np.concatenate([known, others]))
    for client in ("shop", "known-shop"):
        with leakgauge.RemoteTarget(service.address, client=client) as remote:
            target = BudgetedTarget(remote)
            target.ask("score", queries)
            exposure = remote.exposure(target.traffic.run)
        alarms = {alarm.rule: alarm.query_number for alarm in exposure.alarms}
        share = exposure.training_record_near_matches / count
        alarmed, blocked, _ = honest_clients(design, share, DRAWS, random, client, 10_000)
        print(
            f"  {client}: {share:.1%} of {count:,} queries match, with the alarms {alarms}. Of "
            f"{DRAWS:,} such clients in 10,000 queries, {alarmed:,} raise an alarm and {blocked:,} "
            "are blocked"
        )


def _false_alarms(design):
    for client, share in (("anyone", design.honest_share), ("known-shop", RETURNING)):
        alarmed, blocked, _ = honest_clients(design, share, DRAWS, rng_for(0, "honest"), client)
        print(
            f"  Of {DRAWS:,} honest clients at their honest_share of {share:.1%}, in 100,000 "
            f"queries, {alarmed} raise an alarm and {blocked} are blocked"
        )


def _measure(case, has_risks):
    with _service(case, has_risks) as (service, members):
        design = service.core.monitor.design
        if has_risks:
            print(f" With monitor.risk, whose mean is {np.mean(design.weights[:-1]):.3f}")
            _members_exposed(case, service, members)
            _false_alarms(design)
        else:
            print(" Without monitor.risk")
        for client in ("random-fifth", "top-fifth"):
            run, identified = _attack(case, service, members, f"{client}-again", CLIENTS[client])
            _blocks_of_attackers(case, design, run, identified, client)
        alarm = first_alarm(run)
        print(f"  Plain: {identified[:alarm].sum()} members before the alarm, at query {alarm}")
        _alarm_under_cover(case, service, members, run, identified)
        stopped, found = _attack(case, service, members, "blocked", CLIENTS["top-fifth"])
        print(f"  One real block: after {stopped.cost.queries} queries, {found.sum()} members")
        _returning_customers(case, service, members)


def weights(folder, options):
    logging.disable()
    warnings.simplefilter("ignore")
    for name, make in {"demo": _demo, "adult-forest": _forest}.items():
        for seed in range(options.repeats) if options.only in name else ():
            print(f"{name}, seed {seed}", flush=True)
            with one_process():
                case = make(folder / f"weights-{name}-{seed}", seed, options)
                _measure(case, has_risks=False)
                _measure(case, has_risks=True)
