"""What a pod can tell nodes apart by, besides their labels, their taints and how much is free.

Each trait has a key that is equal for all pods that would get the same values, so it is worked out once for them all.
"""

from collections.abc import Callable, Hashable, Iterator
from functools import partial

from gpuscale.diagnosis.node_devices import (
    allocates,
    dead_claims_on,
    fails_when_idle,
    has_devices_for,
    has_tainted_devices,
)
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.gpu_shares import GPU
from gpuscale.scheduling.node_features import missing_features
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import Refusal
from gpuscale.scheduling.requests import PodRequests
from gpuscale.scheduling.volumes import attachments_left

Trait = Callable[[NodeInfo], Hashable]


def traits_for(pod_class: PodClass, cluster: Cluster) -> Iterator[tuple[Hashable, Trait]]:
    requests, filters = pod_class.pod_requests, cluster.filters
    for driver, count in pod_class.attachments:
        yield ("attachments", driver, count), partial(_attaches, driver, count, cluster)
    if ports := requests.ports:
        yield ("ports", ports), lambda node: tuple(any(map(port.clashes, node.ports)) for port in ports)
    if pod_class.features:
        yield ("features", pod_class.features), partial(missing_features, pod_class.features)
    if requests.shares or GPU in requests.requests:
        yield ("shared GPUs", requests.shares, requests.requests.get(GPU)), partial(_shared_gpus, requests)
    if pod_class.claims or pod_class.through_dra:
        # Claims that differ only in their names are alike until they are allocated.
        claims = [(use.claim, use.shared_as and filters.reach(use.shared_as)) for use in pod_class.claims]
        key = *((claim, repr(reach)) for claim, reach in claims), *pod_class.through_dra.items()
        yield ("devices", key), partial(_devices, pod_class, cluster)
        yield "device faults", partial(_device_faults, cluster)
    for label in sorted(filters.topology_rules(pod_class).keys):
        yield ("has label", label), partial(_has_label, label)


def _attaches(driver: str, count: int, cluster: Cluster, node: NodeInfo) -> bool:
    return count <= attachments_left(node, cluster.snapshot).get(driver, count)


def _has_label(key: str, node: NodeInfo) -> bool:
    return key in node.labels


def _shared_gpus(requests: PodRequests, node: NodeInfo) -> Hashable:
    if not node.cards and not requests.shares:
        return None
    return node.shared_gpus.refusal(requests), node.shared_gpus.idle().refusal(requests)


def _devices(pod_class: PodClass, cluster: Cluster, node: NodeInfo) -> Hashable:
    answer, claims = cluster.filters.devices(pod_class, node), cluster.filters.claims_to_allocate(pod_class, node)
    if not isinstance(answer, Refusal):
        return has_devices_for(claims, node)
    but_for_constraints = any(claim.constraints for claim in claims) and allocates(claims, node, constrained=False)
    return answer, has_devices_for(claims, node), fails_when_idle(claims, node), bool(but_for_constraints)


def _device_faults(cluster: Cluster, node: NodeInfo) -> str:
    """Such a node is like no other, since the answer may be about its fault."""
    faulty = any(view.pool.problem for view in node.views) or has_tainted_devices(node) or dead_claims_on(node, cluster)
    return node.name if faulty else ""
