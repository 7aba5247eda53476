"""The loop's time."""

from collections.abc import Callable

_SLEW = 0.02


class SteadyClock:
    """Seconds since 1970 that never jump. A step of the wall clock would otherwise run every deadline out at once.

    It follows the wall clock by running at most a fiftieth fast or slow.
    """

    def __init__(self, wall: Callable[[], float], monotonic: Callable[[], float]) -> None:
        self._wall = wall
        self._monotonic = monotonic
        self._read_at = monotonic()
        self._offset = wall() - self._read_at

    def now(self) -> float:
        before, self._read_at = self._read_at, self._monotonic()
        most = (self._read_at - before) * _SLEW
        self._offset += max(-most, min(self._wall() - self._read_at - self._offset, most))
        return self._read_at + self._offset
