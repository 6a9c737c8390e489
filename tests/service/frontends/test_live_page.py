"""The live page's routes, over plain HTTP. tests/e2e/test_browser.py has the page itself."""

import io
import socket
import ssl
import time

import httpx
import pytest

from leakgauge_models.common.token_files import find_token, page_link
from leakgauge_models.data import load_data
from leakgauge_service.config import ServiceConfig
from leakgauge_service.frontends.live_page.figures import LISTED_CLIENTS, MAX_CHARTED
from leakgauge_service.frontends.metrics import page_url
from leakgauge_service.log.query_log import Entry, open_log, read_entries
from leakgauge_service.monitor.counts import Counts
from leakgauge_service.refusals import Outcome
from sending import send
from servers.real import certificate

APP_KEY = {"client": "app", "key": "a" * 16, "scopes": ["score"]}
OWNER_KEY = {"client": "owner", "key": "o" * 16, "scopes": ["operator"]}
TOKEN = "t" * 16
BLOCKING = {"enforce": {"training_records": True}}


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def members(world):
    return load_data(world.target / "members.npz").inputs()


def ask(service, path, secret=None, method="GET", **parameters):
    headers = {"Authorization": f"Bearer {secret}"} if secret else {}
    url = service.page_url + path
    return httpx.request(method, url, params=parameters, headers=headers, trust_env=False)


def figures(service, **parameters):
    while True:
        shown = ask(service, "figures", service.core.access.secret, **parameters).json()
        if shown["is_complete"]:
            return shown


def test_only_the_operator_sees_anything(world, serve, members):
    service = serve(world.target, keys=[APP_KEY], **BLOCKING)
    send(service, members, key=APP_KEY["key"])
    page = ask(service, "", service.secret_file.read_text())
    assert page.status_code == 200 and "set-cookie" not in page.headers
    assert "unsafe" not in page.headers["content-security-policy"]
    for secret in (None, "a-guess-at-the-secret", APP_KEY["key"]):
        refused = ask(service, "", secret)
        assert (refused.status_code, refused.text) == (401, page.text)
        assert ask(service, "figures", secret).json() == {
            "error": "the operator's secret is needed"
        }
        assert ask(service, "summary", secret).status_code == 401
        assert ask(service, "lift", secret, "POST", client="app").status_code == 401
    assert ask(service, "lift", service.core.access.secret, client="app").status_code == 405
    assert list(service.core.monitor.blocks()) == ["app"]


@pytest.mark.parametrize(
    ("settings", "secret", "may_lift"),
    [
        ({}, None, True),
        ({"metrics_token": TOKEN}, None, True),
        ({"metrics_token": TOKEN}, TOKEN, False),
        ({"metrics_token": TOKEN, "keys": [APP_KEY, OWNER_KEY]}, TOKEN, False),
        ({"metrics_token": TOKEN, "keys": [APP_KEY, OWNER_KEY]}, OWNER_KEY["key"], True),
        # The secret that the service makes then stands in only for the metrics' token.
        ({"keys": [APP_KEY, OWNER_KEY]}, None, False),
    ],
)
def test_only_a_secret_that_may_call_lift_lifts(world, serve, members, settings, secret, may_lift):
    service = serve(world.target, **settings, **BLOCKING)
    secret = secret or service.secret_file.read_text()
    send(service, members, "app", APP_KEY["key"])
    assert ask(service, "figures", secret).json()["may_lift"] is may_lift
    reply = ask(service, "lift", secret, "POST", client="app")
    assert reply.status_code == (200 if may_lift else 403)
    assert list(service.core.monitor.blocks()) == ([] if may_lift else ["app"])
    *_, last = read_entries(service.core.log.path)
    assert (last["endpoint"], last["block"]) == ("lift", "lifted app" if may_lift else "")


def test_members_exposed_are_the_monitors_own_also_after_a_restart(world, serve, members, tmp_path):
    settings = {"log": tmp_path / "log", "monitor": {"risk": str(world.refs)}}
    send(serve(world.target, **settings), members[:100], "probe")
    serve.stop_all()
    service = serve(world.target, **settings)
    send(service, members[50:200], "probe")
    shown = figures(service)
    (client,) = shown["clients"]
    assert (client["queries"], client["matches"]) == (250, 250)
    exposed = service.core.monitor.members_exposed()["probe"]
    assert client["members_exposed"] == pytest.approx(exposed) and exposed > 1
    ((_, steps),) = shown["steps"]
    assert sum(step["members_exposed"] for step in steps) == pytest.approx(exposed)


def test_members_exposed_cover_a_client_whose_entries_are_gone(world, serve, members, tmp_path):
    """Its matches were made before there were risks, so only the monitor can weigh them."""
    send(serve(world.target, log=tmp_path / "log", **BLOCKING), members[:20], "probe")
    serve.stop_all()
    settings = {"retention_days": 1e-9, "monitor": {"risk": str(world.refs)}}
    service = serve(world.target, log=tmp_path / "log", **settings)
    exposed = service.core.monitor.members_exposed()["probe"]
    shown = figures(service)
    assert exposed > 0 and shown["most_exposing"] == ["probe", exposed]
    assert [(each["queries"], each["members_exposed"]) for each in shown["clients"]] == [
        (0, exposed)
    ]


