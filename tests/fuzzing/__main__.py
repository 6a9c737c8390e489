"""Tries so many inputs on each parser, in a process whose memory and time are capped."""

import faulthandler
import json
import re
import resource
import sys
import traceback
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from fuzzing.parsers import parsers

MAX_GROWTH_BYTES, MAX_SECONDS_AN_INPUT = 2**30, 30


def cap_memory():
    kibibytes = re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    limit = int(kibibytes) * 1024 + MAX_GROWTH_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def outcome_of(try_one, seed):
    faulthandler.dump_traceback_later(MAX_SECONDS_AN_INPUT, exit=True)
    try:
        return try_one(Random(seed))
    except Exception:
        print(f"The input {seed!r} failed: {traceback.format_exc()[-1500:]}", file=sys.stderr)
        return "failed"
    finally:
        faulthandler.cancel_dump_traceback_later()


seed, count = sys.argv[1], int(sys.argv[2])
with TemporaryDirectory() as folder, parsers(Path(folder)) as by_name:
    cap_memory()
    outcomes = {
        name: Counter(outcome_of(try_one, f"{seed} {name} {number}") for number in range(count))
        for name, try_one in by_name.items()
    }
print(json.dumps(outcomes, indent=1))
sys.exit(any(each["failed"] for each in outcomes.values()))
