"""The pods that a workload would create."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpuscale.hardware.daemons import daemon_key, daemon_pod
from gpuscale.model.admission import admit
from gpuscale.model.codec import Json, convert, fingerprint
from gpuscale.model.errors import InputError
from gpuscale.model.meta import ObjectMeta, OwnerReference
from gpuscale.model.nodes import Node
from gpuscale.model.pods import ClaimVolume, Pod, PodStatus, PodTemplate, Volume
from gpuscale.model.snapshot import Snapshot
from gpuscale.model.storage import PersistentVolumeClaim
from gpuscale.model.workloads import DaemonSet, Deployment, Job, ReplicaSet, StatefulSet, Workload
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.node_rules import NodeRules
from gpuscale.scheduling.requests import pod_requests_of

MAX_REPLICAS = 200_000
"""For all the workloads under -f together."""
_PENDING = PodStatus("Pending")
_COUNT_FIELDS = ("replicas", "parallelism", "numOfHosts")
_TEMPLATE_FIELDS = ("template", "leaderTemplate", "workerTemplate", "podTemplate")


class PodSet(NamedTuple):
    path: str
    template: PodTemplate
    replicas: int


def pod_sets_in(data: Any, path: str = "", above: tuple[tuple[str, Json], ...] = ()) -> Iterator[PodSet]:
    """The pod templates anywhere in a CronJob, PyTorchJob, RayCluster, JobSet, LeaderWorkerSet and the like."""
    if isinstance(data, list):
        for i, item in enumerate(data):
            yield from pod_sets_in(item, f"{path}[{i}]", above)
    elif isinstance(data, dict):
        above = (*above, (path, data))
        for name, value in data.items():
            where = f"{path}.{name}".lstrip(".")
            spec = value.get("spec") if name in _TEMPLATE_FIELDS and isinstance(value, dict) else None
            if isinstance(spec, dict) and "containers" in spec:
                count = math.prod(_whole(holder, field, at) for at, holder in above for field in _COUNT_FIELDS)
                if name == "workerTemplate":
                    count *= max(_whole(data, "size", path) - ("leaderTemplate" in data), 0)
                try:
                    yield PodSet(where, convert(value, PodTemplate), count)
                except InputError as error:
                    raise InputError(f"{where}.{error}") from None
            elif name not in ("status", "metadata"):
                yield from pod_sets_in(value, where, above)


def _whole(data: Json, field: str, path: str) -> int:
    value = data.get(field)
    if value is None or isinstance(value, dict | list):  # some kinds keep their templates under `replicas`
        return 1
    if type(value) is not int or not 0 <= value < 2**31:
        raise InputError(f"{path}.{field}: expected a whole number from 0 to 2147483647, got {value!r:.40}")
    return value


class Expander:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._made = 0

    def expand(self, workload: Workload) -> None:
        """Bring its pods to what they would be once it is applied and rolled out."""
        snapshot = self._snapshot
        if isinstance(workload, DaemonSet):
            self._run_everywhere(workload)
            return
        for field in ("replicas", "parallelism"):
            if (count := getattr(workload.spec, field)) < 0:
                raise InputError(f"spec.{field}: {count} is negative")
        api_version = "batch/v1" if isinstance(workload, Job) else "apps/v1"
        owner = OwnerReference(api_version, type(workload).__name__, workload.name, controller=True)
        existing = self._pods_of(workload)
        if isinstance(workload, Deployment):
            meta = ObjectMeta(f"{workload.name}-applied", workload.namespace, owner_references=(owner,))
            snapshot.put(ReplicaSet(meta, replace(workload.spec, replicas=0)))
            owner = OwnerReference("apps/v1", "ReplicaSet", meta.name, controller=True)
        wanted = 0 if workload.spec.suspend else workload.wanted
        sample = self._pod(workload.spec.template, workload.namespace, owner)
        current = [pod for pod in existing if _placement(pod) == _placement(sample)][:wanted]
        for key in {pod.key for pod in existing} - {pod.key for pod in current}:
            snapshot.remove(Pod, key)
        for pod in self._copies(sample, workload.name, wanted - len(current)):
            snapshot.put(self._with_volumes(pod, workload) if isinstance(workload, StatefulSet) else pod)

    def expand_other(self, owner: OwnerReference, namespace: str, pod_sets: list[PodSet]) -> None:
        for each in pod_sets:
            for pod in self._copies(self._pod(each.template, namespace, owner), owner.name, each.replicas):
                self._snapshot.put(pod)

    def _pod(self, template: PodTemplate, namespace: str, owner: OwnerReference) -> Pod:
        meta = replace(template.metadata, namespace=namespace, owner_references=(owner,))
        return admit(Pod(meta, template.spec, _PENDING), self._snapshot)

    def _copies(self, sample: Pod, prefix: str, count: int) -> Iterator[Pod]:
        self._made += count
        if self._made > MAX_REPLICAS:
            raise InputError(f"spec.replicas: {count:,} more pods pass the {MAX_REPLICAS:,} that -f may stand for")
        index, pods = 0, self._snapshot.all(Pod)
        for _ in range(count):
            while f"{sample.namespace}/{prefix}-{index}" in pods:
                index += 1
            yield replace(sample, metadata=replace(sample.metadata, name=f"{prefix}-{index}"))

    def _pods_of(self, workload: Workload) -> list[Pod]:
        if not self._snapshot.all(Pod):
            return []
        kind, selector = type(workload).__name__, workload.spec.selector

        def belongs(pod: Pod) -> bool:
            owner = pod.metadata.controller
            if owner and kind == "Deployment":
                named = owner.kind == "ReplicaSet" and workload.name in (owner.name, owner.name.rpartition("-")[0])
                return named and (selector is None or selector.matches(pod.metadata.labels))
            return owner is not None and (owner.kind, owner.name) == (kind, workload.name)

        living = (p for p in self._snapshot.all(Pod).values() if not p.finished and not p.metadata.deletion_timestamp)
        return sorted(
            (pod for pod in living if pod.namespace == workload.namespace and belongs(pod)), key=lambda p: p.pending
        )

    def _with_volumes(self, pod: Pod, workload: StatefulSet) -> Pod:
        volumes = []
        for template in workload.spec.volume_claim_templates:
            claim = PersistentVolumeClaim(
                ObjectMeta(f"{template.metadata.name}-{pod.name}", pod.namespace), template.spec
            )
            if claim.key not in self._snapshot.all(PersistentVolumeClaim):
                self._snapshot.put(claim)
            volumes.append(Volume(template.metadata.name, ClaimVolume(claim.name)))
        return replace(pod, spec=replace(pod.spec, volumes=(*pod.spec.volumes, *volumes)))

    def _run_everywhere(self, daemon_set: DaemonSet) -> None:
        snapshot = self._snapshot
        sample = daemon_pod(daemon_set, snapshot)
        rules = NodeRules(sample.spec)
        for name, node in snapshot.all(Node).items():
            running = any(
                p.belongs_to_node and daemon_key(p) == daemon_set.key for p in snapshot.pods_on(name).values()
            )
            if not running and not rules.refusals(NodeInfo(node, (), ())):
                meta = replace(sample.metadata, name=f"{daemon_set.name}-{name}")
                snapshot.put(Pod(meta, replace(sample.spec, node_name=name), PodStatus("Running")))


def _placement(pod: Pod) -> bytes:
    """Equal for pods that a rollout would replace with their like."""
    spec = pod.spec
    return fingerprint((pod_requests_of(pod).requests, spec.node_selector or None, spec.affinity, spec.resource_claims))
