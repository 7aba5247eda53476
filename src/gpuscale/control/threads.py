"""Where calls to providers run."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any


class Threads:
    """None at all: each call is made there and then."""

    def submit(self, work: Callable[[], None]) -> None:
        work()

    def wait(self, futures: Sequence[Future[Any]], seconds: float) -> None:
        pass
