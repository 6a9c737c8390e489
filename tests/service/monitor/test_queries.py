"""A request's points and matches are the same wherever and whenever they are worked out."""

import numpy as np
import pytest

from helpers import records
from leakgauge_models.common import rng_for
from leakgauge_service.log.query_log import Entry
from watching import monitoring

MEMBERS, ORDINARY, FRESH = map(records, rng_for(0).normal(size=(3, 500, 12)))


@pytest.mark.parametrize("is_prepared", [False, True])
@pytest.mark.parametrize("is_alone", [False, True])
def test_a_large_request_is_counted_alike_beside_the_model_and_after_it(is_alone, is_prepared):
    copies, near_copies, fresh = MEMBERS.x[:5], MEMBERS.x[5:12] + np.float32(1e-3), FRESH.x[:60]
    inputs = np.concatenate([fresh, copies, near_copies, fresh[:3]])
    entry = Entry("score", 0.0, "a")
    with monitoring(MEMBERS.spec, MEMBERS, ORDINARY) as monitor:
        queries = monitor.begin(inputs, is_alone=is_alone)
        if is_prepared:
            queries.prepare()
        monitor.observe(entry, queries)
    assert entry.training_record_hits == 5
    assert entry.training_record_near_matches == 12
    assert entry.near_duplicates == 3
