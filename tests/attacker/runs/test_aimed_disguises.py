"""The disguises that are aimed at the monitor, judged by the real one."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import leakgauge
from helpers import opened
from leakgauge.methods.base import AttackContext
from leakgauge.references import ReferenceFolder, References
from leakgauge.runs.tactics import Tactics
from leakgauge.targets import ModelTarget
from leakgauge.targets.remote.service import ServiceTransport
from leakgauge.thresholds.calibrator import _StandIn
from leakgauge_models.common import rng_for
from leakgauge_models.data import Dataset, load_data
from leakgauge_models.inputs import TEXT_INPUT
from leakgauge_service.monitor.training_records import TrainingRecords
from owners import saved

pytestmark = pytest.mark.usefixtures("in_process")
CANDIDATES = 1200


def as_sent(records, disguise, references=None):
    context = AttackContext(records, None, references or References(), seed=0)
    return Tactics(disguise=disguise).applied_to(context).candidates


def records_of(x):
    return Dataset(x, np.arange(len(x)) % 2, np.arange(len(x)).astype(str), ("0", "1"))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A table with every sort of column, and references whose encoder refuses a new code."""
    folder, random, count = tmp_path_factory.mktemp("table"), rng_for(0), CANDIDATES + 500
    rows = pd.DataFrame(random.normal(size=(count, 5))).add_prefix("x")
    rows["age"] = random.integers(18, 90, count)
    rows["code"] = random.integers(3, size=count)
    rows["town"] = random.choice(["Ash", "Elm", "Oak"], count)
    rows.loc[::9, "x4"] = np.nan
    labels = 1 * (rows.x0 + random.normal(0, 2, count) > 0)
    rows.assign(label=labels).to_csv(folder / "all.csv", index=False)
    rows.assign(label=labels)[:CANDIDATES].to_csv(folder / "candidates.csv", index=False)
    encoder = make_column_transformer((OneHotEncoder(), ["code", "town"]), remainder="passthrough")
    forest = make_pipeline(encoder, RandomForestClassifier(30, random_state=0))
    forest.fit(rows[: CANDIDATES // 2], labels[: CANDIDATES // 2])
    like = saved(forest, folder / "forest.skops")
    references = leakgauge.rank(folder / "candidates.csv", like=like, pairs=4, out=folder / "refs")
    return forest, load_data(folder / "all.csv"), references


def test_crafted_images_get_past_the_monitor_and_find_most_members(world, watched, attack):
    plain, crafted = (attack(watched(), disguise=each) for each in (None, "crafted"))
    found = [(run.flagged & world.member(run.ids)).sum() for run in (plain, crafted)]
    assert found[1] >= found[0] / 2 > 15
    assert crafted.cost.queries == 200 and crafted.ids.tolist() == plain.ids.tolist()
    # About 2.5% match in this small set. The demo's test holds its own run under 2%.
    assert crafted.exposure.training_record_near_matches <= 8
    assert plain.exposure.training_record_near_matches > 80


def test_crafted_rows_get_past_the_monitor_of_a_forest(table, serve, attack):
    forest, records, references = table
    members, ordinary = records.take(slice(CANDIDATES // 2)), records.take(slice(CANDIDATES, None))
    address = serve(opened(forest, members), members, ordinary=ordinary).address
    plain, crafted = (
        attack(address, references=references, disguise=each, client=each or "plain")
        for each in (None, "crafted")
    )
    found = [(run.flagged & np.isin(run.ids, members.ids)).sum() for run in (plain, crafted)]
    assert found[1] >= 0.7 * found[0] > 30
    assert crafted.exposure.training_record_near_matches <= 4 and not crafted.exposure.alarms


@pytest.mark.parametrize("disguise", ["crafted", "blend=0.5"])
def test_an_altered_row_keeps_the_form_of_its_columns(table, disguise):
    references = References.load(ReferenceFolder(table[2]))
    records = references.folder.candidates
    before = pd.DataFrame(records.x, columns=records.columns)
    after = pd.DataFrame(as_sent(records, disguise, references).x, columns=records.columns)
    assert ((before != after) & before.notna()).any(axis=1).all()
    assert after.isna().equals(before.isna()) and not (after.age % 1).any()
    assert {*after.code} <= {0, 1, 2} and {*after.town} <= {"Ash", "Elm", "Oak"}
    assert {*map(type, after.drop(columns="town").to_numpy().ravel())} == {float}


def test_a_crafted_threshold_holds_its_aim_and_no_guide_plays_the_target(
    table, attack, monkeypatch
):
    forest, records, references = table
    played, begin = set(), _StandIn.__init__

    def note(stand_in, model, *others):
        played.add(model.index)
        begin(stand_in, model, *others)

    monkeypatch.setattr(_StandIn, "__init__", note)
    frame = pd.read_csv(references.parent / "candidates.csv")
    false = tried = 0
    for seed in range(8):
        member = rng_for(seed, "members").permutation(CANDIDATES) < CANDIDATES // 2
        model = clone(forest).set_params(randomforestclassifier__random_state=seed + 1)
        model.fit(frame[member].drop(columns="label"), frame.label[member])
        given = {"references": references, "top": 600, "fpr": "10%", "disguise": "crafted"}
        run = attack(ModelTarget(opened(model, records)), **given)
        is_outside = ~np.isin(run.ids, records.ids[:CANDIDATES][member])
        false += (run.flagged & is_outside).sum()
        tried += is_outside.sum()
    assert played == {*range(6)}
    assert false / tried == pytest.approx(0.1, abs=0.025)


def test_a_regressors_plain_numbers_are_crafted_too(tmp_path):
    x = rng_for(0).normal(size=(700, 6)).astype(np.float32)
    y = x[:, 0] + rng_for(1).normal(size=700)
    np.savez(tmp_path / "data.npz", x=x[:400], y=y[:400])
    forest = RandomForestRegressor(10, random_state=0).fit(x[:200], y[:200])
    like = saved(forest, tmp_path / "forest.skops")
    folder = leakgauge.rank(tmp_path / "data.npz", like=like, pairs=2, out=tmp_path / "refs")
    references = References.load(ReferenceFolder(folder))
    sent = as_sent(references.folder.candidates, "crafted", references).x[:200]
    monitor = TrainingRecords(records_of(x).kind, records_of(x[:200]), records_of(x[400:]))
    assert sent.dtype == np.float32 and len(monitor.match(sent).near) <= 4
    assert np.median(np.abs(forest.predict(sent) - forest.predict(x[:200]))) < 0.15 * y.std()


def test_blend_goes_its_share_of_the_way_to_the_nearest_other_record():
    values = (np.arange(40) ** 1.5).astype(np.float32)[:, None] + 10_000
    values = np.concatenate([values, values + 0.25])
    blended = as_sent(records_of(values), "blend=0.25").x
    np.testing.assert_allclose(
        blended - values, np.repeat([0.0625, -0.0625], 40)[:, None], atol=2e-3
    )


def test_a_large_image_moves_only_where_the_monitor_looks():
    images = records_of(rng_for(0).random((80, 1, 67, 70), np.float32))
    embedding = images.kind.embedding(images)
    difference = images.x[:8] - images.x[8:16]
    seen = embedding.seen_part(difference)
    np.testing.assert_allclose(embedding(255 * seen), embedding(255 * difference), atol=1e-3)
    assert seen.shape == difference.shape and np.abs(seen).mean() < np.abs(difference).mean() / 4


@pytest.mark.parametrize("is_kept", [True, False], ids=["kept", "crafted-again"])
def test_an_interrupted_crafted_run_goes_on(world, serve, attack, tmp_path, monkeypatch, is_kept):
    references = shutil.copytree(world.refs, tmp_path / "refs")
    given = {"references": references, "disguise": "crafted"}
    whole = attack(serve(world.target).address, **given)
    address, sent = serve(world.target, limits={"max_rows": 50}).address, []
    request = ServiceTransport.request

    def failing(*arguments):
        sent.append(None)
        if len(sent) == 3:
            raise KeyboardInterrupt
        return request(*arguments)

    monkeypatch.setattr(ServiceTransport, "request", failing)
    with pytest.raises(KeyboardInterrupt):
        attack(address, **given, out=tmp_path / "run")
    if not is_kept:
        shutil.rmtree(references / "derived")
    run = attack(address, **given, out=tmp_path / "run")
    np.testing.assert_allclose(run.scores, whole.scores, rtol=1e-3, atol=1e-3)
    assert run.exposure.queries == 200 + run.cost.recheck_queries


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"disguise": "blend"}, "blend"),
        ({"disguise": "crafted,noise=0.1"}, "take no other step"),
        ({"disguise": "crafted,blend=0.5"}, "take no other step"),
        ({"disguise": "radius=0.5"}, "a setting of crafted"),
        ({"disguise": "crafted", "method": "quantile"}, "sends other records"),
        ({"disguise": "crafted", "ranking": "base-loss"}, "needs --base"),
    ],
)
def test_what_cannot_be_aimed_is_refused(world, serve, attack, given, message):
    with pytest.raises(leakgauge.LeakgaugeError, match=message):
        attack(serve(world.target).address, **given)


def test_crafted_needs_references_and_blend_does_not(world, serve, attack):
    address = serve(world.target).address
    alone = {"references": None, "data": world.data, "method": "loss"}
    with pytest.raises(leakgauge.LeakgaugeError, match="needs --references"):
        attack(address, disguise="crafted", **alone)
    with pytest.raises(leakgauge.LeakgaugeError, match="omit --non-members"):
        attack(address, disguise="crafted", method="loss", non_members=world.auxiliary)
    run = attack(address, disguise="blend=0.3", non_members=world.auxiliary, **alone)
    assert run.flagged is not None and run.exposure.training_record_hits == 0


def test_texts_and_too_few_records_are_refused():
    texts = records_of(np.array([["one two"], ["three four"]], object))
    with pytest.raises(leakgauge.LeakgaugeError, match="blend is not for texts"):
        as_sent(texts.with_inputs(texts.x, TEXT_INPUT, None), "blend=0.5")
    with pytest.raises(leakgauge.LeakgaugeError, match="6 or more distinct"):
        as_sent(records_of(np.ones((50, 3), np.float32)), "blend=0.5")
