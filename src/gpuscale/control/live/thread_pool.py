"""Calls providers on other threads, so that a slow cloud does not stall the loop."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from gpuscale.control.threads import Threads


class ThreadPool(Threads):
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(16, "provider")

    def submit(self, work: Callable[[], None]) -> None:
        self._executor.submit(work)

    def wait(self, futures: Sequence[Future[Any]], seconds: float) -> None:
        wait(futures, seconds)

    def stop(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
