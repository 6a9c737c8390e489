import numpy as np
import pytest

import leakgauge
from leakgauge import LeakgaugeError


class Interrupted(leakgauge.RemoteTarget):
    """Ctrl-C comes once the service has answered `after` requests, with that reply unread."""

    after = 0

    def request(self, *asked):
        pending = super().request(*asked)

        def finish():
            reply, self.after = pending(), self.after - 1
            if self.after == 0:
                raise KeyboardInterrupt
            return reply

        return finish


def interrupt(running, after, **settings):
    with Interrupted(running.address) as target, pytest.raises(KeyboardInterrupt):
        target.after = after
        leakgauge.attack(target, **settings)


def paid(running):
    return sum(running.core.log.queries_by_client().values())


@pytest.fixture
def running(world, serve):
    return serve(world.target, limits={"max_rows": 10, "quota": 100_000})


@pytest.mark.parametrize("method", ["lira", "imia-pgd", "label-walk"])
def test_twice_interrupted_gives_the_same_and_pays_only_for_what_was_in_flight(
    world, running, tmp_path, method
):
    given = {"method": method, "references": world.refs, "top": 80, "rehearsals": 40, "fpr": "10%"}
    for after in (3, 2):
        interrupt(running, after, out=tmp_path / "run", **given)
    run = leakgauge.attack(running.address, out=tmp_path / "run", **given)
    assert run.exposure.queries == paid(running) == run.cost.queries + 20
    assert run.cost.unconfirmed_queries == 20 and run.cost.requests == run.exposure.requests
    whole = leakgauge.attack(running.address, out=tmp_path / "whole", **given)
    assert (run.path / "scores.csv").read_text() == (whole.path / "scores.csv").read_text()


@pytest.mark.parametrize("method", ["loss", "imia-pgd"])
def test_a_budget_counts_what_was_in_flight(world, running, tmp_path, method):
    given = {"method": method, "data": world.data, "budget": 300, "out": tmp_path}
    interrupt(running, 3, **given)
    run = leakgauge.attack(running.address, **given)
    assert paid(running) == 300 == run.cost.queries + run.cost.unconfirmed_queries


def test_a_quota_that_the_first_attempt_spent_does_not_refuse_the_second(world, serve, tmp_path):
    running = serve(world.target, limits={"max_rows": 10, "quota": 50})
    interrupt(running, 5, **(given := {"method": "loss", "data": world.data, "out": tmp_path}))
    assert len(leakgauge.attack(running.address, **given).ids) == 40


def test_another_command_or_a_damaged_journal_loses_nothing(world, running, tmp_path):
    given = {"method": "loss", "data": world.data, "out": tmp_path / "run"}
    interrupt(running, 3, **given)
    with pytest.raises(LeakgaugeError, match="had other settings"):
        leakgauge.attack(running.address, top=7, **given)
    whole = (journal := tmp_path / "run/journal.sqlite").read_bytes()
    journal.write_bytes(whole[:-4096])
    with pytest.raises(LeakgaugeError, match=r"journal\.sqlite: database disk image is malformed"):
        leakgauge.attack(running.address, **given)
    journal.write_bytes(whole)
    assert len(leakgauge.attack(running.address, top=7, overwrite=True, **given).ids) == 7
    interrupt(running, 3, overwrite=True, **given)
    assert "A later run in this folder" in leakgauge.report([given["out"]], out=tmp_path).text


def test_a_service_that_stays_away_leaves_a_run_to_go_on_with(world, serve, tmp_path):
    class Stopping(leakgauge.RemoteTarget):
        def request(self, endpoint, inputs, labels, traffic):
            if traffic.requests == 3:
                serve.stop_all()
            return super().request(endpoint, inputs, labels, traffic)

    given = {"method": "loss", "data": world.data, "top": 50, "out": tmp_path / "run"}
    same = {"limits": {"max_rows": 10}, "log": tmp_path / "log"}
    with (
        Stopping(serve(world.target, **same).address, wait=0) as target,
        pytest.raises(LeakgaugeError, match=r"The 30 records scored .* same command goes on"),
    ):
        leakgauge.attack(target, **given)
    run = leakgauge.attack(serve(world.target, **same).address, **given)
    assert len(run.ids) == run.cost.queries == run.exposure.queries == 50


def test_reused_replies_are_free_and_the_report_says_so(world, running, tmp_path):
    def attack(name, target=running.address, **given):
        given = {"method": "rmia", "references": world.refs, "fpr": "5%", **given}
        return leakgauge.attack(target, out=tmp_path / name, **given)

    first = attack("first", method="loss", top=200)
    second = attack("second", top=300, budget=50, reuse=[first.path])
    assert (second.cost.queries, second.cost.reused_replies, second.unscored) == (50, 200, 50)
    assert second.queries.tolist() == [0] * 200 + [1] * 50 and paid(running) == 250
    np.testing.assert_allclose(second.scores, attack("fresh", top=250).scores, rtol=1e-4)
    report = leakgauge.report([second.path], truth=world.truth, out=tmp_path / "report")
    assert "with 50 queries and 200 reused replies" in report.page.read_text()
    with pytest.raises(LeakgaugeError, match="queried another model"):
        attack("other", leakgauge.LocalTarget(world.stranger), reuse=first.path)
    with pytest.raises(LeakgaugeError, match="and not imia-simba"):
        attack("other", method="imia-simba", reuse=first.path)
    (cut := first.path / "replies.safetensors").write_bytes(cut.read_bytes()[:-1])
    with pytest.raises(LeakgaugeError, match=r"replies\.safetensors is missing or damaged"):
        attack("other", reuse=first.path)
