"""Time and memory as the job grows: in candidates, in a table's cells, and in queries."""

import re
import subprocess
import sys
from itertools import cycle
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.ratios import timed
from benchmarks.serving import score_request
from benchmarks.subject import KEY, guarded_service, trained_target
from e2e.processes import own_channel, service
from helpers import BIN, command
from leakgauge_models.common import rng_for
from leakgauge_models.data import load_data
from leakgauge_proto import calls
from leakgauge_proto.channels import bearer
from owners import fit_first_half, halves, noisy_table, saved

SIZES, FEATURES = (50_000, 500_000), 8
# Through a small process, since a child's peak starts at its parent's size.
_PEAK = """
import resource, subprocess, sys
assert subprocess.run(sys.argv[2:], capture_output=True).returncode == int(sys.argv[1])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _measured(*arguments, exit_code=0):
    """Seconds, and the peak memory in MB of the command's largest process."""
    line = [sys.executable, "-c", _PEAK, str(exit_code), BIN / "leakgauge", *map(str, arguments)]
    seconds, kilobytes = timed(lambda: subprocess.check_output(line))
    return seconds, int(kilobytes) / 1024


def candidates(folder, options):
    for size in SIZES:
        (here := folder / str(size)).mkdir()
        x = (random := rng_for(0, size)).normal(size=(size, FEATURES)).astype(np.float32)
        np.savez(here / "data.npz", x=x, y=(x[:, 0] + random.normal(size=size) > 0).astype(int))
        recipe = "--data", here / "data.npz", "--arch", "mlp", "--epochs", 5
        command("leakgauge-service", "train", *recipe, "--out", here / "target")
        stages = {"rank": _measured("rank", *recipe, "--pairs", 4, "--out", here / "refs")}
        with service(here / "target", here / "log") as (_, address, _):
            given = "--target", address, "--references", here / "refs", "--method", "lira"
            stages["attack"] = _measured("attack", *given, "--out", here / "run")
        truth = "--truth", here / "target/membership.csv"
        stages["report"] = _measured("report", here / "run", *truth, "--out", here / "report")
        figures = (f"{name} {s:.1f} s, {memory:,.0f} MB" for name, (s, memory) in stages.items())
        print(f"{size:,} candidates:", "; ".join(figures), flush=True)


def tables(folder, options):
    """A dry run reads both files and checks the model. The first shape shows the fixed cost."""
    for rows, columns in ((1000, 10), (50_000, 10), (200_000, 10), (1000, 2000)):
        table = noisy_table(rows, columns)
        table.iloc[:, :-1] += rng_for(0).normal(size=(rows, columns)).round(4)
        model = saved(fit_first_half(LogisticRegression(), table), folder / "model.joblib")
        members, others = halves(table, folder).values()
        given = "--non-members", others, "--allow-pickle", "--dry-run", "--out", folder / "out"
        seconds, memory = _measured("audit", model, "--members", members, *given)
        print(f"A dry run on {rows:,} × {columns:,}: {seconds:.1f} s, {memory:,.0f} MB", flush=True)
    header = ",".join(f"x{n}" for n in range(99))
    members.write_text(f"{header},label\n" + ("12," * 99 + "1\n") * 1_010_000)
    seconds, memory = _measured("audit", model, "--members", members, *given, exit_code=1)
    print(f"Refusing 101 million cells: {seconds:.1f} s, {memory:,.0f} MB", flush=True)


def service_memory(folder, options):
    images = load_data("fashion-mnist").inputs()
    messages = cycle([*map(score_request, np.split(images, len(images) // 200))])
    with guarded_service(trained_target(folder), folder / "memory") as (process, address, _):
        score, sent = own_channel(address).unary_unary(f"/{calls.SERVICE}/Score"), 0
        for queries in (100_000, *range(1_000_000, 5_000_001, 1_000_000)):
            while sent < queries:
                score(next(messages), metadata=bearer(KEY))
                sent += 200
            status = Path(f"/proc/{process.pid}/status").read_text()
            resident = int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1024
            log = (folder / "memory/log").stat().st_size / 2**20
            print(
                f"After {sent:,} queries: service {resident:,.0f} MB, log {log:,.0f} MB", flush=True
            )
