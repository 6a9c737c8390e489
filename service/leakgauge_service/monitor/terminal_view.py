"""The dashboard's figures in a terminal, read from /metrics."""

import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterable
from http.client import BadStatusLine, HTTPException

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample
from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from leakgauge_models.common import LeakgaugeError
from leakgauge_models.common.token_files import find_token
from leakgauge_proto import calls

_REFRESH_SECONDS = 1.0
_HIDDEN = "Matches, alarms and blocks are hidden. Run this as the service's user, or give --token."
_FULL_WIDTH = 120
_EXPOSED = "members\nexposed"
_NARROW_COLUMNS = "queries", "refused", "quota\nleft", "near\nmatches", _EXPOSED
_WIDE_COLUMNS = (
    *calls.ENDPOINTS,
    "a second",
    "refused",
    "quota\nleft",
    "near-\ndups",
    "train\nhits",
    "near\nmatches",
    _EXPOSED,
)
Scrape = dict[str, list[Sample]]  # by metric name


def watch_metrics(address: str, token: str | None, once: bool) -> None:
    """Shows a table of the clients, and redraws it every second unless `once`."""
    console = Console()
    now = _scrape(address, token)
    if once:
        wide = Console(width=max(console.width, _FULL_WIDTH))
        wide.print(_view(now, now, 1, wide.width))
        return
    with Live(_view(now, now, 1, console.width), console=console, auto_refresh=False) as live:
        while True:
            before = now
            started = time.monotonic()
            time.sleep(_REFRESH_SECONDS)
            try:
                now = _scrape(address, token)
                view = _view(now, before, time.monotonic() - started, console.width)
                live.update(view, refresh=True)
            except LeakgaugeError as error:
                live.update(Text(f"{error} Still trying."), refresh=True)


def _scrape(address: str, token: str | None) -> Scrape:
    try:
        proxies: dict[str, str] | None = {} if calls.is_loopback(address) else None
        # Looked for at each scrape, since a service that restarts makes a new one.
        token = token or find_token(address)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(f"http://{address}/metrics", headers=headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
        with opener.open(request, timeout=10) as reply:
            families = list(text_string_to_metric_families(reply.read().decode()))
    except BadStatusLine:
        raise LeakgaugeError(
            f"No metrics at {address}, which does not answer in HTTP. It may be the gRPC port. "
            "Give --metrics the address on the service's line `Metrics`."
        ) from None
    except (OSError, ValueError, HTTPException) as error:
        raise LeakgaugeError(
            f"No metrics at {address}: {error}. Check --metrics and --token."
        ) from None
    scrape: Scrape = defaultdict(list)
    for family in families:
        for sample in family.samples:
            scrape[sample.name.removeprefix("leakgauge_")].append(sample)
    return scrape


def _view(now: Scrape, before: Scrape, seconds: float, width: int) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
        caption=Text(_latencies(now) + _caveats(now)),
        caption_justify="left",
    )
    # Alarms come first and are never cut, so that no terminal is too narrow to show one.
    table.add_column("client", overflow="fold")
    table.add_column("alarms", style="bold red", no_wrap=True, min_width=len("training-records"))
    columns = _WIDE_COLUMNS if width >= _FULL_WIDTH else _NARROW_COLUMNS
    for name in columns:
        table.add_column(name, justify="right")
    samples = [
        *now["requests_total"],
        *now["alarms_total"],
        *now["blocked"],
        *now["would_block"],
        *now["members_exposed"],
        *now["quota_remaining"],
    ]
    for client in sorted({sample.labels["client"] for sample in samples}):
        cells = _cells(client, now, before, seconds)
        table.add_row(Text(client), *(Text(cells[name]) for name in ("alarms", *columns)))
    return table


def _cells(client: str, now: Scrape, before: Scrape, seconds: float) -> dict[str, str]:
    """Returns one client's figures, by the heading of their column."""

    def total(scrape: Scrape, name: str, **labels: str) -> float:
        return sum(sample.value for sample in _having(scrape[name], client=client, **labels))

    queries = total(now, "queries_total")
    refused = total(now, "requests_total") - total(now, "requests_total", outcome="ok")
    has_quota = bool(_having(now["quota_remaining"], client=client))
    traffic = {
        **{name: f"{total(now, 'queries_total', endpoint=name):,.0f}" for name in calls.ENDPOINTS},
        "queries": f"{queries:,.0f}",
        "a second": f"{max(0, queries - total(before, 'queries_total')) / seconds:,.0f}",
        "refused": f"{refused:,.0f}",
        "quota\nleft": f"{total(now, 'quota_remaining'):,.0f}" if has_quota else "–",
    }
    alarms = _having(now["alarms_total"], client=client)
    events = sorted(alarm.labels["rule"] for alarm in alarms if alarm.value)
    if total(now, "blocked"):
        events.insert(0, "BLOCKED")
    if total(now, "would_block"):
        events.insert(0, "WOULD BE BLOCKED")
    secret = {
        "near-\ndups": f"{total(now, 'near_duplicate_queries_total') / (queries or 1):.1%}",
        "train\nhits": f"{total(now, 'training_record_hits_total'):,.0f}",
        "near\nmatches": f"{total(now, 'training_record_near_matches_total'):,.0f}",
        _EXPOSED: f"{total(now, 'members_exposed'):,.0f}" if now["members_exposed"] else "–",
        "alarms": "\n".join(events),
    }
    return traffic | (secret if _shows_membership(now) else dict.fromkeys(secret, "?"))


def _caveats(scrape: Scrape) -> str:
    since = "Counts are since the service started"
    if not _shows_membership(scrape):
        return f"{since}. {_HIDDEN}"
    if scrape["members_exposed"]:
        scope = f"{since}, but members exposed are in all."
    else:
        scope = f"{since}. Members exposed are estimated only with monitor.risk."
    return f"{scope} No alarm does not mean no leakage."


def _shows_membership(scrape: Scrape) -> bool:
    return all(sample.value for sample in scrape["membership_visible"])


def _latencies(scrape: Scrape) -> str:
    means = [
        f"{count.labels['endpoint']} {1000 * total.value / count.value:.1f} ms"
        for count in scrape["request_seconds_count"]
        for total in _having(scrape["request_seconds_sum"], **count.labels)
        if count.value
    ]
    return f"Mean time a request: {', '.join(means)}.\n" if means else ""


def _having(samples: Iterable[Sample], **labels: str) -> list[Sample]:
    return [sample for sample in samples if labels.items() <= sample.labels.items()]
