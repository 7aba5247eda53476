"""The default scheduler's scores, with its default weights. None of them looks at GPUs."""

import math
from collections.abc import Sequence

from gpuscale.model.meta import equalities
from gpuscale.model.nodes import HOSTNAME, ZONE
from gpuscale.model.pods import Pod
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.pod_classes import PodKind
from gpuscale.scheduling.topology.terms import Peers, spread_peers

_ASSUMED = {"cpu": 100, "memory": 200 << 20}
"""What LeastAllocated takes a pod to need that requests none."""
_DEFAULT_SKEWS = ((HOSTNAME, 3), (ZONE, 5))
_OWN_LABELS = ("statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index")


def scores(cluster: Cluster, pod: Pod, kind: PodKind, hosts: Sequence[Host]) -> list[int]:
    parts = zip(hosts, _spreading(cluster, pod, hosts), _taint_toleration(pod, hosts), strict=True)
    return [_resources(kind, host) + 2 * spreading + 3 * toleration for host, spreading, toleration in parts]


def _resources(kind: PodKind, host: Host) -> int:
    """LeastAllocated and BalancedAllocation."""
    shares = [
        min(1.0, (host.requested(name) + kind.requests.get(name, assumed)) / max(host.allocatable.get(name, 0), 1))
        for name, assumed in _ASSUMED.items()
    ]
    least = sum(int((1 - share) * 100) for share in shares) // 2
    return least + int((1 - abs(shares[0] - shares[1]) / 2) * 100)


def _taint_toleration(pod: Pod, hosts: Sequence[Host]) -> list[int]:
    counts = [
        sum(
            taint.effect == "PreferNoSchedule" and not any(each.tolerates(taint) for each in pod.spec.tolerations)
            for taint in host.node.spec.taints
        )
        for host in hosts
    ]
    most = max(counts)
    return [100 - 100 * count // most if most else 100 for count in counts]


def _spreading(cluster: Cluster, pod: Pod, hosts: Sequence[Host]) -> list[int]:
    crowding = [0.0] * len(hosts)
    for peers, key, skew in _soft_constraints(pod):
        counts = cluster.census.tally((peers,), key).counts
        weight = math.log(len({host.labels.get(key) for host in hosts}) + 2)
        for place, host in enumerate(hosts):
            if key in host.labels:
                crowding[place] += counts.get(host.labels[key], 0) * weight + skew - 1
    rounded = [round(each) for each in crowding]
    least, most = min(rounded), max(rounded)
    return [100 * (most + least - each) // most if most else 100 for each in rounded]


def _soft_constraints(pod: Pod) -> list[tuple[Peers, str, int]]:
    if own := pod.spec.topology_spread_constraints:
        soft = (each for each in own if each.when_unsatisfiable == "ScheduleAnyway")
        return [(spread_peers(each, pod), each.topology_key, each.max_skew) for each in soft]
    owner = pod.metadata.controller
    # The labels that a controller's pods share stand for its selector.
    labels = {key: value for key, value in pod.metadata.labels.items() if key not in _OWN_LABELS}
    if not (labels and owner and owner.kind in ("ReplicaSet", "StatefulSet", "ReplicationController")):
        return []
    peers = Peers(equalities(labels), frozenset([pod.namespace]), living_only=True)
    return [(peers, key, skew) for key, skew in _DEFAULT_SKEWS]
