"""Makes the pending pods that the workloads under -f stand for."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from gpuscale.model.admission import admit
from gpuscale.model.errors import InputError
from gpuscale.model.meta import OwnerReference
from gpuscale.model.pod_sets.expansion import GANG, GANG_SIZE
from gpuscale.model.pods import Pod, PodStatus, PodTemplate
from gpuscale.model.snapshot import Snapshot

MAX_REPLICAS = 200_000
"""For all the workloads under -f together."""
_PENDING = PodStatus("Pending")


class PodMaker:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.marked: dict[str, Pod] = {}
        """The pods that were there, and have only gained annotations."""
        self._made = 0
        self._next: Counter[str] = Counter()

    def sample(self, template: PodTemplate, namespace: str, owner: OwnerReference) -> Pod:
        meta = replace(template.metadata, namespace=namespace, owner_references=(owner,))
        return admit(Pod(meta, template.spec, _PENDING), self.snapshot)

    def mark(self, pod: Pod, annotations: dict[str, str]) -> None:
        """The members of a gang that run must be seen to be members, or the new ones would wait for them."""
        if (marked := annotated(pod, annotations)) != pod:
            self.marked[pod.key] = marked
            self.snapshot.put(marked)

    def charge(self, count: int) -> None:
        """To be called before any work that grows with the count."""
        self._made += count
        if self._made > MAX_REPLICAS:
            raise InputError(f"spec.replicas: {count:,} more pods pass the {MAX_REPLICAS:,} that -f may stand for")

    def copies(self, sample: Pod, prefix: str, count: int) -> Iterator[Pod]:
        stem, pods = f"{sample.namespace}/{prefix}", self.snapshot.all(Pod)
        if f"{stem}-{self._next[stem] - 1}" not in pods:  # its pods have been replaced since
            self._next[stem] = 0
        for _ in range(count):
            while f"{stem}-{self._next[stem]}" in pods:
                self._next[stem] += 1
            yield replace(sample, metadata=replace(sample.metadata, name=f"{prefix}-{self._next[stem]}"))


def annotated(pod: Pod, annotations: dict[str, str]) -> Pod:
    """Those that it has stay."""
    return replace(pod, metadata=replace(pod.metadata, annotations=annotations | pod.metadata.annotations))


def with_gang_size(sample: Pod, wanted: int) -> Pod:
    """For a template that asks for all its controller's pods to be one gang."""
    return annotated(sample, {GANG_SIZE: str(wanted)}) if sample.metadata.annotations.get(GANG) == "true" else sample
