"""Which nodes can go, all taken together."""

from collections.abc import Sequence

from gpuscale.clusterstate.memory import ControllerMemory
from gpuscale.clusterstate.nodes import NodeState, Phase
from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.wording import counted
from gpuscale.planning.limits import Limits
from gpuscale.planning.plan import Kept, Removal
from gpuscale.planning.scale_down.command import Command
from gpuscale.planning.scale_down.eligibility import Unit, unit_id
from gpuscale.planning.scale_down.methods import method_for
from gpuscale.planning.scale_down.rescheduling import Rescheduling
from gpuscale.planning.scale_up.result import ScaleUpResult
from gpuscale.scheduling.cluster import Cluster


def plan_scale_down(
    cluster: Cluster,
    state: ClusterState,
    memory: ControllerMemory,
    limits: Limits,
    candidates: Sequence[Unit],
    scale_up: ScaleUpResult,
) -> tuple[list[Command], list[Kept]]:
    """Call it in the trial that scale-up has filled."""
    candidates = sorted(candidates, key=lambda unit: _rank(unit, state, memory))
    rescheduling = Rescheduling(cluster, state, memory, limits, candidates, scale_up)
    commands, kept = [], []
    for unit in candidates:
        if blocker := rescheduling.remove(unit):
            kept += [Kept(node.name, node.group, *blocker) for node in unit]
        else:
            commands.append(_command(unit, cluster, state, memory))
    return commands, kept


def _rank(unit: Unit, state: ClusterState, memory: ControllerMemory) -> tuple[object, ...]:
    """Drains under way, then broken nodes, then the most expensive; of equals, empty ones, which cost no eviction."""
    first = unit[0]
    price = state.groups[first.group].spec.price_per_hour
    by_price = (-(price or 0), -first.inventory.physical_gpus if price is None else 0)
    since = memory.unneeded_since.get(first.name, float("inf"))
    busy = any(node.workload for node in unit)
    return not first.draining, first.phase is Phase.READY, by_price, busy, since, first.inventory.utilization


def _command(unit: Unit, cluster: Cluster, state: ClusterState, memory: ControllerMemory) -> Command:
    group = state.groups[unit[0].group]

    def removal(node: NodeState) -> Removal:
        method, pods = methods[node], [pod.key for pod in node.workload]
        summary = method.describe(node, group, cluster) + (
            f", and {counted(len(pods), 'pod')} can move" if pods else ""
        )
        return Removal(
            node.name, group.name, group.spec.price_per_hour, method.REASON, summary, pods, unit_id(node, group)
        )

    methods = {node: method_for(node) for node in unit}
    timings = {node.name: method.timing(node, group, state.policy, memory) for node, method in methods.items()}
    return Command(methods[unit[0]].REASON, group.name, tuple(map(removal, unit)), timings)
