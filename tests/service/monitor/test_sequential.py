import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from helpers import records
from leakgauge_models.common import rng_for
from leakgauge_service.monitor import sequential
from leakgauge_service.monitor.sequential import BLOCK, ShareTest
from watching import honest_clients, monitoring, observed, risks_of

ENFORCE = {"training_records": True}


def test_the_blocks_noise_is_from_the_systems_secure_source():
    assert isinstance(sequential._random, random.SystemRandom)


@given(st.lists(st.tuples(st.integers(0, 150), st.booleans()), min_size=1, max_size=40))
def test_the_sums_agree_with_pages_recursion_however_requests_are_split(requests):
    test, sums, plain = ShareTest(0.005, 0.005), [0.0, 0.0], np.zeros(2)
    for gap, ends_in_match in requests:
        matches, passed = [False] * gap + [True, ends_in_match], 0
        for row, match in enumerate(matches, 1):
            plain = np.maximum(0, plain + match - test.slacks)
            if (plain > test.limits).any():
                plain, passed = np.zeros(2), row
                break
        sums, row = test.advance(sums, np.flatnonzero(matches).tolist(), len(matches))
        assert row == passed and sums == pytest.approx(plain, abs=1e-9)


@pytest.mark.parametrize(
    ("share", "rate", "epsilon"), [(0.005, 0.01, 1), (0.0005, 0.2, 0.3), (0.02, 0.2, 20)]
)
def test_honest_clients_stay_within_the_false_alarm_rate(share, rate, epsilon):
    members, clients = records(np.eye(3)), round(40 / rate)
    tables = {"monitor": {"honest_share": share, "false_alarm_rate": rate}}
    with monitoring(
        members.spec, members, **tables, enforce={**ENFORCE, "epsilon": epsilon}
    ) as monitor:
        _, blocked, either = honest_clients(monitor.design, share, clients, rng_for(0))
    assert either <= rate * clients
    assert 8 <= blocked <= 32  # about half of the rate, so the limit is no higher than it need be


def block_times(members, ordinary, risks, queries, epsilon, trials=1500):
    """After how many queries each of so many clients is blocked, or infinity."""
    watching = {"near_duplicates": False, "honest_share": 0.005}
    tables = {"enforce": {**ENFORCE, "epsilon": epsilon}, "monitor": watching}
    with monitoring(members.spec, members, ordinary, risks, **tables) as monitor:
        entries = [observed(monitor, queries, f"client{n}") for n in range(trials)]
    return np.array([entry.rows if entry.block else np.inf for entry in entries])


def epsilon_at_least(first, second):
    """A 99% lower bound, from the events "blocked by this time" and "not blocked by this time"."""
    found = 0.0
    for time in BLOCK * np.arange(1, 5):
        for events in ((first <= time, second <= time), (first > time, second > time)):
            ends = [binomtest(e.sum(), len(e)).proportion_ci(1 - 0.01 / 16) for e in events]
            found = max(found, ends[0].low / ends[1].high, ends[1].low / ends[0].high)
    return math.log(found)


@pytest.mark.parametrize(("epsilon", "has_risks"), [(1, False), (2, False), (1, True)])
def test_the_blocks_time_is_within_epsilon_on_neighbouring_sets_and_not_without_noise(
    epsilon, has_risks, monkeypatch
):
    data = records(rng_for(0).normal(size=(900, 12)))
    with_her, ordinary = data.take(slice(200)), data.take(slice(400, 900))
    without_her, her = with_her.take(slice(1, None)), data.x[:1]
    # An attacker who knows all the other members brings the sum to just below the limit. It then
    # asks for her in every way: as she is and altered, in this block and in the next three.
    test = sequential.NoisyTest(0.005, 0.005, epsilon)
    known = math.floor(test.limit + test.slack)
    risks = None
    if has_risks:
        # Of all the candidates, so they are the same with her and without. Hers is the highest.
        risks = risks_of(data.take(slice(400)), [1.0] + [0.75] * 399)
        known = math.floor((test.limit + test.slack) / 0.75)
    variants = her + np.linspace(0, 0.02, 4 * BLOCK - known, dtype="f4")[:, None]
    queries = np.concatenate([data.x[1 : 1 + known], variants])

    def measured():
        sets = (with_her, without_her)
        return epsilon_at_least(*(block_times(s, ordinary, risks, queries, epsilon) for s in sets))

    monkeypatch.setattr(sequential, "_random", random.Random(0))
    assert epsilon / 3 < measured() <= epsilon
    monkeypatch.setattr(sequential._random, "expovariate", lambda _: 0.0)
    assert measured() > 4
