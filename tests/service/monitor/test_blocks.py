import sqlite3

import grpc
import httpx
import numpy as np
import pytest
import tritonclient.grpc as triton
from typer.testing import CliRunner

import leakgauge
from e2e.processes import own_channel
from helpers import counter
from leakgauge_models.common import LeakgaugeError
from leakgauge_models.data import load_data
from leakgauge_proto import calls
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.channels import bearer
from leakgauge_proto.prediction_pb2_grpc import PredictionServiceStub
from leakgauge_proto.tensors import encode
from leakgauge_service.cli import app
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import read_entries

pytestmark = pytest.mark.usefixtures("noiseless_block")
ENFORCE = {"training_records": True}
DRY_RUN = {**ENFORCE, "dry_run": True}
KEYS = [
    {"client": name, "key": f"the-example-key-of-{name}", "scopes": scopes}
    for name, scopes in {"guest": ["score", "label", "white-box"], "owner": ["operator"]}.items()
]


@pytest.fixture
def members(world):
    return load_data(world.target / "members.npz").inputs()


@pytest.fixture
def others(world):
    return load_data(world.auxiliary).inputs()


def ask(service, inputs, method="Score", client="guest", **fields):
    headers = [(calls.CLIENT_HEADER, client), *bearer(f"the-example-key-of-{client}")]
    request = getattr(wire, f"{method}Request")(inputs=encode(inputs), **fields)
    with own_channel(service.address) as channel:
        try:
            return getattr(PredictionServiceStub(channel), method)(request, 60, headers)
        except grpc.RpcError as error:
            return error.code()


def answered(reply):
    return reply.probabilities.shape[0], reply.blocked


def operate(service, *words, key="the-example-key-of-owner"):
    flags = ["--target", service.address]
    if service.core.config.keys:
        flags += ["--operator-key", key]
    return CliRunner().invoke(app, [*words, *flags], catch_exceptions=False).stdout


def test_nothing_is_blocked_by_default(world, serve, members):
    assert answered(ask(serve(world.target), members)) == (500, False)


def test_a_request_is_cut_at_the_block_and_an_operator_lifts_it(world, serve, members, others):
    service = serve(world.target, enforce=ENFORCE, keys=KEYS, limits={"quota": 1000})
    assert answered(ask(service, others[:40])) == (40, False)
    assert answered(ask(service, members)) == (24, True)
    assert ask(service, others[:1], "Label") == grpc.StatusCode.PERMISSION_DENIED
    assert service.core.allowances.quota_remaining("guest") == 1000 - 64
    shown = {"near_matches": "training_record_near_matches_total", "blocks": "blocks_total"}
    counts = [counter(service.metrics_url, f"leakgauge_{n}") for n in (*shown.values(), "blocked")]
    assert counts == [24, 1, 1]
    assert counter(service.metrics_url, "leakgauge_requests_total", outcome="blocked") == 1

    assert operate(service, "blocks").split()[1:] == ["training-records", "guest"]
    with pytest.raises(LeakgaugeError, match="PERMISSION_DENIED"):
        operate(service, "lift", "guest", key="the-example-key-of-guest")
    assert "is lifted" in operate(service, "lift", "guest")
    with pytest.raises(LeakgaugeError, match="is not blocked"):
        operate(service, "lift", "guest")
    assert "No client" in operate(service, "blocks")
    assert counter(service.metrics_url, "leakgauge_blocked") == 0
    # Those that it was answered for count only once, and those that were cut off still do.
    assert answered(ask(service, np.concatenate([members[:24], others[40:48]]))) == (32, False)
    assert answered(ask(service, members[24:])) == (32, True)
    logged = [entry["block"] for entry in read_entries(service.core.log.path) if entry["block"]]
    assert logged == ["training-records", "lifted guest", "training-records"]


def test_blocks_and_first_matches_survive_a_restart_and_retention(world, serve, members, tmp_path):
    def restarted():
        serve.stop_all()
        return serve(world.target, log=tmp_path / "log", enforce=ENFORCE, retention_days=1e-9)

    assert answered(ask(restarted(), members[:20])) == (20, False)
    assert answered(ask(restarted(), members[20:])) == (12, True)
    service = restarted()
    assert ask(service, members[:1]) == grpc.StatusCode.PERMISSION_DENIED
    assert counter(service.metrics_url, "leakgauge_blocked", client="guest") == 1
    operate(service, "lift", "guest")
    assert answered(ask(restarted(), members[:32])) == (32, False)


