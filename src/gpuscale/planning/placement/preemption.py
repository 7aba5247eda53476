"""Pods that need no new node, because room is being made for them or will be."""

from collections.abc import Callable, Iterable

from gpuscale.model.meta import epoch
from gpuscale.model.pods import Pod
from gpuscale.planning.placement.batches import Batch
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import Host

_SOON = 120.0
_OVERRUN = 30.0


def seat_nominated(cluster: Cluster, batch: Batch, host: Host) -> None:
    """The scheduler nominates a pod when it starts to evict others for it."""
    priority = batch.pods[0].priority
    _displace(cluster, batch, host, lambda pod: pod.metadata.deletion_timestamp is not None)
    _displace(cluster, batch, host, lambda pod: pod.metadata.deletion_timestamp is not None or pod.priority < priority)


def seat_over_expendable(cluster: Cluster, batch: Batch, hosts: Iterable[Host], cutoff: int) -> None:
    """The scheduler cannot preempt to free DRA devices, so a pod with claims is never counted on to."""
    if not batch.kind.claims and batch.pods[0].spec.preemption_policy != "Never":
        for host in hosts:
            _displace(cluster, batch, host, lambda pod: pod.priority < cutoff)


def ends_soon(pod: Pod, now: float) -> bool:
    """A pod that is past its grace period is stuck, and one with a long grace period may outlast a new node's boot."""
    ending = pod.metadata.deletion_timestamp
    return ending is not None and -_OVERRUN < epoch(ending) - now <= _SOON


def seat_after_ending(cluster: Cluster, batch: Batch, hosts: Iterable[Host], now: float) -> None:
    for host in hosts:
        _displace(cluster, batch, host, lambda pod: ends_soon(pod, now))


def _displace(cluster: Cluster, batch: Batch, host: Host, gives_way: Callable[[Pod], bool]) -> None:
    if batch.left and (victims := [pod for pod in host.pods if pod.spec.node_name == host.name and gives_way(pod)]):
        mark = cluster.mark()
        cluster.vacate(victims, host)
        if not batch.put(cluster, host):
            cluster.roll_back(mark)
