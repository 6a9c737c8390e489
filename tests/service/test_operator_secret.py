"""Whatever depends on membership needs the operator's secret, also with no configuration."""

import os
import stat
from pathlib import Path
from urllib.error import HTTPError

import grpc
import pytest
from prometheus_client.parser import text_string_to_metric_families
from rich.console import Console
from typer.testing import CliRunner

from e2e.processes import own_channel
from helpers import fetch
from leakgauge import RemoteTarget
from leakgauge_models.data import load_data
from leakgauge_proto import calls
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.prediction_pb2_grpc import PredictionServiceStub
from leakgauge_proto.tensors import encode
from leakgauge_service.cli import app
from leakgauge_service.monitor import terminal_view

Code = grpc.StatusCode
APP_KEY = {"client": "app", "key": "a" * 16, "scopes": ["score"]}
OWNER_KEY = {"client": "owner", "key": "o" * 16, "scopes": ["operator"]}


@pytest.fixture
def members(world):
    return load_data(world.target / "members.npz").inputs()


def call(service, method, key=None, **fields):
    """The reply to a caller who has no access to the operator's files, or its status."""
    headers = [(calls.KEY_HEADER, f"Bearer {key}")] if key else []
    with own_channel(service.address) as channel:
        request = getattr(wire, f"{method}Request")(**fields)
        try:
            return getattr(PredictionServiceStub(channel), method)(request, 60, headers)
        except grpc.RpcError as error:
            return error.code()


