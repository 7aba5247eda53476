"""A clock that jumps from event to event."""

import heapq
import itertools
import math
from collections.abc import Callable

LONGEST = 20 * 365 * 86400
"""No simulation covers more seconds than this."""


class Clock:
    def __init__(self, start: float) -> None:
        self.start = start
        self.now = start
        self._events: list[tuple[float, int, Callable[[], None]]] = []
        self._order = itertools.count()

    @property
    def elapsed(self) -> float:
        return self.now - self.start

    @property
    def next_event(self) -> float:
        return self._events[0][0] if self._events else math.inf

    def after(self, seconds: float, event: Callable[[], None]) -> None:
        """Events of one moment happen in the order that they were set."""
        heapq.heappush(self._events, (self.now + seconds, next(self._order), event))

    def advance(self, to: float) -> None:
        self.now = to
        while self.next_event <= to:
            heapq.heappop(self._events)[2]()
