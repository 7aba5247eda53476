"""Pods of one kind, placed by count."""

from collections.abc import Iterable

from gpuscale.hardware.accelerators import is_accelerator
from gpuscale.model.pods import Pod
from gpuscale.scheduling.cluster import Cluster
from gpuscale.scheduling.node_info import Host
from gpuscale.scheduling.pod_classes import PodKind
from gpuscale.scheduling.refusal import Refusal


class Batch:
    __slots__ = ("done", "kind", "obstacle", "pods", "seats")

    def __init__(self, kind: PodKind, pods: list[Pod]) -> None:
        self.kind = kind
        self.pods = pods
        self.done = 0
        self.seats: list[tuple[Host, list[Pod]]] = []
        self.obstacle: Refusal | None = None
        """What would stop it on a new node too: an error on a real one, or a question that cannot be answered."""

    @property
    def left(self) -> int:
        return len(self.pods) - self.done

    @property
    def unseated(self) -> list[Pod]:
        return self.pods[self.done :]

    def put(self, cluster: Cluster, host: Host, most: int | None = None) -> int:
        """Seat the next pods on a host, as many as fit. A roll-back unseats them."""
        start = self.done
        count = cluster.place(self.kind, self.pods, host, start, len(self.pods) if most is None else start + most)
        if count:
            self.done += count
            self.seats.append((host, self.pods[start : self.done]))
            cluster.on_roll_back(self._unseat)
        return count

    def _unseat(self) -> None:
        self.done -= len(self.seats.pop()[1])


def batch_up(cluster: Cluster, pods: Iterable[Pod], *, afresh: bool = False) -> list[Batch]:
    """Highest priority first, then the largest, as packing wants them."""
    sorted_pods: dict[tuple[PodKind, int], list[Pod]] = {}
    kind_of = cluster.kinds.kind_of
    for pod in pods:
        sorted_pods.setdefault((kind_of(pod, afresh=afresh), pod.spec.priority or 0), []).append(pod)
    batches = [Batch(kind, members) for (kind, _), members in sorted_pods.items()]
    if len(batches) > 1:
        batches.sort(key=lambda batch: (batch.pods[0].priority, _bulk(batch.kind)), reverse=True)
    return batches


def _bulk(kind: PodKind) -> tuple[int, int, int]:
    devices = sum(amount for name, amount in kind.requests.items() if is_accelerator(name))
    devices += sum(options[0].count or 32 for use in kind.claims for options in use.claim.requests)
    return devices, kind.requests.get("cpu", 0), kind.requests.get("memory", 0)


def seats_of(batches: Iterable[Batch]) -> dict[Host, list[Pod]]:
    seats: dict[Host, list[Pod]] = {}
    for batch in batches:
        for host, pods in batch.seats:
            seats.setdefault(host, []).extend(pods)
    return seats