def samples(text):
    """Each sample of leakgauge's own, but for those that are times."""
    return {
        (sample.name, *sorted(sample.labels.items())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("leakgauge_")
        and "seconds" not in sample.name
        and not sample.name.endswith("_created")
    }


def run(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def test_a_caller_sees_the_same_metrics_whether_it_sent_members_or_others(world, serve, members):
    seen = []
    for inputs in (members[:20], load_data(world.auxiliary).inputs()[:20]):
        service = serve(world.target)
        call(service, "Score", inputs=encode(inputs))
        seen.append(samples(fetch(service.metrics_url)))
    assert seen[0] == seen[1]
    assert seen[0]["leakgauge_queries_total", ("client", "anonymous"), ("endpoint", "score")] == 20
    assert seen[0]["leakgauge_membership_visible",] == 0


def test_a_caller_cannot_read_exposure_or_blocks_or_lift_its_own_block(world, serve, members):
    service = serve(world.target, enforce={"training_records": True})
    assert call(service, "Score", inputs=encode(members)).blocked
    for key in (None, "a-guess-at-the-secret"):
        assert call(service, "Exposure", key) is Code.PERMISSION_DENIED
        assert call(service, "Blocks", key) is Code.PERMISSION_DENIED
        assert call(service, "Lift", key, client="anonymous") is Code.PERMISSION_DENIED
    assert call(service, "Score", inputs=encode(members[:1])) is Code.PERMISSION_DENIED
    assert "blocked" not in fetch(service.metrics_url).replace("and blocks", "")
    assert "anonymous" in run("blocks", "--target", service.address)
    assert "is lifted" in run("lift", "anonymous", "--target", service.address)


def test_the_users_own_commands_find_the_secret_in_a_private_file(world, serve, members):
    service = serve(world.target)
    call(service, "Score", inputs=encode(members[:37]))
    file, metrics = service.secret_file, service.metrics_url.split("/")[2]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
    with RemoteTarget(service.address) as remote:
        assert remote.exposure("").training_record_hits == 37
    assert "training-records" in run("watch", "--once", "--metrics", metrics)
    shown = samples(fetch(service.metrics_url, authorization=f"Bearer {file.read_text()}"))
    assert shown["leakgauge_membership_visible",] == 1
    with pytest.raises(HTTPError, match="401"):
        fetch(service.metrics_url, authorization="Bearer a-guess-at-the-secret")
    serve.stop_all()
    assert not file.exists()


def test_watch_without_the_secret_does_not_look_like_all_clear(world, serve, members):
    service = serve(world.target)
    call(service, "Score", inputs=encode(members[:37]))
    service.secret_file.unlink()
    view = run("watch", "--once", "--metrics", service.metrics_url.split("/")[2])
    assert "alarms and blocks are hidden" in view and "No alarm" not in view
    assert view.count("?") == 5


def test_each_service_has_its_own_secret_which_is_offered_only_on_loopback(world, serve):
    from leakgauge_models.common.token_files import find_token

    first, second = serve(world.target), serve(world.target)
    assert call(second, "Blocks", find_token(first.address)) is Code.PERMISSION_DENIED
    assert find_token(first.address.replace("127.0.0.1", "models.example")) is None


def test_with_keys_the_secret_is_for_the_operators_calls_alone(world, serve, members):
    service = serve(world.target, keys=[APP_KEY])
    secret = service.secret_file.read_text()
    assert call(service, "Blocks", secret) == wire.BlocksResponse()
    assert call(service, "Score", secret, inputs=encode(members[:1])) is Code.PERMISSION_DENIED
    with pytest.raises(HTTPError, match="401"):
        fetch(service.metrics_url, authorization=f"Bearer {APP_KEY['key']}")


def test_configured_secrets_replace_the_one_that_is_made(world, serve):
    service = serve(world.target, keys=[APP_KEY, OWNER_KEY], metrics_token="t" * 16)
    assert service.secret_file is None
    for secret in ("t" * 16, OWNER_KEY["key"]):
        shown = samples(fetch(service.metrics_url, authorization=f"Bearer {secret}"))
        assert shown["leakgauge_membership_visible",] == 1
    assert call(service, "Blocks", "t" * 16) is Code.UNAUTHENTICATED


def test_a_private_service_answers_only_its_own_user(world, serve, members):
    service, inputs = serve(world.target, private=True), encode(members[:2])
    assert call(service, "Score", inputs=inputs) is Code.UNAUTHENTICATED
    reply = call(service, "Score", service.secret_file.read_text(), inputs=inputs)
    assert reply.probabilities.shape[0] == 2


def test_a_user_whose_home_cannot_be_written_still_gets_the_secret(
    world, serve, tmp_path, monkeypatch
):
    (home := tmp_path / "home").write_text("a file, so that no folder can be made in it")
    monkeypatch.setenv("XDG_STATE_HOME", str(home))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    service = serve(world.target)
    assert service.secret_file.parent == Path(tmp_path, f"leakgauge-{os.getuid()}")
    assert "No client is blocked" in run("blocks", "--target", service.address)
    # Someone else could have put a file there.
    service.secret_file.parent.chmod(0o777)
    assert serve(world.target).secret_file is None


@pytest.mark.parametrize("width", [40, 80, 120])
def test_watch_shows_a_block_and_an_alarm_in_a_terminal_of_any_width(world, serve, members, width):
    service = serve(world.target, enforce={"training_records": True}, limits={"quota": 10**9})
    call(service, "Score", inputs=encode(members))
    address = service.metrics_url.split("/")[2]
    scraped, summary = terminal_view._scrape(address, None), terminal_view._summary(address, None)
    with (console := Console(width=width)).capture() as shown:
        console.print(terminal_view._view(scraped, scraped, summary, 1, width))
    assert "BLOCKED" in shown.get() and "training-records" in shown.get()
    assert width == 40 or "anonymous" in shown.get()


def test_a_spent_quota_still_shows_after_a_restart(world, serve, members, tmp_path):
    settings = {"log": tmp_path / "log", "limits": {"quota": 20}}
    call(serve(world.target, **settings), "Score", inputs=encode(members[:20]))
    serve.stop_all()
    shown = samples(fetch(serve(world.target, **settings).metrics_url))
    assert shown["leakgauge_quota_remaining", ("client", "anonymous")] == 0
