"""The service as a process: it serves a model until it is told to stop."""

import ctypes
import gc
import logging
import os
import platform
import signal
import sys
import threading
from contextlib import suppress
from typing import TextIO

from loky import cpu_count
from threadpoolctl import threadpool_limits

from leakgauge_models.common.token_files import page_link
from leakgauge_models.runtimes import ModelAdapter
from leakgauge_models.tasks import Model
from leakgauge_proto import calls
from leakgauge_service.config import ServiceConfig
from leakgauge_service.core import Core
from leakgauge_service.models.loading import open_served
from leakgauge_service.server.listeners import DRAIN_SECONDS, Running, serving

_EXIT_SECONDS = DRAIN_SECONDS + 3
_M_ARENA_MAX = -8  # from malloc.h
_SWITCH_SECONDS = 0.0005
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


def host(source: str | None, config: ServiceConfig, stop_with_stdin: bool) -> None:
    """Opens the model and serves it, until a signal comes or standard input closes."""
    logging.basicConfig(format="%(asctime)s %(message)s")
    announcements = _take_output()
    _share_freed_memory()
    served = open_served(source, config)
    stop = threading.Event()
    _budget_threads(served.model, config)
    _keep_the_interpreter_responsive()
    with serving(served.model, config, served.log, served.training_set, served.ordinary) as running:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stop.set())
        if stop_with_stdin:
            threading.Thread(target=_stop_at_end_of_input, args=[stop], daemon=True).start()
        print(_announcement(running, announcements), file=announcements, flush=True)
        # Polled: a signal may be delivered to one of gRPC's threads, which wakes no waiter here.
        while not stop.wait(0.2):
            pass
        last_resort = threading.Timer(_EXIT_SECONDS, _exit_at_once, [running.core])
        last_resort.daemon = True
        last_resort.start()


def _exit_at_once(core: Core) -> None:
    """Ends a process that a model holds up, in a call that nothing can interrupt."""
    core.ledger.log_unfinished_calls()
    os._exit(0)


def _keep_the_interpreter_responsive() -> None:
    """Shortens the time for which a large request keeps Python's global lock from a small one."""
    # A request gives up the lock at many calls of NumPy, SQLite and the socket. Beside a busy
    # thread it waits one interval to get it back each time, and the default is 5 ms.
    sys.setswitchinterval(_SWITCH_SECONDS)
    # Nothing else runs while JSON is parsed. By default, the garbage collector takes over half of
    # that time for a body of many small lists.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    gc.freeze()  # or each full collection, and the exit, would walk all that the libraries loaded


def _take_output() -> TextIO:
    """Keeps standard output for the addresses. What a model prints goes with the errors."""
    kept = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
    return kept


def _share_freed_memory() -> None:
    """Has all threads use one heap. With glibc's heap for each, every thread keeps its own peak."""
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


def _budget_threads(model: Model, config: ServiceConfig) -> None:
    """Uses half the cores: threads that spin beside a busy client slow both many times over.

    A model that reads tokens gets them all, since its clients only wait.
    """
    threadpool_limits(1, user_api="blas")
    torch = sys.modules.get("torch")
    if torch is None:
        return
    if not getattr(model, "convolutional", True):
        threads = 1  # the built-in MLP is too small to gain from more
    elif config.threads:
        threads = config.threads
    elif model.spec.reads_tokens:
        threads = cpu_count()
    else:
        threads = max(1, cpu_count() // 2)
    torch.set_num_threads(threads)


def _stop_at_end_of_input(stop: threading.Event) -> None:
    with suppress(OSError):
        while os.read(sys.stdin.fileno(), 4096):
            pass
    stop.set()


def _announcement(running: Running, output: TextIO) -> str:
    """Returns what the service prints when it is up. Programs read its first two lines."""
    design = running.core.monitor.design
    rules = "; ".join(f"{rule} {when}" for rule, when in design.rules.items())
    lines = [f"Serving  {running.address}", f"Metrics  {running.metrics_url}"]
    if running.http_url:
        lines.append(f"HTTP     {running.http_url}")
    lines.append(f"Page     {page_link(running.page_url, output)}")
    lines.append(f"Log      {running.core.log.path}")
    lines.append(f"Alarms   {rules or 'no rule is on'}")
    if running.secret_file:
        lines.append(f"Secret   {running.secret_file}")
    records = design.records
    if records is not None and records.radius:
        lines.append(
            f"Matches  within a radius of {records.radius:.2f}, as {records.measured_share:.2%} of "
            f"{records.ordinary_count:,} ordinary records do"
        )
    if design.risks is not None:
        lines.append(
            f"Risks    add up to {sum(design.weights):,.0f} of {len(design.weights) - 1:,} "
            f"distinct training records, {design.risks.description}"
        )
    if design.is_dry_run:
        lines.append(f"Blocks   nobody, as this is a dry run of {'; '.join(design.blocking)}")
    elif design.blocking:
        lines.append(f"Blocks   {'; '.join(design.blocking)}")
    lines += [f"Note     {note}" for note in _notes(running.core)]
    return "\n".join(lines)


def _notes(core: Core) -> list[str]:
    """Lists the ways in which these settings may surprise the operator."""
    config = core.config
    notes = [*core.monitor.design.notes, *core.upstream_notes]
    model = core.model
    if isinstance(model, ModelAdapter) and model.runtime.is_remote and model.has_lone_score:
        first, second = model.spec.classes
        notes.append(
            f"the upstream's one score is read as that of {second!r}. If it is for {first!r}, "
            f"give --classes {second},{first}"
        )
    if config.disclosure.noise and core.predictor.label_spellings:
        notes.append("under noise a label is the highest noisy score, not the model's own")
    if core.monitor.design.blocking and not config.keys:
        notes.append("without [[keys]], a blocked caller can take another name")
    if config.monitor.risk and core.monitor.design.can_block_on_matches:
        notes.append("the block's epsilon takes the references of monitor.risk to be public")
    if config.monitor.clients and not config.keys:
        notes.append("without [[keys]], any caller can take a name under monitor.clients")
    if config.limits.has_allowances and not config.keys:
        notes.append("without [[keys]], a caller gets a new rate and quota by taking another name")
    if config.tls is None and not config.is_local:
        notes.append("without [tls], keys and inputs cross the network unencrypted")
    elif config.tls is None and not calls.is_loopback(config.metrics):
        notes.append("without [tls], the live page and its secret cross the network unencrypted")
    return notes
