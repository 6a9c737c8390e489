"""A careful client: disguise, repeats, cover and several keys."""

import numpy as np
import pytest
from typer.testing import CliRunner

import leakgauge
from helpers import Linear
from leakgauge.cli import app
from leakgauge.evaluation.leakage import first_alarm, found_at
from leakgauge.evaluation.metrics import auc
from leakgauge.references import ReferenceFolder, References
from leakgauge.targets import BudgetedTarget, ModelTarget
from leakgauge.targets.base import Alarm
from leakgauge.targets.client_pool import _Client
from leakgauge.targets.padding import padded
from leakgauge.targets.remote.service import ServiceTransport
from leakgauge_models.inputs import Disguise
from leakgauge_models.tasks import Disclosure
from leakgauge_service.frontends.operator_calls import Operator


def found(world, run):
    return found_at(run, world.member(run.ids))


@pytest.mark.parametrize("disguise", ["pixel", "Brightness = 0.9, noise=0.02"])
def test_a_disguise_hides_from_exact_matches_and_not_from_near_ones(
    world, serve, watched, attack, disguise
):
    plain, hidden = (
        attack(serve(world.target).address, disguise=each) for each in (None, disguise)
    )
    assert hidden.exposure.training_record_near_matches == 0 and not hidden.exposure.alarms
    assert len(found(world, hidden)) >= 0.8 * len(found(world, plain)) > 30
    seen = attack(watched(), disguise=disguise)
    assert seen.exposure.training_record_hits == 0
    assert (found(world, seen) < first_alarm(seen)).sum() <= 10
    assert seen.manifest.data_fingerprint == plain.manifest.data_fingerprint


def test_references_get_the_very_input_that_the_target_does(world, attack):
    references = References.load(ReferenceFolder(world.refs))
    model, disguised = references.models[0].load(), references.queried_as(Disguise(noise=0.2), 1, 0)
    run = attack(
        ModelTarget(model), method="loss", ranking="random", top=None, disguise="noise=0.2"
    )
    order = np.argsort(run.ids)[np.argsort(np.argsort(world.candidates.ids))]
    own = disguised.models[0]
    np.testing.assert_allclose(-run.scores[order], own.task.loss(own.all_signals), 1e-3, 1e-5)
    assert not np.allclose(own.all_signals, references.models[0].all_signals, atol=1)


def test_repeats_average_noise_away_and_are_charged(world, serve, attack):
    address = serve(world.target, disclosure={"noise": 5}).address
    once, repeated = (attack(address, repeats=each) for each in (1, 32))
    assert repeated.cost.queries == repeated.exposure.queries == 32 * 200 == repeated.decided_at[-1]
    aucs = [auc(run.scores, world.member(run.ids)) for run in (once, repeated)]
    assert aucs[1] > aucs[0] + 0.05
    assert (repeated.flagged & ~world.member(repeated.ids)).sum() <= 18
    with pytest.raises(leakgauge.LeakgaugeError, match="no replies to reuse"):
        attack(address, reuse=repeated.path)


def test_averaged_logits_have_the_deviation_that_theory_gives():
    wire = BudgetedTarget(ModelTarget(Linear([1.0]), Disclosure(noise=2)))
    inputs, target = np.ones((2000, 1), np.float32), padded(wire, 25)
    margins = -np.diff(np.log(target.ask("score", inputs)[0]))
    assert (margins.mean(), margins.std()) == pytest.approx((1, 2 * 2**0.5 / 5), rel=0.06)
    assert (target.ask("label", inputs)[0] == 0).mean() > 0.9 and wire.queries == 100_000


def test_cover_is_charged_and_delays_the_alarm_and_changes_no_score(world, watched, attack):
    plain = attack(watched(), top=40)
    covered = attack(
        watched(limits={"max_rows": 77}), top=40, cover=world.auxiliary, cover_ratio=149
    )
    np.testing.assert_allclose(covered.scores, plain.scores, rtol=1e-3, atol=1e-3)
    assert covered.cost.queries == covered.exposure.queries == 6000 and {*covered.queries} == {150}
    # The 600 records do not last, and what is made in their place repeats nothing.
    assert first_alarm(plain) <= 40 and not covered.exposure.alarms


def test_a_budget_and_an_estimate_count_every_extra_query(world, serve, attack):
    address, tactics = serve(world.target).address, {"repeats": 2, "cover": world.auxiliary}
    estimate = leakgauge.estimate(address, references=world.refs, method="lira", top=200, **tactics)
    assert (estimate.least_queries, estimate.most_queries) == (4000, 4000)
    run = attack(address, budget=1010, **tactics)
    assert (len(run.ids), run.cost.queries, run.manifest.stopped_by) == (50, 1000, "budget")


