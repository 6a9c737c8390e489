from itertools import count

import numpy as np
import pytest

import leakgauge
from helpers import strict_json
from leakgauge import LeakgaugeError
from leakgauge.methods import first_options
from leakgauge.targets.errors import Refused

UNWATCHED = {"near_duplicates": False, "training_records": False}


class Interrupted(leakgauge.RemoteTarget):
    """Ctrl-C comes once the service has answered `after` requests, with that reply unread."""

    after, in_flight = 0, frozenset()

    def request(self, *asked):
        pending = super().request(*asked)
        self.in_flight |= {pending}

        def finish():
            self.in_flight -= {pending}
            reply, self.after = pending(), self.after - 1
            if self.after == 0:
                for other in self.in_flight:
                    other()  # or closing the channel might cancel it before it is charged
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


@pytest.mark.parametrize(
    ("method", "lost"), [("lira", 10), ("label-probe", 10), ("imia-pgd", 20), ("label-walk", 20)]
)
def test_twice_interrupted_gives_the_same_and_pays_only_for_what_was_in_flight(
    world, serve, tmp_path, method, lost
):
    running = serve(world.target, limits={"max_rows": 10}, monitor=UNWATCHED)
    given = {"method": method, "references": world.refs, "top": 80, "rehearsals": 40, "fpr": "10%"}
    for after in (3, 2):
        interrupt(running, after, out=tmp_path / "run", **given)
    run = leakgauge.attack(running.address, out=tmp_path / "run", **given)
    assert run.exposure.queries == paid(running) == run.cost.queries + 2 * lost
    assert run.cost.unconfirmed_queries == 2 * lost and run.cost.requests == run.exposure.requests
    whole = leakgauge.attack(running.address, out=tmp_path / "whole", **given)
    assert (run.path / "scores.csv").read_text() == (whole.path / "scores.csv").read_text()


def test_a_run_that_waited_for_an_alarm_goes_on_after_it(world, running, tmp_path):
    given = {"method": "imia-pgd", "data": world.data, "top": 60}
    for after in (5, 100):
        interrupt(running, after, out=tmp_path / "run", **given)
    run = leakgauge.attack(running.address, out=tmp_path / "run", **given)
    assert run.exposure.alarms and paid(running) == run.cost.queries + run.cost.unconfirmed_queries
    whole = leakgauge.attack(leakgauge.LocalTarget(world.target), out=tmp_path / "whole", **given)
    np.testing.assert_allclose(run.scores, whole.scores, atol=1e-3)


def test_a_refusal_with_another_request_in_flight_loses_no_reply(world, serve, tmp_path):
    class Refusing(leakgauge.RemoteTarget):
        def request(self, endpoint, inputs, labels, traffic):
            if next(numbers) == 4:
                return refuse
            return super().request(endpoint, inputs, labels, traffic)

    def refuse():
        raise Refused("not now")

    running, numbers = serve(world.target, limits={"max_rows": 10}, monitor=UNWATCHED), count(1)
    given = {"method": "imia-pgd", "data": world.data, "top": 60, "out": tmp_path / "run"}
    with Refusing(running.address) as target, pytest.raises(LeakgaugeError, match="not now"):
        leakgauge.attack(target, **given)
    assert paid(running) == 40 == strict_json(tmp_path / "run/run.json")["cost"]["queries"]
    run = leakgauge.attack(running.address, **given)
    assert (len(run.ids), run.cost.queries, run.cost.unconfirmed_queries) == (60, paid(running), 0)


@pytest.mark.parametrize("method", ["imia-pgd", "imia-hsja"])
def test_a_search_begun_as_in_the_first_release_goes_on_that_way(
    world, running, tmp_path, monkeypatch, method
):
    given = {"method": method, "references": world.refs, "top": 30, "rehearsals": 0}
    given |= {"options": {"iterations": 1}, "out": tmp_path / "run"}
    with monkeypatch.context() as patch:
        patch.setattr("leakgauge.runs.plan.BySearch", type(None))
        interrupt(
            running,
            40 if method == "imia-hsja" else 3,
            **given | {"options": given["options"] | first_options(method)},
        )
    run = leakgauge.attack(running.address, **given)
    assert paid(running) == run.cost.queries + run.cost.unconfirmed_queries
    assert run.cost.unconfirmed_queries <= 10 and (run.scores % 1 == 0).all()
    assert "paper's plain count" in " ".join(
        leakgauge.report([run.path], out=tmp_path / "report").text.split()
    )


@pytest.mark.parametrize("method", ["loss", "imia-pgd"])
def test_a_budget_counts_what_was_in_flight(world, serve, tmp_path, method):
    running = serve(world.target, limits={"max_rows": 10}, monitor=UNWATCHED)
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
