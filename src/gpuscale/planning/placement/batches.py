"""Pods of one class, placed by count."""

from collections.abc import Iterable

from gpuscale.hardware.accelerators import is_accelerator
from gpuscale.model.pods import Pod
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.pod_classes import PodClass
from gpuscale.scheduling.refusal import Refusal

_TYPICAL_MEBIBYTES = 40_000


class Batch:
    __slots__ = ("done", "obstacle", "placements", "pod_class", "pods")

    def __init__(self, pod_class: PodClass, pods: list[Pod]) -> None:
        self.pod_class = pod_class
        self.pods = pods
        self.done = 0
        self.placements: list[tuple[NodeInfo, list[Pod]]] = []
        self.obstacle: Refusal | None = None
        """What would stop it on a new node too: an error on a real one, or a question that cannot be answered."""

    @property
    def left(self) -> int:
        return len(self.pods) - self.done

    @property
    def unplaced(self) -> list[Pod]:
        return self.pods[self.done :]

    def put(self, cluster: Cluster, node: NodeInfo, most: int | None = None) -> int:
        """Place the next pods on a node, as many as fit. A roll-back takes them off."""
        start = self.done
        count = cluster.place(self.pod_class, self.pods, node, start, len(self.pods) if most is None else start + most)
        if count:
            self.done += count
            self.placements.append((node, self.pods[start : self.done]))
            cluster.on_roll_back(self._take_back)
        return count

    def _take_back(self) -> None:
        self.done -= len(self.placements.pop()[1])


def batch_up(cluster: Cluster, pods: Iterable[Pod], *, as_replacement: bool = False) -> list[Batch]:
    """Highest priority first, then the largest, as packing wants them."""
    sorted_pods: dict[tuple[PodClass, int], list[Pod]] = {}
    class_of = cluster.pod_classes.class_of
    for pod in pods:
        sorted_pods.setdefault((class_of(pod, as_replacement=as_replacement), pod.spec.priority or 0), []).append(pod)
    batches = [Batch(pod_class, members) for (pod_class, _), members in sorted_pods.items()]
    if len(batches) > 1:
        batches.sort(key=lambda batch: (batch.pods[0].priority, _bulk(batch.pod_class)), reverse=True)
    return batches


def _bulk(pod_class: PodClass) -> tuple[float, int, int]:
    shares = pod_class.pod_requests.shares
    if shares:  # after whole GPUs, and the larger parts first
        part = sum(each.cards * each.memory_on(_TYPICAL_MEBIBYTES) for each in shares) / _TYPICAL_MEBIBYTES
        return part, pod_class.requests.get("cpu", 0), pod_class.requests.get("memory", 0)
    devices = sum(amount for name, amount in pod_class.requests.items() if is_accelerator(name))
    devices += sum(options[0].count or 32 for use in pod_class.claims for options in use.claim.requests)
    return devices, pod_class.requests.get("cpu", 0), pod_class.requests.get("memory", 0)


def placements_of(batches: Iterable[Batch]) -> dict[NodeInfo, list[Pod]]:
    placements: dict[NodeInfo, list[Pod]] = {}
    for batch in batches:
        for node, pods in batch.placements:
            placements.setdefault(node, []).extend(pods)
    return placements
