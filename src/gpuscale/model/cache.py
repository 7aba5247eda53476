"""The cache for results that are keyed by what a cluster holds, and would otherwise grow for ever."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(dict[K, V]):
    """It starts over when it is full. Hits are on the hottest paths, and cost no more than a dict's that way."""

    __slots__ = ("_most",)

    def __init__(self, most: int) -> None:
        self._most = most

    def keep(self, key: K, value: V) -> V:
        if len(self) >= self._most:
            self.clear()
        self[key] = value
        return value
