"""The live page in headless Chromium, against real services."""

import os
import pty
import signal
import sqlite3
import threading
import time
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import grpc
import httpx
import pytest
from playwright.sync_api import expect

from e2e.processes import free_port, started
from helpers import BIN, opened
from leakgauge_models.data import load_data
from leakgauge_service.config import ServiceConfig
from leakgauge_service.log.query_log import Entry, open_log, read_entries
from leakgauge_service.models.loading import open_served
from leakgauge_service.models.served_network import ServedNetwork
from sending import send
from servers.scripted import scores, scripted, write_records
from text_models import dataset, sentences

# CI names an environment that has the built wheel, and no extra.
INSTALLED = Path(os.environ.get("WHEEL_BIN", BIN))
BLOCKING = {"enforce": {"training_records": True}}
expect.set_options(timeout=60_000)


@pytest.fixture
def page(browser):
    """A tab that agrees to each question. Its test fails on an error, or a request elsewhere."""
    context = browser.new_context()
    tab, urls, errors = context.new_page(), [], []
    tab.on("request", lambda request: urls.append(request.url))
    tab.on("pageerror", errors.append)
    tab.on("dialog", lambda dialog: dialog.accept())
    tab.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
    yield tab
    context.close()
    # The policy refuses Plotly's styles for maps.
    assert not [error for error in errors if "Applying inline style" not in str(error)]
    assert len({url.split("/")[2] for url in urls}) == 1


@pytest.fixture
def members(world):
    return load_data(world.target / "members.npz").inputs()


def open_page(page, service):
    page.goto(f"{service.page_url}#secret={service.secret_file.read_text()}")
    expect(page.locator("#connection")).to_contain_text("Live")


def row(page, client):
    return page.locator("#clients tr").filter(has_text=client)


def line_ends_at(page, chart, value):
    """Waits until the first line of a chart ends at this value, and gives all its values."""
    values = f"document.getElementById('{chart}-chart').data?.[0]?.y"
    page.wait_for_function(f"() => Math.abs({values}?.at(-1) - {value}) < 1e-6", timeout=60_000)
    return page.evaluate(f"() => {values}")


def test_an_operator_signs_in_watches_and_lifts_by_keyboard(world, serve, page, members):
    risk = {"risk": str(world.refs)}
    service = serve(world.target, monitor=risk, limits={"quota": 2000}, **BLOCKING)
    send(service, load_data(world.auxiliary).inputs()[:30], "clinic")
    assert page.goto(service.page_url).status == 401
    expect(page.get_by_label("The operator's secret")).to_be_focused()
    page.keyboard.type("a-guess\n")
    expect(page.locator("#refused")).to_contain_text("does not accept")
    assert "clinic" not in page.content()
    page.keyboard.type(f"{service.secret_file.read_text()}\n")
    expect(row(page, "clinic")).to_contain_text("1,970 of 2,000 queries")
    expect(page.locator("#blocks-tile")).to_contain_text("0 blocked")

    answered = send(service, members, "probe")
    expect(row(page, "probe").locator(".block")).to_contain_text("Blocked by training-records")
    expect(row(page, "probe").locator(".queries")).to_have_text(str(answered))
    expect(row(page, "probe").locator(".alarms")).to_contain_text("training-records")
    page.reload()
    exposed = service.core.monitor.members_exposed()["probe"]
    assert line_ends_at(page, "queries", answered)[0] == 0
    assert line_ends_at(page, "exposure", exposed)[0] == pytest.approx(0, abs=1e-6)
    expect(page.locator("#against-chart .point").first).to_be_visible()
    expect(page.locator(".main-svg").first).to_have_css("position", "absolute")  # Plotly's styles
    shown = row(page, "probe").locator(".exposed").inner_text()
    assert float(shown) == pytest.approx(exposed, abs=0.5)

    row(page, "probe").get_by_role("checkbox").focus()
    page.keyboard.press("Space")
    expect(page.locator("#legend")).to_have_text("clinic")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Lift block on probe")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#events")).to_contain_text("on probe was lifted by operator")
    expect(page.locator("#blocks-tile")).to_contain_text("0 blocked")
    assert [*read_entries(service.core.log.path)][-1]["block"] == "lifted probe"
    assert send(service, members[:1], "probe") == 1
    assert page.context.cookies() == [] and page.evaluate("() => localStorage.length") == 0
    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("#sign-in")).to_be_visible()
    assert "probe" not in page.content()


