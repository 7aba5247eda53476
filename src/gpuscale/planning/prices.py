"""What nodes cost, and what they cost for the pods that run now."""

import heapq

from gpuscale.clusterstate.fit import Fit
from gpuscale.clusterstate.state import ClusterState, GroupInfo
from gpuscale.model.pods import Pod
from gpuscale.planning.placement.batches import batch_up
from gpuscale.scheduling.cluster import Cluster

_SAMPLE = 100


def size_of(group: GroupInfo) -> float:
    """What stands in for a node's price where it has none: its accelerators, then its CPU and memory."""
    inventory, allocatable = group.template_node.inventory, group.template_node.allocatable
    devices = sum(pool.total for pool in inventory.pools if pool.counts)
    accelerators = inventory.physical_gpus or devices
    return accelerators * 1e4 + allocatable.get("cpu", 0) / 1000 + allocatable.get("memory", 0) / 2**33


def comparable_prices(state: ClusterState) -> dict[str, float]:
    """Of one node of each group. An unknown price is not zero, so if one is unknown, sizes stand in for all."""
    prices = {name: price for name, group in state.groups.items() if (price := group.spec.price_per_hour) is not None}
    return prices if len(prices) == len(state.groups) else {name: size_of(g) for name, g in state.groups.items()}


def newest_pods(state: ClusterState) -> list[Pod]:
    """They are the forecast of those to come."""
    running = (pod for node in state.nodes.values() for pod in node.pods if not pod.belongs_to_node)
    return heapq.nlargest(_SAMPLE, running, key=lambda pod: (pod.metadata.creation_timestamp or "", pod.key))


def markups(cluster: Cluster, state: ClusterState) -> dict[str, float]:
    """For each group: what the newest pods that fit it would cost there, over what each costs on its cheapest group."""
    prices = comparable_prices(state)
    here, at_best = dict.fromkeys(prices, 0.0), dict.fromkeys(prices, 0.0)
    groups = [group for group in state.groups.values() if not group.template.problem]
    for batch in batch_up(cluster, newest_pods(state), as_replacement=True):
        costs = {
            group.name: max(fit.shares.values()) * prices[group.name] * len(batch.pods)
            for group in groups
            if isinstance(fit := group.template_node.fit(batch.pod_class, {}), Fit)
        }
        least = min(filter(None, costs.values()), default=0.0)
        for name, cost in costs.items():
            here[name] += cost
            at_best[name] += least
    return {name: here[name] / at_best[name] if at_best[name] else 1.0 for name in prices}
