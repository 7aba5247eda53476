"""What a running controller knows beyond the snapshot. A one-off plan starts from none of it."""

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuscale.model.config import NodeGroupStatus, NodeTemplate
from gpuscale.model.machines import GroupReport
from gpuscale.scheduling.pod_classes import PodClass


class Nomination(NamedTuple):
    """The pods that one upcoming node is meant for."""

    group: str
    node: str
    """Empty until the machine registers."""
    pods: tuple[str, ...]
    gangs: frozenset[str] = frozenset()


class Replacement(NamedTuple):
    """A node that a swap adds."""

    group: str
    asked: float | None = None
    node: str = ""
    """Empty until it is ready."""


class Swap(NamedTuple):
    """Nodes that consolidation removes, and those that it adds for their pods, if any."""

    nodes: tuple[str, ...]
    replacements: tuple[Replacement, ...] = ()
    destinations: Mapping[str, str | int] = {}
    """For each pod, the name of a node or the index of a replacement."""
    paid_for: bool = False
    """Whether a node has been bought for it."""
    saving: float = 0.0


PodKind = tuple[PodClass, int]
"""A class of pod, with a priority."""
NodeContents = Sequence[tuple[int, PodKind, int]]
"""What one purchase holds: on which of its nodes, which pods, and how many."""


class LastPacking(NamedTuple):
    """The new nodes that a plan chose for its pending pods."""

    offer: object
    """The policy, the groups and their prices, as they were."""
    used_up: AbstractSet[str]
    """The groups that were left with no room."""
    nodes: Sequence[tuple[str, NodeContents]]
    """Each with its group."""
    pods: Mapping[PodKind, int]
    left_some_out: bool


class GroupMemory(NamedTuple):
    status: NodeGroupStatus = NodeGroupStatus()
    report: GroupReport | None = None
    template: NodeTemplate | None = None
    """As the provider reports it."""
    overdue: int = 0
    """Machines of the report's target that have missed their deadline, and so are not capacity."""
    provider_error: str = ""
    """Why it can be neither grown nor shrunk just now."""
    settling: frozenset[str] = frozenset()
    """New nodes that count as starting a little longer, since a label may yet come or a taint go."""


@dataclass(frozen=True)
class ControllerMemory:
    groups: Mapping[str, GroupMemory] = field(default_factory=dict)
    nominations: tuple[Nomination, ...] = ()
    unneeded_since: Mapping[str, float] = field(default_factory=dict)
    """Those that have waited longest are tried first, so that the choice does not wander from loop to loop."""
    evicting: AbstractSet[str] = frozenset()
    """Nodes whose own evictions have already drawn on the disruption budgets."""
    deleted: AbstractSet[str] = frozenset()
    """Nodes whose machines have been deleted."""
    surplus: AbstractSet[str] = frozenset()
    """Nodes to delete without waiting for them to start."""
    failed_boots: AbstractSet[str] = frozenset()
    """Nodes that were seen to miss their deadline."""
    batching: AbstractSet[str] = frozenset()
    """Pods that may take the room that there is, but bring no node yet."""
    deleting: AbstractSet[str] = frozenset()
    """Nodes whose machines may have been deleted, though the snapshot may not show that yet."""
    appeared: Mapping[str, float] = field(default_factory=dict)
    """When nodes were first seen. Their ages run from then, whatever the API server's clock says."""
    dry_run: Mapping[str, str] = field(default_factory=dict)
    """Groups that are left to another autoscaler, with the reason."""
    started: float | None = None
    """When this controller took its first step."""
    swaps: tuple[Swap, ...] = ()
    """They are kept for as long as they hold, since another search might choose differently."""
    packings: Sequence[LastPacking] = ()
    """To start from. That is quicker and may cost a little more, so they are given only if nothing will be bought."""
    may_search: bool = True
    """Whether to look for more swaps."""
    serves_requests: bool = True
    """False where ProvisioningRequests are left to another autoscaler."""
    answers_requests: bool = False
    """Whether their status is written, so that one can be expected to be accepted."""