def test_a_dry_run_without_risk_says_what_it_does_not_do(world, serve, page, members):
    service = serve(world.target, enforce={"training_records": True, "dry_run": True})
    send(service, members[:300], "probe")
    open_page(page, service)
    assert page.url == service.page_url
    expect(page.locator("#blocks-tile")).to_contain_text("dry run, which blocks nobody")
    expect(row(page, "probe")).to_contain_text("Would be blocked by training-records")
    expect(page.locator("#exposed-tile")).to_contain_text("Set monitor.risk")
    expect(row(page, "probe").locator(".number")).to_contain_text(["300", "300", "not estimated"])
    expect(page.locator("#recitations-heading")).to_be_hidden()
    line_ends_at(page, "exposure", 300)
    expect(page.locator("figcaption").last).to_have_text("Matches against queries")
    page.get_by_role("button", name="Clear mark on probe").click()
    expect(page.locator("#blocks-tile")).to_contain_text("0 would be blocked")


def test_a_language_model_has_a_column_of_recitations(language, serve, page, tmp_path):
    with open_log(tmp_path / "log") as log:
        log.append(Entry("generate", time.time(), "probe", rows=9, recitations=7))
    service = serve(opened(language / "tuned"), dataset(sentences(20)), log=tmp_path / "log")
    open_page(page, service)
    expect(page.locator("#recitations-heading")).to_be_visible()
    expect(row(page, "probe").locator(".recitations:visible")).to_have_text("7")


def test_an_attack_over_many_names_is_added_up_until_the_estimate_is_withdrawn(
    world, serve, page, members
):
    service = serve(world.target, monitor={"risk": str(world.refs)})
    for number in range(10):
        send(service, members[number::10], f"z-{number}")
    open_page(page, service)
    exposed = service.core.monitor.members_exposed()
    most = max(exposed, key=exposed.get)
    tile = page.locator("#exposed-tile")
    expect(tile.locator("strong")).to_have_text(f"Up to about {sum(exposed.values()):.0f}")
    expect(tile).to_contain_text("upper bound")
    expect(tile).to_contain_text(f"one client is about {exposed[most]:.0f}, for {most}.")

    service.core.monitor.design.withdraw_risks("Its answers differ")
    expect(tile.locator("strong")).to_have_text("Not estimated")
    expect(tile).to_contain_text("Its answers differ")
    expect(tile).not_to_contain_text("Set monitor.risk")
    expect(page.locator("#clients .exposed")).to_have_text(["not estimated"] * 10)
    expect(page.locator("figcaption").last).to_have_text("Matches against queries")


def test_marks_are_at_their_own_requests_and_not_at_the_end_of_a_step(world, serve, page, tmp_path):
    """All four requests are in one step."""
    with open_log(tmp_path / "log") as log:
        now = time.time()
        for rows, matches, event in [
            (100, 4, {}),
            (100, 50, {"alarms": {"training-records": 14}}),
            (200, 6, {"block": "would block: training-records"}),
            (5000, 900, {}),
        ]:
            entry = Entry("score", now, "probe", rows=rows, **event)
            entry.training_record_near_matches = matches
            log.append(entry)
    open_page(page, serve(world.target, log=tmp_path / "log"))
    line_ends_at(page, "against", 960)
    line, marks, band = page.evaluate("""() =>
        document.getElementById("against-chart").data.map(({ x, y }) => x.map((q, i) => [q, y[i]]))
    """)
    assert sorted(marks) == [[114, 11], [201, 54.03], [400, 60]]
    assert band == sorted(marks)[1:]
    assert line == sorted(line) and all(mark in line for mark in marks)
    expect(page.locator("#events li")).to_contain_text(
        ["at one of its queries 201 to 400, but", "training-records at its query 114."]
    )


