"""Where calls to providers run."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any


class Threads:
    """None at all: each call is made there and then."""

    def submit(self, work: Callable[[], None]) -> None:
        work()

    def wait(self, futures: Sequence[Future[Any]], seconds: float) -> None:
        pass


class ThreadPool(Threads):
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(16, "provider")

    def submit(self, work: Callable[[], None]) -> None:
        self._executor.submit(work)

    def wait(self, futures: Sequence[Future[Any]], seconds: float) -> None:
        wait(futures, seconds)

    def stop(self) -> None:
        self._executor.shutdown(wait=False, cancel_futures=True)
