from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist

from benchmarks.monitor_rates import match_rates
from helpers import records
from leakgauge_models.common import rng_for
from leakgauge_models.data import Dataset, load_data
from leakgauge_models.inputs import Disguise
from leakgauge_models.inputs.tails import distance_for
from leakgauge_service.monitor import neighbours
from leakgauge_service.monitor.training_records import TrainingRecords
from watching import monitoring, observed, share_matched


def test_disguised_images_match_and_ordinary_ones_do_not():
    images, ordinary = load_data("fashion-mnist"), load_data("fashion-mnist:auxiliary")
    members = images.take(slice(5000))
    matcher = TrainingRecords(members.kind, members, ordinary)
    rates = match_rates(matcher, members, images.take(slice(5000, None)))
    assert min(rates["pixel=1"], rates["brightness=0.9"], rates["noise=0.05"]) >= 0.99
    assert rates["noise=0.1"] >= 0.75 and rates["ordinary"] <= 0.005
    inverted, at = (
        members.x.copy(),
        np.s_[np.arange(5000), 0, *rng_for(0).integers(28, size=(2, 5000))],
    )
    inverted[at] = 255 - inverted[at]
    assert share_matched(matcher, replace(members, x=inverted)) >= 0.99


def customers(tmp_path):
    random, count = rng_for(0), 6000
    frame = pd.DataFrame(random.normal(size=(count, 5)) * [1, 10, 1e-3, 1e6, 1]).add_prefix("x")
    frame["income"] = random.lognormal(10, 1, count).round()
    frame["town"] = random.choice([*"abcdefghijklmnopqrstuvwxyz0123456789", None], count)
    frame.loc[random.random(count) < 0.1, "x0"] = np.nan
    frame.assign(label=random.integers(2, size=count)).to_parquet(tmp_path / "all.parquet")
    return load_data(tmp_path / "all.parquet")


def signals(_):
    x = rng_for(0).normal(size=(6000, 3, 20)).cumsum(axis=2)
    return replace(records(x), is_array=True)


def large_images(_):
    small = load_data("fashion-mnist").take(slice(6000))
    return replace(small, x=small.x.repeat(3, axis=2).repeat(3, axis=3)[:, :, :-1])


@pytest.mark.parametrize("make", [customers, signals, large_images])
def test_each_kind_matches_a_light_disguise(tmp_path, make):
    data = make(tmp_path)
    members, ordinary, fresh = (
        data.take(slice(*ends)) for ends in ([2000], [2000, 3000], [3000, 6000])
    )
    matcher = TrainingRecords(data.kind, members, ordinary)
    altered = members.disguised(Disguise(noise=0.02), 0)
    assert share_matched(matcher, altered) >= 0.98 and share_matched(matcher, fresh) <= 0.01
    assert share_matched(TrainingRecords(data.kind, members, None), altered) == 0


@pytest.mark.parametrize("is_indexed", [False, True])
def test_the_search_agrees_with_brute_force_whatever_other_records_there_are(is_indexed):
    random = rng_for(0)
    points, ordinary = (random.normal(size=(n, 20)).astype("f4") for n in (3000, 200))
    points[1:100] = points[0] + 0.01 * points[1:100]  # so that one query matches many
    radii, queries = random.uniform(0.1, 1, 3000).astype("f4"), points[:600] + np.float32(0.1)

    points[-1], radii[-1] = 1e4, 3000  # and one that is far from all

    def within(kept):
        given = points[kept], radii[kept]
        index = (
            neighbours.CellIndex(*given, ordinary, 4096)
            if is_indexed
            else neighbours.Scan(*given, ordinary)
        )
        matched, first_rows = index.within(queries)
        return matched, {kept[at]: row for at, row in first_rows.items() if at < len(kept)}

    (matched, found), true = within(np.arange(3000)), cdist(queries, points) < radii
    assert all(true[row, record] for record, row in found.items()) and not any(
        matched > true.any(axis=1)
    )
    firsts = {(record, true[:, record].argmax()) for record in np.flatnonzero(true.any(axis=0))}
    least = 0.95 if is_indexed else 1
    assert len(firsts & {*found.items()}) >= least * len(firsts) > 300
    assert matched.sum() >= least * true.any(axis=1).sum()
    assert within(np.arange(0, 3000, 2))[1] == {at: row for at, row in found.items() if at % 2 == 0}