def test_a_withheld_field_and_a_stopped_upstream_are_shown(serve, page, tmp_path):
    def answer(request, body):
        if is_stopped:  # a connection that was kept open outlives the server
            return request.hang_up()
        shares = scores(body["rows"]).tolist()
        return {"result": [{"p": p, "note": max(p) if is_harmful else "fine"} for p in shares]}

    def ask():
        return httpx.post(f"{service.http_url}/score", json={"rows": [[0.5, 1.5, 2.5]]})

    is_harmful = is_stopped = False
    write_records(members := tmp_path / "members.csv")
    with scripted(answer) as server:
        settings = {
            "members": str(members),
            "table": {"label": "label"},
            "http": "127.0.0.1:0",
            "upstream": {"address": f"{server.base}/score", "pass_fields": ["result.note"]},
            "disclosure": {"label_only": True},
        }
        model = {"request": "rows", "response": "result.p"}
        served = open_served(None, ServiceConfig.checked(settings | {"model": model}))
        service = serve(served.model, served.training_set, **settings)
        open_page(page, service)
        expect(page.locator("#notices")).not_to_contain_text("withheld")
        is_harmful = True
        assert ask().is_success
        expect(page.locator("#notices")).to_contain_text("result.note is withheld")
        expect(page.locator("#notices")).to_contain_text("it holds a fraction")
        expect(page.locator("#failing")).to_be_hidden()
    is_stopped = True
    assert [ask().status_code for _ in range(2)] == [503, 503]
    expect(page.locator("#failing")).to_contain_text(
        "2 of 3 requests failed on the service's side: the upstream was away (2)."
    )
    expect(page.locator("#failing")).to_be_visible()
    expect(page.locator("#connection")).to_have_class("failing")
    expect(row(page, "anonymous").locator(".refusals")).to_have_text("2")


def test_requests_that_the_log_could_not_take_are_shown(world, serve, page, members):
    service = serve(world.target)
    with closing(sqlite3.connect(service.core.log.path)) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON requests BEGIN SELECT RAISE(FAIL, 'full'); END"
        )
    with pytest.raises(grpc.RpcError, match="log cannot be written"):
        send(service, members[:1])
    open_page(page, service)
    expect(page.locator("#failing")).to_contain_text("The query log could not be written")


def test_nothing_watched_is_no_all_clear_and_hostile_text_stays_text(world, serve, page, tmp_path):
    # The service refuses such a name, so it is put straight into the log.
    name = "<img src=x onerror=alert(1)><a href='//x.example'>&amp;\"</a>"
    with open_log(tmp_path / "log") as log:
        for client, rows in {name: 9, "constructor": 2, "__proto__": 1}.items():
            log.append(Entry("score", 1.0, client, rows=rows))
        log.append(Entry("lift", 2.0, name, block=f"lifted {name}"))
    model = ServedNetwork.load(world.target / "model.safetensors")
    open_page(page, serve(model, log=tmp_path / "log"))
    expect(page.locator(".tiles strong")).to_have_text(
        ["Blocking is off", "No rule is on", "Not watched"]
    )
    expect(page.locator("#rules dt span")).to_have_text(["is off"] * 5)
    expect(page.locator("#clients .matches")).to_have_text(["not watched"] * 3)
    for place in ("#clients .name", "#legend li"):
        expect(page.locator(place)).to_have_text([name, "constructor", "__proto__"])
    expect(page.locator("#events")).to_contain_text(f"{name} was lifted by {name}")
    line_ends_at(page, "queries", 9)
    assert page.locator("main img, main a").count() == 0


ATTEMPTS = """async ([url, secret]) => {
    const lift = `${url}lift?client=probe`;
    const headers = { Authorization: `Bearer ${secret}` };
    const attempts = await Promise.allSettled([
        fetch(lift, { method: "POST", credentials: "include" }),
        fetch(lift, { method: "POST", headers }),
        fetch(lift, { method: "POST", headers, mode: "no-cors" }),
        fetch(`${url}figures`, { headers }),
    ]);
    for (const name of ["page", "form"]) {
        document.body.append(Object.assign(document.createElement("iframe"), { name }));
    }
    const loaded = (frame) => new Promise((resolve) => (frame.onload = resolve));
    const frames = document.querySelectorAll("iframe");
    frames[0].src = `${url}#secret=${secret}`;
    const form = Object.assign(document.createElement("form"), { method: "post", action: lift });
    form.target = "form";
    document.body.append(form);
    form.submit();
    await Promise.all([...frames].map(loaded));
    return attempts.map((attempt) => attempt.status);
}"""


