"""When pods arrive one by one, the cheapest node for each costs more in the end: a larger one is often cheaper per pod.

The pods that run now are the forecast of those to come.
"""

from collections.abc import Sequence

from gpuscale.clusterstate.state import ClusterState
from gpuscale.model.pods import Pod
from gpuscale.planning.placement.batches import Batch, batch_up
from gpuscale.planning.placement.first_fit import FirstFit
from gpuscale.planning.prices import newest_pods
from gpuscale.planning.scale_up.new_nodes import NewNodes, NodeAssignment
from gpuscale.planning.scale_up.options import ExpansionOption
from gpuscale.scheduling.cluster import Cluster

_ARRIVALS = 4
_RISK = 1.2
"""A larger node may never fill. At twice the price, it must hold 2 ** 1.2 times as much."""
_APART = 600


def larger_node_if_cheaper_per_pod(
    new_nodes: NewNodes,
    state: ClusterState,
    assignment: NodeAssignment,
    cheapest: ExpansionOption,
    options: Sequence[ExpansionOption],
) -> ExpansionOption | None:
    """A more expensive node for these pods that costs less per pod once pods like the running ones fill it."""
    spend = sum((option.price or 0) * option.group.size for option in new_nodes.options)
    ceiling = cheapest.cost + state.policy.look_ahead * spend
    # A guess never takes the last room under a limit.
    pricier = [o for o in options if o.nodes == 1 and cheapest.cost < o.cost <= ceiling and new_nodes.room(o) > 1]
    pricier = [option for option in pricier if all(new_nodes.fit(option, batch) for _, batch, _ in assignment)]
    expected = _without_room(new_nodes.cluster, state, _recent_pods(state)) if pricier else []
    if not expected:
        return None
    # A pod is worth the least that its share of any node costs.
    worth = {
        batch: min(
            (max(fit.shares.values()) * o.cost / o.nodes for o in options if (fit := new_nodes.fit(o, batch))),
            default=0,
        )
        for batch in (*expected, *(batch for _, batch, _ in assignment))
    }
    best = max(
        [cheapest, *pricier], key=lambda o: round(_filled(new_nodes, o, assignment, expected, worth) / o.cost**_RISK, 9)
    )
    return None if best is cheapest else best


def _recent_pods(state: ClusterState) -> list[Pod]:
    """The newest running pods, if they came at separate times."""
    newest = newest_pods(state)
    times = {pod.metadata.created // _APART for pod in newest}
    return newest if len(times) >= _ARRIVALS else []


def _without_room(cluster: Cluster, state: ClusterState, pods: Sequence[Pod]) -> list[Batch]:
    """Pods like the others would land on the busy nodes, and so are no reason for a larger one."""
    busy = FirstFit(cluster, (node.info for node in state.nodes.values() if node.workload))

    def has_room(batch: Batch) -> bool:
        with cluster.trial():
            return busy.place(Batch(batch.pod_class, batch.pods[:1]))

    return [batch for batch in batch_up(cluster, pods, as_replacement=True) if not has_room(batch)]


def _filled(
    new_nodes: NewNodes,
    option: ExpansionOption,
    assignment: NodeAssignment,
    expected: Sequence[Batch],
    worth: dict[Batch, float],
) -> float:
    """The worth of the load and of the expected pods that fit beside it."""
    cluster = new_nodes.cluster
    with cluster.trial():
        [node] = new_nodes.add(option)
        if not all(batch.put(cluster, node, count) == count for _, batch, count in assignment):
            return 0
        shares = {batch: max(fit.shares.values()) for batch in expected if (fit := new_nodes.fit(option, batch))}
        order = sorted(shares, key=lambda batch: (round(worth[batch] / shares[batch], 6), shares[batch]), reverse=True)
        later = sum(worth[batch] * batch.put(cluster, node) for batch in order)
        return later + sum(worth[batch] * count for _, batch, count in assignment)
