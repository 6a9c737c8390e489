"""An audit of a live endpoint, interrupted after it had paid for some replies. To write it:

    PYTHONPATH=tests python -m released.interrupted_audit tests/released/format-N-interrupted

Run it once for each new format, at the commit that releases it. It uses the model and the records
of format-1-further.
"""

import os
import shutil
import sys
from contextlib import chdir, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import leakgauge
from e2e.processes import service

INPUTS = [
    Path(__file__).with_name("format-1-further").resolve() / name
    for name in ("model.skops", "members.csv", "non_members.csv")
]
MAX_ROWS = 25
AUDIT = {
    "like": "model.skops",
    "members": "members.csv",
    "non_members": "non_members.csv",
    "fpr": "10%",
    "pairs": 2,
    "workers": 1,
    "out": "audit",
}


def interrupt_audit(address):
    request, numbers = leakgauge.RemoteTarget.request, count(1)

    def interrupting(target, *asked):
        if next(numbers) == 9:
            raise KeyboardInterrupt
        return request(target, *asked)

    with patch.object(leakgauge.RemoteTarget, "request", interrupting), suppress(KeyboardInterrupt):
        leakgauge.audit(address, **AUDIT)


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    with TemporaryDirectory() as scratch, chdir(scratch):
        for file in INPUTS:
            shutil.copy(file, os.curdir)
        Path("service.toml").write_text(f'members = "members.csv"\n[limits]\nmax_rows = {MAX_ROWS}')
        with service("model.skops", "queries.sqlite", "--config", "service.toml") as (_, at, _):
            interrupt_audit(at)
        shutil.copytree("audit", out / "audit")
