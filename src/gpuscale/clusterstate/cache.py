"""What is kept from one cluster state to the next. It changes no result."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from gpuscale.clusterstate.nodes import NodeState

T = TypeVar("T")


class StateCache:
    def __init__(self) -> None:
        self._values: dict[object, tuple[object, Any]] = {}
        self.nodes: Mapping[str, NodeState] = {}

    def get(self, name: object, inputs: object, compute: Callable[[], T]) -> T:
        """The last value under this name, if the inputs are equal to that one's."""
        kept = self._values.get(name)
        value: T = kept[1] if kept and kept[0] == inputs else compute()
        self._values[name] = inputs, value
        return value

    def clear(self) -> None:
        self._values, self.nodes = {}, {}
