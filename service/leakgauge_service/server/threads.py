"""The threads that handle calls."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
HANDLER_THREADS = 128  # for each transport


class HandlerThreads(ThreadPoolExecutor):
    """A pool that gives a call to its first thread whenever that is free.

    A plain pool takes its idle threads in turn, so each call finds the processor's caches cold.
    A server submits from one thread.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count - 1)
        self._first = ThreadPoolExecutor(1)
        self._latest: Future[Any] | None = None

    def submit(self, work: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        if self._latest is not None and not self._latest.done():
            return super().submit(work, *arguments, **named)
        self._latest = self._first.submit(work, *arguments, **named)
        return self._latest

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._first.shutdown(wait, cancel_futures=cancel_futures)
        super().shutdown(wait, cancel_futures=cancel_futures)
