"""When a node that can go is due to."""

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import NodeState
from gpuscale.clusterstate.state import GroupInfo
from gpuscale.model.config import PolicySpec
from gpuscale.model.meta import epoch
from gpuscale.model.nodes import DEVICES_SEEN
from gpuscale.planning.scale_down.command import Timing


def when_unneeded(node: NodeState, group: GroupInfo, policy: PolicySpec, memory: ControllerMemory) -> Timing:
    """`delayAfterAdd` is kept for each group, so that one busy group does not hold idle nodes in all the others."""
    if node.name in memory.surplus:
        return Timing()
    return Timing(policy.unneeded_time(group.spec), epoch(group.status.last_scale_up) + policy.delay_after_add)


def when_broken(node: NodeState, group: GroupInfo, policy: PolicySpec, memory: ControllerMemory) -> Timing:
    """One that was seen to miss its deadline has had its time."""
    urgent = node.name in memory.failed_boots or node.name in memory.surplus
    wait = 0.0 if urgent else (group.spec.scale_down.unready_time or policy.scale_down.unready_time).seconds
    if memory.started is None or DEVICES_SEEN in node.object.metadata.annotations:
        return Timing(wait, broken=True)
    # It may still be booting: the age of a node from before this process rests on two clocks agreeing.
    return Timing(wait, max(node.created, memory.started) + group.provision_time, broken=True)