def test_all_clients_together_expose_their_sum_but_no_more_than_everyone(world, serve, members):
    service = serve(world.target, monitor={"risk": str(world.refs)})
    for number in range(LISTED_CLIENTS + 5):
        send(service, members[5 * number : 5 * number + 5], f"key-{number}")
    together = figures(service)["service"]["exposed_together"]
    send(service, members[: 5 * (LISTED_CLIENTS + 5)], "the-same-alone")
    assert together == pytest.approx(service.core.monitor.members_exposed()["the-same-alone"])
    send(service, members, "everyone")
    everyone = service.core.monitor.members_exposed()["everyone"]
    assert figures(service)["service"]["exposed_together"] == pytest.approx(everyone)


@pytest.mark.parametrize(("each", "together"), [(150, 450), (400, 500), (1000, 1000)])
def test_what_an_earlier_model_exposed_is_capped_by_the_members_and_not_by_their_risks(
    world, serve, tmp_path, each, together
):
    with open_log(tmp_path / "log") as log:
        for client in "abc":
            counts = {client: str(Counts(members_exposed=each))}
            log.append(Entry("score", 1.0, client, rows=2000, counts=counts))
    service = serve(world.target, log=tmp_path / "log", monitor={"risk": str(world.refs)})
    assert figures(service)["service"]["exposed_together"] == together


@pytest.mark.parametrize(("answered_ago", "are_over"), [(400, False), (290, False), (10, True)])
def test_failures_are_the_services_own_and_end_only_with_answers(
    world, serve, tmp_path, answered_ago, are_over
):
    now = time.time()
    with open_log(tmp_path / "log") as log:
        log.append(Entry("score", now - 5000, "app", outcome=Outcome.MODEL_FAILED))
        log.append(Entry("score", now - 300, "app", outcome=Outcome.LIMITS_AWAY))
        log.append(Entry("score", now - 200, "app", outcome=Outcome.RATE_LIMITED))
        log.append(Entry("score", now - answered_ago, "app", rows=1))
        log.append(Entry("describe", now, "app"))
    shown = figures(serve(world.target, log=tmp_path / "log"))
    assert shown["clients"][0]["refusals"] == 3
    assert shown["failures"] == {
        "seconds": 900,
        "requests": 3,
        "causes": {"Redis was away": 1},
        "latest": now - 300,
        "are_over": are_over,
    }


def test_a_crowd_of_names_neither_swells_the_reply_nor_hides_a_client(world, serve, tmp_path):
    with open_log(tmp_path / "log") as log:
        log.append(Entry("score", 1.0, "quiet", rows=9, training_record_near_matches=9))
        log.append(Entry("score", 2.0, "loud", rows=1, alarms={"near-duplicates": 1}))
        for number in range(3000):
            log.append(Entry("score", 3.0, f"crowd-{number}", rows=100))
    service = serve(world.target, log=tmp_path / "log")
    shown = figures(service)
    names = [client["name"] for client in shown["clients"]]
    assert names[:2] == ["loud", "quiet"] and len(names) == LISTED_CLIENTS + 1
    assert shown["has_more_clients"] and len(shown["steps"]) == MAX_CHARTED
    found = figures(service, prefix="crowd-1234")
    assert [client["name"] for client in found["clients"]] == ["crowd-1234"]
    assert not found["has_more_clients"]


def test_with_a_certificate_the_port_answers_https_and_still_http(world, serve, tmp_path):
    own, key = certificate(tmp_path, "service")
    service = serve(world.target, tls={"certificate": own, "key": key})
    encrypted = service.page_url.replace("http:", "https:")
    headers = {"Authorization": f"Bearer {service.secret_file.read_text()}"}
    trusting = ssl.create_default_context(cafile=own)
    with httpx.Client(headers=headers, verify=trusting, trust_env=False) as client:
        assert client.get(f"{encrypted}figures").json()["may_lift"]
        assert b"plotly.js" in client.get(f"{encrypted}static/plotly.min.js").content
        assert "leakgauge_membership_visible 1" in client.get(service.metrics_url).text
    assert page_url("0.0.0.0:1", service.core.config) == f"https://{socket.gethostname()}:1/"
    assert page_url("10.0.0.2:1", ServiceConfig()) == "http://10.0.0.2:1/"


def test_only_a_terminal_is_given_a_secret_and_never_a_configured_one(world, serve):
    url = serve(world.target).page_url
    assert page_link(url, Terminal()) == f"{url}#secret={find_token(url.split('/')[2])}"
    assert page_link(url, io.StringIO()) == url
    url = serve(world.target, keys=[OWNER_KEY], metrics_token=TOKEN).page_url
    assert page_link(url, Terminal()) == url