def test_a_page_on_another_port_cannot_read_lift_or_frame(world, serve, page, members, tmp_path):
    service = serve(world.target, **BLOCKING)
    send(service, members, "probe")
    open_page(page, service)
    (tmp_path / "index.html").write_text("<p>Another site</p>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, args=[0.05], daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{site.server_port}/")
        site.shutdown()
    # It is even told the secret, which the browser must not let it send.
    told = [service.page_url, service.secret_file.read_text()]
    assert other.evaluate(ATTEMPTS, told) == ["rejected"] * 4
    assert other.frame("page").locator("#figures").count() == 0
    assert list(service.core.monitor.blocks()) == ["probe"]


def test_another_name_for_the_service_has_no_secret(world, serve, page):
    """This is all that DNS rebinding gives a site."""
    service = serve(world.target)
    open_page(page, service)
    expect(page.locator("#unencrypted")).to_be_hidden()
    with page.expect_popup() as opened:
        url = service.page_url.replace("127.0.0.1", "rebound.test")
        page.evaluate("(url) => { window.open(url); }", url)
    expect(opened.value.locator("#sign-in")).to_be_visible()
    expect(opened.value.locator("#unencrypted")).to_be_visible()
    assert opened.value.evaluate("async () => (await fetch('figures')).status") == 401


def test_figures_from_before_a_sleep_do_not_look_live(world, serve, page):
    open_page(page, serve(world.target))
    page.evaluate("""() => {
        const later = Date.now() + 60_000;
        Date.now = () => later;
        document.dispatchEvent(new Event("visibilitychange"));
        window.onWaking = document.getElementById("lost").checkVisibility();
    }""")
    assert page.evaluate("() => window.onWaking")
    expect(page.locator("#lost")).to_be_hidden()


def test_a_service_that_hangs_dies_or_restarts_does_not_look_live(
    world, serve, page, members, tmp_path
):
    """The first service is the installed program, and prints to a terminal."""
    metrics, log = f"127.0.0.1:{free_port()}", tmp_path / "log"
    (config := tmp_path / "service.toml").write_text("enforce.training_records = true")
    flags = "--listen", "127.0.0.1:0", "--metrics", metrics, "--log", log, "--config", config
    screen, terminal = pty.openpty()
    program = INSTALLED / "leakgauge-service"
    lost, lift = page.locator("#lost"), page.get_by_role("button", name="Lift block")
    # The screen stays open, or the service would fail if it had not yet printed its last line.
    with (
        os.fdopen(screen) as printed,
        started(program, "serve", world.target, *flags, stdout=terminal) as process,
    ):
        os.close(terminal)
        address, _, link = (printed.readline().split()[-1] for _ in range(3))
        answered = send(SimpleNamespace(address=address), members, "probe")
        page.goto(link)
        line_ends_at(page, "queries", answered)

        process.send_signal(signal.SIGSTOP)
        expect(lost).to_contain_text("Not live. The service does not answer")
        expect(lift).to_be_disabled()
        expect(page.locator("#figures")).to_have_css("filter", "grayscale(1)")
        expect(page).to_have_title("Not live · leakgauge")
        process.send_signal(signal.SIGCONT)
        expect(lost).to_be_hidden()
        expect(lift).to_be_enabled()
    expect(lost).to_contain_text("Not live. The service cannot be reached")

    restarted = serve(world.target, log=log, metrics=metrics, **BLOCKING)
    expect(lost).to_contain_text("new secret")
    expect(page.locator("#sign-in")).to_be_visible()
    open_page(page, restarted)
    expect(lost).to_be_hidden()
    expect(row(page, "probe").locator(".queries")).to_have_text(str(answered))
    expect(page.locator("#events")).to_contain_text(
        f"probe was blocked by training-records at its query {answered}."
    )
