"""Pods that need no new node, because room is being made for them or will be."""

from collections.abc import Callable, Iterable

from gpuscale.model.meta import epoch
from gpuscale.model.pods import Pod
from gpuscale.planning.placement.batches import Batch
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo

_SOON = 120.0
_OVERRUN = 30.0


def place_nominated(cluster: Cluster, batch: Batch, node: NodeInfo) -> None:
    """The scheduler nominates a pod when it starts to evict others for it."""
    priority = batch.pods[0].priority
    _displace(cluster, batch, node, lambda pod: pod.metadata.deletion_timestamp is not None)
    _displace(cluster, batch, node, lambda pod: pod.metadata.deletion_timestamp is not None or pod.priority < priority)


def place_over_expendable(cluster: Cluster, batch: Batch, nodes: Iterable[NodeInfo], cutoff: int) -> None:
    """The scheduler cannot preempt to free DRA devices, so a pod with claims is never counted on to."""
    if not batch.pod_class.claims and batch.pods[0].spec.preemption_policy != "Never":
        for node in nodes:
            _displace(cluster, batch, node, lambda pod: pod.priority < cutoff)


def ends_soon(pod: Pod, now: float) -> bool:
    """A pod that is past its grace period is stuck, and one with a long grace period may outlast a new node's boot."""
    ending = pod.metadata.deletion_timestamp
    return ending is not None and -_OVERRUN < epoch(ending) - now <= _SOON


def place_after_ending(cluster: Cluster, batch: Batch, nodes: Iterable[NodeInfo], now: float) -> None:
    for node in nodes:
        _displace(cluster, batch, node, lambda pod: ends_soon(pod, now))


def _displace(cluster: Cluster, batch: Batch, node: NodeInfo, gives_way: Callable[[Pod], bool]) -> None:
    if batch.left and (victims := [pod for pod in node.pods if pod.spec.node_name == node.name and gives_way(pod)]):
        mark = cluster.mark()
        cluster.vacate(victims, node)
        if not batch.put(cluster, node):
            cluster.roll_back(mark)
