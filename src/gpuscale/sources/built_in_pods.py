"""The pods that a Deployment, ReplicaSet, StatefulSet, DaemonSet or Job would create."""

from msgspec.structs import replace

from gpuscale.hardware.daemons import daemon_key, daemon_pod
from gpuscale.model.codec import fingerprint
from gpuscale.model.errors import InputError
from gpuscale.model.meta import ObjectMeta, OwnerReference
from gpuscale.model.nodes import Node
from gpuscale.model.pod_sets.expansion import GANG, GANG_ANNOTATIONS, SUSPENDED
from gpuscale.model.pods import ClaimVolume, Pod, PodStatus, Volume
from gpuscale.model.storage import PersistentVolumeClaim
from gpuscale.model.workloads import DaemonSet, Deployment, Job, ReplicaSet, StatefulSet, Workload
from gpuscale.scheduling.node_info import NodeInfo
from gpuscale.scheduling.node_rules import NodeRules
from gpuscale.scheduling.requests import pod_requests_of
from gpuscale.sources.new_pods import PodMaker, annotated, with_gang_size


class Expander:
    def __init__(self, maker: PodMaker) -> None:
        self._maker = maker
        self._snapshot = maker.snapshot

    def expand(self, workload: Workload) -> list[str]:
        """Bring its pods to what they would be once it is applied and rolled out. Returns what was assumed."""
        snapshot = self._snapshot
        if isinstance(workload, DaemonSet):
            self._run_everywhere(workload)
            return []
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
        wanted, notes = workload.wanted, [SUSPENDED] * workload.spec.suspend
        sample = self._maker.sample(workload.spec.template, workload.namespace, owner)
        own = workload.metadata.annotations
        if GANG in own and GANG not in sample.metadata.annotations:
            sample = annotated(sample, {key: own[key] for key in GANG_ANNOTATIONS if key in own})
            notes.append(f"{GANG} is heeded here, but `run` will see it only if it is on the pod template")
        sample = with_gang_size(sample, wanted)
        current = [pod for pod in existing if _placement(pod) == _placement(sample)][:wanted]
        for key in {pod.key for pod in existing} - {pod.key for pod in current}:
            snapshot.remove(Pod, key)
        self._maker.charge(wanted - len(current))
        if GANG in sample.metadata.annotations and len(current) < wanted:
            marks = {k: v for k, v in sample.metadata.annotations.items() if k in GANG_ANNOTATIONS}
            for pod in current:
                self._maker.mark(pod, marks)
        for pod in self._maker.copies(sample, workload.name, wanted - len(current)):
            snapshot.put(self._with_volumes(pod, workload) if isinstance(workload, StatefulSet) else pod)
        return notes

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
