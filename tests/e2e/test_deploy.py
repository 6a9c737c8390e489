import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from urllib.parse import urlencode

import pytest

import leakgauge
from e2e.processes import eventually, free_port, service, started
from helpers import ROOT, fetch

DEPLOY = ROOT / "deploy"
SECRETS = {
    f"LEAKGAUGE_{name}": f"secret-for-{name}"
    for name in ("AUDITOR_KEY", "ORDINARY_KEY", "METRICS_TOKEN")
}
needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="needs prometheus and promtool: apt-get install prometheus",
)


@needs_prometheus
def test_the_alert_rules():
    for words in (["test", "rules", "alerts.test.yml"], ["check", "config", "local.yml"]):
        done = subprocess.run(["promtool", *words], cwd=DEPLOY / "prometheus", capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr


@needs_prometheus
def test_every_dashboard_query_gets_data_from_a_real_prometheus(world, tmp_path):
    """With the compose stack's own configuration files, moved to loopback."""
    own = (
        (DEPLOY / "service.toml")
        .read_text()
        .replace("fashion-mnist:auxiliary", str(world.auxiliary))
    )
    (tmp_path / "service.toml").write_text(
        f"{own}[enforce.clients.ordinary]\ntraining_records = true"
    )
    settings = "--config", tmp_path / "service.toml", "--rate-limit", "200/second"
    environment, web = {**os.environ, **SECRETS}, f"127.0.0.1:{free_port()}"

    def results(query):
        with suppress(OSError):
            reply = fetch(f"http://{web}/api/v1/query?{urlencode({'query': query})}")
            return [r for r in json.loads(reply)["data"]["result"] if r["value"][1] != "NaN"]

    with service(world.target, tmp_path / "log", *settings, env=environment) as (_, address, url):
        assert subprocess.call([sys.executable, DEPLOY / "healthcheck.py", address]) == 0
        config = (DEPLOY / "prometheus/compose.yml").read_text().replace("2s", "250ms")
        (tmp_path / "prometheus.yml").write_text(config.replace("service:9464", url.split("/")[2]))
        (tmp_path / "metrics-token").write_text(SECRETS["LEAKGAUGE_METRICS_TOKEN"])
        shutil.copy(DEPLOY / "prometheus/alerts.yml", tmp_path)
        flags = "--config.file=prometheus.yml", f"--web.listen-address={web}"
        with started("prometheus", *flags, f"--storage.tsdb.path={tmp_path}/data", cwd=tmp_path):
            eventually(lambda: results("up == 1"))
            with leakgauge.RemoteTarget(
                address, api_key=SECRETS["LEAKGAUGE_AUDITOR_KEY"]
            ) as remote:
                given = {"references": world.refs, "method": "lira", "top": 500}
                leakgauge.attack(remote, out=tmp_path / "run", **given)
            eventually(lambda: results("sum(leakgauge_queries_total) == 500"))
            with leakgauge.RemoteTarget(
                address, api_key=SECRETS["LEAKGAUGE_ORDINARY_KEY"]
            ) as remote:
                leakgauge.attack(remote, out=tmp_path / "blocked", **given)
            eventually(lambda: results('ALERTS{alertname="LeakgaugeBlocked",client="ordinary"}'))
            dashboard = json.loads((DEPLOY / "grafana/dashboards/exposure.json").read_text())
            source = (DEPLOY / "grafana/provisioning/datasources/prometheus.yml").read_text()
            queries = [each for panel in dashboard["panels"] for each in panel.get("targets", [])]
            assert len(queries) == 10
            for query in queries:
                assert f"uid: {query['datasource']['uid']}\n" in source
                assert results(query["expr"].replace("$__rate_interval", "1m")), query["expr"]
            eventually(lambda: results('ALERTS{alertname="LeakgaugeAlarm",client="auditor"}'))


def compose():
    for words in (["docker", "compose"], ["docker-compose"]):
        with suppress(OSError):
            said = subprocess.run([*words, "config", "--help"], capture_output=True, text=True)
            if "--format" in said.stdout and "compose" in said.stdout.split("\n\n")[0]:
                return words
    pytest.skip("needs Docker Compose 2.23 or later")


def test_the_compose_file_is_valid_and_publishes_on_loopback_only():
    words = [*compose(), "--profile", "client", "config", "--format", "json"]
    services = json.loads(subprocess.check_output(words, cwd=DEPLOY))["services"]
    assert set(services) == {"service", "prometheus", "grafana", "auditor", "ordinary"}
    assert set(services["service"]["environment"]) == set(SECRETS)
    ports = [port for each in services.values() for port in each.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    volumes = [volume for each in services.values() for volume in each.get("volumes", [])]
    assert all((DEPLOY / v["source"]).exists() for v in volumes if v["type"] == "bind")


def test_a_new_metrics_token_replaces_prometheus_too():
    def hashes(token):
        environment = {**os.environ, "LEAKGAUGE_METRICS_TOKEN": token}
        said = subprocess.check_output(
            [*compose(), "config", "--hash=*"], cwd=DEPLOY, env=environment
        )
        return dict(map(str.split, said.decode().splitlines()))

    old, new = hashes("the-old-metrics-token"), hashes("the-new-metrics-token")
    assert {name for name in old if old[name] != new[name]} == {"service", "prometheus"}


def test_the_image_has_extras_that_exist():
    extras = re.search("ARG EXTRAS=(.*)", (DEPLOY / "Dockerfile").read_text())[1].split(",")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert {"onnx", "skops"} <= set(extras) <= set(project["optional-dependencies"])
