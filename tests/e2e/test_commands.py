import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from e2e.processes import eventually, service, started, working_in
from helpers import BIN, command, counter, strict_json


def test_train_serve_attack_watch_and_report(world, tmp_path):
    target, log, run = tmp_path / "target", tmp_path / "log.sqlite", tmp_path / "run"
    training = "train", "--data", world.data, "--recipe", world.target / "recipe.json"
    assert "500 members" in command("leakgauge-service", *training, "--out", target).stdout
    limits = "--rate-limit", "100/second", "--quota", 250, "--endpoints", "score,label"
    with service(target, log, *limits) as (process, address, metrics):
        given = "attack", "--target", address, "--references", world.refs, "--method", "lira"
        given += "--top", "30%", "--client", "probe"
        planned = command("leakgauge", *given, "--dry-run").stdout
        assert "250 queries for 300 records" in planned and "0:00:02" in planned
        done = command("leakgauge", *given, "--fpr", "5%", "--out", run).stdout
        assert "50 of 300 records are unscored" in done
        ordinary = "--data", world.auxiliary, "--queries", 40, "--per-second", 1000
        command("leakgauge", "traffic", "--target", address, *ordinary)
        assert counter(metrics, "leakgauge_queries_total", client="probe") == 250
        view = command("leakgauge-service", "watch", "--once", "--metrics", metrics.split("/")[2])
        rows = {line.split()[0]: line.split() for line in view.stdout.splitlines() if line.strip()}
        assert rows["probe"][1:3] == ["training-records", "250"]
        assert (rows["ordinary"][1], *rows["ordinary"][-2:]) == ("40", "0", "–")
        mistaken = command(
            "leakgauge-service", "watch", "--once", "--metrics", address, check=False
        )
        assert "It may be the gRPC port" in " ".join(mistaken.stderr.split())
        second = command("leakgauge-service", "serve", target, "--listen", address, check=False)
        assert "in use" in second.stderr
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0

    def printed(form):
        return command("leakgauge-service", "log", log, "--format", form).stdout.splitlines()

    entries = [json.loads(line) for line in printed("jsonl")]
    assert sum(entry["rows"] for entry in entries if entry["outcome"] == "ok") == 290
    assert len(list(csv.DictReader(printed("csv")))) == len(entries) == len(printed("table")) - 1
    truth = "--truth", target / "membership.csv"
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    shown = command("leakgauge", "report", run, *truth, "--out", tmp_path, env=ascii_only)
    assert "identified" in shown.stdout
    assert strict_json(tmp_path / "report.json")["runs"][0]["exposure"]["queries"] == 250
    assert (run / "scores.csv").read_text().startswith("id,score,queries,flagged")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_killed_rank_leaves_no_worker_and_goes_on(world, tmp_path):
    given = "rank", "--data", world.data, "--recipe", world.target / "recipe.json"
    given += "--pairs", 4, "--workers", 1, "--out", "refs"
    with started(BIN / "leakgauge", *given, cwd=tmp_path) as process:
        eventually(lambda: list(tmp_path.glob("refs/models/pair*")))
        process.kill()
        eventually(lambda: process.poll() and not working_in(tmp_path), 20)
    assert "already done" in command("leakgauge", *given, cwd=tmp_path).stderr
    assert (tmp_path / "refs/ranking.csv").read_text() == (world.refs / "ranking.csv").read_text()


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="needs grpcurl")
def test_grpcurl(world, serve):
    words = ["-plaintext", serve(world.target).address, "leakgauge.v1.PredictionService/Describe"]
    described = json.loads(subprocess.check_output(["grpcurl", *words]))
    assert described["endpoints"] == ["score", "label", "gradient"]


@pytest.mark.parametrize("package", ["leakgauge", "leakgauge_service"])
@pytest.mark.parametrize("arguments", [["--help"], ["report"]])
def test_help_and_usage_errors_import_nothing_heavy(package, arguments):
    words = [sys.executable, "-X", "importtime", "-m", package, *arguments]
    done = subprocess.run(words, capture_output=True, text=True)
    imported = re.findall(r"^import time:.*\| +(\w+)$", done.stderr, re.MULTILINE)
    assert "Usage:" in done.stdout + done.stderr
    assert "typer" in imported and not {"torch", "numpy"} & set(imported)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("leakgauge rank --data none.npz --arch mlp --out r", "Give an .npz file"),
        ("leakgauge rank --data fashion-mnist --arch mlq --out r", "Choose from: mlp"),
        ("leakgauge report none --out r", "is not a run"),
        ("leakgauge-service serve . --rate-limit fast", "such as 1000/second"),
        ("leakgauge-service log none", "no log"),
    ],
)
def test_an_expected_failure_is_one_line(tmp_path, line, remedy):
    *progress, error = command(*line.split(), check=False, cwd=tmp_path).stderr.splitlines()
    assert all(stage.endswith(("...", " so far")) for stage in progress)
    assert error.startswith("Error: ")
    assert remedy in error and not list(tmp_path.iterdir())
