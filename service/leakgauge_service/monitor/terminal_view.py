"""The dashboard's figures in a terminal, read from /metrics."""

import time
import urllib.request
from collections import defaultdict
from collections.abc import Iterable
from http.client import HTTPException

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample
from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from leakgauge_models.common import LeakgaugeError
from leakgauge_proto import calls

_REFRESH_SECONDS = 1.0
Scrape = dict[str, list[Sample]]  # by metric name


def watch_metrics(address: str, token: str | None, once: bool) -> None:
    console = Console()
    now = _scrape(address, token)
    if once:
        Console(width=max(console.width, 120)).print(_view(now, now, 1))
        return
    with Live(_view(now, now, 1), console=console, auto_refresh=False) as live:
        while True:
            before, started = now, time.monotonic()
            time.sleep(_REFRESH_SECONDS)
            try:
                now = _scrape(address, token)
                live.update(_view(now, before, time.monotonic() - started), refresh=True)
            except LeakgaugeError as error:
                live.update(Text(f"{error} Still trying."), refresh=True)


def _scrape(address: str, token: str | None) -> Scrape:
    try:
        proxies: dict[str, str] | None = {} if calls.is_loopback(address) else None
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        request = urllib.request.Request(f"http://{address}/metrics", headers=headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
        with opener.open(request, timeout=10) as reply:
            families = list(text_string_to_metric_families(reply.read().decode()))
    except (OSError, ValueError, HTTPException) as error:
        raise LeakgaugeError(
            f"No metrics at {address}: {error}. Check --metrics and --token."
        ) from None
    scrape: Scrape = defaultdict(list)
    for sample in (sample for family in families for sample in family.samples):
        scrape[sample.name.removeprefix("leakgauge_")].append(sample)
    return scrape


def _view(now: Scrape, before: Scrape, seconds: float) -> Table:
    table = Table(
        box=box.SIMPLE_HEAD,
        padding=(0, 0, 0, 1),
        caption=Text(f"{_latencies(now)}No alarm does not mean no leakage."),
        caption_justify="left",
    )
    table.add_column("client", no_wrap=True)
    others = "a second", "refused", "quota\nleft", "near-\ndups", "train\nhits", "near\nmatches"
    for name in (*calls.ENDPOINTS, *others):
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column("alarms", style="bold red")
    samples = [*now["requests_total"], *now["alarms_total"], *now["blocked"]]
    for client in sorted({sample.labels["client"] for sample in samples}):
        table.add_row(*map(Text, _row(client, now, before, seconds)))
    return table


def _row(client: str, now: Scrape, before: Scrape, seconds: float) -> list[str]:
    def total(scrape: Scrape, name: str, **labels: str) -> float:
        return sum(sample.value for sample in _having(scrape[name], client=client, **labels))

    queries = total(now, "queries_total")
    has_quota = bool(_having(now["quota_remaining"], client=client))
    alarms = _having(now["alarms_total"], client=client)
    return [
        client,
        *(f"{total(now, 'queries_total', endpoint=name):,.0f}" for name in calls.ENDPOINTS),
        f"{max(0, queries - total(before, 'queries_total')) / seconds:,.0f}",
        f"{total(now, 'requests_total') - total(now, 'requests_total', outcome='ok'):,.0f}",
        f"{total(now, 'quota_remaining'):,.0f}" if has_quota else "–",
        f"{total(now, 'near_duplicate_queries_total') / (queries or 1):.1%}",
        f"{total(now, 'training_record_hits_total'):,.0f}",
        f"{total(now, 'training_record_near_matches_total'):,.0f}",
        "\n".join(
            ["BLOCKED"] * bool(total(now, "blocked"))
            + sorted(alarm.labels["rule"] for alarm in alarms if alarm.value)
        ),
    ]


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