def test_a_request_that_cannot_be_logged_is_not_counted(world, serve, members, monkeypatch):
    def fail(_):
        raise sqlite3.OperationalError("disk is full")

    service = serve(world.target, enforce=ENFORCE)
    with monkeypatch.context() as patch:
        patch.setattr(service.core.log, "append", fail)
        assert ask(service, members) == grpc.StatusCode.UNAVAILABLE
    assert answered(ask(service, members)) == (32, True)
    assert [*read_entries(service.core.log.path)][-1]["alarms"] == "training-records"
    with monkeypatch.context() as patch, pytest.raises(LeakgaugeError, match="UNAVAILABLE"):
        patch.setattr(service.core.log, "append", fail)
        operate(service, "lift", "guest")
    assert "guest" in operate(service, "blocks")


def test_every_route_is_cut_and_an_exempt_client_is_not(world, serve, members):
    service = serve(
        world.target, enforce={**ENFORCE, "clients": {"own": {"training_records": False}}}
    )
    assert answered(ask(service, members, client="own")) == (500, False)
    assert ask(service, members, "Label", "one").labels.shape == [32]
    reply = ask(service, members, "Gradient", "two", labels=encode(np.zeros(500, int)))
    assert reply.blocked and {
        each.shape[0] for each in (reply.logits, reply.loss, reply.gradient)
    } == {32}
    with triton.InferenceServerClient(
        service.address, channel_args=[("grpc.enable_http_proxy", 0)]
    ) as client:
        (tensor := triton.InferInput("input", [*members.shape], "FP32")).set_data_from_numpy(
            members
        )
        with pytest.raises(triton.InferenceServerException, match="PERMISSION_DENIED"):
            client.infer("model", [tensor])
    assert [*service.core.monitor.blocks()] == ["anonymous", "one", "two"]
    assert counter(service.metrics_url, "leakgauge_blocks_total") == 3


def test_a_block_on_near_duplicates_owes_nothing_to_the_training_set(world, serve, members, others):
    tables = {"enforce": {"near_duplicates": True}, "monitor": {"near_duplicates": "5/hour"}}
    with pytest.raises(LeakgaugeError, match="owes nothing to the training set"):
        serve(world.target, **tables)
    service = serve(world.target, ordinary=load_data(world.auxiliary), **tables)
    for client, record in {"one": members[:1], "two": others[:1]}.items():
        assert answered(ask(service, record.repeat(30, axis=0), client=client)) == (7, True)
    operate(service, "lift", "one")
    assert answered(ask(service, members[:1].repeat(6, axis=0), client="one")) == (6, False)


def test_a_run_ends_at_the_block_and_a_blocked_client_is_told_what_to_do(world, serve, tmp_path):
    service = serve(world.target, enforce=ENFORCE)
    given = {"references": world.refs, "method": "lira", "top": 300, "fpr": "5%"}
    run = leakgauge.attack(service.address, **given, out=tmp_path / "run")
    (block,) = run.exposure.blocks
    assert len(run.ids) == run.cost.queries == run.exposure.queries == block.query_number <= 96
    made = leakgauge.report(run, truth=world.truth, out=tmp_path / "report")
    assert (
        made.figures["runs"][0]["blocked_at"] == len(run.ids) and "block ended the run" in made.text
    )
    with leakgauge.RemoteTarget(service.address, client="strict") as remote:
        strict = leakgauge.attack(remote, **given | {"fpr": "0.1%"}, out=tmp_path / "strict")
    assert len(strict.ids) == len(run.ids) and strict.flagged.any()
    for refused in (
        lambda: leakgauge.attack(service.address, **given, out=tmp_path / "again"),
        lambda: leakgauge.traffic(service.address, data=world.auxiliary),
    ):
        with pytest.raises(LeakgaugeError, match="leakgauge-service lift anonymous"):
            refused()
    with leakgauge.RemoteTarget(service.address, client="searcher") as remote:
        given |= {"method": "imia-pgd", "rehearsals": 0}
        search = leakgauge.attack(remote, **given, out=tmp_path / "search")
    assert search.exposure.blocks and search.cost.queries == search.exposure.queries


