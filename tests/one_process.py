"""An audit's helper processes, run in the test's own. Queries still go over loopback.

Starting a process and importing its libraries is most of a small audit's time. The tests in e2e/
run the real ones.
"""

from concurrent.futures import Future
from contextlib import contextmanager

import pytest

from leakgauge.common.service_process import Service
from leakgauge.references import building
from leakgauge.references.local_pool import Pool
from leakgauge_models.runtimes.caller_process import CallerProcessRuntime
from leakgauge_service.config import ServiceConfig
from leakgauge_service.models.loading import open_served
from leakgauge_service.server import listeners


@contextmanager
def one_process():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("leakgauge.references.workers.local_pool", _pool)
        patch.setattr("leakgauge.audits.sources.own_service.serving", serving_in_process)
        yield


@contextmanager
def _pool(folder, most_tasks, workers):
    def submit(task):
        (future := Future()).set_result(task(folder))
        return future

    building._opened.cache_clear()  # as in a new worker
    yield Pool(submit)


@contextmanager
def serving_in_process(source, messages, flag, file, environment):
    config = ServiceConfig.from_file(file).changed(listen="127.0.0.1:0", metrics="127.0.0.1:0")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        served = open_served(source, config)
    try:
        with listeners.serving(
            served.model, config, served.log, served.training_set, served.ordinary
        ) as running:
            yield Service(running.address, running.metrics_url, None)
    finally:
        if isinstance(runtime := getattr(served.model, "runtime", None), CallerProcessRuntime):
            runtime._connection.close()
