"""The order in which searches finish, and how many requests are out at once."""

import numpy as np
import pytest

import leakgauge
from leakgauge.evaluation.leakage import first_alarm

GIVEN = {"method": "label-walk", "top": 150, "options": {"calibrate": False}, "threshold": 2}


class Counting(leakgauge.RemoteTarget):
    out = most = 0

    def request(self, *asked):
        pending, self.out = super().request(*asked), self.out + 1
        self.most = max(self.most, self.out)

        def finish():
            self.out -= 1
            return pending()

        return finish


def test_before_an_alarm_a_search_learns_what_it_would_one_record_at_a_time(world, serve, tmp_path):
    running = serve(world.target, monitor={"near_duplicates": False, "training_records": "30/hour"})
    run = leakgauge.attack(running.address, references=world.refs, out=tmp_path, **GIVEN)
    # Alone, each search would begin with its record when the one before it had ended.
    tripping = np.flatnonzero(world.member(run.ids))[30]
    assert first_alarm(run) == pytest.approx(run.queries[:tripping].sum() + 1, rel=0.1)
    # A tenth are still running, and the slowest of those holds back the records after it.
    assert 0.7 * tripping <= (run.decided_at < first_alarm(run)).sum() <= tripping
    assert (np.diff(run.decided_at) >= 0).all() and run.decided_at[-1] == run.cost.queries
    assert run.cost.requests < run.cost.queries / 2


@pytest.mark.parametrize("limits", [{}, {"max_calls": 1}, {"rate": "700/second"}, {"quota": 1200}])
def test_two_requests_in_flight_are_counted_as_the_service_counts_them(
    world, serve, tmp_path, limits
):
    running = serve(world.target, limits={"max_rows": 20, **limits})
    with Counting(running.address) as target:
        run = leakgauge.attack(target, references=world.refs, out=tmp_path, **GIVEN)
    cost, seen = run.cost, run.exposure
    assert target.most == 2 and cost.queries <= limits.get("quota", np.inf)
    assert (cost.queries, cost.requests, cost.refusals) == (
        seen.queries,
        seen.requests,
        seen.refusals,
    )