@pytest.mark.parametrize("method", ["label-probe", "label-walk", "imia-pgd", "quantile"])
def test_other_methods_take_all_the_tactics(world, serve, attack, method):
    tactics = {"disguise": "brightness=0.9", "repeats": 2, "cover_ratio": 1, "clients": 2}
    options = {"imia-pgd": {"iterations": 3}, "quantile": {"records": 20}}.get(method)
    given = {"method": method, "top": 8, "rehearsals": 0, "options": options}
    run = attack(serve(world.target).address, **given, **tactics)
    assert len(run.ids) == 8 and run.cost.queries == run.exposure.queries
    assert run.cost.queries == run.queries.sum() + run.cost.setup_queries and not any(
        run.queries % 4
    )


def test_many_clients_pass_their_own_alarms_and_not_the_one_over_all(world, watched, attack):
    alone, spread = attack(watched()), attack(watched(), clients=50)
    assert [(a.rule, a.query_number) for a in spread.exposure.alarms] == [
        ("all-clients", first_alarm(alone))
    ]
    assert spread.exposure.queries == 200 and spread.ids.tolist() == alone.ids.tolist()
    assert not attack(watched(monitor={"all_clients": False}), clients=50).exposure.alarms


@pytest.mark.usefixtures("noiseless_block")
def test_each_key_has_its_own_quota_and_block(watched, attack):
    keys = [{"client": n, "key": n * 16, "scopes": ["score", "operator"]} for n in "abc"]
    more = {"api_key": "a" * 16, "more_keys": f"{'b' * 16} {'c' * 16}"}
    with leakgauge.RemoteTarget(watched(keys=keys, limits={"quota": 25}), **more) as remote:
        with pytest.raises(leakgauge.LeakgaugeError, match="has 3"):
            attack(remote, clients=4)
        run = attack(remote, clients=3)
    assert (run.cost.queries, run.manifest.stopped_by) == (75, "quota")
    with leakgauge.RemoteTarget(
        watched(keys=keys, enforce={"training_records": True}), **more
    ) as remote:
        run = attack(remote, clients=3, top=500)
    assert len(run.exposure.blocks) == 3 and run.manifest.stopped_by == "block"
    assert run.exposure.blocks[-1].query_number == run.cost.queries == len(run.ids)


def test_an_interrupted_careful_run_goes_on(world, watched, attack, tmp_path, monkeypatch):
    tactics = {"disguise": "noise=0.02", "cover_ratio": 4, "clients": 3}
    whole, address, sent = attack(watched(), **tactics), watched(), []
    request = ServiceTransport.request

    def failing(*given):
        sent.append(None)
        if len(sent) == 5:
            raise KeyboardInterrupt
        return request(*given)

    monkeypatch.setattr(ServiceTransport, "request", failing)
    with pytest.raises(KeyboardInterrupt):
        attack(address, **tactics, out=tmp_path / "run")
    run = attack(address, **tactics, out=tmp_path / "run")
    np.testing.assert_allclose(run.scores, whole.scores, rtol=1e-3, atol=1e-3)
    assert run.exposure.queries == 1000 and first_alarm(run) == first_alarm(whole)


@pytest.mark.usefixtures("noiseless_block")
def test_a_run_goes_on_though_one_of_its_clients_was_blocked_and_then_lifted(
    watched, attack, tmp_path, monkeypatch
):
    address = watched(enforce={"clients": {"anonymous": {"training_records": True}}})
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("leakgauge.runs.runner.summarise", lambda *_: 1 / 0)
        attack(address, clients=2, out=tmp_path / "run")
    Operator(address, None, False, None).lift("anonymous")
    run = attack(address, clients=2, out=tmp_path / "run")
    assert len(run.ids) == run.exposure.queries == 200


def test_an_alarm_is_numbered_past_a_reply_that_was_lost():
    client = _Client(None, 0, [(0, 10, True), (20, 10, False), (30, 10, True)])
    alarm = Alarm(rule="volume", query_number=15)
    assert [client.in_run(alarm, logged).query_number for logged in (20, 30)] == [35, 21]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--disguise", "smudge=1"], "has no step 'smudge'"),
        (["--disguise", "noise=-1"], "noise"),
        (["--disguise", "noise=0"], "alters nothing"),
        (["--disguise", "cell=1"], "not for images"),
        (["--cover-ratio", "3"], "needs records to send"),
        (["--repeats", "1000", "--cover-ratio", "1000"], "at most 10,000 queries a probe"),
    ],
)
def test_bad_tactics_are_refused_before_any_query(world, serve, tmp_path, flags, message):
    service = serve(world.target)
    words = [
        "--target",
        service.address,
        "--data",
        world.data,
        "--method",
        "loss",
        "--out",
        tmp_path,
    ]
    with pytest.raises(leakgauge.LeakgaugeError, match=message):
        CliRunner().invoke(app, ["attack", *map(str, words), *flags], catch_exceptions=False)
    assert not service.core.log.queries_by_client().get("anonymous")
