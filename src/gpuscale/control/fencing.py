from collections.abc import Callable

from gpuscale.model.config import NodeTemplate
from gpuscale.model.machines import GroupReport
from gpuscale.providers.interface import Provider

Fence = Callable[[], None]
"""Raises ClusterError to forbid a write."""


class FencedProvider:
    """Calls `check`, which raises to forbid it, just before each change."""

    def __init__(self, provider: Provider, check: Fence) -> None:
        self._provider = provider
        self._check = check

    def report(self) -> GroupReport:
        return self._provider.report()

    def template(self) -> NodeTemplate | None:
        return self._provider.template()

    def grow(self, target: int) -> None:
        self._check()
        self._provider.grow(target)

    def delete(self, provider_id: str) -> None:
        self._check()
        self._provider.delete(provider_id)

    def take_back(self) -> None:
        self._check()
        self._provider.take_back()