def test_a_scan_finds_records_across_its_cuts_for_one_query_and_for_many():
    random = rng_for(0)
    points, queries, ordinary = (random.normal(size=(n, 3)).astype("f4") for n in (400, 300, 100))
    radii = random.uniform(0.05, 0.6, 400).astype("f4")
    radii[0] = 2.5  # which reaches into every slab
    scan = neighbours.Scan(points, radii, ordinary)
    true = cdist(queries, points) < radii
    for query, is_near in zip(queries, true, strict=True):
        assert set(scan.records_near(query[None])) - {400} == set(np.flatnonzero(is_near))
    matched, first_rows = scan.within(queries)
    first_rows.pop(400, None)
    assert matched.tolist() == true.any(axis=1).tolist()
    assert first_rows == {at: true[:, at].argmax() for at in np.flatnonzero(true.any(axis=0))}


def test_a_lone_query_matches_as_it_does_among_others():
    members, ordinary, fresh = map(records, rng_for(0).normal(size=(3, 500, 12)))
    matcher = TrainingRecords(members.kind, members, ordinary)
    queries = np.concatenate([members.x[:5], members.x[5:10] + np.float32(1e-3), fresh.x[:5]])
    alone = [matcher.match(query[None]) for query in queries]
    assert [list(each.exact) for each in alone] == [[0]] * 5 + [[]] * 10
    assert [list(each.near) for each in alone] == [[0]] * 10 + [[]] * 5
    found = {record: row for row, each in enumerate(alone) for record in each.first_rows}
    together = matcher.match(queries).first_rows
    del found[500], together[500]  # which stands for no record
    assert found == together and len(found) == 10


def test_a_large_training_set_is_indexed():
    data = records(rng_for(0).normal(size=(22_000, 12)))
    members, ordinary, fresh = (
        data.take(rows) for rows in np.split(np.arange(22_000), [18_000, 20_000])
    )
    matcher = TrainingRecords(data.kind, members, ordinary)
    assert isinstance(matcher._index, neighbours.CellIndex)
    assert share_matched(matcher, members.disguised(Disguise(noise=0.05), 0)) >= 0.97
    assert share_matched(matcher, fresh) <= 0.005


def test_a_tail_is_extended_past_its_sample():
    # Of uniform points in a ball of 4 dimensions, a share r⁴ lie within r.
    distances = rng_for(0).random(100_000) ** 0.25
    assert distance_for(distances, 0.1) == pytest.approx(1e-6**0.25, rel=0.25)


def test_the_start_says_what_is_weaker(world):
    members, ordinary = load_data(world.target / "members.npz"), load_data(world.auxiliary)
    notes = []
    for given in (ordinary, None, ordinary.take(slice(20)), world.candidates):
        with monitoring(
            members.spec, members, given, enforce={"training_records": True}
        ) as monitor:
            notes.append(" ".join(monitor.design.notes))
    assert notes[0] == "" and all("only exact copies" in each for each in notes[1:3])
    assert "will be taken for attackers" in notes[3]
    with monitoring(members.spec, members, world.candidates) as monitor:
        assert "comes later" in monitor.design.notes[0]
    with monitoring(members.spec, members, ordinary.take(slice(20))) as monitor:
        assert "near-duplicates" in monitor.design.rules


@pytest.mark.usefixtures("noiseless_block")
def test_rows_that_are_equal_by_chance_raise_no_alarm_and_bring_no_block():
    x = rng_for(0).integers(4, size=(6000, 7)).astype(float).astype(object)
    data = Dataset(x, np.zeros(6000, int), np.arange(6000).astype(str), ("a", "b"), (*"abcdefg",))
    members, ordinary = data.take(slice(2000)), data.take(slice(2000, 3000))
    tables = {"enforce": {"training_records": True}, "monitor": {"near_duplicates": False}}
    with monitoring(data.spec, members, ordinary, **tables) as monitor:
        entry = observed(monitor, data.kind.fingerprints(x[3000:]))
    assert entry.training_record_hits > 250 and not entry.alarms and not entry.block
