"""The demo's target, behind everything that the service can do to a request."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import leakgauge
from e2e.processes import service
from leakgauge_models.data import load_data
from leakgauge_models.data.membership import members_among, read_membership
from leakgauge_models.training import resolve_recipe
from leakgauge_service.models.target_folder import train_target

KEY = "benchmark-example-key"
CONFIG = f"""
[[keys]]
client = "benchmark"
key = "{KEY}"
scopes = ["score", "label", "operator"]
[limits]
rate = "1000000/second"
quota = 1_000_000_000
[monitor]
volume = "5000/hour"
"""
# All the work of a block is done, with limits that millions of queries do not pass by chance.
ENFORCED = """
near_duplicates = "10000000/hour"
false_alarm_rate = 1e-9
[enforce]
near_duplicates = true
training_records = true
"""
POLL_SECONDS = 2  # as the live page does


def trained_target(folder):
    train_target("fashion-mnist", resolve_recipe("mlp"), target := folder / "target")
    return target


def members_and_others(target):
    images, truth = load_data("fashion-mnist"), target / "membership.csv"
    member = members_among(images.ids, read_membership(truth), truth)
    return images.take(member), images.take(~member)


def guarded_service(target, folder, *flags, more="", ordinary="fashion-mnist:auxiliary"):
    folder.mkdir()
    near_matches = f"ordinary_data = '{ordinary}'\n" * bool(ordinary)
    (folder / "service.toml").write_text(CONFIG + near_matches + more)
    return service(target, folder / "log", "--config", folder / "service.toml", *flags)


@contextmanager
def watched_service(target, folder, *flags, more=ENFORCED):
    """A guarded service that also weighs matches by risk, and whose live page is open."""
    references = target.with_name("references")
    leakgauge.rank("fashion-mnist", arch="mlp", pairs=6, out=references, progress=False)
    closed = threading.Event()
    with (
        guarded_service(target, folder, *flags, more=f"risk = '{references}'\n{more}") as running,
        ThreadPoolExecutor(1) as browser,
    ):
        _, _, metrics_url = running
        polling = browser.submit(_poll_live_page, urlsplit(metrics_url).netloc, closed)
        try:
            yield running
        finally:
            closed.set()
        polling.result()


def _poll_live_page(address, closed):
    while not closed.wait(POLL_SECONDS):
        with closing(HTTPConnection(address)) as connection:
            connection.request("GET", "/figures", headers={"authorization": f"Bearer {KEY}"})
            reply = connection.getresponse()
            figures = reply.read()
            assert reply.status == 200, figures
