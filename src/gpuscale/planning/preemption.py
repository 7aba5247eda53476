"""Pods that need no new node, because the scheduler is making or will make room for them."""

from collections.abc import Callable, Iterable

from gpuscale.model.pods import Pod
from gpuscale.planning.batches import Batch
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.host import Host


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


def _displace(cluster: Cluster, batch: Batch, host: Host, gives_way: Callable[[Pod], bool]) -> None:
    if batch.left and (victims := [pod for pod in host.pods if pod.spec.node_name == host.name and gives_way(pod)]):
        mark = cluster.mark()
        cluster.vacate(victims, host)
        if not batch.put(cluster, host):
            cluster.roll_back(mark)
