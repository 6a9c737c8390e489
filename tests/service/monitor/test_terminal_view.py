"""What `leakgauge-service watch` prints of a real service."""

import pytest
from typer.testing import CliRunner

from leakgauge_models.data import load_data
from leakgauge_service.cli import app
from leakgauge_service.frontends.live_page.figures import LISTED_ALARMS
from leakgauge_service.log import history
from leakgauge_service.log.query_log import Entry, open_log
from leakgauge_service.monitor import metrics
from sending import send


@pytest.fixture
def members(world):
    return load_data(world.target / "members.npz").inputs()


def watch(service):
    """Returns the words of each line by its first word, and the whole text."""
    address = service.metrics_url.split("/")[2]
    text = CliRunner().invoke(app, ["watch", "--once", "--metrics", address]).stdout
    lines = [line.split() for line in text.splitlines() if line.strip()]
    return {words[0]: words[1:] for words in lines}, " ".join(text.split())


def test_alarms_and_members_exposed_outlast_a_restart(world, serve, members, tmp_path):
    settings = {"log": tmp_path / "log", "monitor": {"risk": str(world.refs)}}
    service = serve(world.target, **settings)
    send(service, members[:1], "patient")
    send(service, members[1:100], "probe")
    send(service, load_data(world.auxiliary).inputs()[:30], "clinic")
    exposed = service.core.monitor.members_exposed()
    serve.stop_all()
    rows, text = watch(serve(world.target, **settings))
    assert (rows["probe"][0], rows["probe"][-1]) == ("training-records", f"{exposed['probe']:.0f}")
    assert (rows["patient"][0], rows["patient"][-1]) == ("0", "<1")
    assert (rows["clinic"][0], rows["clinic"][-1]) == ("0", "0")
    assert f"together, as an upper bound: {sum(exposed.values()):.0f}." in text


def test_once_waits_for_the_oldest_alarm_of_a_long_log(world, serve, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "ROWS_AT_ONCE", 10)
    monkeypatch.setattr(history, "_SECONDS_AN_UPDATE", -1)
    with open_log(tmp_path / "log") as log:
        log.append(Entry("score", 1.0, "probe", rows=9, alarms={"volume": 1, "all-clients": 2}))
        for _ in range(50):
            log.append(Entry("score", 2.0, "clinic", rows=1))
    rows, _ = watch(serve(world.target, log=tmp_path / "log"))
    assert (rows["probe"][0], rows["_all"][0]) == ("volume", "all-clients")


def test_an_alarm_that_a_crowd_pushes_out_is_no_all_clear(world, serve, members, tmp_path):
    with open_log(tmp_path / "log") as log:
        for number in range(LISTED_ALARMS + 1):
            log.append(Entry("score", number, f"c{number}", rows=9, alarms={"volume": 1}))
    service = serve(world.target, log=tmp_path / "log")
    send(service, members[:1], "c0")
    rows, text = watch(service)
    assert (rows["c0"][0], rows["c1"][0]) == ("?", "volume")
    assert "the log has too many to list" in text


def test_a_client_with_no_label_of_its_own_has_no_zeros(world, serve, members, monkeypatch):
    monkeypatch.setattr(metrics, "MAX_CLIENT_LABELS", 1)
    service = serve(world.target, monitor={"risk": str(world.refs)})
    send(service, members[:1], "clinic")
    send(service, members[:100], "probe")
    rows, _ = watch(service)
    assert (rows["probe"][0], set(rows["probe"][1:])) == ("training-records", {"?"})


def test_a_withdrawn_estimate_is_not_shown_and_has_its_reason(world, serve, members):
    service = serve(world.target, monitor={"risk": str(world.refs)})
    send(service, members[:100], "probe")
    service.core.monitor.design.withdraw_risks("Its answers differ")
    rows, text = watch(service)
    assert rows["probe"][-2:] == ["100", "–"]
    assert "members exposed are not estimated. Its answers differ" in text
    assert "only with monitor.risk" not in text and "together" not in text


def test_an_operator_is_not_listed_as_a_client(world, serve, members, tmp_path):
    settings = {"log": tmp_path / "log", "limits": {"quota": 20}}
    service = serve(world.target, **settings)
    send(service, members[:1], "clinic")
    assert CliRunner().invoke(app, ["blocks", "--target", service.address]).exit_code == 0
    rows, _ = watch(service)
    assert "clinic" in rows and "operator" not in rows
    serve.stop_all()
    rows, _ = watch(serve(world.target, **settings))
    assert "clinic" in rows and "operator" not in rows
