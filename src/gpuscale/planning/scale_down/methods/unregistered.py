"""A machine that did not become a node in time, or is still queued and no longer needed."""

from collections.abc import Iterable

from gpuscale.planning.scale_down.command import Command

REASON = "unregistered"
WITHDRAWN = "withdrawn"


def command(group: str, provider_ids: Iterable[str]) -> Command:
    """It is no capacity and has no pods, so it needs no plan. The deletion gate makes sure of that."""
    return Command(REASON, group, machines=tuple(sorted(provider_ids)))


def withdrawal(group: str, provider_ids: Iterable[str]) -> Command:
    return Command(WITHDRAWN, group, machines=tuple(provider_ids))
