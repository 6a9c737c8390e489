"""The two programs as real processes."""

import os
import signal
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import grpc
import numpy as np

from helpers import BIN
from leakgauge_proto import calls
from leakgauge_proto import prediction_pb2 as wire
from leakgauge_proto.prediction_pb2_grpc import PredictionServiceStub
from leakgauge_proto.tensors import encode


@contextmanager
def started(*arguments, **options):
    """In a group of its own, as a shell would run it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    words = [*map(str, arguments)]
    with subprocess.Popen(words, start_new_session=True, **{**pipes, **options}) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def service(target, log, *arguments, **options):
    """Yields the process, its address and its metrics URL."""
    ports = "--listen", "127.0.0.1:0", "--metrics", "127.0.0.1:0"
    program = BIN / "leakgauge-service"
    with started(program, "serve", target, "--log", log, *ports, *arguments, **options) as process:
        lines = [process.stdout.readline() for _ in range(2)]
        assert all(lines), process.stderr.read()
        yield process, *(line.split()[-1] for line in lines)


def eventually(check, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def working_in(folder):
    """The command lines of processes whose working directory is `folder`."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == folder:
                found.append((process / "cmdline").read_text())
        except OSError:
            continue
    return found


def own_channel(address):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(address, options)


def score(channel, rows, client="anonymous"):
    request = wire.ScoreRequest(inputs=encode(np.zeros((rows, 1, 14, 14), np.float32)))
    return PredictionServiceStub(channel).Score.future(request, 60, [(calls.CLIENT_HEADER, client)])
