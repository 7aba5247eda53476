"""Brings the pods of a custom workload to what they would be once it is applied."""

from collections import Counter, deque

from msgspec.structs import replace

from gpuscale.model.codec import fingerprint
from gpuscale.model.meta import OwnerReference
from gpuscale.model.owners import owner_in, owners_of
from gpuscale.model.pod_sets.expansion import GANG, GANG_SIZE, GANG_TOPOLOGY, NO_GANG, Expansion, PodSet
from gpuscale.model.pods import Pod, PodTemplate
from gpuscale.model.quantity import is_extended
from gpuscale.scheduling.requests import pod_requests_of
from gpuscale.sources.new_pods import PodMaker, annotated, with_gang_size

_POD_SET = "kueue.x-k8s.io/podset"


class Existing:
    """The pods that a workload has, waiting to be given their places in it."""

    def __init__(self, pods: list[Pod], *, open_ended: bool) -> None:
        self._open_ended = open_ended
        alike: dict[bytes, deque[Pod]] = {}
        for pod in sorted(pods, key=lambda pod: (pod.pending, pod.name)):
            spec = pod.spec
            key = fingerprint((pod_requests_of(pod).requests, spec.node_selector, spec.required_nodes, _claims(pod)))
            alike.setdefault(key, deque()).append(pod)
        # Smallest first, so that a small role leaves the large pods to theirs.
        self._alike = sorted(alike.values(), key=lambda pods: _size(pods[0]))

    def take(self, sample: Pod, count: int) -> list[Pod]:
        taken: list[Pod] = []
        for pods in self._alike:
            if pods and len(taken) < count and self._serves(pods[0], sample):
                taken += (pods.popleft() for _ in range(min(len(pods), count - len(taken))))
        return taken

    def rest(self) -> list[Pod]:
        return [pod for pods in self._alike for pod in pods]

    def _serves(self, pod: Pod, sample: Pod) -> bool:
        """Operators and queues add containers and selectors, so a pod may have more than its template."""
        has, wants = pod_requests_of(pod).requests, pod_requests_of(sample).requests
        unstated = self._open_ended and not _devices(sample)
        return (
            (unstated or _devices(pod) == _devices(sample))
            and all(has.get(name, 0) >= amount for name, amount in wants.items())
            and (sample.spec.node_selector or {}).items() <= (pod.spec.node_selector or {}).items()
            and sample.spec.required_nodes in (None, pod.spec.required_nodes)
        )


def _claims(pod: Pod) -> list[str]:
    return [each.resource_claim_template_name or each.resource_claim_name for each in pod.spec.resource_claims]


def _devices(pod: Pod) -> dict[str, int]:
    extended = {name: amount for name, amount in pod_requests_of(pod).requests.items() if is_extended(name)}
    return extended | Counter(_claims(pod))


def _size(pod: Pod) -> tuple[int, int, int]:
    requests = pod_requests_of(pod).requests
    return sum(_devices(pod).values()), requests.get("cpu", 0), requests.get("memory", 0)


def expand_custom(maker: PodMaker, owner: OwnerReference, namespace: str, expansion: Expansion) -> None:
    snapshot = maker.snapshot
    pod_sets = [each for each in expansion.pod_sets if each.size and each.groups]
    maker.charge(sum(each.size * each.groups for each in pod_sets))
    samples = [_sample(maker, each, namespace, owner, pod_sets) for each in pod_sets]
    existing = Existing(_pods_of(maker, owner, namespace), open_ended=expansion.open_ended)
    # A group is filled before the next, so that the pods that run together stay together.
    slots = sorted((group, role) for role, each in enumerate(pod_sets) for group in range(each.groups))
    devices_first = sorted(slots, key=lambda slot: not _devices(samples[slot[1]]))
    kept = {slot: existing.take(samples[slot[1]], pod_sets[slot[1]].size) for slot in devices_first}
    gangs = {slot: _gang(pod_sets[slot[1]], samples[slot[1]], slot[0]) for slot in slots}
    members: Counter[str] = Counter()
    unsettled = set()
    for (group, role), gang in gangs.items():
        members[gang] += pod_sets[role].size
        if sum(not pod.pending for pod in kept[group, role]) < pod_sets[role].size:
            unsettled.add(gang)
    if not expansion.open_ended or any(len(kept[slot]) < pod_sets[slot[1]].size for slot in slots):
        for pod in existing.rest():
            snapshot.remove(Pod, pod.key)
    for (group, role), gang in gangs.items():
        pod_set, own = pod_sets[role], kept[group, role]
        marks = _marks(pod_set, gang, members[gang])
        for pod in maker.copies(annotated(samples[role], marks), owner.name, pod_set.size - len(own)):
            snapshot.put(pod)
        for pod in own if gang in unsettled else ():
            maker.mark(pod, marks)


def _sample(maker: PodMaker, pod_set: PodSet, namespace: str, owner: OwnerReference, every: list[PodSet]) -> Pod:
    pod = maker.sample(pod_set.template.decoded(PodTemplate), namespace, owner)
    meta = pod.metadata
    if pod_set.role and any(key.startswith(f"{_POD_SET}-") for key in meta.annotations):
        pod = replace(pod, metadata=replace(meta, labels={_POD_SET: pod_set.role} | meta.labels))
    return with_gang_size(pod, pod_set.size) if len(every) == pod_set.groups == 1 else pod


def _pods_of(maker: PodMaker, owner: OwnerReference, namespace: str) -> list[Pod]:
    snapshot, wanted = maker.snapshot, owner_in(owner)
    pods = [
        pod
        for pod in snapshot.all(Pod).values()
        if pod.namespace == namespace and not pod.metadata.deletion_timestamp and wanted in owners_of(pod, snapshot)
    ]
    living = [pod for pod in pods if not pod.finished]
    # A job that is under way does not run its finished steps again.
    has_steps = living and owner.kind in ("JobSet", "TrainJob")
    return [pod for pod in pods if pod.status.phase != "Failed"] if has_steps else living


def _gang(pod_set: PodSet, sample: Pod, group: int) -> str:
    membership = pod_set.membership
    if membership is None or GANG in sample.metadata.annotations:
        return ""
    return f"{membership.gang}-{group}" if membership.per_group else membership.gang


def _marks(pod_set: PodSet, gang: str, members: int) -> dict[str, str]:
    membership = pod_set.membership
    if membership is None or not gang:
        return {}
    if membership == NO_GANG:
        return {GANG: gang}
    size = members if membership.least is None else max(min(membership.least, members), 1)
    return {GANG: gang, GANG_SIZE: str(size)} | ({GANG_TOPOLOGY: membership.topology} if membership.topology else {})