def test_a_dry_run_shows_who_would_be_blocked_and_answers_in_full(
    world, serve, members, others, caplog
):
    service = serve(world.target, enforce=DRY_RUN, http="127.0.0.1:0")
    assert "None would have been" in operate(service, "blocks")
    plain = serve(world.target)
    assert ask(service, members) == ask(plain, members)
    assert ask(service, members[::-1], "Label") == ask(plain, members[::-1], "Label")
    assert answered(ask(service, others[:200], client="honest")) == (200, False)
    with leakgauge.RemoteTarget(service.address, client="guest") as remote:
        assert remote.describe().enforced_rules == ()
        assert not remote.exposure("").blocks

    heading, line = operate(service, "blocks").splitlines()
    assert heading == "This is a dry run, so no client is blocked. These would have been:"
    assert line.split()[1:] == ["training-records", "guest"]
    assert counter(service.metrics_url, "leakgauge_would_block", client="guest") == 1
    totals = ("would_block", "blocked", "blocks_total")
    assert [counter(service.metrics_url, f"leakgauge_{name}") for name in totals] == [1, 0, 0]
    assert "would_block" not in httpx.get(service.metrics_url).text
    assert caplog.text.count("the training-records rule would have blocked guest") == 1
    address = httpx.URL(service.metrics_url).netloc.decode()
    watched = CliRunner().invoke(app, ["watch", "--once", "--metrics", address])
    assert watched.stdout.count("WOULD BE BLOCKED") == 1

    operate(service, "lift", "guest")
    assert counter(service.metrics_url, "leakgauge_would_block") == 0
    logged = [entry["block"] for entry in read_entries(service.core.log.path) if entry["block"]]
    assert logged == ["would block: training-records", "lifted guest"]


def test_a_dry_run_marks_a_client_where_and_why_the_block_comes(world, serve, members):
    def events(enforce, requests):
        rules = {**enforce, "near_duplicates": True}
        service = serve(
            world.target,
            ordinary=load_data(world.auxiliary),
            enforce=rules,
            monitor={"near_duplicates": "5/hour"},
        )
        for rows in requests:
            ask(service, members[rows])
        blocks = [entry["block"] for entry in read_entries(service.core.log.path)]
        return [(at, block.split()[-1]) for at, block in enumerate(blocks) if block]

    for requests, expected in [
        ([[row] for row in range(70)], (31, "training-records")),
        ([[0] * 7 + [*range(1, 99)]], (0, "near-duplicates")),
        ([[*range(40)] + [0] * 20], (0, "training-records")),
    ]:
        assert events(DRY_RUN, requests) == events(ENFORCE, requests) == [expected]


def test_a_dry_run_neither_makes_a_block_nor_lifts_one(world, serve, members, others, tmp_path):
    def restarted(enforce):
        serve.stop_all()
        return serve(world.target, log=tmp_path / "log", enforce=enforce)

    assert answered(ask(restarted(ENFORCE), members, client="before")) == (32, True)
    service = restarted(DRY_RUN)
    assert answered(ask(service, others[:5], client="before")) == (5, False)
    assert answered(ask(service, members[:64], client="during")) == (64, False)
    assert [*restarted(DRY_RUN).core.monitor.dry_run_blocks()] == ["before", "during"]
    service = restarted(ENFORCE)
    assert ask(service, others[:5], client="before") == grpc.StatusCode.PERMISSION_DENIED
    assert answered(ask(service, others[:64], client="during")) == (64, False)
    assert counter(service.metrics_url, "leakgauge_would_block") == 0


def test_the_near_duplicates_of_a_dry_run_bring_no_block_after_it(world, serve, others, tmp_path):
    def restarted(**enforce):
        serve.stop_all()
        monitor = {"near_duplicates": "5/hour", "near_distance": 0.01}
        enforce["near_duplicates"] = True
        return serve(world.target, log=tmp_path / "log", enforce=enforce, monitor=monitor)

    repeats = others[:1].repeat(30, axis=0)
    assert answered(ask(restarted(dry_run=True), repeats)) == (30, False)
    assert answered(ask(restarted(), repeats)) == (7, True)


def test_a_dry_run_of_no_rule_is_no_all_clear(world, serve):
    service = serve(world.target, enforce={"dry_run": True})
    assert any("has no rule to try" in note for note in service.core.monitor.design.notes)
    assert "would have been" not in operate(service, "blocks")


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"enforce": ENFORCE, "monitor": {"training_records": False}}, "which is off"),
        ({"enforce": {"epsilon": 0}}, "epsilon"),
        ({"enforce": {"clients": {"nobody": ENFORCE}}, "keys": KEYS}, "who has no key"),
        ({"monitor": {"honest_share": "some%"}}, "honest_share"),
        ({"monitor": {"honest_share": 10}}, 'write "10%" or 0.1'),
        ({"monitor": {"risk": True}}, "monitor.risk: write a path, in quotes"),
        ({"enforce": {"dry-run": True}}, "keys have _ between words"),
        ({"monitor": {"training_records": 50}}, "training_records"),
    ],
)
def test_bad_settings_are_named(tables, message):
    with pytest.raises(LeakgaugeError, match=message):
        ServiceConfig.checked(tables)


def test_a_share_may_be_a_percentage():
    assert (
        ServiceConfig.checked({"monitor": {"honest_share": " 2 % "}}).monitor.honest_share == 0.02
    )
