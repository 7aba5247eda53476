"""All that scale-down and the controller may know of scale-up."""

from collections.abc import Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field

from gpuscale.clusterstate.memory import LastPacking, Nomination
from gpuscale.model.pods import Pod
from gpuscale.planning.placement.headroom import HeadroomPod
from gpuscale.planning.plan import ScaleUp, Waiting
from gpuscale.planning.scale_up.exclusions import Excluded
from gpuscale.planning.scale_up.provisioning import Progress
from gpuscale.scheduling.node_info import NodeInfo


@dataclass(frozen=True)
class ScaleUpResult:
    scale_ups: Sequence[ScaleUp] = ()
    waiting: Sequence[Waiting] = ()
    notes: Sequence[str] = ()
    lower_bound: float | None = None
    placements: Mapping[str, Sequence[Pod]] = field(default_factory=dict)
    """The pending pods that each node is to get."""
    headroom: Sequence[HeadroomPod] = ()
    """That which there is room for. It is tied to no node."""
    upcoming: Sequence[NodeInfo] = ()
    """The template nodes of machines that were asked for, or that this plan adds."""
    coming: Mapping[NodeInfo, str] = field(default_factory=dict)
    """The former, each with its group."""
    nominations: Sequence[Nomination] = ()
    """For nodes that were asked for already."""
    new_nodes: Sequence[Nomination] = ()
    broken_gangs: Mapping[str, int] = field(default_factory=dict)
    """Gangs that cannot be completed on the nodes bought for them, each with how many members it needs."""
    wanted_by_broken_gangs: Excluded = ()
    """The groups in which the scheduler would give an empty node to part of such a gang."""
    occupied: AbstractSet[str] = frozenset()
    """The nodes that pending pods or headroom were placed on."""
    schedulable: Mapping[str, str] = field(default_factory=dict)
    """Pending pods that the scheduler could bind now, each with a node that has room for it."""
    expected: Mapping[str, Pod] = field(default_factory=dict)
    """The pods that were planned for and do not exist yet."""
    requests: Mapping[str, Progress] = field(default_factory=dict)
    """For each ProvisioningRequest that is not provisioned yet."""
    packings: Sequence[LastPacking] = ()
